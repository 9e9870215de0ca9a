//! Chooses a variant and its launch, from the problem and a description of the card alone.
#![forbid(unsafe_code)]

mod depthwise;
mod direct;
mod patch;
mod pointwise;
mod product;

use std::fmt;

use purlin_core::internal::{Launch, MAX_GRID_X, choose_rank, choose_variant};
use purlin_core::{GpuInfo, PlanOptions, Result};
use purlin_matmul::engine;

pub(crate) use depthwise::columns::ColumnsTiling;
pub(crate) use depthwise::is_depthwise;
pub(crate) use depthwise::lines::LinesTiling;
pub(crate) use depthwise::pixels::PixelsTiling;
pub(crate) use depthwise::rows::RowsTiling;
pub(crate) use patch::{Bundles, PatchTiling};
pub(crate) use pointwise::PIXEL_RUN;
pub(crate) use product::product_weights;

use crate::problem::Problem;
use crate::variants::{VARIANTS, Variant};
use crate::weights::group_panels;

/// One warp for each of an SM's four schedulers.
const WARP_SET_THREADS: usize = 128;

/// What a kernel of this crate is told besides the problem.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Tiling {
    General,
    /// With the number of filters of one group that a block takes.
    Direct(usize),
    Patch(PatchTiling),
    /// With the number of tiles into which the filters are cut.
    Pointwise(usize),
    Columns(ColumnsTiling),
    Lines(LinesTiling),
    Rows(RowsTiling),
    Pixels(PixelsTiling),
}

/// One launch of a kernel of this crate.
#[derive(Debug, Clone)]
pub struct OwnSchedule {
    pub(crate) variant: Variant,
    pub(crate) entry: String,
    pub(crate) launch: Launch,
    pub(crate) tiling: Tiling,
    cost_us: f64,
}

/// How a problem runs on a GPU.
#[derive(Debug, Clone)]
pub enum Schedule {
    /// On a kernel of this crate.
    Own(OwnSchedule),
    /// As a matrix product.
    Product(engine::Schedule),
}

impl Schedule {
    /// The name of the variant.
    pub fn variant(&self) -> &'static str {
        match self {
            Self::Own(schedule) => schedule.variant.name(),
            Self::Product(schedule) => schedule.variant(),
        }
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        if let Self::Product(schedule) = self { schedule.scratch_bytes() } else { 0 }
    }

    /// What the correction of a product's cost is worked out from.
    pub fn evidence(&self, gpu: &GpuInfo) -> Option<engine::correction::Evidence> {
        if let Self::Product(schedule) = self { schedule.evidence(gpu) } else { None }
    }

    /// The time that the cost model expects.
    pub fn cost_us(&self) -> f64 {
        match self {
            Self::Own(schedule) => schedule.cost_us,
            Self::Product(schedule) => schedule.cost_us(),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(OwnSchedule { variant, entry, launch, tiling, .. }) => {
                write!(f, "{} ({entry}): {launch}", variant.name())?;
                if let Tiling::Patch(tiling) = tiling { tiling.write_notes(f) } else { Ok(()) }
            }
            Self::Product(schedule) if schedule.problem.window.is_some() => write!(f, "{schedule}, on windows"),
            Self::Product(schedule) => schedule.fmt(f),
        }
    }
}

/// Why a variant cannot take a problem.
type Obstacle = &'static str;

/// The schedule that `options` force, or else the cheapest.
pub fn schedule(problem: &Problem, gpu: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    choose_rank(options, || ranked(problem, gpu)).unwrap_or_else(|| {
        choose_variant(&VARIANTS, options, |&variant| {
            let schedule = cheapest_of(variant, problem, gpu)?;
            Ok((schedule.cost_us(), schedule))
        })
    })
}

fn cheapest_of(variant: Variant, problem: &Problem, gpu: &GpuInfo) -> Result<Schedule, Obstacle> {
    Ok(match variant {
        Variant::General => Schedule::Own(general(problem, gpu)),
        _ if is_empty(problem) => return Err("it takes no empty tensor"),
        Variant::Direct => Schedule::Own(direct::schedule(problem, gpu)?),
        Variant::Patch => Schedule::Own(patch::schedule(problem, gpu)?),
        Variant::Pointwise => Schedule::Own(pointwise::schedule(problem, gpu)?),
        Variant::DepthwiseColumns => Schedule::Own(depthwise::columns::schedule(problem, gpu, true)?),
        Variant::DepthwiseLines => Schedule::Own(depthwise::lines::schedule(problem, gpu)?),
        Variant::DepthwiseRows => Schedule::Own(depthwise::rows::schedule(problem, gpu)?),
        Variant::DepthwisePixels => Schedule::Own(depthwise::pixels::schedule(problem, gpu)?),
        Variant::Product(variant) => Schedule::Product(product::schedule(variant, problem, gpu)?),
    })
}

