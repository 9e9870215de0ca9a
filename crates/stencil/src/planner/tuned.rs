//! Stages for stars and boxes: `tile2d.cuh` and `march.cuh`.
#![forbid(unsafe_code)]

use purlin_core::{DType, GpuInfo};

use super::cost::{self, Work};
use super::stage::{Cut, Entry, Stage, Tiling, VECTOR_BYTES, WARP, fastest, vector_len};
use crate::axis::{Axis, Boundary};
use crate::problem::Problem;
use crate::stencil::AXES;
use crate::variants::{Form, MARCH_KERNELS, MarchKernel, Pattern, tile_patterns};

/// The kernels count places in 32 bits.
const MAX_SIDE: usize = (1 << 30) - 1;
/// As `tile2d.cuh` has it.
const TILE_ROWS: usize = 4;
/// Half of what an SM holds, which leaves the rest to the next launch.
const WAVE_WARPS: usize = 16;
/// `march.cuh` keeps this much shared memory for its loader's table.
const TABLE_BYTES: usize = 1024;
/// Blocks that march for this many waves leave the last, partial one unimportant.
const MOST_WAVES: usize = 4;
const SHORT_RANGES: [usize; 3] = [8, 16, 32];
/// Blocks that march drift apart, and then use the L2 cache and DRAM's pages less well. On an H100 a copy's speed falls
/// to 0.88 with 4 planes a block, and to 0.81 with 256.
const DRIFT: f64 = 0.04;
const DRIFT_PER_DOUBLING: f64 = 0.02;

/// One step of a star or box of `rank`.
pub(super) fn single(problem: &Problem, card: &GpuInfo, rank: usize) -> Result<Stage, String> {
    if rank == AXES {
        return march(problem, card, rank, 1);
    }
    tile(problem, card, recognise(problem, rank, tile_patterns())?)
}

/// The most steps that some kernel fuses.
pub(super) fn most_steps() -> usize {
    MARCH_KERNELS.iter().map(|kernel| kernel.levels).fold(1, usize::max)
}

/// `steps` of a star or box of `rank` in one launch.
pub(super) fn march(problem: &Problem, card: &GpuInfo, rank: usize, steps: usize) -> Result<Stage, String> {
    let kernels = MARCH_KERNELS.iter().filter(|kernel| kernel.has_f64 || problem.dtype == DType::F32);
    let kernels = kernels.filter(|kernel| (kernel.levels == 1) == (steps == 1));
    let pattern = recognise(problem, rank, kernels.clone().map(|kernel| kernel.pattern))?;
    let kernels = kernels.filter(|kernel| kernel.pattern == pattern && kernel.levels >= steps);
    fastest(kernels.map(|&kernel| march_with(problem, card, kernel, steps)))
}

/// The smallest of `patterns` that holds all taps.
fn recognise(
    problem: &Problem,
    rank: usize,
    patterns: impl Iterator<Item = Pattern> + Clone,
) -> Result<Pattern, String> {
    if problem.rank != rank {
        return Err(format!("it needs a {rank}-D grid"));
    }
    if problem.axes.iter().any(|axis| axis.size > MAX_SIDE) {
        return Err(format!("it needs sides of at most {MAX_SIDE} cells"));
    }
    let patterns = patterns.filter(|pattern| pattern.rank == rank && (pattern.form == Form::Flux) == problem.is_flux);
    let holds_all = |pattern: &Pattern| problem.taps.iter().all(|tap| pattern.has(tap.offset));
    patterns.clone().filter(holds_all).min_by_key(Pattern::len).ok_or_else(|| {
        if problem.is_flux {
            return "it needs nearest neighbours alone in flux form".into();
        }
        let widest = |form| patterns.clone().filter(|it| it.form == form).fold(0, |most, it| it.radius.max(most));
        format!("it needs a star of radius at most {} or a box of at most {}", widest(Form::Star), widest(Form::Box))
    })
}

/// The instructions for one vector of one step, in a thread that has `rows` of them.
fn vector_instructions(problem: &Problem, card: &GpuInfo, pattern: Pattern, rows: usize) -> f64 {
    let (len, down) = (vector_len(problem.dtype), if rows > 1 || pattern.rank == AXES { pattern.radius } else { 0 });
    let (lines, sides) = ((rows + 2 * down) as f64 / rows as f64, 2.0 * pattern.radius.div_ceil(len) as f64);
    let reads = lines + sides * if pattern.form == Form::Box { lines } else { 1.0 };
    (pattern.len() * len) as f64 * cost::fma_cost(card, problem.dtype) + 4.0 * (reads + 1.0)
}

