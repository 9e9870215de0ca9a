//! Packs a layer's weights on a GPU.

use purlin_core::internal::{Fatbin, Kernel, Launch, MAX_GRID_X, Memory, fatbin, fence};
use purlin_core::{DType, Gpu, Result};
use purlin_gemm_cuda::{self as engine, MAX_AXIS, Window};
use purlin_layer::Precision;
use purlin_layout::{Rearrange, Side};

use crate::bundles::Bundles;
use crate::geometry::MAX_SIZE;
use crate::mirrored::pack::{BundleParams, PackParams};
use crate::mirrored::params::{PANEL, Strides};
use crate::problem::Conv2d;
use crate::weights::Source;

static PACK: Fatbin = fatbin!("pack");
const PACKED: &str = "a class takes only the layers that have its form";

/// With fewer channels a group, the tensor cores would multiply little but padding.
const MIN_CHANNELS: usize = 8;

/// The panels of one group.
pub(crate) fn group_panels(layer: &Conv2d) -> usize {
    layer.group_filters().div_ceil(PANEL)
}

/// Whether the layer's weights are packed for the depthwise kernels.
pub(crate) fn is_depthwise(layer: &Conv2d) -> bool {
    layer.group_channels() == 1 && layer.filters() * layer.taps() <= MAX_SIZE
}

/// The values of K for each tap and in all, if the layer's weights are packed as matrices.
pub(crate) fn product_weights(layer: &Conv2d) -> Option<(usize, usize)> {
    let (channels, [rows, columns]) = (layer.group_channels(), layer.filter_size());
    let least_channels = if layer.precision == Precision::Strict && layer.groups == 1 { 1 } else { MIN_CHANNELS };
    let pitch = Window::channel_pitch(channels, layer.dtype, layer.precision);
    let k = (rows * columns - 1).checked_mul(pitch)?.checked_add(channels)?;
    (channels >= least_channels && k <= MAX_AXIS && (1..=MAX_AXIS).contains(&layer.filters())).then_some((pitch, k))
}

fn launch_over(values: usize) -> Launch {
    const THREADS: usize = 256;
    Launch::linear(values.div_ceil(THREADS).min(MAX_GRID_X as usize) as u32, THREADS as u32)
}

/// The forms besides panels, each of which exists if some variant that reads it can take the layer.
#[derive(Debug)]
pub(crate) struct GpuForms {
    gpu: Gpu,
    product: Option<engine::PackedWeights>,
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

    pub(crate) fn product(&self) -> &engine::PackedWeights {
        self.product.as_ref().expect(PACKED)
    }

    pub(crate) fn bundles(&self) -> u64 {
        self.bundles.as_ref().expect(PACKED).1.address()
    }

    pub(crate) fn depthwise(&self) -> u64 {
        self.depthwise.as_ref().expect(PACKED).address()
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
                group_filters: layer.group_filters() as u32,
                group_channels: channels as u32,
                taps: (rows * columns) as u32,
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
            let bias = source.bias.map(|bias| {
                let (step, sizes) = (bias.strides()[0], [layer.groups, layer.group_filters()]);
                (Side { address: bias.address(), strides: [sizes[1] * step, step], dtype: bias.dtype() }, sizes)
            });
            // SAFETY: the rows of all groups are evenly spaced, and each has room for its taps. The fence is below.
            unsafe {
                product.fill(layer.taps(), bias, |rearrange, exact| {
                    rearrange.launch(from, to(exact.base, exact.row_stride as usize, tap), sizes)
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
            weight_strides: Strides::from(weights.strides()),
            bias_stride: bias.map_or(0, |bias| bias.strides()[0] as u64),
            groups: layer.groups as u32,
            group_filters: layer.group_filters() as u32,
            group_channels: channels as u32,
            rows: rows as u32,
            columns: columns as u32,
            weight_type: weights.dtype(),
            bias_type: bias.map_or(DType::F32, |bias| bias.dtype()),
            layer_type: layer.dtype,
        };
        let values = filters.max(layer.groups * group_panels(layer) * layer.taps() * PANEL);
        // SAFETY: the kernel reads the bound views and writes the storage, all sized for the layer and on this stream.
        unsafe { Kernel::load(&self.gpu, &PACK, "pack", 0)?.launch_serial(&launch_over(values), &params) }
    }
}

impl From<[usize; 4]> for Strides {
    fn from(strides: [usize; 4]) -> Self {
        let [image, channel, row, column] = strides.map(|stride| stride as u64);
        Self { image, channel, row, column }
    }
}
