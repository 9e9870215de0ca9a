//! The ways in which a variant can take a problem, and the launch that each needs.

use crate::Precision;
use crate::engine::split_weights::SPLIT_DEPTH;
use crate::matrix::Shape;
use purlin_core::GpuInfo;
use purlin_core::internal::{Launch, MAX_GRID_X};

use super::schedule::{L2_SHARES, Schedule, SharedLayout, Tiling, packed_pitch};
use crate::engine::problem::{Problem, Storage};
use crate::engine::variants::{Arithmetic, Class, Variant};

const MAX_STAGES: usize = 16;
const BARRIER_BYTES: usize = (2 * MAX_STAGES + 4) * size_of::<u64>();
/// A warp's 16 rows of 32 sums.
const STRIP_BYTES: usize = 2048;
const CORNER_BYTES: usize = 12;
const MAX_SMALL_WARPS: usize = 11;
/// As many as hide the latency of DRAM.
const ENOUGH_STAGES: usize = 6;
const MAX_CLUSTER: usize = 8;
/// As `wgmma_product.cuh` has it.
const MAX_LINE_COLUMNS: usize = 128;
/// TMA's limit.
const MAX_BOX_ROWS: usize = 256;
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
        _ if variant.class.needs_aligned_rows() && strict => {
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
            let blocks = (schedule.shape.items as usize * tiling.pair * tiling.splits).max(1);
            visit(schedule);
            let most_slices = if tiling.taps > 1 { 1 } else { problem.k / tiling.splits / MIN_SLICE };
            let mut previous = 1;
            for blocks_an_sm in [1, 2, 4].into_iter().take(if variant.class == Class::Wgmma { 1 } else { 3 }) {
                let slices = (blocks_an_sm * card.sms as usize / blocks).min(most_slices);
                if slices > previous {
                    lay_out(variant, problem, swapped, Tiling { slices, ..tiling }, card).map(&mut visit);
                    previous = slices;
                }
            }
        });
    }
}

/// Whether `variant` can read a layer's operands in place with their sides changed, and so write a transposed Y by rows.
fn can_swap_layer(variant: &Variant, problem: &Problem) -> bool {
    let is_half_on_hopper = variant.class == Class::Wgmma && Arithmetic::of(problem).is_half();
    is_half_on_hopper
        && problem.packed
        && problem.y_transposed
        && problem.window.is_none()
        && reads_in_place(variant, &Problem { packed: false, ..problem.swapped() }) == [true; 2]
}

