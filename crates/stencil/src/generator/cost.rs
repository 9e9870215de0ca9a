//! What a marching kernel is expected to cost. The constants were fitted to timings of its tiles on an H100.

use std::collections::HashSet;

use purlin_core::GpuInfo;

use super::cover::{Cover, Side};
use super::layout::Layout;
use super::march::warm_up;
use super::pipeline::{Pipeline, Timing, folded};
use super::{VECTOR_BYTES, vector_len};
use crate::planner::{COPY_EFFICIENCY, LAUNCH_US, WARP, fma_cost};
use crate::program::formula::Op;

/// What an SM issues in a clock, of 4 at most, and what one warp does when nothing competes.
const SM_INSTRUCTIONS_PER_CLOCK: f64 = 3.3;
const WARP_INSTRUCTIONS_PER_CLOCK: f64 = 0.45;
const BARRIER_CLOCKS: f64 = 40.0;
/// Of a load from memory while that is busy, and of a block's set-up.
const LATENCY_CLOCKS: f64 = 1400.0;
/// The share of halos that come from memory again, and not from L2.
const HALO_MISSES: f64 = 0.3;
/// What each row of a tile costs in memory beyond its own bytes.
const ROW_BYTES: f64 = 12.0;
/// How much longer memory takes for blocks that march, since they drift apart.
const DRIFT: f64 = 0.05;
/// A block of one turn computes only after it has loaded. So much of the shorter of the two adds to a lone block's time.
const SERIAL: f64 = 0.55;
/// How much longer the slowest block takes than the mean.
const STRAGGLING: f64 = 0.06;
/// How many more instructions a single turn takes on a user's grids, since it sets up two ways to move them.
const ONE_TURN: f64 = 1.35;
/// Where rows are not aligned: the further instructions for a vector, and the further writes of a lone thread's.
const SCATTER_INSTRUCTIONS: f64 = 40.0;
const SCATTER_WRITES: f64 = 1.75;
/// The share of an update's operands that are fields, as in a wave.
const GIVEN: f64 = 0.5;

/// What one thread does in a turn.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Work {
    pub(super) instructions: f64,
    /// Of shared memory, for its warp.
    wavefronts: f64,
    /// How much longer those two take in a lone block, since the work on either side of a barrier does not overlap.
    imbalance: f64,
    barriers: f64,
    pub(super) registers: usize,
    /// The cells that its block reads from memory, and the grids that those and its outputs are of.
    copied: f64,
    inputs: f64,
    outputs: f64,
}

pub(super) fn work(pipeline: &Pipeline, timings: &[Option<Timing>], layout: &Layout, card: &GpuInfo) -> Work {
    let (tile, bytes, lanes) = (&layout.tile, pipeline.dtype.size_bytes(), vector_len(pipeline.dtype));
    let ([rows, width], words) = (tile.cells, bytes / 4);
    let (cells, vector_words) = ((rows * width) as f64, (width * words) as f64);
    let (marches, plane_words) = (pipeline.frame.marches(), rows * width * words);
    // A single turn pays for the whole set-up, but carries no offsets along.
    let (instructions, registers) = if marches { (16.0, 28 + 4 * plane_words) } else { (60.0, 16 + 4 * plane_words) };
    let mut work = Work { instructions, registers, ..Work::default() };
    // A user's rows are taken to have no padding.
    let scatters = f64::from(!pipeline.is_padded && !layout.columns.is_multiple_of(lanes));
    let last_phase = timings.iter().flatten().map(|timing| timing.order[0]).fold(0, usize::max);
    let (mut copies, mut phases) = (HashSet::new(), vec![[0.0; 2]; last_phase + 1]);
    work.barriers = phases.len() as f64;
    for ((stage, timing), home) in pipeline.stages.iter().zip(timings).zip(&layout.homes) {
        let (Some(timing), Some(home)) = (timing, home) else {
            work.registers += timing.as_ref().map_or(0, |_| width * words);
            continue;
        };
        let (before, mut loads) = (work, HashSet::new());
        for (read, [row, column]) in timing.uses.iter().flat_map(|read| tile.own_cells().map(move |cell| (read, cell)))
        {
            let (age, cell) = (read.age, [row + read.across[0], column + read.across[1]]);
            let is_own = (0..2).all(|axis| (0..tile.cells[axis] as isize).contains(&cell[axis]));
            if !(is_own && (stage.input().is_none() || home.queue.contains(&age))) {
                loads.insert((age, cell[0], cell[1].div_euclid(width as isize)));
            }
        }
        let accesses = (loads.len() + if stage.input().is_none() && home.ring.is_some() { rows } else { 0 }) as f64;
        let queued = home.queue.clone().count();
        work.registers += queued * plane_words;
        // Whole vectors need aligned registers, so the compiler does not reuse the oldest plane's for the newest.
        if !pipeline.is_eager && queued > 0 && width * bytes == VECTOR_BYTES {
            work.registers += plane_words * (layout.shape.unroll + 1) / 2;
        }
        work.wavefronts += accesses * vector_words;
        work.instructions += accesses + if home.ring.is_some() { 4.0 } else { 0.0 };
        if !pipeline.is_eager {
            work.instructions += queued as f64 * cells * words as f64 / layout.shape.unroll as f64;
        }
        if let Some(formula) = stage.formula() {
            let cost = |op: &Op<usize>| match op {
                Op::Apply(primitive, _) => primitive.instructions() as f64 * fma_cost(card, pipeline.dtype),
                Op::Sources(_) => 2.0,
                &Op::Read(source, away) => {
                    let (folds, shares) = (pipeline.stages[source].folds(), [1.0, 1.0, 1.0 / width as f64]);
                    let selects = |axis: usize| shares[axis] * folded(folds[axis], away[axis]).count() as f64;
                    words as f64 * (0..3).map(selects).sum::<f64>()
                }
                _ => 0.0,
            };
            let around = usize::from(stage.edges().is_some() && !timing.uses.is_empty()) + 2 * stage.kept.iter().len();
            work.instructions += cells * (formula.ops.iter().map(cost).sum::<f64>() + around as f64);
            work.registers +=
                2 * (stage.receivers.len() + formula.ops.iter().filter(|op| matches!(op, Op::Sources(_))).count());
        } else if let Some(input) = stage.input() {
            let [lines, across] = home.copied_vectors(lanes);
            let (vectors, [before, after]) = (lines * across, home.ends);
            let pieces: usize =
                [vectors, lines * (before + after)].map(|all| all.div_ceil(tile.thread_count())).iter().sum();
            work.registers += if !marches {
                plane_words / 2
            } else if copies.insert((input.side, home.copied.clone())) {
                4 * pieces
            } else {
                0
            };
            work.instructions += 8.0 + if marches { 5.0 } else { 20.0 } * pieces as f64;
            work.wavefronts += 4.0 * vectors as f64 / tile.thread_count() as f64;
            let given = if let Side::Operand(_) = input.side { GIVEN } else { 1.0 };
            work.instructions += given * scatters * SCATTER_INSTRUCTIONS * vectors as f64 / tile.thread_count() as f64;
            work.copied += given * (vectors * lanes) as f64;
            work.inputs += given;
        }
        if stage.output.is_some() {
            work.instructions += 6.0 + (4.0 + scatters * SCATTER_INSTRUCTIONS) * rows as f64;
            work.outputs += 1.0 + scatters * SCATTER_WRITES / tile.group() as f64;
        }
        // Neighbours read a computed stage after the next barrier.
        let read_in = if stage.input().is_some() { 0 } else { last_phase.min(timing.order[0] + 1) };
        let read = loads.len() as f64 * vector_words;
        phases[read_in][1] += read;
        phases[timing.order[0]][0] += work.instructions - before.instructions;
        phases[timing.order[0]][1] += work.wavefronts - before.wavefronts - read;
    }
    let time =
        |[instructions, wavefronts]: [f64; 2]| smooth_max(&[instructions / SM_INSTRUCTIONS_PER_CLOCK, wavefronts]);
    let whole = phases.iter().fold([0.0; 2], |sums, phase| [sums[0] + phase[0], sums[1] + phase[1]]);
    work.imbalance = if marches { phases.into_iter().map(time).sum::<f64>() / time(whole) } else { 1.0 };
    work.instructions *= if marches || pipeline.is_padded { 1.0 } else { ONE_TURN };
    work
}

