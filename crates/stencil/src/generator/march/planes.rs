//! The planes that a thread can read in a turn: its queues of registers, and the block's rings.

use std::collections::{BTreeMap, HashMap};

use super::{March, Member};
use crate::generator::layout::Ring;
use crate::generator::ptx::Class::Word;
use crate::generator::ptx::{Ptx, TRUE, Value, vector};

pub(super) struct Planes<'a> {
    march: March<'a>,
    /// The turn within the loop's trip.
    tick: isize,
    /// For each number of slots, the one that such rings fill in a trip's first turn.
    phases: BTreeMap<usize, Value>,
    /// The registers that carry own cells from trip to trip, by stage, age and cell.
    queues: Vec<(usize, isize, [isize; 2], Value)>,
    /// Own cells, by stage, the turn that made them, and cell.
    held: HashMap<(usize, isize, [isize; 2]), Value>,
    /// What this turn has loaded, by stage, slot and first cell.
    loaded: HashMap<(usize, Value, [isize; 2]), Vec<Value>>,
}

impl<'a> Planes<'a> {
    pub(super) fn new(ptx: &mut Ptx, march: March<'a>) -> Self {
        let (mut phases, mut queues) = (BTreeMap::new(), Vec::new());
        for Member { index, home, .. } in march.members() {
            if let Some(ring) = home.ring.as_ref().filter(|ring| ring.slots > 1) {
                phases.entry(ring.slots).or_insert_with(|| ptx.variable(Word, 0.into()));
            }
            // The oldest first, which is the order in which they can move up.
            for age in home.queue.clone().rev() {
                let cells = march.layout.tile.own_cells();
                queues.extend(cells.map(|cell| (index, age, cell, ptx.variable(march.real.class(), 0.into()))));
            }
        }
        let held = queues.iter().map(|&(stage, age, cell, register)| ((stage, -age, cell), register)).collect();
        Self { march, tick: 0, phases, queues, held, loaded: HashMap::new() }
    }

    /// The slot that holds the plane of this age.
    pub(super) fn slot(&self, ptx: &mut Ptx, ring: &Ring, age: isize) -> Value {
        let Some(&phase) = self.phases.get(&ring.slots) else { return 0.into() };
        let ahead = (self.tick + ring.ages.start() - age).rem_euclid(ring.slots as isize);
        let slot = ptx.add(phase, ahead);
        if slot == phase { slot } else { ptx.wrap_once(slot, ring.slots) }
    }

    pub(super) fn begin_turn(&mut self, ptx: &mut Ptx, tick: usize) {
        self.tick = tick as isize;
        self.loaded.clear();
        let march = self.march;
        for member @ Member { index, home, .. } in march.members() {
            let (Some(ring), cells) = (&home.ring, march.layout.tile.own_cells()) else { continue };
            if member.stage.input().is_some() && !home.queue.is_empty() {
                for cell in cells {
                    let value = self.load(ptx, member, *ring.ages.end(), cell);
                    self.held.insert((index, self.tick - ring.ages.end(), cell), value);
                }
            } else if *ring.ages.start() > 0 {
                let values: Vec<_> =
                    cells.map(|cell| self.held[&(index, self.tick - ring.ages.start(), cell)]).collect();
                self.publish(ptx, ring, &values);
            }
        }
    }

    /// Takes in a stage's newest plane.
    pub(super) fn add(&mut self, ptx: &mut Ptx, member: Member<'_>, values: &[Value]) {
        if let Some(ring) = member.home.ring.as_ref().filter(|ring| *ring.ages.start() == 0) {
            self.publish(ptx, ring, values);
        }
        let cells = self.march.layout.tile.own_cells();
        self.held.extend(cells.zip(values).map(|(cell, &value)| ((member.index, self.tick, cell), value)));
    }

    fn publish(&self, ptx: &mut Ptx, ring: &Ring, values: &[Value]) {
        let slot = self.slot(ptx, ring, *ring.ages.start());
        for (row, values) in values.chunks(self.march.layout.tile.cells[1]).enumerate() {
            let (address, offset) =
                self.march.shared_address(ptx, ring, slot, self.march.place.local, [row as isize, 0]);
            let (suffix, source) = vector(self.march.real.class(), values);
            ptx.effect(TRUE, format_args!("st.shared.{suffix} [{address}+{offset}], {source}"));
        }
    }

    fn load(&mut self, ptx: &mut Ptx, member: Member<'_>, age: isize, [row, column]: [isize; 2]) -> Value {
        let (march, ring) = (self.march, member.home.ring.as_ref().expect("what is not in registers is in a ring"));
        let (slot, width) = (self.slot(ptx, ring, age), march.layout.tile.cells[1]);
        let lane = column.rem_euclid(width as isize);
        self.loaded.entry((member.index, slot, [row, column - lane])).or_insert_with(|| {
            let (address, offset) = march.shared_address(ptx, ring, slot, march.place.local, [row, column - lane]);
            ptx.load_shared(march.real.class(), width, address, offset)
        })[lane as usize]
    }

    /// A cell of the plane of this age.
    pub(super) fn read(&mut self, ptx: &mut Ptx, source: Member<'_>, age: isize, cell: [isize; 2]) -> Value {
        let held = self.held.get(&(source.index, self.tick - age, cell)).copied();
        held.unwrap_or_else(|| self.load(ptx, source, age, cell))
    }

    pub(super) fn end_trip(&self, ptx: &mut Ptx) {
        let turns = self.march.layout.shape.unroll;
        for &(stage, age, cell, register) in &self.queues {
            ptx.assign(register, self.held[&(stage, turns as isize - age, cell)]);
        }
        for (&slots, &phase) in &self.phases {
            let next = ptx.add(phase, turns % slots);
            let next = ptx.wrap_once(next, slots);
            ptx.assign(phase, next);
        }
    }
}

impl March<'_> {
    /// The address of the cell that lies `away` from a position in the tile, as a register and a constant.
    pub(super) fn shared_address(
        &self,
        ptx: &mut Ptx,
        ring: &Ring,
        slot: Value,
        [row, column]: [Value; 2],
        away: [isize; 2],
    ) -> (Value, isize) {
        let (bytes, shared, pitch) = (self.real.0.size_bytes(), ptx.named(Word, "shared"), ring.sizes[1]);
        let cell = ptx.mad(row, pitch, column);
        let in_first_slot = ptx.mad(cell, bytes, shared);
        let [row, column] = [0, 1].map(|axis| ring.rim[axis] as isize + away[axis]);
        let offset = ring.start as isize + row * pitch as isize + column;
        (ptx.mad(slot, ring.slot_len() * bytes, in_first_slot), offset * bytes as isize)
    }
}
