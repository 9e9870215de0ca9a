//! Weights in the forms that kernels read, and packing into them.

use purlin_core::internal::{
    Fatbin, Input, Kernel, Launch, MAX_GRID_X, Memory, element_count, fatbin, fence, for_each_chunk, invalid,
    with_float,
};
use purlin_core::{AnyDevice, Cpu, DType, Device, Float, Gpu, Result, View};
use purlin_matmul::Weights;
use purlin_matmul::internal::WeightParts;

use crate::problem::Conv2d;

/// How many filters of one group are stored side by side. `params.cuh` has the same.
pub(crate) const PANEL: usize = 8;

const PACK_THREADS: u32 = 256;

static PACK: Fatbin = fatbin!("pack");

/// The panels of one group.
pub(crate) fn group_panels(layer: &Conv2d) -> usize {
    layer.group_filters().div_ceil(PANEL)
}

/// A layer's weights, once in each form that a variant may want. The forms depend on the layer alone, not on an input.
#[derive(Debug)]
pub(crate) struct Storage {
    /// f32 `[group][panel][tap][PANEL]`, rounded to the layer's type. A group's last panel is filled up with zeros.
    pub(crate) panels: Memory,
    /// An f32 for each filter; zeros if there is no bias.
    pub(crate) bias: Memory,
}

/// The caller's weights and bias, checked.
pub(crate) struct Source<'a> {
    layer: &'a Conv2d,
    weights: Input<'a, 4>,
    bias: Option<Input<'a, 1>>,
}

impl<'a> Source<'a> {
    pub(crate) fn bind(layer: &'a Conv2d, device: &AnyDevice, weights: Weights<'a>) -> Result<Self> {
        let WeightParts { weights, bias } = WeightParts::of(weights);
        Ok(Self {
            layer,
            weights: bind_float("the weight tensor", weights, device, layer.weight_shape)?,
            bias: bias.map(|bias| bind_float("the bias", bias, device, [layer.filters()])).transpose()?,
        })
    }
}

fn bind_float<'a, const RANK: usize>(
    name: &'static str,
    view: View<'a>,
    device: &AnyDevice,
    shape: [usize; RANK],
) -> Result<Input<'a, RANK>> {
    if !view.dtype().is_float() {
        return Err(invalid(name, view.dtype(), "of a floating-point type"));
    }
    Input::bind(name, view, device, view.dtype(), shape)
}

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

const _: () = assert!(size_of::<PackParams>() == 104);

impl Storage {
    pub(crate) fn new(source: &Source<'_>, device: &AnyDevice) -> Result<Self> {
        let layer = source.layer;
        let len = element_count("the packed weights", &[layer.groups, group_panels(layer), layer.taps(), PANEL])?;
        let floats = |len: usize| Memory::zeroed(device, len * size_of::<f32>());
        let mut storage = Self { panels: floats(len)?, bias: floats(layer.filters())? };
        storage.fill(source)?;
        Ok(storage)
    }

    /// `source` was bound to the layer and the device that this storage was made for.
    pub(crate) fn fill(&mut self, source: &Source<'_>) -> Result<()> {
        match self.panels.device().to_any() {
            AnyDevice::Cpu(cpu) => {
                self.fill_on_cpu(&cpu, source);
                Ok(())
            }
            AnyDevice::Gpu(gpu) => self.fill_on_gpu(&gpu, source),
        }
    }

    fn fill_on_cpu(&mut self, cpu: &Cpu, Source { layer, weights, bias }: &Source<'_>) {
        let [filter_step, channel_step, row_step, column_step] = weights.strides();
        for_each_chunk(cpu, self.panels.host_mut::<f32>(), layer.taps() * PANEL, |panel, slots| {
            let (group, first) = (panel / group_panels(layer), panel % group_panels(layer) * PANEL);
            for (tap, lanes) in slots.chunks_exact_mut(PANEL).enumerate() {
                let [channel, row, column] = layer.tap_position(tap);
                let offset = channel * channel_step + row * row_step + column * column_step;
                for (filter, lane) in (first..layer.group_filters()).zip(lanes) {
                    let at = (group * layer.group_filters() + filter) * filter_step + offset;
                    *lane = load_rounded(weights, at, layer.dtype);
                }
            }
        });
        for (filter, slot) in self.bias.host_mut::<f32>().iter_mut().enumerate() {
            *slot = bias.map_or(0.0, |bias| load_rounded(&bias, filter * bias.strides()[0], DType::F32));
        }
    }

    fn fill_on_gpu(&mut self, gpu: &Gpu, Source { layer, weights, bias }: &Source<'_>) -> Result<()> {
        let [_, channels, rows, columns] = layer.weight_shape;
        let params = PackParams {
            weights: weights.address(),
            bias: bias.map_or(0, |bias| bias.address()),
            panels: self.panels.address(),
            packed_bias: self.bias.address(),
            weight_strides: weights.strides().map(|stride| stride as u64),
            bias_stride: bias.map_or(0, |bias| bias.strides()[0] as u64),
            sizes: [layer.groups, layer.group_filters(), channels, rows, columns].map(|size| size as u32),
            weight_type: weights.dtype(),
            bias_type: bias.map_or(DType::F32, |bias| bias.dtype()),
            layer_type: layer.dtype,
        };
        let values = self.panels.bytes().max(self.bias.bytes()) / size_of::<f32>();
        let blocks = values.div_ceil(PACK_THREADS as usize).min(MAX_GRID_X as usize) as u32;
        let kernel = Kernel::load(gpu, &PACK, "pack", 0)?;
        // SAFETY: the kernel reads the bound views and writes this storage, all sized for the layer and on this stream.
        unsafe { kernel.launch_serial(&Launch::linear(blocks, PACK_THREADS), &params) }?;
        fence(gpu)
    }
}

/// The element at `offset`, rounded once to `dtype`.
fn load_rounded<const RANK: usize>(values: &Input<'_, RANK>, offset: usize, dtype: DType) -> f32 {
    let value = with_float!(values.dtype(), T => Float::to_f64(values.host::<T>()[offset]), _ => f64::NAN);
    with_float!(dtype, T => Float::to_f32(<T as Float>::from_f64(value)), _ => f32::NAN)
}
