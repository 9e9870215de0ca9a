//! The marching kernel: a block carries its tile through the planes, and all stages of a pipeline follow each other.
//!
//! Inputs arrive in rings in shared memory, ahead of their use. A thread keeps its own cells of each computed stage in
//! registers, and publishes a plane in a ring only when neighbours are about to read it. Each stage spoils more of the
//! tile's rim, so tiles overlap by that margin, and a block warms up for some planes. Memory limits few stages, and
//! instructions or shared memory many.

mod copy;
mod ghosts;
mod planes;
mod store;

use std::collections::BTreeMap;

use self::planes::Planes;
use super::arithmetic::Real;
use super::cells::read_memory;
use super::cover::{Place, Side};
use super::layout::{Home, Layout};
use super::lists::Cursor;
use super::pipeline::{Pipeline, Stage, Timing};
use super::ptx::Class::Word;
use super::ptx::{Ptx, TRUE, Value};
use super::vector_len;
use crate::program::formula::Op;
use crate::program::graph::Offset;

/// What stays the same while the kernel is written.
#[derive(Clone, Copy)]
struct March<'a> {
    pipeline: &'a Pipeline,
    timings: &'a [Option<Timing>],
    layout: &'a Layout,
    real: Real,
    place: Place,
}

/// A stage that takes part in the turns.
#[derive(Clone, Copy)]
struct Member<'a> {
    index: usize,
    stage: &'a Stage,
    timing: &'a Timing,
    home: &'a Home,
}

/// A stage's cursors, by their set.
#[derive(Default)]
struct Cursors {
    sources: BTreeMap<usize, Cursor>,
    receivers: Vec<Cursor>,
}

/// The values of the profiles along the planes, by stage and by how far their plane leads the turn.
type Profiles = BTreeMap<(usize, isize), Value>;

/// The turns that a block takes before its first plane is written.
pub(super) fn warm_up(timings: &[Option<Timing>]) -> usize {
    timings.iter().flatten().map(|timing| (timing.lead - timing.need[0].start()) as usize).max().unwrap_or(0)
}

pub(super) fn march(pipeline: &Pipeline, timings: &[Option<Timing>], layout: &Layout) -> Ptx {
    let mut ptx = Ptx::default();
    let place = Place::new(&mut ptx, pipeline.frame, &layout.tile);
    March { pipeline, timings, layout, real: Real(pipeline.dtype), place }.write(&mut ptx);
    ptx
}

