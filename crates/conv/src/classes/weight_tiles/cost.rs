//! The slices of a tiling, and what its launch asks of the card.
#![forbid(unsafe_code)]

use purlin_core::GpuInfo;
use purlin_core::internal::{Launch, MAX_GRID_X};

use super::region::Cell;
use super::{LANES, Tiles};
use crate::class::Work;
use crate::mirrored::region::TILE_THREADS;
use crate::mirrored::weight_tiles::{CHANNEL, COLUMN, PLANE, ROW};
use crate::problem::Problem;
use crate::weight_gradient::PartialSums;

const STAGE_BYTES: usize = 48 << 10;
const SM_BLOCKS: usize = 2;
/// The most additions to one sum of a block, which keeps their rounding errors small.
const MOST_TERMS: usize = 2048;

/// A block always asks for two stages, which hold its results too. No SM then takes a third block while another has one.
pub(super) fn stage_bytes(gpu: &GpuInfo) -> usize {
    /// Below this, one block with whole stages is better than two.
    const LEAST_STAGE_BYTES: usize = 32 << 10;
    let share = ((gpu.shared_bytes_per_block as usize >> 10).saturating_sub(SM_BLOCKS) / (2 * SM_BLOCKS)) << 10;
    if share < LEAST_STAGE_BYTES { STAGE_BYTES } else { share.min(STAGE_BYTES) }
}

/// The cells of x and of dy that the lanes of a block's first warp load first.
pub(super) fn first_loads(problem: &Problem, tiles: &Tiles) -> [Vec<Cell>; 2] {
    let Tiles { worker, share, cuts, starts, .. } = tiles;
    let ([run_step, tap_step], [line_phases, row_lines]) = (worker.steps(problem), worker.row_lines(problem));
    let [groups, bundles, _] = worker.tasks(problem, *share);
    let (adjacent_parts, adjacent_channels) = (tiles.adjacent_parts(problem), tiles.adjacent_channels(problem));
    let lane_cells = |lane: usize| {
        let (quad, member) = (lane % worker.threads / 4, lane % worker.threads % 4);
        let ([adjacent, task], part) = digits(lane / worker.threads, [adjacent_parts, tiles.tasks]);
        let walk = (part * adjacent_parts + adjacent).min(tiles.parts - 1);
        let ([phase, run, row, plane], image) =
            digits(walk, [run_step, starts[COLUMN] / run_step, starts[ROW], starts[PLANE]]);
        let ([group, bundle], panel) = digits(task, [groups, bundles]);
        let line_sizes =
            [adjacent_channels, line_phases, row_lines / line_phases, problem.rows.filter, problem.depth.filter];
        let ([channel, tap_phase, piece, tap_row, tap_plane], outer) = digits(bundle * worker.lines + quad, line_sizes);

        let column = run * worker.run * run_step + phase + member;
        let dy = [column, row, plane, image, group * share[2] + (panel * worker.filters + quad).min(share[2] - 1)];
        let mut x = [tap_phase + piece * worker.taps * tap_step, tap_row, tap_plane, 0, 0];
        (0..CHANNEL).for_each(|axis| x[axis] = dy[axis] * cuts[axis].steps[0] + x[axis] * cuts[axis].steps[1]);
        x[CHANNEL] = group * share[1] + (channel + outer * adjacent_channels).min(share[1] - 1);
        (x, dy)
    };
    <(Vec<_>, Vec<_>)>::from_iter((0..LANES).map(lane_cells)).into()
}

/// From the least significant on, and what is left.
fn digits<const N: usize>(mut number: usize, sizes: [usize; N]) -> ([usize; N], usize) {
    let digits = sizes.map(|size| {
        let digit = number % size;
        number /= size;
        digit
    });
    (digits, number)
}

// What a warp issues besides its arithmetic and its copies.
pub(super) const RUN_INSTRUCTIONS: usize = 12;
const WALK_INSTRUCTIONS: usize = 70;
const TILE_INSTRUCTIONS: usize = 110;

