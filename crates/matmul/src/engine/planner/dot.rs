//! The blocks of `dot_product.cu`.

use purlin_core::internal::Launch;

use super::schedule::Tiling;
use crate::engine::problem::Problem;
use crate::matrix::PIECE_BYTES;

const TERMS_IN_FLIGHT: usize = 8;
const VECTORS_IN_FLIGHT: usize = 4;
const VALUES_IN_FLIGHT: usize = 32;
const LEAST_THREADS: usize = 128;
const MOST_THREADS: usize = 1024;
/// CUDA's limit on a block's z.
const MOST_PARTS: usize = 64;

/// What one load of a thread takes, if the operands have no gaps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    Element,
    /// A vector of terms of one output.
    Terms,
    /// One term of each of a vector of outputs.
    Outputs,
}

impl Load {
    /// For threads that take `columns` outputs.
    pub(super) fn of(problem: &Problem, columns: usize) -> Self {
        let has_vectors = |length: usize| (length * problem.dtype.size_bytes()).is_multiple_of(PIECE_BYTES);
        match (columns, problem.x.transposed, problem.w.transposed) {
            (1, false, false) if has_vectors(problem.k) => Self::Terms,
            (2.., _, true) if has_vectors(problem.n) => Self::Outputs,
            _ => Self::Element,
        }
    }

    /// The terms of an output that a thread has in flight.
    pub(super) fn round_terms(self, problem: &Problem) -> usize {
        let vector = PIECE_BYTES / problem.dtype.size_bytes();
        match self {
            Self::Element => TERMS_IN_FLIGHT,
            Self::Terms => VECTORS_IN_FLIGHT * vector,
            Self::Outputs => VALUES_IN_FLIGHT / vector,
        }
    }
}

/// Whether the rows of neighbouring outputs are adjacent in memory, and not the terms of one.
pub(super) fn has_adjacent_rows(problem: &Problem) -> bool {
    if problem.n > 1 { problem.w.transposed } else { problem.x.transposed }
}

/// How many of the threads that share an item are neighbouring lanes.
fn lanes(problem: &Problem, tiling: Tiling) -> usize {
    match tiling.columns {
        1 if has_adjacent_rows(problem) => tiling.sharers.div_ceil(tiling.warps),
        1 => tiling.sharers.min(32),
        _ => 1,
    }
}

/// Calls `visit` with the numbers of threads an item, and of items a block, that are worth costing.
pub(super) fn for_each_tiling(plain: Tiling, problem: &Problem, visit: &mut dyn FnMut(Tiling)) {
    let round_terms = Load::of(problem, plain.columns).round_terms(problem);
    let (most_sharers, least_items): (_, &[usize]) = match plain.columns {
        1 if has_adjacent_rows(problem) => (MOST_THREADS / 4, &[4, 8, 32]),
        1 => (MOST_THREADS, &[1]),
        _ => (MOST_PARTS, &[4, 8, 16, 32]),
    };
    let most = problem.k.div_ceil(round_terms).next_power_of_two().min(most_sharers);
    for sharers in (0..=most.ilog2()).rev().take(6).map(|power| 1 << power) {
        let mut previous = 0;
        for threads in least_items.iter().map(|items| LEAST_THREADS.max(items * sharers)) {
            if threads > previous && threads <= MOST_THREADS {
                visit(Tiling { sharers, warps: threads / 32, ..plain });
            }
            previous = threads;
        }
    }
}

pub(super) fn launch(problem: &Problem, tiling: Tiling, items: u32) -> Launch {
    let lanes = lanes(problem, tiling);
    let block @ [_, a_block, parts] =
        [lanes, 32 * tiling.warps / tiling.sharers, tiling.sharers / lanes].map(|count| count as u32);
    let shared_bytes = a_block * parts * (tiling.columns * size_of::<f32>()) as u32;
    Launch { block, shared_bytes, ..Launch::linear(items.div_ceil(a_block), 0) }
}
