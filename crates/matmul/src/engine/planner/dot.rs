//! The blocks of `dot_product.cu`.

use purlin_core::internal::Launch;

use super::schedule::Tiling;
use crate::engine::problem::Problem;

/// The terms that a thread has in flight.
pub(super) const ROUND_TERMS: usize = 8;
const LEAST_THREADS: usize = 128;

/// Whether the rows of neighbouring outputs are adjacent in memory, and not the terms of one.
pub(super) fn has_adjacent_rows(problem: &Problem) -> bool {
    if problem.n > 1 { problem.w.transposed } else { problem.x.transposed }
}

/// Calls `visit` with the numbers of threads an output that are worth costing.
pub(super) fn for_each_tiling(plain: Tiling, problem: &Problem, visit: &mut dyn FnMut(Tiling)) {
    let most = problem.k.div_ceil(ROUND_TERMS).next_power_of_two().min(32);
    for sharers in [most, most / 2, most / 4].into_iter().filter(|&sharers| sharers > 0) {
        let threads = if has_adjacent_rows(problem) { LEAST_THREADS.max(32 * sharers) } else { LEAST_THREADS };
        visit(Tiling { sharers, warps: threads / 32, ..plain });
    }
}

pub(super) fn launch(problem: &Problem, tiling: Tiling, outputs: u32) -> Launch {
    let (sharers, a_block) = (tiling.sharers as u32, (32 * tiling.warps / tiling.sharers) as u32);
    let block = if has_adjacent_rows(problem) { [1, a_block, sharers] } else { [sharers, a_block, 1] };
    Launch { block, ..Launch::linear(outputs.div_ceil(a_block), 0) }
}
