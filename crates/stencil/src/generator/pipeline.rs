//! One pass over the grid, as stages that each make a plane from the planes of earlier ones.
//!
//! A block takes turns. In turn `t` each stage makes its plane `t + lead`, so what it reads is some turns old.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use purlin_core::DType;

use super::cover::{Frame, Side};
use crate::axis::Boundary;
use crate::program::formula::Formula;
use crate::program::graph::Offset;
use crate::program::system::Edges;

/// A grid in memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Input {
    /// Its place in [`Params::grids`](super::Params).
    pub(crate) slot: usize,
    pub(crate) side: Side,
    pub(crate) has_shots: bool,
    /// The axis of a profile, whose values are neighbours in memory.
    pub(crate) line: Option<usize>,
    pub(crate) edges: Edges,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    Input(Input),
    /// Its formula reads other stages. Without edges, it is computed beyond the grid as it is within.
    Computed {
        value: Formula<usize>,
        edges: Option<Edges>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Stage {
    pub(crate) kind: Kind,
    /// Which of the pass's steps it belongs to.
    pub(crate) step: usize,
    /// Cells in a border of these widths take the value of that stage, or 0.
    pub(crate) kept: Option<([usize; 3], Option<usize>)>,
    /// Its place in [`Params::grids`](super::Params).
    pub(crate) output: Option<usize>,
    /// The sets of receivers that read it.
    pub(crate) receivers: Vec<usize>,
}

impl Stage {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { kind, step: 0, kept: None, output: None, receivers: Vec::new() }
    }

    pub(super) fn input(&self) -> Option<&Input> {
        if let Kind::Input(input) = &self.kind { Some(input) } else { None }
    }

    pub(super) fn formula(&self) -> Option<&Formula<usize>> {
        if let Kind::Computed { value, .. } = &self.kind { Some(value) } else { None }
    }

    pub(super) fn edges(&self) -> Option<Edges> {
        match self.kind {
            Kind::Input(input) => Some(input.edges),
            Kind::Computed { edges, .. } => edges,
        }
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = (usize, Offset)> {
        self.formula()
            .into_iter()
            .flat_map(Formula::reads)
            .chain(self.kept.and_then(|(_, stage)| Some((stage?, [0; 3]))))
    }

    /// The modes of those axes along which its cells beyond the grid are copies of computed ones within.
    pub(super) fn folds(&self) -> [Option<Boundary>; 3] {
        let modes = self.formula().and(self.edges()).map_or([Boundary::Constant; 3], |edges| edges.modes);
        modes.map(|mode| {
            Some(mode).filter(|mode| matches!(mode, Boundary::Nearest | Boundary::Reflect | Boundary::Mirror))
        })
    }
}

/// For each place of a folded end that a read `away` would cross, from the farthest on: the offsets of the axis's last
/// cell, and of the cell that is read instead.
pub(super) fn folded(mode: Option<Boundary>, away: isize) -> impl Iterator<Item = [isize; 2]> {
    (1..=mode.map_or(0, |_| away.abs())).map(move |beyond| {
        let inward = match mode {
            Some(Boundary::Reflect) => beyond - 1,
            Some(Boundary::Mirror) => beyond,
            _ => 0,
        };
        [away.abs() - beyond, away.abs() - beyond - inward].map(|offset| away.signum() * offset)
    })
}

/// Stages on the kernel's axes. Each reads only earlier ones.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pipeline {
    pub(crate) dtype: DType,
    pub(crate) frame: Frame,
    pub(crate) stages: Vec<Stage>,
    /// So many columns are one pixel, which an input's edges repeat as a whole.
    pub(crate) channels: usize,
    /// Whether all grids are aligned, and may be written up to the end of a row's last vector.
    pub(crate) is_padded: bool,
    /// Whether stages run as early as they can, which suits partial sums, and not as late.
    pub(crate) is_eager: bool,
}

/// Offsets along each axis.
pub(super) type Reach = [RangeInclusive<isize>; 3];

pub(super) fn union(a: &RangeInclusive<isize>, b: &RangeInclusive<isize>) -> RangeInclusive<isize> {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

/// One stage's read of another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Use {
    pub(super) age: isize,
    /// The rows and columns away.
    pub(super) across: [isize; 2],
}

