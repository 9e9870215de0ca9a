//! The family's reference, in the harness's terms.

use purlin_harness::{Expected, Reference, Values, coordinates};
use purlin_stencil::internal::{Axis, Estimate, Lattice, Problem, UpdateValues, reference};
use rayon::prelude::*;

/// The terms of one step that the reference sums for a patch, and for all samples, which share no cells.
const MOST_TERMS: usize = 1 << 24;
/// Enough for every corner and as many other cells.
const LEAST_SAMPLES: usize = 16;

/// Cells along each axis of a patch of outputs.
fn patch_side(problem: &Problem) -> usize {
    let fits = |side: &usize| side.pow(problem.rank as u32) * problem.tap_count() <= MOST_TERMS;
    [16, 8, 4].into_iter().find(fits).unwrap_or(2)
}

/// Some neighbouring outputs of one grid.
pub(super) struct Patch {
    pub(super) grid: usize,
    pub(super) cells: Lattice,
}

impl Patch {
    /// The patch that lies these fractions of the way along the batch and the three axes. It reaches into both the
    /// cells that are kept and those that are summed. It lies among the written cells, of which there are some.
    pub(super) fn at(problem: &Problem, fractions: [f64; 4]) -> Self {
        let along = |axis: usize, room: usize| (fractions[axis] * room as f64) as usize;
        let side = patch_side(problem);
        let cells = [0, 1, 2].map(|index| {
            let (axis, written) = (problem.axes[index], &problem.written[index]);
            let (len, kept) = (side.min(written.len()), axis.summed().start - axis.origin());
            let room = written.len() - len;
            let margin = kept.saturating_sub(side / 2).min(room / 2);
            let first = written.start + margin + along(index + 1, room - 2 * margin);
            (first..first + len).collect()
        });
        Self { grid: along(0, problem.output_sizes()[0] - 1), cells }
    }

    /// About how many terms the reference sums for a patch, whose sources spread with each step back.
    pub(super) fn terms(problem: &Problem) -> f64 {
        /// What a cell and a step cost beside their terms.
        const OVERHEADS: [f64; 2] = [8.0, 1000.0];
        let side = |axis: &Axis, steps: f64| {
            (patch_side(problem) as f64 + 2.0 * axis.radius as f64 * steps).min(axis.size as f64)
        };
        let steps = problem.steps as f64;
        let cells: f64 = problem.axes.iter().map(|axis| side(axis, steps / 2.0)).product();
        steps * (cells * (problem.tap_count() as f64 + OVERHEADS[0]) + OVERHEADS[1])
    }

    /// Each cell's row-major index in the whole output.
    pub(super) fn indices(&self, problem: &Problem) -> Vec<usize> {
        let descend = |outer: Vec<usize>, (places, size): (&Vec<usize>, &usize)| {
            outer.iter().flat_map(|index| places.iter().map(move |at| index * size + at)).collect()
        };
        self.cells.iter().zip(&problem.output_sizes()[1..]).fold(vec![self.grid], descend)
    }
}

fn expected(estimate: Estimate) -> Expected {
    Expected::within(estimate.value, estimate.tolerance)
}

/// A problem with the values of its operands.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub(super) problem: &'a Problem,
    pub(super) input: &'a Values,
    pub(super) update: Option<UpdateValues<'a>>,
}

impl Given<'_> {
    pub(super) fn estimates(&self, patch: &Patch) -> Vec<Estimate> {
        reference(self.problem, &|index| self.input.get(index), self.update, patch.grid, &patch.cells)
    }

    /// The values of `patch` some steps before the end.
    pub(super) fn earlier(&self, steps: usize, patch: &Patch) -> Vec<f64> {
        let mut problem = self.problem.clone();
        problem.steps -= steps;
        Given { problem: &problem, ..*self }.estimates(patch).iter().map(|cell| cell.value).collect()
    }

    /// Every output, in row-major order. Those that are not written keep their `old` values.
    pub(super) fn everywhere(&self, old: &Values) -> Vec<Expected> {
        let mut all: Vec<_> = (0..old.len()).map(|index| Expected::exactly(old.get(index))).collect();
        for grid in 0..self.problem.output_sizes()[0] {
            let patch = Patch { grid, cells: self.problem.written.clone().map(Vec::from_iter) };
            for (index, estimate) in patch.indices(self.problem).into_iter().zip(self.estimates(&patch)) {
                all[index] = expected(estimate);
            }
        }
        all
    }

    /// About `samples` outputs of one step. After several, each depends on many cells, so a few patches share that work.
    pub(super) fn sampled(&self, samples: usize) -> Reference {
        let (problem, shape) = (self.problem, self.problem.output_shape());
        if problem.steps <= 1 || problem.output_len() == 0 {
            let samples = samples.min(LEAST_SAMPLES.max(MOST_TERMS / problem.tap_count().max(1)));
            return Reference::sampled(&shape, samples, |index| {
                let place = coordinates(index, &problem.output_sizes());
                expected(self.estimates(&Patch { grid: place[0], cells: [1, 2, 3].map(|axis| vec![place[axis]]) })[0])
            });
        }
        let patches = [[0.0; 4], [1.0; 4], [0.5, 0.0, 1.0, 0.0], [0.5; 4]].map(|place| Patch::at(problem, place));
        let of_patch = |patch: &Patch| patch.indices(problem).into_iter().zip(self.estimates(patch));
        let known: std::collections::BTreeMap<usize, Estimate> = patches.par_iter().flat_map_iter(of_patch).collect();
        Reference::at(&shape, &known.keys().copied().collect::<Vec<_>>(), |index| expected(known[&index]))
    }
}
