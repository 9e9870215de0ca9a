//! Windows of few terms of f32, in the registers of the FMA units.

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X, MAX_GRID_YZ, fatbin};
use purlin_core::{DType, GpuInfo, Result};
use purlin_gemm_cuda::MAX_AXIS;

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, Work};
use crate::forms::Form;
use crate::geometry::{Layout, position_of};
use crate::mirrored::params::Params;
use crate::mirrored::windows::{MAX_BLOCK_FILTERS, MAX_TERMS, PIXELS, SECTOR_FLOATS, THREADS, WindowsParams};
use crate::params;
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "windows",
    fatbin: fatbin!("windows"),
    uses_tensor_cores: false,
    scope: Scope::FORWARD,
    reads: &[Form::Panels],
    offer,
};

/// The most terms of each kernel.
const TERMS: [usize; 2] = [11, MAX_TERMS];

#[derive(Debug)]
struct Windows {
    terms: usize,
    /// The pixels of one filter and image, and the step between their planes if there are several.
    plane: usize,
    depth_stride: Option<usize>,
    /// Filters that are this far apart have planes that start alike within a sector.
    period: usize,
    block_filters: usize,
}

impl Windows {
    fn plane_blocks(&self) -> usize {
        (self.plane + SECTOR_FLOATS - 1).div_ceil(THREADS * PIXELS)
    }

    fn chunks(&self, problem: &Problem) -> usize {
        problem.layer.group_filters().div_ceil(self.period * self.block_filters)
    }
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    // Cycles of a scheduler, besides the multiply-adds.
    const SETUP_CYCLES: usize = 500;
    const LOAD_CYCLES: usize = 10;
    const FILTER_CYCLES: usize = 20;

    let (layer, plane) = (&problem.layer, problem.pixels() / problem.batch);
    if (layer.dtype, layer.layout) != (DType::F32, Layout::Nchw) {
        return Err("it takes f32 in NCHW");
    }
    let terms =
        TERMS.into_iter().find(|&terms| layer.taps() <= terms).ok_or("it takes filters of at most 27 weights")?;
    let depth_stride = (problem.depth.output > 1).then_some(problem.rows.output * problem.columns.output);
    let period = SECTOR_FLOATS >> plane.trailing_zeros().min(SECTOR_FLOATS.ilog2());
    let candidate = |block_filters: usize| {
        let tiling = Windows { terms, plane, depth_stride, period, block_filters };
        let grid = [problem.batch * tiling.plane_blocks(), layer.groups * tiling.chunks(problem) * period];
        // A warp's loads are spread over more lines at a longer stride.
        let loads = LOAD_CYCLES * layer.taps() * PIXELS * problem.columns.stride.min(SECTOR_FLOATS);
        let cycles = SETUP_CYCLES + loads + block_filters * (terms * PIXELS + FILTER_CYCLES);
        let launch = Launch { grid: [grid[0] as u32, grid[1] as u32, 1], ..Launch::linear(0, THREADS as u32) };
        (plane <= MAX_AXIS && grid[0] <= MAX_GRID_X as usize && grid[1] <= MAX_GRID_YZ as usize)
            .then(|| (tiling, launch, Work::new(problem, gpu, grid[0] * grid[1], cycles as f64)))
    };
    let alike = layer.group_filters().div_ceil(period);
    let counts = [1, 2, 4].map(|parts| alike.div_ceil(parts * alike.div_ceil(MAX_BLOCK_FILTERS)));
    Offer::best_of(counts.into_iter().filter_map(candidate)).ok_or("its grid cannot hold this many pixels or groups")
}

impl Tiling for Windows {
    fn entry(&self, _problem: &Problem) -> String {
        format!("windows_{}", self.terms)
    }

    fn takes(&self, views: &Views) -> bool {
        views.like_output().all(|view| {
            view.has_runs_of_pixels(1) && self.depth_stride.is_none_or(|stride| stride == view.depth_stride)
        }) && (views.output.strides[1] * self.period).is_multiple_of(SECTOR_FLOATS)
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let (layer, input) = (&run.problem.layer, &run.views.input);
        let ([_, term_sizes @ ..], [_, channel, row, column]) = (layer.weight_sizes, input.strides);
        let (mut offsets, mut first_taps) = ([0; MAX_TERMS], [0; 3]);
        for (term, offset) in offsets.iter_mut().enumerate().take(layer.taps()) {
            let [member, tap @ ..] = position_of(term, term_sizes);
            let mut elements = member * channel;
            for (axis, stride) in [input.depth_stride, row, column].into_iter().enumerate() {
                // A dilation may reach far into the padding. The kernel's sum with the corner wraps back.
                elements = elements.wrapping_add(stride.wrapping_mul(tap[axis] * layer.dilation[axis]));
                first_taps[axis] |= u32::from(tap[axis] == 0) << term;
            }
            *offset = elements.wrapping_mul(size_of::<f32>()) as u64;
        }
        let params = WindowsParams {
            p: Params { block_filters: self.block_filters as u32, ..run.base },
            depth: params::depth(run.problem, run.views),
            offsets,
            first_taps,
            plane_blocks: Divisor::new(self.plane_blocks()),
            width: Divisor::new(run.problem.columns.output),
            height: Divisor::new(run.problem.rows.output),
            chunks: Divisor::new(self.chunks(run.problem)),
            period: Divisor::new(self.period),
            plane: self.plane as u32,
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
