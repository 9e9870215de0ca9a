//! Weights in the forms that kernels read, and packing into them.

use purlin_core::internal::{Input, Kind, Memory, element_count, with_float};
use purlin_core::{AnyDevice, Cpu, DType, Device, Float, Result};

use crate::cpu;
use crate::forms::{GpuForms, group_panels};
use crate::mirrored::params::PANEL;
use crate::problem::Conv2d;
use crate::weights::Source;

/// `patch.cu` reads the bias in whole chunks of filters.
const BIAS_PADDING: usize = 32;

/// A layer's weights, once in each form that a variant may want. The forms depend on the layer alone, not on an input.
#[derive(Debug)]
pub(crate) struct Storage {
    /// f32 `[group][panel][tap][PANEL]`, rounded to the layer's type. A group's last panel is filled up with zeros.
    /// The CPU has panels of its own shape.
    pub(crate) panels: Memory,
    /// An f32 for each filter; zeros if there is no bias.
    pub(crate) bias: Memory,
    gpu_forms: Option<GpuForms>,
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

    pub(crate) fn gpu_forms(&self) -> &GpuForms {
        self.gpu_forms.as_ref().expect("a plan stays on the device of its weights")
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
