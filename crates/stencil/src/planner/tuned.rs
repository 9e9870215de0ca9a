//! The stage for 2-D stars and boxes: `tile2d.cuh`.
#![forbid(unsafe_code)]

use purlin_core::GpuInfo;

use super::cost::{self, Work};
use super::stage::{Cut, Entry, Stage, Tiling, WARP, vector_len};
use crate::problem::Problem;
use crate::variants::{Form, Pattern, tile_patterns};

/// The kernel counts places in 32 bits.
const MAX_SIDE: usize = (1 << 30) - 1;
/// As `tile2d.cuh` has it.
const TILE_ROWS: usize = 4;
/// Half of what an SM holds, which leaves the rest to the next launch.
const WAVE_WARPS: usize = 16;

/// The smallest pattern that holds all taps.
fn recognise(problem: &Problem) -> Result<Pattern, String> {
    if problem.rank != 2 {
        return Err("it needs a 2-D grid".into());
    }
    if problem.axes.iter().any(|axis| axis.size > MAX_SIDE) {
        return Err(format!("it needs sides of at most {MAX_SIDE} cells"));
    }
    let patterns = tile_patterns().filter(|pattern| (pattern.form == Form::Flux) == problem.is_flux);
    let holds_all = |pattern: &Pattern| problem.taps.iter().all(|tap| pattern.has(tap.offset));
    patterns.clone().filter(holds_all).min_by_key(Pattern::len).ok_or_else(|| {
        if problem.is_flux {
            return "it needs nearest neighbours alone in flux form".into();
        }
        let widest = |form| patterns.clone().filter(|it| it.form == form).fold(0, |most, it| it.radius.max(most));
        format!("it needs a star of radius at most {} or a box of at most {}", widest(Form::Star), widest(Form::Box))
    })
}

/// The instructions for one of a thread's vectors.
fn vector_instructions(problem: &Problem, card: &GpuInfo, pattern: Pattern) -> f64 {
    let (len, down, rows) = (vector_len(problem.dtype), pattern.radius, TILE_ROWS);
    let (lines, sides) = ((rows + 2 * down) as f64 / rows as f64, 2.0 * pattern.radius.div_ceil(len) as f64);
    let reads = lines + sides * if pattern.form == Form::Box { lines } else { 1.0 };
    (pattern.len() * len) as f64 * cost::fma_cost(card, problem.dtype) + 4.0 * (reads + 1.0)
}

/// One step.
pub(super) fn stage(problem: &Problem, card: &GpuInfo) -> Result<Stage, String> {
    let pattern = recognise(problem)?;
    // In a single wave, smaller blocks start to sum while others still load.
    let wave_cells = card.sms as usize * WAVE_WARPS * TILE_ROWS * WARP * vector_len(problem.dtype);
    let choices = pattern.tile_warps(problem.dtype);
    let (warps, rows) = (choices[if problem.written_len() <= wave_cells { choices.len() - 1 } else { 0 }], TILE_ROWS);
    let sizes = [1, warps * rows, WARP * vector_len(problem.dtype)];
    let cuts = [0, 1, 2].map(|axis| Cut::plain(problem.written[axis].len(), sizes[axis]));
    let tiling = Tiling::new(problem, [0, 1, 2, 3], cuts, 1);
    let launch = tiling.launch(problem, warps * WARP, 0)?;
    let instructions = 150.0 + rows as f64 * (vector_instructions(problem, card, pattern) + 15.0);
    let work = Work { instructions, read_ratio: 1.0, most_blocks: 32 / warps };
    Ok(Stage {
        entry: Entry::Tile(pattern, warps),
        tiling,
        launch,
        time_us: cost::time_us(problem, card, &launch, &work),
    })
}
