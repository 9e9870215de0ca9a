//! Chooses a variant and its launch, from the problem and a description of the card alone.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{Launch, MAX_GRID_X, MAX_GRID_YZ, Variant as _, choose_variant};
use purlin_core::{DType, GpuInfo, PlanOptions, Result};

use crate::geometry::Layout;
use crate::problem::Problem;
use crate::variants::{Class, VARIANTS, Variant, direct};
use crate::weights::{PANEL, group_panels};

/// One warp for each of an SM's four schedulers.
const WARP_SET_THREADS: usize = 128;

/// How a problem runs on a GPU.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub(crate) variant: &'static Variant,
    pub(crate) entry: String,
    pub(crate) launch: Launch,
    /// How many filters of one group a block takes.
    pub(crate) block_filters: usize,
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { variant, entry, launch, block_filters } = self;
        write!(f, "{} ({entry}): {launch}, {block_filters} filters a block", variant.name())
    }
}

/// A schedule with its cost: about how many instructions the busiest scheduler issues.
type Costed = (f64, Schedule);

/// The schedule that `options` force, or else the cheapest.
pub fn schedule(problem: &Problem, gpu: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    choose_variant(&VARIANTS, options, |variant| match variant.class {
        Class::General => Ok(general(variant, problem, gpu)),
        Class::Direct => direct(variant, problem, gpu),
    })
}

/// What runs in place of `schedule` on views whose rows have gaps, if it cannot take them itself.
pub(crate) fn for_spaced_columns(schedule: &Schedule, problem: &Problem, gpu: &GpuInfo) -> Option<Schedule> {
    let fallback = VARIANTS.iter().find(|variant| variant.class == Class::General)?;
    (schedule.variant.class == Class::Direct).then(|| general(fallback, problem, gpu).1)
}

fn cost(gpu: &GpuInfo, blocks: usize, threads: usize, thread_instructions: f64) -> f64 {
    (blocks.div_ceil(gpu.sms as usize) as f64) * (threads / WARP_SET_THREADS) as f64 * thread_instructions
}

fn general(variant: &'static Variant, problem: &Problem, gpu: &GpuInfo) -> Costed {
    // Its loads wait on one another, so these count stalls as well.
    const SETUP_INSTRUCTIONS: f64 = 600.0;
    const TAP_INSTRUCTIONS: f64 = 300.0;

    let layer = &problem.layer;
    let tiles = problem.pixels().div_ceil(WARP_SET_THREADS) * layer.groups * group_panels(layer);
    let launch = Launch::linear(tiles.min(MAX_GRID_X as usize) as u32, WARP_SET_THREADS as u32);
    let instructions = SETUP_INSTRUCTIONS + TAP_INSTRUCTIONS * layer.taps() as f64;
    let schedule = Schedule { variant, entry: "general".into(), launch, block_filters: PANEL };
    (cost(gpu, tiles, WARP_SET_THREADS, instructions), schedule)
}

fn direct(variant: &'static Variant, problem: &Problem, gpu: &GpuInfo) -> Result<Costed, String> {
    const SETUP_INSTRUCTIONS: usize = 600;
    const STORE_INSTRUCTIONS: usize = 24;
    /// Two such blocks share an SM, so that one computes while the other loads.
    const STREAMING_THREADS: usize = direct::MAX_THREADS / 2;

    let layer = &problem.layer;
    if (layer.dtype, layer.layout) != (DType::F32, Layout::Nchw) {
        return Err("it takes f32 in NCHW".into());
    }
    if layer.filter_size() != [direct::FILTER_SIZE; 2] || layer.dilation != [1, 1] {
        return Err("it takes 3x3 filters without dilation".into());
    }
    let (channels, [stride, stride_across]) = (layer.group_channels(), layer.stride);
    let tile_rows = direct::tile_rows(channels, stride).filter(|_| stride == stride_across);
    let tile_rows = tile_rows.ok_or("it takes 1 to 4 channels a group, at a stride of 1x1 or 2x2")?;
    let down = problem.rows.output.div_ceil(tile_rows);
    let tiles = problem.batch * down * problem.columns.output.div_ceil(direct::TILE_COLUMNS);
    let filter_instructions = layer.taps() * tile_rows * direct::TILE_COLUMNS + STORE_INSTRUCTIONS;

    let candidate = |(block_filters, threads): (usize, usize)| {
        let (across, chunks) = (tiles.div_ceil(threads), layer.groups * layer.group_filters().div_ceil(block_filters));
        if tiles > MAX_GRID_X as usize || chunks > MAX_GRID_YZ as usize {
            return None;
        }
        // A short kernel gets one block an SM: more would be spread unevenly while the previous kernel still runs.
        let suits = threads == STREAMING_THREADS || across * chunks <= gpu.sms as usize;
        let instructions = SETUP_INSTRUCTIONS + block_filters * filter_instructions;
        let launch = Launch { grid: [across as u32, chunks as u32, 1], ..Launch::linear(0, threads as u32) };
        suits.then(|| (cost(gpu, across * chunks, threads, instructions as f64), launch, block_filters))
    };
    let block_sizes = (WARP_SET_THREADS..=direct::MAX_THREADS).step_by(WARP_SET_THREADS);
    let shapes = (1..=direct::MAX_BLOCK_FILTERS).flat_map(|filters| block_sizes.clone().map(move |n| (filters, n)));
    let best = shapes.filter_map(candidate).min_by(|a, b| a.0.total_cmp(&b.0));
    let (cost, launch, block_filters) = best.ok_or("its grid cannot hold this many pixels or groups")?;
    Ok((cost, Schedule { variant, entry: format!("direct_c{channels}_s{stride}"), launch, block_filters }))
}
