//! The family's reference, in the harness's terms.

use purlin_harness::{Expected, Reference, Values, coordinates};
use purlin_stencil::internal::{Estimate, Lattice, Problem, reference};
use rayon::prelude::*;

/// Cells along each axis of a patch of outputs.
const PATCH_SIDE: usize = 16;

/// Some neighbouring outputs of one grid.
pub(super) struct Patch {
    pub(super) grid: usize,
    pub(super) cells: Lattice,
}

impl Patch {
    /// The patch that lies these fractions of the way along the batch and the three axes. It reaches into both the
    /// cells that are kept and those that are summed. The output cannot be empty.
    pub(super) fn at(problem: &Problem, fractions: [f64; 4]) -> Self {
        let along = |axis: usize, room: usize| (fractions[axis] * room as f64) as usize;
        let cells = [0, 1, 2].map(|index| {
            let axis = problem.axes[index];
            let (len, kept) = (PATCH_SIDE.min(axis.output_size()), axis.summed().start - axis.origin());
            let room = axis.output_size() - len;
            let margin = kept.saturating_sub(PATCH_SIDE / 2).min(room / 2);
            let first = margin + along(index + 1, room - 2 * margin);
            (first..first + len).collect()
        });
        Self { grid: along(0, problem.output_sizes()[0] - 1), cells }
    }

    /// Each cell's row-major index in the whole output.
    pub(super) fn indices(&self, problem: &Problem) -> Vec<usize> {
        let descend = |outer: Vec<usize>, (places, size): (&Vec<usize>, &usize)| {
            outer.iter().flat_map(|index| places.iter().map(move |at| index * size + at)).collect()
        };
        self.cells.iter().zip(&problem.output_sizes()[1..]).fold(vec![self.grid], descend)
    }

    pub(super) fn estimates(&self, problem: &Problem, input: &Values) -> Vec<Estimate> {
        reference(problem, &|index| input.get(index), self.grid, &self.cells)
    }
}

fn expected(estimate: Estimate) -> Expected {
    Expected::within(estimate.value, estimate.tolerance)
}

/// Every output, in row-major order.
pub(super) fn everywhere(problem: &Problem, input: &Values) -> Vec<Expected> {
    let cells = problem.axes.map(|axis| (0..axis.output_size()).collect());
    let grid = |grid| reference(problem, &|index| input.get(index), grid, &cells);
    (0..problem.output_sizes()[0]).flat_map(grid).map(expected).collect()
}

/// About `samples` outputs of one step. After several, each depends on many cells, so a few patches share that work.
pub(super) fn sampled(problem: &Problem, input: &Values, samples: usize) -> Reference {
    let shape = problem.output_shape();
    if problem.steps <= 1 || problem.output_len() == 0 {
        return Reference::sampled(&shape, samples, |index| {
            let place = coordinates(index, &problem.output_sizes());
            let cell = Patch { grid: place[0], cells: [1, 2, 3].map(|axis| vec![place[axis]]) };
            expected(cell.estimates(problem, input)[0])
        });
    }
    let patches = [[0.0; 4], [1.0; 4], [0.5, 0.0, 1.0, 0.0], [0.5; 4]].map(|fractions| Patch::at(problem, fractions));
    let of_patch = |patch: &Patch| patch.indices(problem).into_iter().zip(patch.estimates(problem, input));
    let known: std::collections::BTreeMap<usize, Estimate> = patches.par_iter().flat_map_iter(of_patch).collect();
    Reference::at(&shape, &known.keys().copied().collect::<Vec<_>>(), |index| expected(known[&index]))
}
