//! Packs a layer's weights on a GPU.

use purlin_core::internal::{Fatbin, Kernel, Launch, MAX_GRID_X, Memory, fatbin, fence};
use purlin_core::{DType, Gpu, Result};
use purlin_matmul::engine;
use purlin_matmul::internal::{Rearrange, Side};

use super::params::BundlesParams;
use crate::planner::{Bundles, is_depthwise, product_weights};
use crate::problem::Conv2d;
use crate::weights::{PANEL, Source, group_panels};

static PACK: Fatbin = fatbin!("pack");

/// `PackParams` in `pack.cu`.
#[repr(C)]
struct PackParams {
    weights: u64,
    bias: u64,
    panels: u64,
    packed_bias: u64,
    weight_strides: [u64; 4],
    bias_stride: u64,
    /// Groups, a group's filters and channels, and a filter's rows and columns.
    sizes: [u32; 5],
    weight_type: DType,
    bias_type: DType,
    layer_type: DType,
}

/// `BundleParams` in `pack.cu`.
#[repr(C)]
struct BundleParams {
    panels: u64,
    target: u64,
    bundles: BundlesParams,
    /// A group's filters and channels, and a channel's taps.
    sizes: [u32; 3],
    dtype: DType,
    values: u64,
}

const _: () = assert!(size_of::<PackParams>() == 104 && size_of::<BundleParams>() == 80);

fn launch_over(values: usize) -> Launch {
    const THREADS: usize = 256;
    Launch::linear(values.div_ceil(THREADS).min(MAX_GRID_X as usize) as u32, THREADS as u32)
}

/// The forms besides panels, each of which exists if some variant that reads it can take the layer.
#[derive(Debug)]
pub(crate) struct GpuForms {
    gpu: Gpu,
    pub(super) product: Option<engine::PackedWeights>,
    bundles: Option<(Bundles, Memory)>,
    /// In the layer's type, with [`Conv2d::depthwise_steps`].
    depthwise: Option<Memory>,
}

impl GpuForms {
    pub(crate) fn allocate(gpu: &Gpu, layer: &Conv2d, has_bias: bool) -> Result<Self> {
        let product = |(_, k)| {
            engine::PackedWeights::allocate(
                gpu,
                [layer.groups, layer.group_filters(), k],
                layer.dtype,
                layer.precision,
                has_bias,
            )
        };
        let bundles = |bundles: Bundles| Memory::zeroed(gpu, bundles.bytes()).map(|memory| (bundles, memory));
        let depthwise = || Memory::zeroed(gpu, layer.filters() * layer.taps() * layer.dtype.size_bytes());
        Ok(Self {
            gpu: gpu.clone(),
            product: product_weights(layer).map(product).transpose()?,
            bundles: Bundles::of(layer).ok().map(bundles).transpose()?,
            depthwise: is_depthwise(layer).then(depthwise).transpose()?,
        })
    }

    pub(super) fn bundles(&self) -> Option<u64> {
        self.bundles.as_ref().map(|(_, memory)| memory.address())
    }

    pub(super) fn depthwise(&self) -> Option<u64> {
        self.depthwise.as_ref().map(Memory::address)
    }

    /// Fills all forms. `source` was bound to the layer and the GPU that they, `panels` and `bias` were made for.
    pub(crate) fn fill(&mut self, source: &Source<'_>, panels: &Memory, bias: &Memory) -> Result<()> {
        let (layer, weights) = (source.layer, source.weights);
        let ([filters, channels, rows, columns], [filter_step, channel_step, row_step, column_step]) =
            (layer.weight_shape, weights.strides());
        self.fill_panels(source, panels, bias)?;
        if let Some((bundles, memory)) = &self.bundles {
            let values = memory.bytes() / layer.dtype.size_bytes();
            let params = BundleParams {
                panels: panels.address(),
                target: memory.address(),
                bundles: (*bundles).into(),
                sizes: [layer.group_filters(), channels, rows * columns].map(|size| size as u32),
                dtype: layer.dtype,
                values: values as u64,
            };
            // SAFETY: the kernel reads the panels and writes `values` values, which is all of `memory`.
            unsafe { Kernel::load(&self.gpu, &PACK, "pack_bundles", 0)?.launch_serial(&launch_over(values), &params) }?;
        }
        let strides = [filter_step, row_step, column_step, channel_step];
        let from = Side { address: weights.address(), strides, dtype: weights.dtype() };
        let to = |address, filter, tap| Side { address, strides: [filter, columns * tap, tap, 1], dtype: layer.dtype };
        let sizes = [filters, rows, columns, channels];
        if let Some(memory) = &self.depthwise {
            let [filter, tap] = layer.depthwise_steps();
            // SAFETY: the weights were bound at these sizes, and those steps visit each value of `memory` once.
            unsafe { Rearrange::load(&self.gpu)?.launch(from, to(memory.address(), filter, tap), sizes) }?;
        }
        if let (Some(product), Some((tap, _))) = (&mut self.product, product_weights(layer)) {
            // SAFETY: the rows of all groups are evenly spaced, and each has room for its taps. The fence is below.
            unsafe {
                product.fill(layer.taps(), source.bias, |rearrange, exact| {
                    rearrange.launch(from, to(exact.address, exact.strides[1] as usize, tap), sizes)
                })
            }?;
        }
        fence(&self.gpu)
    }

    fn fill_panels(
        &self,
        Source { layer, weights, bias }: &Source<'_>,
        panels: &Memory,
        packed_bias: &Memory,
    ) -> Result<()> {
        let [filters, channels, rows, columns] = layer.weight_shape;
        let params = PackParams {
            weights: weights.address(),
            bias: bias.map_or(0, |bias| bias.address()),
            panels: panels.address(),
            packed_bias: packed_bias.address(),
            weight_strides: weights.strides().map(|stride| stride as u64),
            bias_stride: bias.map_or(0, |bias| bias.strides()[0] as u64),
            sizes: [layer.groups, layer.group_filters(), channels, rows, columns].map(|size| size as u32),
            weight_type: weights.dtype(),
            bias_type: bias.map_or(DType::F32, |bias| bias.dtype()),
            layer_type: layer.dtype,
        };
        let values = filters.max(layer.groups * group_panels(layer) * layer.taps() * PANEL);
        // SAFETY: the kernel reads the bound views and writes the storage, all sized for the layer and on this stream.
        unsafe { Kernel::load(&self.gpu, &PACK, "pack", 0)?.launch_serial(&launch_over(values), &params) }
    }
}
