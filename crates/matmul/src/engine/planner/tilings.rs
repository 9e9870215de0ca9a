//! The ways in which a variant can take a problem, and the launch that each needs.

use crate::Precision;
use crate::engine::split_weights::SPLIT_DEPTH;
use crate::matrix::Shape;
use purlin_core::GpuInfo;
use purlin_core::internal::{Launch, MAX_GRID_X, shared_bytes_that_limit_to};

use super::schedule::{STRIP_BYTES, Schedule, SharedLayout, Tiling};
use super::{dot, wgmma};
use crate::engine::problem::{CHUNK_BYTES, Problem, Storage};
use crate::engine::variants::{Arithmetic, Class, Variant};

const CORNER_BYTES: usize = 12;
const MAX_SMALL_WARPS: usize = 11;
/// As `strided_product.cuh` has it.
const STRIDED_STAGES: usize = 3;
/// Slices of K shorter than this cannot pay for their trip through memory.
const MIN_SLICE: usize = 256;

/// Why `variant` cannot take `problem` on `card`, if it cannot.
pub(super) fn obstacle(variant: &Variant, problem: &Problem, card: &GpuInfo) -> Option<&'static str> {
    let arithmetic = Arithmetic::of(problem);
    let strict = problem.precision == Precision::Strict;
    match variant.class {
        _ if !variant.takes.contains(&arithmetic) => Some("it is not built for this element type and precision"),
        Class::Fma => None,
        _ if problem.k == 0 => Some("it needs at least one term"),
        Class::Direct { .. } if strict && arithmetic.is_half() => Some("it multiplies 16-bit types on tensor cores"),
        Class::Small | Class::Thin | Class::Strided { .. } | Class::Mma | Class::Wgmma if strict => {
            Some("it uses tensor cores, which strict precision forbids")
        }
        Class::Wgmma if !card.runs_sm90a => Some("it needs a Hopper GPU"),
        _ if problem.window.is_some() && !variant.takes_windows() => Some("it takes no windows"),
        Class::Wgmma if problem.window.is_some_and(|window| !window.suits_tma(problem.batch)) => {
            Some("the stride, padding or dilation is past TMA's limits")
        }
        _ => None,
    }
}

/// Calls `visit` with each schedule that is worth costing.
pub(super) fn for_each_schedule(
    variant: &'static Variant,
    problem: &Problem,
    card: &GpuInfo,
    mut visit: impl FnMut(Schedule),
) {
    if can_swap_layer(variant, problem) {
        let swapped = problem.swapped();
        // The kernel finds nothing packed on the side of W, and the kernel that adds slices has no bias by row.
        for_each_tiling(variant, &Problem { packed: false, ..swapped }, card, &mut |tiling| {
            lay_out(variant, &swapped, true, tiling, card).map(&mut visit);
        });
    }
    let swapped = problem.swapped();
    // Otherwise packed weights fit only one side. Without them, the larger operand may be better off on the other.
    for (problem, swapped) in [(problem, false), (&swapped, true)].into_iter().take(if problem.packed { 1 } else { 2 })
    {
        for_each_tiling(variant, problem, card, &mut |tiling| {
            let whole = Tiling { slices: 1, ..tiling };
            let Some(schedule) = lay_out(variant, problem, swapped, whole, card) else { return };
            let blocks = (schedule.shape.items as usize * tiling.cluster_blocks()).max(1);
            visit(schedule);
            let most_slices = match variant.class {
                _ if tiling.taps > 1 => 1,
                Class::Thin | Class::Dot => 1,
                // Its warps do not share out K.
                Class::Strided { .. } => 2 * problem.k / MIN_SLICE,
                _ => problem.k / tiling.splits / MIN_SLICE,
            };
            let mut previous = 1;
            let fillings: &[usize] = match variant.class {
                Class::Wgmma => &[1],
                Class::Strided { warps: 1 } => &[2, 4, 8],
                Class::Strided { .. } => &[1, 2, 3],
                _ => &[1, 2, 4],
            };
            for blocks_an_sm in fillings {
                let slices = (blocks_an_sm * card.sms as usize / blocks).min(most_slices);
                let sliced =
                    (slices > 1).then(|| lay_out(variant, problem, swapped, Tiling { slices, ..tiling }, card));
                // A slice is whole stages, so two counts may come to the same.
                if let Some(sliced) = sliced.flatten().filter(|sliced| sliced.shape.slices > previous) {
                    previous = sliced.shape.slices;
                    visit(sliced);
                }
            }
        });
    }
}

