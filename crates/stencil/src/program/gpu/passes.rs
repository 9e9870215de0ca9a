//! A system's steps as pipelines.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use crate::axis::Boundary;
use crate::generator::pipeline::{Input, Kind, Pipeline, Stage};
use crate::generator::{Frame, Side};
use crate::program::formula::{Formula, Op};
use crate::program::graph::{Level, Time};
use crate::program::system::{Edges, Extent, System, Update};
use crate::stencil::AXES;

/// A field, and which of its grids.
pub(super) type Grid = [usize; 2];

/// Builds one pipeline.
struct Stages<'a> {
    system: &'a System,
    frame: Frame,
    edges: Vec<Edges>,
    stages: Vec<Stage>,
    /// The grid in each slot of the kernel's parameter.
    grids: Vec<Grid>,
    /// The stage of each field after so many of the pass's steps. Earlier levels have fewer than none.
    levels: HashMap<(usize, isize), usize>,
}

impl<'a> Stages<'a> {
    fn new(system: &'a System, frame: Frame, mut edges: Vec<Edges>) -> Self {
        for Edges { modes, .. } in &mut edges {
            modes[..AXES - system.rank].fill(Boundary::Constant);
            *modes = frame.axes(*modes);
        }
        Self { system, frame, edges, stages: Vec::new(), grids: Vec::new(), levels: HashMap::new() }
    }

    fn slot(&mut self, grid: Grid) -> usize {
        self.grids.push(grid);
        self.grids.len() - 1
    }

    /// What this pipeline has not computed comes from memory.
    fn stage_of(&mut self, Level { field, time }: Level, step: usize) -> usize {
        let info = &self.system.fields[field];
        let (level, grid) = match time {
            _ if !self.system.evolves(field) => (0, 0),
            Time::Next => (step as isize + 1, info.levels),
            Time::Before(steps) => (step as isize - steps as isize, steps.saturating_sub(step)),
        };
        if !self.levels.contains_key(&(field, level)) {
            let line = if let Extent::Line(axis) = info.extent { Some(self.frame.axes([0, 1, 2])[axis]) } else { None };
            let (slot, has_shots) = (self.slot([field, grid]), info.extent == Extent::Shots);
            self.levels.insert((field, level), self.stages.len());
            let input = Input { slot, side: Side::Input, has_shots, line, edges: self.edges[field] };
            self.stages.push(Stage::new(Kind::Input(input)));
        }
        self.levels[&(field, level)]
    }

    fn computed(&mut self, formula: &Formula<Level>, step: usize, edges: Option<Edges>) -> Stage {
        let on_stages = |op: &Op<Level>| match *op {
            Op::Read(level, offset) => Op::Read(self.stage_of(level, step), self.frame.axes(offset)),
            Op::Number(bits) => Op::Number(bits),
            Op::Uniform(index) => Op::Uniform(index),
            Op::Sources(set) => Op::Sources(set),
            Op::Apply(primitive, operands) => Op::Apply(primitive, operands),
        };
        let value = Formula { ops: formula.ops.iter().map(on_stages).collect() };
        Stage { step, ..Stage::new(Kind::Computed { value, edges }) }
    }

    /// Adds an update as one of `steps`.
    fn update(&mut self, &Update { field, ref value, kept }: &Update, step: usize, steps: usize) {
        let (system, mut stage) = (self.system, self.computed(value, step, Some(self.edges[field])));
        if kept != [0; AXES] {
            stage.kept =
                Some((self.frame.axes(kept), Some(self.stage_of(Level { field, time: Time::Before(0) }, step))));
        }
        let (levels, age) = (system.fields[field].levels, steps - 1 - step);
        stage.output = (age < levels).then(|| self.slot([field, levels + age]));
        // After a single step, receivers read the grid itself.
        stage.receivers =
            (0..system.receivers.len()).filter(|&set| system.receivers[set] == field && steps > 1).collect();
        self.levels.insert((field, step as isize + 1), self.stages.len());
        self.stages.push(stage);
    }

    fn finish(self) -> (Pipeline, Vec<Grid>) {
        let (dtype, frame) = (self.system.dtype, self.frame);
        (Pipeline { dtype, frame, stages: self.stages, channels: 1, is_padded: true, is_eager: false }, self.grids)
    }
}

/// Whether no update reads two edges of an axis as one ring and as two ends. If so, each field's edges.
///
/// A pass computes the cells beyond a wrapped end, so there all fields wrap. Elsewhere, one that is not read beyond
/// its cell gets the mode that costs least.
fn consistent_edges(system: &System) -> Option<Vec<Edges>> {
    let mut edges: Vec<Edges> = system.fields.iter().map(|field| field.edges).collect();
    for axis in 0..AXES {
        let reads = || system.updates.iter().flat_map(|update| update.value.reads());
        let counts: Vec<bool> = (0..edges.len())
            .map(|field| reads().any(|(level, offset)| level.field == field && offset[axis] != 0))
            .collect();
        let modes: Vec<Boundary> =
            (0..edges.len()).filter(|&field| counts[field]).map(|field| edges[field].modes[axis]).collect();
        let wraps = modes.contains(&Boundary::Wrap);
        if wraps
            && (modes.iter().any(|&mode| mode != Boundary::Wrap)
                || system.updates.iter().any(|update| update.kept[axis] > 0))
        {
            return None;
        }
        for (edges, _) in edges.iter_mut().zip(counts).filter(|(_, counts)| !counts) {
            edges.modes[axis] = if wraps { Boundary::Wrap } else { Boundary::Constant };
        }
    }
    Some(edges)
}

/// All updates, `steps` times over.
pub(super) fn fused(system: &System, frame: Frame, steps: usize) -> Result<(Pipeline, Vec<Grid>), &'static str> {
    let mut stages = Stages::new(system, frame, consistent_edges(system).ok_or("an axis wraps for some fields only")?);
    for step in 0..steps {
        system.updates.iter().for_each(|update| stages.update(update, step, steps));
    }
    Ok(stages.finish())
}

fn alone(system: &System) -> Stages<'_> {
    Stages::new(system, Frame::all(system.rank)[0], system.fields.iter().map(|field| field.edges).collect())
}

pub(super) fn one_update(system: &System, update: &Update) -> (Pipeline, Vec<Grid>) {
    let mut stages = alone(system);
    stages.update(update, 0, 1);
    stages.finish()
}

/// Its output has the slot after those of the grids.
pub(super) fn reduction(system: &System, formula: &Formula<Level>) -> (Pipeline, Vec<Grid>) {
    let mut stages = alone(system);
    let stage = stages.computed(formula, 0, None);
    stages.stages.push(Stage { output: Some(stages.grids.len()), ..stage });
    stages.finish()
}
