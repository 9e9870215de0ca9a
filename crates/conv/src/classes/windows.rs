//! Windows of few terms of f32, in the registers of the FMA units.

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X, MAX_GRID_YZ, fatbin};
use purlin_core::{DType, GpuInfo, Result};
use purlin_gemm_cuda::MAX_AXIS;

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, Work};
use crate::forms::Form;
use crate::geometry::Layout;
use crate::mirrored::params::Params;
use crate::mirrored::windows::{MAX_BLOCK_FILTERS, PIXELS, SECTOR_FLOATS, THREADS, WindowsParams};
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "windows",
    fatbin: fatbin!("windows"),
    uses_tensor_cores: false,
    scope: Scope::PLANES,
    reads: &[Form::Panels],
    offer,
};

/// The most terms of each kernel.
const TERMS: [usize; 2] = [11, 27];

#[derive(Debug)]
struct Windows {
    terms: usize,
    plane: usize,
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
    const SETUP_CYCLES: usize = 300;
    const LOAD_CYCLES: usize = 12;
    const FILTER_CYCLES: usize = 24;

    let (layer, plane) = (&problem.layer, problem.pixels() / problem.batch);
    if (layer.dtype, layer.layout) != (DType::F32, Layout::Nchw) {
        return Err("it takes f32 in NCHW");
    }
    let terms =
        TERMS.into_iter().find(|&terms| layer.taps() <= terms).ok_or("it takes filters of at most 27 weights")?;
    let period = SECTOR_FLOATS >> plane.trailing_zeros().min(SECTOR_FLOATS.ilog2());
    let candidate = |block_filters: usize| {
        let tiling = Windows { terms, plane, period, block_filters };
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
        views.like_output().all(|view| view.has_runs_of_pixels(1))
            && (views.output.strides[1] * self.period).is_multiple_of(SECTOR_FLOATS)
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let params = WindowsParams {
            p: Params { block_filters: self.block_filters as u32, ..run.base },
            plane_blocks: Divisor::new(self.plane_blocks()),
            width: Divisor::new(run.problem.columns.output),
            chunks: Divisor::new(self.chunks(run.problem)),
            period: Divisor::new(self.period),
            plane: self.plane as u32,
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
