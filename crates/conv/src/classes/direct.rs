//! 3x3 filters on up to four channels of f32, on the FMA units.

use purlin_core::internal::{Launch, MAX_GRID_X, MAX_GRID_YZ, fatbin};
use purlin_core::{DType, GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work};
use crate::forms::Form;
use crate::geometry::Layout;
use crate::mirrored::direct::{COLUMNS as TILE_COLUMNS, MAX_BLOCK_FILTERS, MAX_THREADS, SIZE as FILTER_SIZE};
use crate::mirrored::params::Params;
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "direct-3x3",
    fatbin: fatbin!("direct"),
    uses_tensor_cores: false,
    scope: Scope::PLANES,
    reads: &[Form::Panels],
    offer,
};

const SETUP_INSTRUCTIONS: usize = 600;
const STORE_INSTRUCTIONS: usize = 24;
/// Two such blocks share an SM, so that one computes while the other loads.
const STREAMING_THREADS: usize = MAX_THREADS / 2;

/// The rows of a thread's tile, if there is an entry point for this many channels a group and this stride.
fn tile_rows(channels: usize, stride: usize) -> Option<usize> {
    match (channels, stride) {
        (1..=3, 1) | (1, 2) => Some(4),
        (4, 1) | (2..=3, 2) => Some(2),
        (4, 2) => Some(1),
        _ => None,
    }
}

#[derive(Debug)]
struct Direct {
    /// The filters of one group that a block takes.
    block_filters: usize,
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    let layer = &problem.layer;
    if (layer.dtype, layer.layout) != (DType::F32, Layout::Nchw) {
        return Err("it takes f32 in NCHW");
    }
    if layer.filter_size() != [FILTER_SIZE; 2] || layer.dilation[1..] != [1, 1] {
        return Err("it takes 3x3 filters without dilation");
    }
    let (channels, [_, stride, stride_across]) = (layer.group_channels(), layer.stride);
    let tile_rows = tile_rows(channels, stride).filter(|_| stride == stride_across);
    let tile_rows = tile_rows.ok_or("it takes 1 to 4 channels a group, at a stride of 1x1 or 2x2")?;
    let tiles = problem.batch * problem.rows.output.div_ceil(tile_rows) * problem.columns.output.div_ceil(TILE_COLUMNS);
    let filter_instructions = layer.taps() * tile_rows * TILE_COLUMNS + STORE_INSTRUCTIONS;

    let candidate = |(block_filters, threads): (usize, usize)| {
        let (across, chunks) = (tiles.div_ceil(threads), layer.groups * layer.group_filters().div_ceil(block_filters));
        if tiles > MAX_GRID_X as usize || chunks > MAX_GRID_YZ as usize {
            return None;
        }
        // A short kernel gets one block an SM: more would be spread unevenly while the previous kernel still runs.
        let suits = threads == STREAMING_THREADS || across * chunks <= gpu.sms as usize;
        let cycles = threads / WARP_SET_THREADS * (SETUP_INSTRUCTIONS + block_filters * filter_instructions);
        let launch = Launch { grid: [across as u32, chunks as u32, 1], ..Launch::linear(0, threads as u32) };
        suits.then(|| (Direct { block_filters }, launch, Work::new(problem, gpu, across * chunks, cycles as f64)))
    };
    let block_sizes = (WARP_SET_THREADS..=MAX_THREADS).step_by(WARP_SET_THREADS);
    let shapes = (1..=MAX_BLOCK_FILTERS.min(layer.group_filters()))
        .flat_map(|filters| block_sizes.clone().map(move |threads| (filters, threads)));
    Offer::best_of(shapes.filter_map(candidate)).ok_or("its grid cannot hold this many pixels or groups")
}

impl Tiling for Direct {
    fn entry(&self, problem: &Problem) -> String {
        format!("direct_c{}_s{}", problem.layer.group_channels(), problem.rows.stride)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.strides[3] == 1)
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let params = Params { block_filters: self.block_filters as u32, ..run.base };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