/// When a stage runs, and who reads it.
#[derive(Debug, Clone)]
pub(super) struct Timing {
    /// How far beyond a block's useful cells its values are needed.
    pub(super) need: Reach,
    pub(super) lead: isize,
    /// How many barriers of a turn come before it, and then how many stages that it waits for.
    pub(super) order: [usize; 2],
    pub(super) uses: BTreeSet<Use>,
    /// Along which axes it is read at an offset.
    pub(super) is_shifted: [bool; 3],
}

impl Pipeline {
    /// All that a stage may read, with what stands for cells beyond folded ends.
    fn touched(&self, stage: &Stage) -> Vec<(usize, Offset)> {
        let mut touched: Vec<_> = stage.reads().collect();
        for axis in 0..3 {
            for (source, mut offset) in touched.clone() {
                for [_, instead] in folded(self.stages[source].folds()[axis], offset[axis]) {
                    offset[axis] = instead;
                    touched.push((source, offset));
                }
            }
        }
        touched
    }

    fn needs(&self) -> Vec<Option<Reach>> {
        let is_seen = |stage: &Stage| stage.output.is_some() || !stage.receivers.is_empty();
        let mut needs: Vec<_> =
            self.stages.iter().map(|stage| is_seen(stage).then_some([0..=0, 0..=0, 0..=0])).collect();
        for (index, stage) in self.stages.iter().enumerate().rev() {
            let Some(own) = needs[index].clone() else { continue };
            for (source, offset) in self.touched(stage) {
                let more = [0, 1, 2].map(|axis| own[axis].start() + offset[axis]..=own[axis].end() + offset[axis]);
                let known = needs[source].get_or_insert(more.clone());
                *known = [0, 1, 2].map(|axis| union(&known[axis], &more[axis]));
            }
        }
        needs
    }

    /// How long an axis must be for one shift or reflection to find each cell that matters beyond its ends.
    pub(super) fn least_size(&self, timings: &[Option<Timing>], axis: usize) -> usize {
        let reads = self.stages.iter().flat_map(Stage::reads);
        let one_read = reads.map(|(_, offset)| offset[axis].unsigned_abs()).fold(0, usize::max);
        let least = |(stage, timing): (&Stage, &Option<Timing>)| {
            let need = &timing.as_ref()?.need[axis];
            let whole_pass = need.start().unsigned_abs().max(need.end().unsigned_abs());
            match stage.edges()?.modes[axis] {
                Boundary::Wrap => Some(whole_pass),
                // Each step folds anew.
                Boundary::Reflect => Some(whole_pass.min(one_read)),
                Boundary::Mirror => Some(whole_pass.min(one_read) + 1),
                _ => None,
            }
        };
        self.stages.iter().zip(timings).filter_map(least).fold(0, usize::max)
    }

    /// Each stage's, unless nothing needs it.
    pub(super) fn timings(&self) -> Vec<Option<Timing>> {
        let begin = |need: Reach| Timing {
            lead: *need[0].end(),
            need,
            order: [0; 2],
            uses: BTreeSet::new(),
            is_shifted: [false; 3],
        };
        let mut timings: Vec<Option<Timing>> = self.needs().into_iter().map(|need| need.map(begin)).collect();
        for (index, stage) in self.stages.iter().enumerate() {
            let (earlier, [Some(own), ..]) = timings.split_at_mut(index) else { continue };
            if self.is_eager {
                let earliest = |(source, offset): (usize, Offset)| Some(earlier[source].as_ref()?.lead - offset[0]);
                own.lead = self.touched(stage).into_iter().filter_map(earliest).min().unwrap_or(own.lead);
            }
            for (source, offset @ [plane, row, column]) in self.touched(stage) {
                let Some(read) = &mut earlier[source] else { continue };
                let age = read.lead - own.lead - plane;
                if age == 0 && self.stages[source].formula().is_some() {
                    let [barriers, waits] = read.order;
                    own.order =
                        own.order.max(if [row, column] == [0; 2] { [barriers, waits + 1] } else { [barriers + 1, 0] });
                }
                read.uses.insert(Use { age, across: [row, column] });
                read.is_shifted = [0, 1, 2].map(|axis| read.is_shifted[axis] || offset[axis] != 0);
            }
        }
        timings
    }
}
