//! Chooses the GPU variant and its launch, from the problem and a plain description of the card.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{Launch, MAX_GRID_X, Variant, choose_variant};
use purlin_core::{GpuInfo, PlanOptions, Result};

use crate::problem::Problem;
use crate::variants::{Algorithm, VARIANTS};

const GENERAL_THREADS: u32 = 256;
/// The general kernel strides over larger grids. This many waves keep the last, partial one unimportant.
const GENERAL_WAVES: u32 = 32;

// These mirror `star2d.cuh`.
pub(crate) const STAR_MAX_RADIUS: usize = 8;
const STAR_MAX_SIDE: usize = (1 << 30) - 1;
const STAR_THREADS: u32 = 128;
const STAR_TILE_ROWS: usize = 32;
const STAR_TILE_ROW_BYTES: usize = 512;

/// What a plan launches for each step.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    /// The general kernel's launch. It also takes the runs whose columns are not neighbours in memory.
    pub(crate) general: Launch,
    pub(crate) star: Option<StarSchedule>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct StarSchedule {
    pub(crate) radius: usize,
    pub(crate) tiles_down: u32,
    pub(crate) tiles_across: u32,
    pub(crate) launch: Launch,
}

impl Schedule {
    pub(crate) fn variant(&self) -> &'static str {
        if self.star.is_some() { Algorithm::Star2d.name() } else { Algorithm::General.name() }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.star {
            Some(StarSchedule { radius, launch, .. }) => write!(f, "{} of radius {radius}: {launch}", self.variant()),
            None => write!(f, "{}: {}", self.variant(), self.general),
        }
    }
}

/// The schedule of the variant that `options` force, or else of the cheapest.
///
/// Costs count the time in which one cell is copied.
pub fn schedule(problem: &Problem, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    let most_blocks = GENERAL_WAVES * card.sms * (card.threads_per_sm / GENERAL_THREADS);
    let blocks = problem.output_len().div_ceil(GENERAL_THREADS as usize).min(most_blocks as usize);
    let general = Launch::linear(blocks as u32, GENERAL_THREADS);
    let taps = problem.taps.len() as f64;
    choose_variant(VARIANTS, options, |algorithm| match algorithm {
        // A cell's copy leaves time for about 70 instructions. Finding the cell takes 150, and each tap 15.
        Algorithm::General => Ok((problem.output_len() as f64 * (2.0 + taps / 5.0), Schedule { general, star: None })),
        Algorithm::Star2d => {
            let star = star_schedule(problem)?;
            // A partial tile takes as long as a whole one.
            let tile_len = STAR_TILE_ROWS * STAR_TILE_ROW_BYTES / problem.dtype.size_bytes();
            Ok((f64::from(star.launch.grid[0]) * tile_len as f64, Schedule { general, star: Some(star) }))
        }
    })
}

fn star_schedule(problem: &Problem) -> Result<StarSchedule, String> {
    if problem.rank != 2 {
        return Err("it needs a 2-D grid".into());
    }
    if problem.taps.iter().any(|tap| tap.offset[1] != 0 && tap.offset[2] != 0) {
        return Err("it needs every weight that is not zero to lie in the centre's row or column".into());
    }
    let radius = problem.taps.iter().flat_map(|tap| tap.offset).map(isize::unsigned_abs).fold(1, usize::max);
    if radius > STAR_MAX_RADIUS {
        return Err(format!("it needs a radius of at most {STAR_MAX_RADIUS}"));
    }
    if problem.axes.iter().any(|axis| axis.size > STAR_MAX_SIDE) {
        return Err(format!("it needs sides of at most {STAR_MAX_SIDE} cells"));
    }
    let [grids, _, rows, columns] = problem.output_sizes();
    let tiles_down = rows.div_ceil(STAR_TILE_ROWS);
    let tiles_across = columns.div_ceil(STAR_TILE_ROW_BYTES / problem.dtype.size_bytes());
    let blocks = u32::try_from(grids * tiles_down * tiles_across).ok().filter(|&blocks| blocks <= MAX_GRID_X);
    let launch = Launch::linear(blocks.ok_or(format!("it needs at most {MAX_GRID_X} tiles"))?, STAR_THREADS);
    Ok(StarSchedule { radius, tiles_down: tiles_down as u32, tiles_across: tiles_across as u32, launch })
}