/// Whether `variant` can read a layer's operands in place with their sides changed, which turns its tile.
fn can_swap_layer(variant: &Variant, problem: &Problem) -> bool {
    let is_half_on_hopper = variant.class == Class::Wgmma && Arithmetic::of(problem).is_half();
    is_half_on_hopper
        && problem.packed
        && problem.window.is_none()
        && reads_in_place(variant, &Problem { packed: false, ..problem.swapped() }) == [true; 2]
}

fn for_each_tiling(variant: &Variant, problem: &Problem, card: &GpuInfo, visit: &mut dyn FnMut(Tiling)) {
    let [rows, columns] = variant.tile;
    let plain =
        Tiling { rows, columns, slices: 1, splits: 1, team: [1; 2], warps: 8, sharers: 1, taps: 1, prefetch_bytes: 0 };
    // An eighth of L2 is about what DRAM delivers between two kernels.
    let prefetch_bytes =
        if problem.packed { card.l2_bytes / 8 / (problem.matrices(problem.w) * problem.n).max(1) } else { 0 };
    match variant.class {
        Class::Fma | Class::Mma => visit(plain),
        Class::Dot => dot::for_each_tiling(plain, problem, visit),
        Class::Strided { warps } => visit(Tiling { warps, ..plain }),
        Class::Stream => [2, 4, 8].into_iter().for_each(|warps| visit(Tiling { warps, ..plain })),
        Class::Small => {
            let stage_bytes = (rows + variant.tile[1]) * Arithmetic::Split.stage_row_bytes();
            let (blocks, most) = (
                problem.k.div_ceil(SPLIT_DEPTH),
                (card.shared_bytes_per_block as usize / stage_bytes).clamp(1, MAX_SMALL_WARPS),
            );
            visit(Tiling { warps: blocks.div_ceil(blocks.div_ceil(most)), ..plain });
        }
        Class::Direct { max_warps } => {
            // A lone warp, with its two chunks in flight, pays only where a matrix is one tile.
            let row_bytes = problem.k * problem.dtype.size_bytes();
            let is_tiny = problem.m <= rows && problem.n <= columns && row_bytes <= 256;
            let least_warps = if is_tiny { 1 } else { 2 };
            for warps in [1, 2, 4, 8, 12, 16].into_iter().filter(|warps| (least_warps..=max_warps).contains(warps)) {
                // Warps load their first two chunks ahead of time anyway, and few of them ask slowly for more.
                let prefetch_bytes = if row_bytes > warps * 256 { prefetch_bytes } else { 0 };
                visit(Tiling { warps, prefetch_bytes, ..plain });
            }
        }
        Class::Thin => {
            let strips = problem.n.div_ceil(columns).max(1);
            let mut seen = Vec::new();
            for width in [strips, strips.div_ceil(2), strips.div_ceil(3), strips.min(2), 1] {
                // At most 16 warps fit an SM.
                for (warps, blocks_an_sm) in [(4, 2), (4, 4), (8, 1), (8, 2)] {
                    let tiles_m = blocks_an_sm * card.sms as usize / (problem.batch * strips.div_ceil(width)).max(1);
                    let rows = problem.m.div_ceil(tiles_m.max(1)).max(1).next_multiple_of(rows);
                    let tiling = Tiling { rows, columns: width * columns, warps, ..plain };
                    if !seen.contains(&tiling) {
                        seen.push(tiling);
                        visit(tiling);
                    }
                }
            }
        }
        Class::Wgmma => {
            let has_boxes = problem.x.transposed && problem.window.is_none() && reads_in_place(variant, problem)[0];
            wgmma::for_each_tiling(plain, problem, has_boxes, card, visit);
        }
    }
}

/// Whether the kernel can read X and W where the caller has them.
fn reads_in_place(variant: &Variant, problem: &Problem) -> [bool; 2] {
    if !variant.class.needs_aligned_rows() {
        return [true; 2];
    }
    if let Some(window) = problem.window {
        return [!problem.x.transposed && (window.channels * problem.dtype.size_bytes()).is_multiple_of(16), true];
    }
    let arithmetic = Arithmetic::of(problem);
    let readable = |storage: Storage, rows: usize, takes_transposed: bool| {
        let inner = if storage.transposed { rows } else { problem.k };
        (inner * problem.dtype.size_bytes()).is_multiple_of(16) && (!storage.transposed || takes_transposed)
    };
    let hopper = variant.class == Class::Wgmma;
    let w_transposed = hopper && arithmetic.is_half() && variant.tile[1].is_multiple_of(32);
    [
        readable(problem.x, problem.m, hopper),
        problem.packed || arithmetic == Arithmetic::Split || readable(problem.w, problem.n, w_transposed),
    ]
}