/// With as many slices as fill the card once. A load of x and one of dy take these `wavefronts`.
pub(super) fn launch(
    problem: &Problem,
    gpu: &GpuInfo,
    mut tiles: Tiles,
    wavefronts: [usize; 2],
) -> Option<(Tiles, Launch, Work)> {
    /// What an SM reads from L2 in a cycle, while all do.
    const L2_BYTES: f64 = 26.0;
    /// What each stretch of a tile costs besides its own bytes.
    const L2_END_BYTES: usize = 64;
    const DRAM_END_BYTES: usize = 16;
    /// The cycles between the instructions of a warp that has a scheduler to itself.
    const LONE_CYCLES: f64 = 2.5;
    const LATENCY_CYCLES: f64 = 1500.0;
    const WARPS: usize = TILE_THREADS / LANES;

    let Tiles { worker, starts, parts, .. } = tiles;
    let (count, shares) = (tiles.count(), tiles.rounds * tiles.shares(problem).iter().product::<usize>());
    let walks = starts.iter().product::<usize>().div_ceil(parts);
    let runs = walks * tiles.cuts[ROW].size.div_ceil(starts[ROW]);
    let shared_bytes = 2 * stage_bytes(gpu) as u32;
    let resident = ((gpu.shared_bytes_per_block / shared_bytes) as usize).clamp(1, SM_BLOCKS);
    let slots = resident * gpu.sms as usize;
    let accurate_slices = count.div_ceil((MOST_TERMS / runs / if worker.threads > 1 { 1 } else { worker.run }).max(1));
    let waves = accurate_slices.checked_mul(shares)?.div_ceil(slots);
    let slices = (waves * slots / shares).min(count).min(PartialSums::most_slices(problem));
    // Fewer may end as soon.
    tiles.sums.slices = count.div_ceil(count.div_ceil(slices));
    let blocks = shares * tiles.sums.slices;
    if blocks.max(count) > MAX_GRID_X as usize / 2 {
        return None;
    }

    let warps = (tiles.tasks * parts * worker.threads).div_ceil(LANES);
    let sum_instructions = walks * WALK_INSTRUCTIONS + runs * (RUN_INSTRUCTIONS + worker.instructions);
    let copy_instructions =
        WARPS * TILE_INSTRUCTIONS + tiles.regions.iter().map(|region| region.copy_instructions()).sum::<usize>();
    let fetched = |end_bytes| tiles.regions.iter().map(|region| region.fetched_bytes(end_bytes)).sum::<usize>() as f64;
    let fetch_cycles = fetched(L2_END_BYTES) / L2_BYTES;
    let loads = worker.loads[0] * wavefronts[0] + worker.loads[1] * wavefronts[1];
    let lone_cycles = LONE_CYCLES * (sum_instructions + copy_instructions / WARPS) as f64;
    let limits = [
        (warps * sum_instructions + copy_instructions) as f64 / 4.0,
        (warps * runs) as f64 * worker.tensor_cycles / 4.0,
        (warps * runs * loads + tiles.stage_bytes() / 128) as f64,
        fetch_cycles,
        lone_cycles.max(LATENCY_CYCLES) / resident.min(blocks.div_ceil(gpu.sms as usize)) as f64,
    ];
    let tile_cycles = limits.iter().map(|cycles| cycles.powi(4)).sum::<f64>().sqrt().sqrt();
    let work = Work::new(problem, gpu, blocks, tile_cycles * count.div_ceil(slices) as f64);
    // Nothing overlaps the first copy or the last sums, whichever is not the limit, nor the adding of the parts.
    let cells = (tiles.tasks * worker.lines * worker.taps).div_ceil(TILE_THREADS);
    let store_cycles = LONE_CYCLES * (cells * (100 + (parts + 2) * (3 * worker.filters + 2))) as f64;
    let waiting_cycles =
        lone_cycles.min(2.0 * fetch_cycles) + blocks.div_ceil(slots) as f64 * (LATENCY_CYCLES + store_cycles);
    let scratch_us = 2e6 * tiles.sums.bytes() as f64 / gpu.peak_bytes_per_second();
    let launch = Launch { shared_bytes, ..Launch::linear(blocks as u32, TILE_THREADS as u32) };
    let waiting_us = waiting_cycles / f64::from(gpu.sm_clock_mhz) + scratch_us;
    Some((tiles, launch, Work { waiting_us, dram_us: work.dram_us * fetched(DRAM_END_BYTES) / fetched(0), ..work }))
}