fn tile(problem: &Problem, card: &GpuInfo, pattern: Pattern) -> Result<Stage, String> {
    // In a single wave, smaller blocks start to sum while others still load.
    let wave_cells = card.sms as usize * WAVE_WARPS * TILE_ROWS * WARP * vector_len(problem.dtype);
    let choices = pattern.tile_warps(problem.dtype);
    let (warps, rows) = (choices[if problem.written_len() <= wave_cells { choices.len() - 1 } else { 0 }], TILE_ROWS);
    let sizes = [1, warps * rows, WARP * vector_len(problem.dtype)];
    let cuts = [0, 1, 2].map(|axis| Cut::plain(problem.written[axis].len(), sizes[axis]));
    let tiling = Tiling::new(problem, [0, 1, 2, 3], cuts, 1);
    let launch = tiling.launch(problem, warps * WARP, 0)?;
    let instructions = 150.0 + rows as f64 * (vector_instructions(problem, card, pattern, rows) + 15.0);
    let work = Work { instructions, read_ratio: 1.0, drift: 0.0, most_blocks: 32 / warps };
    Ok(Stage {
        entry: Entry::Tile(pattern, warps),
        tiling,
        launch,
        time_us: cost::time_us(problem, card, &launch, &work),
    })
}

fn march_with(problem: &Problem, card: &GpuInfo, kernel: MarchKernel, steps: usize) -> Result<Stage, String> {
    let MarchKernel { pattern: pattern @ Pattern { rank, radius, .. }, levels, warps, rows, ahead, blocks, .. } =
        kernel;
    let len = vector_len(problem.dtype);
    let (order, [height, lines, across]) = match rank {
        AXES => ([0, 1, 2, 3], [warps * rows, warps * rows + 2 * radius, WARP]),
        _ => ([0, 2, 1, 3], [1, 1, warps * WARP]),
    };
    let plane_vectors = lines * (across + 2 * radius.div_ceil(len));
    let slots = radius + 1 + ahead + (levels - 1) * (radius + 2);
    let shared_bytes = TABLE_BYTES + (warps * WARP + slots * plane_vectors) * VECTOR_BYTES;
    if shared_bytes > card.shared_bytes_per_block as usize {
        return Err(format!("it needs {shared_bytes} bytes of shared memory"));
    }
    let cut =
        |axis: usize, extent| Cut::overlapping(problem, order[axis], extent, steps).ok_or("it needs a wider tile");
    let (down, along) = (cut(2, height)?, cut(3, across * len)?);
    let planes = problem.written_ranges()[order[1]].len();
    let mut tiling = Tiling::new(problem, order, [Cut::plain(planes, planes.max(1)), down, along], steps);
    check_reaches(problem, &tiling)?;

    // Zero weights take a slower loop, which does leave out idle levels.
    let is_full = problem.taps.iter().filter(|tap| tap.offset != [0; AXES]).count() + 1 == pattern.len();
    let level = rows as f64 * vector_instructions(problem, card, pattern, rows);
    let turn = 60.0 + if is_full { levels as f64 * level } else { 80.0 + steps as f64 * (1.5 * level + 40.0) };
    // So do the turns around a folded end, and the blocks there get that many fewer planes.
    let folds =
        matches!(problem.batched_axes()[order[1]].boundary, Boundary::Nearest | Boundary::Reflect | Boundary::Mirror);
    let relief = if folds && is_full { 2 * (steps - 1) * (radius + 1) } else { 0 };
    let tiles = problem.written_ranges()[0].len() * down.count * along.count;
    let (sms, resident) = (card.sms as usize, cost::resident_blocks(card, shared_bytes, blocks));
    // Each range of planes pays for a run-up, so the candidates are the most ranges that fit in a number of waves.
    // Short ranges drift less, and do better where another block works while one starts.
    let short: &[usize] = if levels == 1 && blocks > 1 { &SHORT_RANGES } else { &[] };
    let drift = |size: usize| DRIFT + DRIFT_PER_DOUBLING * f64::from(if short.is_empty() { 16 } else { size }.ilog2());
    let rooms = (1..resident).map(|each| each * sms).chain((1..=MOST_WAVES).map(|waves| waves * resident * sms));
    let counts = rooms.map(|room| room / tiles.max(1)).chain(short.iter().map(|&size| planes.div_ceil(size)));
    fastest(counts.map(|count| {
        let count = count.max(1);
        let margin = relief.min(planes / count / 2);
        let size = (planes + 2 * margin).div_ceil(count).max(1);
        tiling.cuts[0] = Cut { margin, ..Cut::plain(planes + margin, size) };
        let (launch, taken_in) = (tiling.launch(problem, warps * WARP, shared_bytes)?, size + 2 * steps * radius);
        let read_ratio = (taken_in * plane_vectors * len) as f64 / (size * down.size * along.size) as f64;
        let work = Work {
            instructions: 400.0 + (taken_in + steps - 1 + relief - margin) as f64 * turn,
            read_ratio,
            drift: drift(size),
            most_blocks: blocks,
        };
        Ok(Stage { entry: Entry::March(kernel), tiling, launch, time_us: cost::time_us(problem, card, &launch, &work) })
    }))
}

/// `march.cuh` finds a source by one shift or reflection.
fn check_reaches(problem: &Problem, tiling: &Tiling) -> Result<(), String> {
    let fits = |(axis, reach): (Axis, usize)| match axis.boundary {
        Boundary::Wrap | Boundary::Reflect => reach <= axis.size,
        Boundary::Mirror => reach <= axis.size.saturating_sub(1),
        _ => true,
    };
    let all_fit = problem.batched_axes().into_iter().zip(tiling.reaches).all(fits);
    all_fit.then_some(()).ok_or_else(|| "it needs a grid that is longer than the steps reach beyond its ends".into())
}