fn lay_out(
    variant: &'static Variant,
    problem: &Problem,
    swapped: bool,
    tiling: Tiling,
    card: &GpuInfo,
) -> Option<Schedule> {
    let Problem { batch, m, n, k, .. } = tiling.walked(problem);
    let [tile_rows, columns] = [variant.tile[0], tiling.columns];
    let slice_k = k.div_ceil(tiling.slices).max(1).next_multiple_of(SPLIT_DEPTH);
    let slices = k.div_ceil(slice_k).max(1);
    let (tiles_m, tiles_n) = (m.div_ceil(tiling.rows * tiling.team[0]), n.div_ceil(columns * tiling.team[1]));
    let items = (batch * tiles_m * tiles_n).checked_mul(slices).filter(|&items| items <= MAX_GRID_X as usize)?;
    let [m, n, k, slices, slice_k, tiles_m, tiles_n, items] =
        [m, n, k, slices, slice_k, tiles_m, tiles_n, items].map(|size| size as u32);
    let shape = Shape { m, n, k, slices, slice_k, tiles_m, tiles_n, items };

    let arithmetic = Arithmetic::of(problem);
    let stage_bytes = (tiling.x_rows(problem) + tiling.taps * columns) * arithmetic.stage_row_bytes();
    let threads = 32 * tiling.warps as u32;
    let with_shared = |bytes: usize| Launch { shared_bytes: bytes as u32, ..Launch::linear(items, threads) };
    let with_stages = |stages| SharedLayout { stages, ..SharedLayout::default() };
    let (shared, launch) = match variant.class {
        Class::Fma => (with_stages(0), with_shared(0)),
        Class::Dot => (with_stages(0), dot::launch(problem, tiling, items)),
        Class::Strided { .. } => {
            // As `strided_operand.cuh` has it.
            let panel_bytes = |rows: usize| (144 * rows).max(128 * (rows + 8));
            let stages = (k.min(slice_k) as usize * problem.dtype.size_bytes()).div_ceil(128).min(STRIDED_STAGES);
            let bytes = stages * (panel_bytes(tile_rows) + panel_bytes(columns));
            // Blocks that start early go wherever there is room, so more room than they need would spread them unevenly.
            let an_sm = items.div_ceil(card.sms) as usize;
            let crowding = if an_sm > 1 { shared_bytes_that_limit_to(card, an_sm) } else { 0 };
            (with_stages(stages), with_shared(bytes.max(crowding)))
        }
        Class::Small => (with_stages(0), with_shared(tiling.warps * stage_bytes)),
        Class::Stream | Class::Direct { .. } => {
            (with_stages(0), with_shared(tiling.warps * tile_rows * (columns + 4) * size_of::<f32>()))
        }
        Class::Thin => {
            let w_bytes = (problem.chunks() * CHUNK_BYTES + size_of::<f32>()).checked_mul(columns)?;
            (with_stages(0), with_shared((tiling.warps * STRIP_BYTES + w_bytes).min(u32::MAX as usize)))
        }
        Class::Mma => {
            let corner_bytes = if problem.window.is_some() { tile_rows * CORNER_BYTES } else { 0 };
            let stages =
                ((card.shared_bytes_per_block as usize).saturating_sub(corner_bytes) / stage_bytes).clamp(2, 3);
            (with_stages(stages), with_shared(stages * stage_bytes + corner_bytes))
        }
        Class::Wgmma => wgmma::lay_out(variant, problem, swapped, &shape, tiling, stage_bytes, card)?,
    };
    let copies = reads_in_place(variant, problem).map(|in_place| !in_place);
    let schedule =
        Schedule { problem: *problem, swapped, variant, tiling, shape, shared, launch, copies, cost_us: 0.0 };
    let splitting_fits = schedule.split_layout().is_none_or(|layout| layout.most_blocks() <= MAX_GRID_X as usize);
    (launch.shared_bytes <= card.shared_bytes_per_block && splitting_fits).then_some(schedule)
}
