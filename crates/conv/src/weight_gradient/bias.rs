//! The partial sums of the bias's gradient, by `bias_gradient.cu`.

use purlin_core::internal::{Fatbin, Input, Kernel, Launch, fatbin};
use purlin_core::{Gpu, Result};
use purlin_layout::Side;

use super::PartialSums;
use crate::geometry::{Layout, reorder_to_nchw};
use crate::mirrored::bias_gradient::{BiasParams, PIXEL_AXES};
use crate::mirrored::block_sum::SUM_THREADS;
use crate::problem::Problem;

static BIAS_GRADIENT: Fatbin = fatbin!("bias_gradient");

const RUN_BYTES: usize = 16;
/// The most threads along adjacent channels.
const ROW_THREADS: usize = 32;
/// The blocks that fill an SM twice.
const SM_BLOCKS: usize = 8;
/// A block with less to read spends most of its time on adding its threads' sums.
const LEAST_BLOCK_BYTES: usize = 16 << 10;

/// An axis of the gradient.
#[derive(Debug, Clone, Copy)]
struct Extent {
    size: usize,
    stride: usize,
}

#[derive(Debug)]
pub(super) struct BiasSums {
    kernel: Kernel<BiasParams>,
    layout: Layout,
    pub(super) sums: PartialSums,
}

impl BiasSums {
    pub(super) fn load(gpu: &Gpu, problem: &Problem) -> Result<Self> {
        let (layer, sizes @ [_, channels, ..]) = (&problem.layer, problem.layer_sizes()[1]);
        let element_bytes = layer.dtype.size_bytes();
        let block_channels = if layer.layout == Layout::Nhwc { ROW_THREADS * RUN_BYTES / element_bytes } else { 1 };
        let slice_blocks = channels.div_ceil(block_channels).max(1);
        let blocks = (sizes.iter().product::<usize>() * element_bytes / LEAST_BLOCK_BYTES)
            .min(SM_BLOCKS * gpu.info().sms as usize);
        let slices = blocks.div_ceil(slice_blocks).max(1);
        let sums = PartialSums { slices, sizes: [channels, 1, 1, 1, 1], order: PartialSums::ROW_MAJOR };
        Ok(Self { kernel: Kernel::load(gpu, &BIAS_GRADIENT, "bias_gradient", 0)?, layout: layer.layout, sums })
    }

    /// # Safety
    /// `gradient` was bound to this stream for the problem, and has channels. `scratch` has room for the sums.
    pub(super) unsafe fn launch(&self, gradient: &Input<'_, 5>, scratch: u64) -> Result<()> {
        let [sizes, strides] = [gradient.shape(), gradient.strides()].map(|axes| reorder_to_nchw(self.layout, axes));
        let side = Side { address: gradient.address(), strides, dtype: gradient.dtype() };
        let (launch, params) = sum_params(sizes, side, self.sums.slices, scratch);
        // SAFETY: the caller's promise; the kernel waits first, and its runs are whole and aligned.
        unsafe { self.kernel.launch(&launch, &params) }
    }
}

/// The axes are in NCDHW order.
fn sum_params(sizes: [usize; 5], gradient: Side<5>, slices: usize, scratch: u64) -> (Launch, BiasParams) {
    let Side { address, strides, dtype } = gradient;
    let extent = |axis: usize| Extent { size: sizes[axis], stride: strides[axis] };
    let (pixel_axes, axes) = merged([4, 3, 2, 0].map(extent));
    let [first, second, third, fourth] = pixel_axes;
    let mut extents = [extent(1), first, second, third, fourth];

    let has_runs_of_channels = strides[1] == 1 && sizes[1] > 1;
    let (along, element_bytes) = (usize::from(!has_runs_of_channels), dtype.size_bytes());
    let has_runs = |&run: &usize| {
        let is_aligned = |(axis, extent): (usize, &Extent)| {
            if axis == along {
                extent.stride == 1 && extent.size.is_multiple_of(run)
            } else {
                extent.size == 1 || extent.stride.is_multiple_of(run)
            }
        };
        address.is_multiple_of((run * element_bytes) as u64) && extents.iter().enumerate().all(is_aligned)
    };
    let run = [RUN_BYTES / element_bytes, 4].into_iter().find(has_runs).unwrap_or(1);
    extents[along] = Extent { size: extents[along].size / run, stride: extents[along].stride * run };

    let [channels, pixel_axes @ ..] = extents;
    let slice_blocks = channels.size.div_ceil(if has_runs_of_channels { ROW_THREADS } else { 1 });
    let pixels: usize = pixel_axes.iter().map(|extent| extent.size).product();
    let params = BiasParams {
        gradient: address,
        sums: scratch,
        sizes: pixel_axes.map(|extent| extent.size as u64),
        strides: pixel_axes.map(|extent| extent.stride as u64),
        channel_stride: channels.stride as u64,
        pixels: pixels as u64,
        slice_pixels: pixels.div_ceil(slices) as u64,
        axes: axes as u32,
        channels: channels.size as u32,
        row_threads: channels.size.div_ceil(slice_blocks) as u32,
        run: run as u32,
        has_runs_of_channels: has_runs_of_channels.into(),
        dtype,
    };
    (Launch { grid: [slice_blocks as u32, slices as u32, 1], ..Launch::linear(0, SUM_THREADS as u32) }, params)
}

/// The same positions with as few axes as can be, from the innermost on, and their number, which is at least 1.
fn merged(extents: [Extent; PIXEL_AXES]) -> ([Extent; PIXEL_AXES], usize) {
    let (mut axes, mut last) = ([Extent { size: 1, stride: 0 }; PIXEL_AXES], 0);
    for extent in extents.into_iter().filter(|extent| extent.size != 1) {
        match axes[last] {
            Extent { size: 1, .. } => axes[last] = extent,
            Extent { size, stride } if size * stride == extent.stride => axes[last].size *= extent.size,
            _ => (axes[last + 1], last) = (extent, last + 1),
        }
    }
    (axes, last + 1)
}
