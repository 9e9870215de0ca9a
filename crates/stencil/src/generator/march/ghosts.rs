//! Gives a computed stage its values beyond the grid. Along a wrapped axis they are simply computed.

use super::{March, Member};
use crate::axis::Boundary;
use crate::generator::pipeline::folded;
use crate::generator::ptx::{Ptx, Value};
use crate::program::graph::Offset;

impl March<'_> {
    /// Beyond constant ends. Masks of bits take one instruction a cell, where predicates would run out.
    pub(super) fn fill_ghosts(&self, ptx: &mut Ptx, member: Member<'_>, plane: Value, values: &mut [Value]) {
        let (Some(edges), class) = (member.stage.edges(), self.real.class()) else { return };
        let is_masked = [0, 1, 2].map(|axis| edges.modes[axis] == Boundary::Constant && member.timing.is_shifted[axis]);
        let bitwise =
            |ptx: &mut Ptx, opcode: &str, a: Value, b: Value| ptx.pure(class, &format!("{opcode}.{class}"), &[a, b]);
        for (value, cell) in values.iter_mut().zip(self.layout.tile.own_cells()) {
            let cell = self.place.cell(ptx, plane, cell);
            let mut masks = Vec::new();
            for axis in (0..3).filter(|&axis| is_masked[axis]) {
                let exists = ptx.source(Boundary::Constant, cell[axis], self.place.sizes[axis], false).1;
                masks.push(ptx.select(class, exists, -1, 0));
            }
            let Some(mask) = masks.into_iter().reduce(|a, b| bitwise(ptx, "and", a, b)) else { return };
            if edges.fill.to_bits() == 0 {
                *value = bitwise(ptx, "and", *value, mask);
            } else {
                let fill = self.real.number(ptx, edges.fill);
                let difference = bitwise(ptx, "xor", *value, fill);
                let difference = bitwise(ptx, "and", difference, mask);
                *value = bitwise(ptx, "xor", difference, fill);
            }
        }
    }

    /// What the thread's `cell` in `plane` finds `away`, where the axes from `axis` on may fold. `read` takes an offset.
    ///
    /// The reader selects among cells that it holds anyway, so a fold needs no barrier and no shared memory.
    pub(super) fn read_folded(
        &self,
        ptx: &mut Ptx,
        (folds, axis): ([Option<Boundary>; 3], usize),
        (plane, cell @ [row, column]): (Value, [isize; 2]),
        mut away: Offset,
        read: &mut dyn FnMut(&mut Ptx, Offset) -> Value,
    ) -> Value {
        if axis == 3 {
            return read(ptx, away);
        }
        let mut value = self.read_folded(ptx, (folds, axis + 1), (plane, cell), away, read);
        let (start, own) = [(plane, 0), (self.place.own[0], row), (self.place.own[1], column)][axis];
        let (goes_up, width) = (away[axis] > 0, self.layout.tile.cells[1] as isize);
        let end_column = if goes_up { self.layout.columns as isize - 1 } else { 0 };
        for [last, instead] in folded(folds[axis], away[axis]) {
            // Threads start on whole vectors, so only one lane can be at an end.
            if axis == 2 && (own + last - end_column) % width != 0 {
                continue;
            }
            let end = if goes_up { ptx.sub(self.place.sizes[axis], 1) } else { 0.into() };
            let start_there = ptx.sub(end, own + last);
            let is_there = ptx.equal(start, start_there);
            away[axis] = instead;
            let other = self.read_folded(ptx, (folds, axis + 1), (plane, cell), away, read);
            value = ptx.select(self.real.class(), is_there, other, value);
        }
        value
    }
}
