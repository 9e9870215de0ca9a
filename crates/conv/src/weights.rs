//! Weights in the forms that kernels read, and packing into them.

use purlin_core::internal::{Input, Kind, Memory, element_count, invalid, with_float};
use purlin_core::{AnyDevice, Cpu, DType, Device, Float, Result, View};
use purlin_matmul::Weights;
use purlin_matmul::internal::WeightParts;

use crate::cpu;
use crate::gpu::GpuForms;
use crate::problem::Conv2d;

/// How many filters of one group are stored side by side. `params.cuh` has the same.
pub(crate) const PANEL: usize = 8;

/// `patch.cu` reads the bias in whole chunks of filters.
const BIAS_PADDING: usize = 32;

/// The panels of one group.
pub(crate) fn group_panels(layer: &Conv2d) -> usize {
    layer.group_filters().div_ceil(PANEL)
}

/// A layer's weights, once in each form that a variant may want. The forms depend on the layer alone, not on an input.
#[derive(Debug)]
pub(crate) struct Storage {
    /// f32 `[group][panel][tap][PANEL]`, rounded to the layer's type. A group's last panel is filled up with zeros.
    /// The CPU has panels of its own shape.
    pub(crate) panels: Memory,
    /// An f32 for each filter; zeros if there is no bias.
    pub(crate) bias: Memory,
    pub(crate) gpu_forms: Option<GpuForms>,
}

/// The caller's weights and bias, checked.
pub(crate) struct Source<'a> {
    pub(crate) layer: &'a Conv2d,
    pub(crate) weights: Input<'a, 4>,
    pub(crate) bias: Option<Input<'a, 1>>,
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

impl Storage {
    /// The bytes of the panels and of the bias.
    pub(crate) fn sizes(layer: &Conv2d, device: &AnyDevice) -> Result<[usize; 2]> {
        let shape = match device.kind() {
            Kind::Cpu(cpu) => cpu::panels(cpu, layer).shape(),
            Kind::Gpu(_) => [layer.groups, group_panels(layer), layer.taps(), PANEL],
        };
        let lens = [element_count("the packed weights", &shape)?, layer.filters() + BIAS_PADDING];
        Ok(lens.map(|len| len * size_of::<f32>()))
    }

    pub(crate) fn allocate(layer: &Conv2d, device: &AnyDevice, has_bias: bool) -> Result<Self> {
        let [panel_bytes, bias_bytes] = Self::sizes(layer, device)?;
        let (panels, bias) = (Memory::zeroed(device, panel_bytes)?, Memory::zeroed(device, bias_bytes)?);
        let gpu_forms = device.as_gpu().map(|gpu| GpuForms::allocate(gpu, layer, has_bias)).transpose()?;
        Ok(Self { panels, bias, gpu_forms })
    }

    /// `source` was bound to the layer and the device that this storage was made for.
    pub(crate) fn fill(&mut self, source: &Source<'_>) -> Result<()> {
        if let AnyDevice::Cpu(cpu) = self.panels.device().clone() {
            self.fill_on_cpu(&cpu, source);
        }
        self.gpu_forms.as_mut().map_or(Ok(()), |forms| forms.fill(source, &self.panels, &self.bias))
    }

    fn fill_on_cpu(&mut self, cpu: &Cpu, Source { layer, weights, bias }: &Source<'_>) {
        let (strides, weight) = (weights.strides(), |offset| load_rounded(weights, offset, layer.dtype));
        let taps = || cpu::tap_offsets(layer, strides);
        cpu::panels(cpu, layer).fill(cpu, self.panels.host_mut(), |filter| filter * strides[0], taps, weight);
        // Without one the zeros stay untouched, and take no memory.
        let Some(bias) = bias else { return };
        for (filter, slot) in self.bias.host_mut::<f32>().iter_mut().enumerate().take(layer.filters()) {
            *slot = load_rounded(bias, filter * bias.strides()[0], DType::F32);
        }
    }
}

/// The element at `offset`, rounded once to `dtype`.
fn load_rounded<const RANK: usize>(values: &Input<'_, RANK>, offset: usize, dtype: DType) -> f32 {
    let value = with_float!(values.dtype(), T => Float::to_f64(values.host::<T>()[offset]), _ => f64::NAN);
    with_float!(dtype, T => Float::to_f32(<T as Float>::from_f64(value)), _ => f32::NAN)
}