impl<'a> March<'a> {
    fn member(&self, index: usize) -> Option<Member<'a>> {
        let (timing, home) = (self.timings[index].as_ref()?, self.layout.homes[index].as_ref()?);
        Some(Member { index, stage: &self.pipeline.stages[index], timing, home })
    }

    fn members(&self) -> impl DoubleEndedIterator<Item = Member<'a>> {
        (0..self.timings.len()).filter_map(|index| self.member(index))
    }

    fn lanes(&self) -> usize {
        vector_len(self.real.0)
    }

    /// Whether the block moves whole vectors of these grids. For all but the input, none may cross the written box's edge.
    fn has_vectors(&self, ptx: &mut Ptx, side: Side) -> Value {
        if self.pipeline.is_padded {
            return TRUE;
        }
        let is_aligned = side.is_aligned(ptx);
        if side == Side::Input {
            return is_aligned;
        }
        let edges = ptx.pure(Word, "or.b32", &[self.place.first[2], self.place.end[2]]);
        let rest = ptx.divide(edges, self.lanes()).1;
        let is_whole = ptx.equal(rest, 0);
        ptx.and(is_aligned, is_whole)
    }

    fn write(self, ptx: &mut Ptx) {
        // Among stages that do not wait for each other the last goes first, which frees a partial sum's register.
        let mut computed: Vec<_> = self.members().rev().filter(|member| member.stage.input().is_none()).collect();
        computed.sort_by_key(|member| member.timing.order);
        let with_cursors = |ptx: &mut Ptx| {
            computed.iter().map(|&member| (member, self.cursors(ptx, member.stage))).collect::<Vec<_>>()
        };
        if !self.pipeline.frame.marches() {
            self.copy_inputs(ptx, 0.into(), |_, _| 0.into());
            let (computed, mut planes) = (with_cursors(ptx), Planes::new(ptx, self));
            return self.take_turn(ptx, &mut planes, &computed, 0.into(), 0);
        }

        let (shape, first_turn) = (self.layout.shape, ptx.sub(self.place.first[0], warm_up(self.timings)));
        let early = ptx.variable(Word, 0.into());
        let label = ptx.begin_loop();
        let turn = ptx.add(first_turn, early);
        self.copy_inputs(ptx, turn, |_, _| early);
        let next = ptx.add(early, 1);
        ptx.assign(early, next);
        let repeats = ptx.less(early, shape.ahead);
        ptx.end_loop(&label, repeats);

        let (computed, mut planes, trip) = (with_cursors(ptx), Planes::new(ptx, self), ptx.variable(Word, first_turn));
        let label = ptx.begin_loop();
        for tick in 0..shape.unroll {
            let turn = ptx.add(trip, tick);
            self.take_turn(ptx, &mut planes, &computed, turn, tick);
        }
        let next = ptx.add(trip, shape.unroll);
        planes.end_trip(ptx);
        ptx.assign(trip, next);
        let repeats = ptx.less(trip, self.place.end[0]);
        ptx.end_loop(&label, repeats);
        ptx.effect(TRUE, "cp.async.wait_all");
    }

    fn take_turn(
        &self,
        ptx: &mut Ptx,
        planes: &mut Planes<'_>,
        computed: &[(Member<'_>, Cursors)],
        turn: Value,
        tick: usize,
    ) {
        let (ahead, profiles) = (self.layout.shape.ahead, self.read_profiles(ptx, computed, turn));
        ptx.effect(TRUE, format_args!("cp.async.wait_group {}", ahead.saturating_sub(1)));
        // This turn's inputs have arrived, and the slots that it overwrites have been read.
        ptx.effect(TRUE, "bar.sync 0");
        planes.begin_turn(ptx, tick);
        if ahead > 0 {
            let later = ptx.add(turn, ahead);
            self.copy_inputs(ptx, later, |ptx, ring| planes.slot(ptx, ring, -(ahead as isize)));
        }
        let mut barriers = 0;
        for (member, cursors) in computed {
            if std::mem::replace(&mut barriers, member.timing.order[0]) < member.timing.order[0] {
                // Neighbours have published what this stage reads of this turn.
                ptx.effect(TRUE, "bar.sync 0");
            }
            let plane = ptx.add(turn, member.timing.lead);
            self.compute(ptx, planes, *member, cursors, &profiles, plane);
        }
    }

    /// Loads that came after a turn's copies would wait behind them.
    fn read_profiles(&self, ptx: &mut Ptx, computed: &[(Member<'_>, Cursors)], turn: Value) -> Profiles {
        let mut profiles = Profiles::new();
        for (Member { stage, timing, .. }, _) in computed {
            for (source, [away, ..]) in stage.reads() {
                if let Some(profile) = self.pipeline.stages[source].input().filter(|input| input.line == Some(0)) {
                    let cell = [ptx.add(turn, timing.lead + away), 0.into(), 0.into()];
                    profiles.insert(
                        (source, timing.lead + away),
                        read_memory(ptx, self.real, &self.place, profile, cell, false),
                    );
                }
            }
        }
        profiles
    }

    fn cursors(&self, ptx: &mut Ptx, stage: &Stage) -> Cursors {
        let mut cursors = Cursors::default();
        for op in stage.formula().iter().flat_map(|formula| &formula.ops) {
            if let &Op::Sources(set) = op {
                cursors.sources.insert(set, Cursor::of_sources(ptx, &self.place, set, stage.step));
            }
        }
        cursors
            .receivers
            .extend(stage.receivers.iter().map(|&set| Cursor::of_receivers(ptx, &self.place, set, stage.step)));
        cursors
    }

    fn compute(
        &self,
        ptx: &mut Ptx,
        planes: &mut Planes<'_>,
        member: Member<'_>,
        cursors: &Cursors,
        profiles: &Profiles,
        plane: Value,
    ) {
        let (Member { stage, timing, .. }, Self { real, place, .. }) = (member, *self);
        let Some(formula) = stage.formula() else { return };
        let cells: Vec<[isize; 2]> = self.layout.tile.own_cells().collect();
        let amounts: BTreeMap<_, _> =
            cursors.sources.iter().map(|(&set, cursor)| (set, cursor.amounts(ptx, real, plane, cells.len()))).collect();
        let mut values = Vec::new();
        for (index, &[row, column]) in cells.iter().enumerate() {
            let mut leaf = |ptx: &mut Ptx, op: &Op<usize>| match *op {
                Op::Read(source, away @ [planes_away, rows, columns]) => {
                    let Some(source) = self.member(source) else {
                        if let Some(&value) = profiles.get(&(source, timing.lead + planes_away)) {
                            return value;
                        }
                        let profile = self.pipeline.stages[source].input().expect("only profiles have no home");
                        let cell = place.cell(ptx, plane, [row + rows, column + columns]);
                        return read_memory(ptx, real, &place, profile, cell, false);
                    };
                    let age = source.timing.lead - timing.lead;
                    let mut read = |ptx: &mut Ptx, [planes_away, rows, columns]: Offset| {
                        planes.read(ptx, source, age - planes_away, [row + rows, column + columns])
                    };
                    self.read_folded(ptx, (source.stage.folds(), 0), (plane, [row, column]), away, &mut read)
                }
                Op::Sources(set) => amounts[&set][index],
                _ => unreachable!("formulas have no other leaves"),
            };
            let mut value = real.evaluate(ptx, formula, &mut leaf);
            if let Some((widths, other)) = stage.kept {
                let kept =
                    if let Some(other) = other { leaf(ptx, &Op::Read(other, [0; 3])) } else { real.number(ptx, 0.0) };
                let cell = place.cell(ptx, plane, [row, column]);
                // Threads start on whole vectors, so a narrow border is in few lanes.
                let (size, width) = (self.layout.columns, self.layout.tile.cells[1]);
                let mut border = (0..widths[2]).chain(size.saturating_sub(widths[2])..size);
                let has_border = border.any(|at| at % width == column as usize);
                let is_inner =
                    place.is_inner_cell(ptx, cell, [widths[0], widths[1], if has_border { widths[2] } else { 0 }]);
                value = ptx.select(real.class(), is_inner, value, kept);
            }
            values.push(value);
        }
        if let Some(slot) = stage.output {
            self.store(ptx, slot, plane, &values);
        }
        cursors.receivers.iter().for_each(|cursor| cursor.sample(ptx, real, plane, &values));
        self.fill_ghosts(ptx, member, plane, &mut values);
        planes.add(ptx, member, &values);
    }
}