fn for_each_tiling(variant: &Variant, problem: &Problem, card: &GpuInfo, visit: &mut dyn FnMut(Tiling)) {
    let rows = variant.tile[0];
    let plain = Tiling { rows, slices: 1, splits: 1, pair: 1, warps: 8, taps: 1, prefetch_bytes: 0 };
    // An eighth of L2 is about what DRAM delivers between two kernels.
    let prefetch_bytes =
        if problem.packed { card.l2_bytes / 8 / (problem.matrices(problem.w) * problem.n).max(1) } else { 0 };
    match variant.class {
        Class::Fma | Class::Mma => visit(plain),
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
            for warps in [2, 4, 8, 12, 16].into_iter().filter(|&warps| warps <= max_warps) {
                visit(Tiling { warps, prefetch_bytes, ..plain });
            }
        }
        Class::Wgmma => {
            let arithmetic = Arithmetic::of(problem);
            let group_rows = rows / 2;

            let w_bytes = problem.matrices(problem.w)
                * problem.n
                * packed_pitch(problem.k, problem.dtype.size_bytes())
                * problem.dtype.size_bytes();
            let prefetch_bytes = if problem.packed && w_bytes <= card.l2_bytes / L2_SHARES { w_bytes } else { 0 };
            let has_boxes = problem.x.transposed && problem.window.is_none() && reads_in_place(variant, problem)[0];
            let even_rows = |most: usize, splits: usize| {
                // A warp takes 16 rows whole if it splits them, or has TMA store them.
                let step = if has_boxes {
                    128 / problem.dtype.size_bytes()
                } else if arithmetic.is_half() && splits > 1 {
                    8
                } else {
                    16
                };
                problem.m.div_ceil(problem.m.div_ceil(most).max(1)).max(1).next_multiple_of(step)
            };
            if let (Some(window), Some(lines)) = (problem.window, problem.as_lines()) {
                let tiling = Tiling { taps: window.filter[1], prefetch_bytes, ..plain };
                if arithmetic.is_half() && variant.tile[1] <= MAX_LINE_COLUMNS && tiling.x_rows(problem) <= MAX_BOX_ROWS
                {
                    let pairs = 1..=1 + usize::from(lines.m > rows && problem.batch == 1);
                    pairs.for_each(|pair| visit(Tiling { pair, ..tiling }));
                }
            }
            for splits in 1..=MAX_CLUSTER.min(problem.k.div_ceil(arithmetic.depth())) {
                let (tall, short) = (even_rows(rows, splits), even_rows(group_rows, splits));
                for rows in [tall, short].into_iter().take(if tall == short { 1 } else { 2 }) {
                    let can_pair = problem.m > rows
                        && 2 * splits <= MAX_CLUSTER
                        && (problem.window.is_none() || problem.batch == 1);
                    for pair in 1..=1 + usize::from(can_pair) {
                        visit(Tiling {
                            rows,
                            splits,
                            pair,
                            warps: 4 * rows.div_ceil(group_rows),
                            prefetch_bytes,
                            ..plain
                        });
                    }
                }
            }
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
    let w_transposed = hopper && arithmetic.is_half() && variant.tile[1].is_multiple_of(64);
    [
        readable(problem.x, problem.m, hopper && arithmetic != Arithmetic::Tf32),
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
    let [tile_rows, columns] = variant.tile;
    let slice_k = k.div_ceil(tiling.slices).max(1).next_multiple_of(SPLIT_DEPTH);
    let slices = k.div_ceil(slice_k).max(1);
    let (tiles_m, tiles_n) = (m.div_ceil(tiling.rows * tiling.pair), n.div_ceil(columns));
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
        Class::Small => (with_stages(0), with_shared(tiling.warps * stage_bytes)),
        Class::Stream | Class::Direct { .. } => {
            (with_stages(0), with_shared(tiling.warps * tile_rows * (columns + 4) * size_of::<f32>()))
        }
        Class::Mma => {
            let corner_bytes = if problem.window.is_some() { tile_rows * CORNER_BYTES } else { 0 };
            let stages =
                ((card.shared_bytes_per_block as usize).saturating_sub(corner_bytes) / stage_bytes).clamp(2, 3);
            (with_stages(stages), with_shared(stages * stage_bytes + corner_bytes))
        }
        Class::Wgmma => lay_out_wgmma(variant, problem, &shape, tiling, stage_bytes, card)?,
    };
    let copies = reads_in_place(variant, problem).map(|in_place| !in_place);
    let schedule =
        Schedule { problem: *problem, swapped, variant, tiling, shape, shared, launch, copies, cost_us: 0.0 };
    let splitting_fits = schedule.split_layout().is_none_or(|layout| layout.blocks() <= MAX_GRID_X as usize);
    (launch.shared_bytes <= card.shared_bytes_per_block && splitting_fits).then_some(schedule)
}

/// The room for the sums that other blocks send, as the exchanges of `wgmma_output.cuh` have it.
fn slots_bytes(tiling: Tiling, columns: usize) -> usize {
    let warps = tiling.rows.div_ceil(16);
    match tiling.splits {
        1 => 0,
        2 => warps.div_ceil(2) * 16 * columns * size_of::<f32>(),
        splits => (warps * columns.div_ceil(32)).next_multiple_of(splits) * STRIP_BYTES,
    }
}

fn lay_out_wgmma(
    variant: &Variant,
    problem: &Problem,
    shape: &Shape,
    tiling: Tiling,
    stage_bytes: usize,
    card: &GpuInfo,
) -> Option<(SharedLayout, Launch)> {
    let (arithmetic, [tile_rows, columns]) = (Arithmetic::of(problem), variant.tile);
    let cluster = tiling.pair * tiling.splits;
    let (items, resident) = (shape.items as usize, card.clusters[cluster - 1] as usize);
    // A cluster that splits K takes one tile, and splitting pays only while there are few tiles.
    if resident == 0 || (tiling.splits > 1 && items > 3 * resident) {
        return None;
    }
    let clusters = if tiling.splits > 1 { items } else { items.min(resident) };
    let skew = usize::from(arithmetic == Arithmetic::Split);
    let blocks_of_k = ((shape.slice_k as usize / arithmetic.depth()).div_ceil(tiling.splits) + skew)
        * items.div_ceil(clusters.max(1));

    // As `NarrowStorer` in `wgmma_output.cuh` has it.
    let narrow_strips = if !arithmetic.is_half() {
        0
    } else if columns > 192 {
        4
    } else {
        columns / 32
    };
    let staging_bytes = tiling.warps * STRIP_BYTES.max(narrow_strips * STRIP_BYTES / 2);
    // With 16-bit types, a block that splits K stages its outputs only after it has read all of its stages.
    let stages_late = tiling.splits > 1 && arithmetic.is_half();
    let own_staging_bytes = if stages_late { 0 } else { staging_bytes };
    let room = (card.shared_bytes_per_block as usize).checked_sub(own_staging_bytes + BARRIER_BYTES)?;
    let slots_bytes = slots_bytes(tiling, columns);
    // With slots of their own, sums can be sent before the other blocks have finished.
    let has_own_slots =
        tiling.splits > 1 && room.saturating_sub(slots_bytes) / stage_bytes >= blocks_of_k.clamp(2, ENOUGH_STAGES);
    let own_slots_bytes = if has_own_slots { slots_bytes } else { 0 };
    let stages = ((room - own_slots_bytes) / stage_bytes).min(MAX_STAGES).min(blocks_of_k).max(2);
    // All SMs asking for one small W again and again would queue at the same slices of L2.
    let has_one_w = shape.tiles_n == 1 && shape.slices == 1 && problem.matrices(problem.w) == 1;
    let whole_tiles = stages - stages % (shape.k as usize).div_ceil(arithmetic.depth());
    let keeps_w =
        arithmetic.is_half() && has_one_w && cluster == 1 && items > clusters && 4 * whole_tiles >= 3 * stages;
    let stages = if keeps_w { whole_tiles } else { stages };
    if tiling.taps > 1 && stages < blocks_of_k.min(3) {
        return None;
    }
    let stages_end = stages * stage_bytes;
    let (slots_offset, staging_offset) = match (has_own_slots, stages_late) {
        (true, true) => (stages_end.max(staging_bytes), 0),
        (true, false) => (stages_end, stages_end + slots_bytes),
        (false, true) => (0, slots_bytes),
        (false, false) => (0, stages_end.max(slots_bytes)),
    };
    let end = stages_end.max(slots_offset + slots_bytes).max(staging_offset + staging_bytes);
    // A warpgroup reads all of its rows, also those past the tile, whose sums it drops.
    let read_bytes = (stages - 1) * stage_bytes + tiling.warps / 4 * (tile_rows / 2) * 128;
    let launch = Launch {
        grid: [cluster as u32, clusters as u32, 1],
        block: [128 + 32 * tiling.warps as u32, 1, 1],
        shared_bytes: (end.max(read_bytes) + BARRIER_BYTES) as u32,
        cluster: cluster as u32,
    };
    Some((SharedLayout { stages, slots_offset, staging_offset, keeps_w }, launch))
}