/// The cheapest schedule of each of this crate's variants, and all of the matrix product's, from the cheapest on.
fn ranked(problem: &Problem, gpu: &GpuInfo) -> Vec<Schedule> {
    let own = VARIANTS.iter().filter(|variant| !matches!(variant, Variant::Product(_)));
    let mut schedules: Vec<_> = own.filter_map(|&variant| cheapest_of(variant, problem, gpu).ok()).collect();
    if !is_empty(problem) {
        schedules.extend(product::schedules(problem, gpu).map(Schedule::Product));
    }
    schedules.sort_by(|a, b| a.cost_us().total_cmp(&b.cost_us()));
    schedules
}

fn is_empty(problem: &Problem) -> bool {
    problem.output_shape().contains(&0) || problem.input_shape().contains(&0)
}

/// What runs on views that `chosen` cannot take, in order of preference. The last takes any.
pub(crate) fn fallbacks(chosen: &Schedule, problem: &Problem, gpu: &GpuInfo) -> Vec<Schedule> {
    let tolerant = match chosen {
        Schedule::Own(OwnSchedule { tiling: Tiling::General, .. }) => return Vec::new(),
        Schedule::Own(OwnSchedule {
            tiling: Tiling::Patch(_) | Tiling::Columns(ColumnsTiling { filters: 1, .. }),
            ..
        }) => None,
        Schedule::Own(OwnSchedule { tiling: Tiling::Pointwise(_), .. }) => {
            product::tolerant(problem, gpu).map(Schedule::Product)
        }
        _ => depthwise::columns::schedule(problem, gpu, false)
            .or_else(|_| patch::schedule(problem, gpu))
            .ok()
            .map(Schedule::Own),
    };
    tolerant.into_iter().chain([Schedule::Own(general(problem, gpu))]).collect()
}

/// Whether each output pixel is made of the input pixel in the same place, and of no other.
fn is_pointwise(problem: &Problem) -> bool {
    [problem.rows, problem.columns]
        .iter()
        .all(|axis| (axis.filter, axis.stride, axis.pad_before + axis.pad_after) == (1, 1, 0))
}

fn cheapest(candidates: impl IntoIterator<Item = OwnSchedule>) -> Option<OwnSchedule> {
    candidates.into_iter().min_by(|a, b| a.cost_us.total_cmp(&b.cost_us))
}

/// The time of `blocks` blocks that each keep an SM busy for `block_cycles`, or else that of the compulsory traffic.
fn cost_us(problem: &Problem, gpu: &GpuInfo, blocks: usize, block_cycles: f64) -> f64 {
    const LATENCY_US: f64 = 2.0;
    let bytes = |shape: [usize; 4], dtype: purlin_core::DType| {
        shape.iter().product::<usize>() as f64 * dtype.size_bytes() as f64
    };
    let traffic =
        bytes(problem.input_shape(), problem.layer.dtype) + bytes(problem.output_shape(), problem.layer.output_type());
    let memory_us = traffic / (0.9e-6 * gpu.peak_bytes_per_second());
    let issue_us = blocks.div_ceil(gpu.sms as usize) as f64 * block_cycles / (0.9 * f64::from(gpu.sm_clock_mhz));
    LATENCY_US + memory_us.hypot(issue_us)
}

fn general(problem: &Problem, gpu: &GpuInfo) -> OwnSchedule {
    // Its loads wait on one another, so these count stalls as well.
    const SETUP_CYCLES: f64 = 600.0;
    const TAP_CYCLES: f64 = 300.0;

    let layer = &problem.layer;
    let tiles = problem.pixels().div_ceil(WARP_SET_THREADS) * layer.groups * group_panels(layer);
    OwnSchedule {
        variant: Variant::General,
        entry: "general".into(),
        launch: Launch::linear(tiles.min(MAX_GRID_X as usize) as u32, WARP_SET_THREADS as u32),
        tiling: Tiling::General,
        cost_us: cost_us(problem, gpu, tiles, SETUP_CYCLES + TAP_CYCLES * layer.taps() as f64),
    }
}
