//! Depthwise filters in NHWC, on patches in shared memory.

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, Work, require_depthwise};
use crate::forms::Form;
use crate::geometry::Layout;
use crate::mirrored::depthwise_pixels::{CHANNELS, COLUMNS, MAX_THREADS, PixelsParams, ROWS};
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "depthwise-pixels",
    fatbin: fatbin!("depthwise_pixels"),
    uses_tensor_cores: false,
    scope: Scope::PLANES,
    reads: &[Form::Depthwise],
    offer,
};

/// Pairs are for rows and then columns.
#[derive(Debug)]
struct Pixels {
    tiles: [usize; 2],
    patch: [usize; 2],
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    const THREAD_TILE: [usize; 2] = [ROWS, COLUMNS];
    const MAX_THREAD_TILES: usize = MAX_THREADS / (CHANNELS / 2);
    /// Small enough for several blocks to share an SM.
    const MAX_SHARED_BYTES: usize = 56 << 10;
    const SETUP_CYCLES: usize = 250;
    const COPY_CYCLES: usize = 20;
    const LONE_SLOWDOWN: usize = 3;
    /// What a horizontal stride of 2 multiplies its time by.
    const STRIDED_SLOWDOWN: f64 = 1.2;

    let Problem { layer, rows, columns, .. } = problem;
    require_depthwise(layer)?;
    if layer.layout != Layout::Nhwc || layer.group_filters() != 1 || !layer.groups.is_multiple_of(2) {
        return Err("it takes NHWC with an even number of channels, and one filter for each");
    }
    if !matches!((columns.filter, columns.stride, columns.dilation), (3 | 5 | 7, 1 | 2, 1)) {
        return Err("it takes filters 3, 5 or 7 wide, at a horizontal stride of 1 or 2 without dilation");
    }
    let (axes, pixel_bytes, chunks) =
        ([rows, columns], CHANNELS * layer.dtype.size_bytes(), layer.groups.div_ceil(CHANNELS));
    let candidate = |threads: [usize; 2]| {
        let tile = [0, 1].map(|axis| threads[axis] * THREAD_TILE[axis]);
        let (patch, tiles) = (
            [0, 1].map(|axis| axes[axis].reach(tile[axis])),
            [0, 1].map(|axis| axes[axis].output.div_ceil(tile[axis])),
        );
        let patch_bytes = patch[0].checked_mul(patch[1] * pixel_bytes).filter(|&bytes| bytes <= MAX_SHARED_BYTES)?;
        let shared_bytes = patch_bytes + layer.taps() * CHANNELS * size_of::<f32>();
        let blocks = problem.batch * tiles[0] * tiles[1] * chunks;
        if shared_bytes > MAX_SHARED_BYTES || blocks > MAX_GRID_X as usize {
            return None;
        }
        let line_cycles = 2 * THREAD_TILE[1] * columns.filter + 3 * columns.reach(THREAD_TILE[1]);
        let warp_cycles = SETUP_CYCLES + rows.filter * THREAD_TILE[0] * line_cycles;
        let cycles = ((threads[0] * threads[1]).div_ceil(2) * warp_cycles + patch_bytes.div_ceil(512) * COPY_CYCLES)
            as f64
            / 4.0;
        // Where memory is the limit, smaller blocks interleave their loads and arithmetic more finely.
        let cycles = cycles * if threads[0] * threads[1] > 8 && layer.taps() < 25 { 1.1 } else { 1.0 };
        let block = [CHANNELS / 2, threads[1], threads[0]].map(|size| size as u32);
        let launch = Launch { block, shared_bytes: shared_bytes as u32, ..Launch::linear(blocks as u32, 0) };
        // A block loads its whole patch before it starts, and then a warp alone issues slowly.
        let waiting_us = (LONE_SLOWDOWN * warp_cycles) as f64 / f64::from(gpu.sm_clock_mhz);
        let work = Work::new(problem, gpu, blocks, cycles * if columns.stride > 1 { STRIDED_SLOWDOWN } else { 1.0 });
        Some((Pixels { tiles, patch }, launch, Work { waiting_us, ..work }))
    };
    let shapes = (1..=4).flat_map(|across| (1..=MAX_THREAD_TILES / across).map(move |down| [down, across]));
    Offer::best_of(shapes.filter_map(candidate)).ok_or("its patch does not fit shared memory")
}

impl Tiling for Pixels {
    fn entry(&self, problem: &Problem) -> String {
        format!("pixels_{}_w{}_s{}", problem.layer.dtype, problem.columns.filter, problem.columns.stride)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.has_short_steps() && view.has_runs_of_channels(2))
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let input = &run.views.input;
        let params = PixelsParams {
            p: run.base,
            weights: run.forms.depthwise(),
            chunks: Divisor::new(run.problem.layer.groups.div_ceil(CHANNELS)),
            tiles_across: Divisor::new(self.tiles[1]),
            tiles_down: Divisor::new(self.tiles[0]),
            patch_width: Divisor::new(self.patch[1]),
            patch_pixels: (self.patch[0] * self.patch[1]) as u32,
            has_vectors: input.has_runs_of_channels(16 / input.dtype.size_bytes()).into(),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
