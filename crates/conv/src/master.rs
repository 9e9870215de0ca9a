//! The one copy of a layer's weights from which all forms are packed.

use purlin_core::internal::{Input, Kind, Memory, for_each_chunk_while_locked, with_float};
use purlin_core::{AnyDevice, Cpu, DType, Float, Gpu, Result};
use purlin_layout::{Rearrange, Side};

use crate::geometry::position_of;
use crate::layer::Layer;
use crate::selection::Selection;
use crate::weights::Source;

/// `patch.cu` reads the bias in whole chunks of filters.
const BIAS_PADDING: usize = 32;

#[derive(Debug)]
pub(crate) struct Master {
    pub(crate) layer: Layer,
    /// Row-major, in the layer's type.
    pub(crate) weights: Memory,
    /// An f32 for each of the layer's output channels; zeros if there is no bias.
    pub(crate) bias: Memory,
    pub(crate) has_bias: bool,
}

impl Master {
    pub(crate) fn bias_bytes(filters: usize) -> usize {
        (filters + BIAS_PADDING) * size_of::<f32>()
    }

    /// The bytes of the weights and of the bias.
    pub(crate) fn sizes(layer: &Layer) -> [usize; 2] {
        [layer.filters() * layer.taps() * layer.dtype.size_bytes(), Self::bias_bytes(layer.output_channels())]
    }

    pub(crate) fn allocate(layer: &Layer, device: &AnyDevice, has_bias: bool) -> Result<Self> {
        let [weight_bytes, bias_bytes] = Self::sizes(layer);
        let (weights, bias) = (Memory::zeroed(device, weight_bytes)?, Memory::zeroed(device, bias_bytes)?);
        Ok(Self { layer: *layer, weights, bias, has_bias })
    }

    pub(crate) fn device(&self) -> &AnyDevice {
        self.weights.device()
    }

    /// Whether this selection serves the layer's forward pass, and so goes with the bias.
    pub(crate) fn is_forward(&self, selection: &Selection) -> bool {
        selection.exchanged == self.layer.transposed
    }

    /// `source` was bound to this layer and device.
    pub(crate) fn fill(&mut self, source: &Source<'_>) -> Result<()> {
        match self.device().clone().kind() {
            Kind::Gpu(gpu) => self.fill_on_gpu(gpu, source),
            Kind::Cpu(cpu) => {
                self.fill_on_cpu(cpu, source);
                Ok(())
            }
        }
    }

    fn fill_on_gpu(&mut self, gpu: &Gpu, Source { weights, bias }: &Source<'_>) -> Result<()> {
        fn side<const RANK: usize>(values: &Input<'_, RANK>) -> Side<RANK> {
            Side { address: values.address(), strides: values.strides(), dtype: values.dtype() }
        }
        let (rearrange, layer) = (Rearrange::load(gpu)?, &self.layer);
        let strides = std::array::from_fn(|axis| layer.weight_sizes[axis + 1..].iter().product());
        let target = Side { address: self.weights.address(), strides, dtype: layer.dtype };
        // SAFETY: the weights were bound to this stream at the sizes that the master was allocated for.
        unsafe { rearrange.launch(side(weights), target, layer.weight_sizes) }?;
        let Some(bias) = bias else { return Ok(()) };
        let target = Side { address: self.bias.address(), strides: [1], dtype: DType::F32 };
        // SAFETY: so was the bias.
        unsafe { rearrange.launch(side(bias), target, bias.shape()) }
    }

    fn fill_on_cpu(&mut self, cpu: &Cpu, Source { weights, bias }: &Source<'_>) {
        let target = &mut self.weights;
        with_float!(self.layer.dtype, T => round_into(cpu, weights, target.host_mut::<T>()), _ => ());
        // Without one the zeros stay untouched, and take no memory.
        if let Some(bias) = bias {
            round_into(cpu, bias, &mut self.bias.host_mut::<f32>()[..bias.shape()[0]]);
        }
    }
}

/// Copies `source` in row-major order, rounding each value once.
fn round_into<T: Float, const RANK: usize>(cpu: &Cpu, source: &Input<'_, RANK>, target: &mut [T]) {
    const CHUNK_LEN: usize = 4096;
    let (shape, strides, is_contiguous) = (source.shape(), source.strides(), source.is_contiguous());
    let offset = |index| {
        let position = || position_of(index, shape);
        if is_contiguous { index } else { position().iter().zip(strides).map(|(at, stride)| at * stride).sum() }
    };
    for_each_chunk_while_locked(cpu, target, CHUNK_LEN, |chunk, slots| {
        with_float!(source.dtype(), S => {
            let values = source.host::<S>();
            for (index, slot) in (chunk * CHUNK_LEN..).zip(slots) {
                *slot = T::from_f64(Float::to_f64(values[offset(index)]));
            }
        }, _ => ())
    });
}
