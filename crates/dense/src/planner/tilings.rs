//! The ways in which a variant can take a problem, and the launch that each needs.

use purlin_core::GpuInfo;
use purlin_core::internal::{Launch, MAX_GRID_X};
use purlin_matmul::Precision;
use purlin_matmul::internal::{SPLIT_DEPTH, Shape};

use super::schedule::{Schedule, Tiling};
use crate::problem::{Problem, Storage};
use crate::variants::{Arithmetic, Class, Variant};

const MAX_STAGES: usize = 16;
const BARRIER_BYTES: usize = 2 * MAX_STAGES * size_of::<u64>();
const MIN_STAGING_BYTES: usize = 2048;
const MAX_CLUSTER: usize = 8;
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
        Class::Mma | Class::Wgmma if strict => Some("it uses tensor cores, which strict precision forbids"),
        Class::Wgmma if !card.runs_sm90a => Some("it needs a Hopper GPU"),
        Class::Channel { fixed, .. } => match problem.channels {
            None => Some("it takes only the channel layer"),
            Some(_) if problem.operand_bytes() > i32::MAX as usize => Some("it takes at most 2 GiB of operands"),
            Some(sizes) => {
                let sides = [
                    [problem.m, sizes.in_channels, sizes.in_neurons],
                    [problem.m, sizes.out_channels, sizes.out_neurons],
                ];
                fixed.filter(|&fixed| sides != [fixed; 2]).map(|_| "it is compiled for another shape")
            }
        },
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
    let swapped = problem.swapped();
    // Packed weights fit only one side. Otherwise the larger operand may be better off on the other.
    for (problem, swapped) in [(problem, false), (&swapped, true)].into_iter().take(if problem.packed { 1 } else { 2 })
    {
        for_each_tiling(variant, problem, card, &mut |mut tiling| {
            // TEMPORARY
            static KNOBS: std::sync::LazyLock<[Option<usize>; 2]> = std::sync::LazyLock::new(|| {
                ["PREFETCH_KB", "STAGING"].map(|n| std::env::var(n).ok().map(|v| v.parse().unwrap()))
            });
            if let (Some(kb), true) = (KNOBS[0], problem.packed) {
                tiling.prefetch_bytes = kb * 1024 / problem.n;
            }
            if let (Some(b), 4096) = (KNOBS[1], tiling.staging_bytes) {
                tiling.staging_bytes = b;
            }
            let whole = Tiling { slices: 1, ..tiling };
            let Some(schedule) = lay_out(variant, problem, swapped, whole, card) else { return };
            let blocks = (schedule.shape.items as usize * tiling.pair * tiling.splits).max(1);
            visit(schedule);
            let most_slices =
                if matches!(variant.class, Class::Channel { .. }) { 1 } else { problem.k / tiling.splits / MIN_SLICE };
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

fn for_each_tiling(variant: &Variant, problem: &Problem, card: &GpuInfo, visit: &mut dyn FnMut(Tiling)) {
    let [rows, columns] = variant.tile;
    let plain = Tiling { rows, slices: 1, splits: 1, pair: 1, warps: 8, staging_bytes: 0, prefetch_bytes: 0 };
    // An eighth of L2 is about what DRAM delivers between two kernels.
    let prefetch_bytes = if problem.packed { card.l2_bytes / 8 / problem.n.max(1) } else { 0 };
    match variant.class {
        Class::Fma | Class::Mma | Class::Channel { .. } => visit(plain),
        Class::Direct { max_warps } => {
            for warps in [2, 4, 8, 16].into_iter().filter(|&warps| warps <= max_warps) {
                visit(Tiling { warps, prefetch_bytes, ..plain });
            }
        }
        Class::Wgmma => {
            let arithmetic = Arithmetic::of(problem);
            let group_rows = rows / 2;
            let row_step = match reads_in_place(variant, problem) {
                [true, _] if problem.x.transposed => 128 / problem.dtype.size_bytes(),
                _ => 16,
            };
            let even_rows =
                |most: usize| problem.m.div_ceil(problem.m.div_ceil(most).max(1)).max(1).next_multiple_of(row_step);
            let (tall, short) = (even_rows(rows), even_rows(group_rows));
            for rows in [tall, short].into_iter().take(if tall == short { 1 } else { 2 }) {
                let warps = 4 * rows.div_ceil(group_rows);
                for pair in [1, 2].into_iter().filter(|pair| *pair == 1 || problem.m > rows) {
                    let tiling =
                        Tiling { rows, pair, warps, prefetch_bytes, staging_bytes: MIN_STAGING_BYTES, ..plain };
                    // Room for half of a warp's 16-bit outputs lets TMA store them behind the next tile's main loop.
                    let staging_bytes =
                        if arithmetic == Arithmetic::Split || columns < 128 { MIN_STAGING_BYTES } else { 4096 };
                    visit(Tiling { staging_bytes, ..tiling });
                    for splits in 2..=(MAX_CLUSTER / pair).min(problem.k.div_ceil(arithmetic.depth())) {
                        visit(Tiling { splits, ..tiling });
                    }
                }
            }
        }
    }
}

/// Whether the kernel can read X and W where the caller has them.
fn reads_in_place(variant: &Variant, problem: &Problem) -> [bool; 2] {
    if !matches!(variant.class, Class::Mma | Class::Wgmma) {
        return [true; 2];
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
    let Problem { batch, m, n, k, .. } = *problem;
    let [tile_rows, columns] = variant.tile;
    let slice_k = k.div_ceil(tiling.slices).max(1).next_multiple_of(SPLIT_DEPTH);
    let slices = k.div_ceil(slice_k).max(1);
    let (tiles_m, tiles_n) = (m.div_ceil(tiling.rows * tiling.pair), n.div_ceil(columns));
    let items = (batch * tiles_m * tiles_n).checked_mul(slices).filter(|&items| items <= MAX_GRID_X as usize)?;
    let [m, n, k, slices, slice_k, tiles_m, tiles_n, items] =
        [m, n, k, slices, slice_k, tiles_m, tiles_n, items].map(|size| size as u32);
    let shape = Shape { m, n, k, slices, slice_k, tiles_m, tiles_n, items };

    let arithmetic = Arithmetic::of(problem);
    let stage_bytes = (tiling.rows + columns) * arithmetic.stage_row_bytes();
    let threads = 32 * tiling.warps as u32;
    let with_shared = |bytes: usize| Launch { shared_bytes: bytes as u32, ..Launch::linear(items, threads) };
    let (stages, launch) = match variant.class {
        Class::Fma => (0, with_shared(0)),
        Class::Direct { .. } => (0, with_shared(tiling.warps * tile_rows * (columns + 4) * size_of::<f32>())),
        Class::Mma => {
            let stages = (card.shared_bytes_per_block as usize / stage_bytes).clamp(2, 3);
            (stages, with_shared(stages * stage_bytes))
        }
        Class::Wgmma => lay_out_wgmma(variant, arithmetic, &shape, tiling, card)?,
        Class::Channel { .. } => (0, Launch::linear(card.sms, 1024.min(card.threads_per_sm / 4))),
    };
    let copies = reads_in_place(variant, problem).map(|in_place| !in_place);
    let schedule =
        Schedule { problem: *problem, swapped, variant, tiling, shape, stages, launch, copies, cost_us: 0.0 };
    let splitting_fits = schedule.split_layout().is_none_or(|layout| layout.blocks() <= MAX_GRID_X as usize);
    (launch.shared_bytes <= card.shared_bytes_per_block && splitting_fits).then_some(schedule)
}

/// The number of stages, and the launch.
fn lay_out_wgmma(
    variant: &Variant,
    arithmetic: Arithmetic,
    shape: &Shape,
    tiling: Tiling,
    card: &GpuInfo,
) -> Option<(usize, Launch)> {
    let [tile_rows, columns] = variant.tile;
    let cluster = tiling.pair * tiling.splits;
    let (items, resident) = (shape.items as usize, card.clusters[cluster - 1] as usize);
    // A cluster that splits K takes one tile, and splitting pays only while there are few tiles.
    if resident == 0 || (tiling.splits > 1 && items > 3 * resident) {
        return None;
    }
    let clusters = if tiling.splits > 1 { items } else { items.min(resident) };
    let blocks_of_k =
        (shape.slice_k as usize / arithmetic.depth()).div_ceil(tiling.splits) * items.div_ceil(clusters.max(1));

    let stage_bytes = (tiling.rows + columns) * arithmetic.stage_row_bytes();
    let staging_bytes = tiling.warps * tiling.staging_bytes;
    let room = (card.shared_bytes_per_block as usize).checked_sub(staging_bytes + BARRIER_BYTES)?;
    let stages = (room / stage_bytes).min(MAX_STAGES).min(blocks_of_k).max(2);
    // A warpgroup reads all of its rows, also those past the tile, whose sums it drops.
    let read_bytes = (stages - 1) * stage_bytes + tiling.warps / 4 * (tile_rows / 2) * 128;
    let sums_bytes = if tiling.splits > 1 { tiling.rows * (columns + 8) * size_of::<f32>() } else { 0 };
    let launch = Launch {
        grid: [cluster as u32, clusters as u32, 1],
        block: [128 + 32 * tiling.warps as u32, 1, 1],
        shared_bytes: ((stages * stage_bytes + staging_bytes).max(read_bytes).max(sums_bytes) + BARRIER_BYTES) as u32,
        cluster: cluster as u32,
    };
    Some((stages, launch))
}