fn smooth_max(times: &[f64]) -> f64 {
    times.iter().map(|time| time.powi(4)).sum::<f64>().sqrt().sqrt()
}

/// `resident` blocks share an SM.
pub(super) fn time_us(
    (pipeline, timings): (&Pipeline, &[Option<Timing>]),
    (layout, work): (&Layout, &Work),
    (cover, resident): (&Cover, usize),
    card: &GpuInfo,
) -> f64 {
    let (Cover { tile, region, planes, .. }, blocks, sms) = (cover, cover.blocks(), card.sms as usize);
    let turns = (planes + warm_up(timings)).next_multiple_of(layout.shape.unroll) as f64;
    let (each_sm, warps) = (blocks.div_ceil(sms).max(1), tile.thread_count().div_ceil(WARP));
    let waves = each_sm.div_ceil(resident) as f64;
    let warp_turns = (each_sm * warps) as f64 * turns * (1.0 + (work.imbalance - 1.0) / resident as f64);
    let waiting = f64::max(
        work.instructions / WARP_INSTRUCTIONS_PER_CLOCK + work.barriers * BARRIER_CLOCKS,
        if layout.shape.ahead > 0 { LATENCY_CLOCKS / layout.shape.ahead as f64 } else { 0.0 },
    );
    let clocks = smooth_max(&[
        warp_turns * work.instructions / SM_INSTRUCTIONS_PER_CLOCK,
        warp_turns * work.wavefronts,
        waves * (turns * waiting + LATENCY_CLOCKS),
    ]);
    let compute_us = clocks / f64::from(card.sm_clock_mhz);

    let (cells, element_bytes) = (region.shots * region.spans().iter().product::<usize>(), pipeline.dtype.size_bytes());
    let halos = work.copied / (tile.useful[0] * tile.useful[1]) as f64 - work.inputs;
    let grids = (work.inputs + HALO_MISSES * halos) * turns / *planes as f64 + work.outputs;
    let bytes = grids * cells as f64 * (element_bytes as f64 + ROW_BYTES / tile.useful[1] as f64);
    // Idle SMs move nothing, but the others then get up to a quarter more.
    let busy = (1.25 * blocks as f64 / (each_sm * sms) as f64).clamp(1e-3, 1.0);
    let memory_us = 1e6 * bytes / (COPY_EFFICIENCY * card.peak_bytes_per_second() * busy);
    let tail = 1.0 + STRAGGLING / waves;
    if pipeline.frame.marches() {
        return LAUNCH_US + tail * smooth_max(&[compute_us, (1.0 + DRIFT) * memory_us]);
    }
    let serial_us = SERIAL * compute_us.min(memory_us) / resident.pow(2) as f64;
    LAUNCH_US + tail * smooth_max(&[compute_us, memory_us]) + serial_us
}
