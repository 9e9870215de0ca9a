//! The one copy of a layer's weights from which all forms are packed.

use purlin_core::internal::{Input, Kind, Memory, with_float};
use purlin_core::{AnyDevice, DType, Result};
use purlin_layout::{Rearrange, Side};

use crate::cpu::round_into;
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
    pub(crate) fn fill_weights(&mut self, source: &Source<'_>) -> Result<()> {
        copy_into(&mut self.weights, self.layer.dtype, &source.weights)
    }

    /// The same. Without a bias the zeros stay untouched, and take no memory on the host.
    pub(crate) fn fill_bias(&mut self, source: &Source<'_>) -> Result<()> {
        source.bias.as_ref().map_or(Ok(()), |bias| copy_into(&mut self.bias, DType::F32, bias))
    }
}

/// `target` is on the device that `source` was bound to, and has room for it in this type.
fn copy_into<const RANK: usize>(target: &mut Memory, dtype: DType, source: &Input<'_, RANK>) -> Result<()> {
    let sizes = source.shape();
    match target.device().clone().kind() {
        Kind::Cpu(cpu) => {
            with_float!(dtype, T => round_into(cpu, source, &mut target.host_mut::<T>()[..sizes.iter().product()]), _ => ());
            Ok(())
        }
        Kind::Gpu(gpu) => {
            let strides = std::array::from_fn(|axis| sizes[axis + 1..].iter().product());
            let from = Side { address: source.address(), strides: source.strides(), dtype: source.dtype() };
            // SAFETY: the source was bound to this stream, at the sizes that the master was allocated for.
            unsafe { Rearrange::load(gpu)?.launch(from, Side { address: target.address(), strides, dtype }, sizes) }
        }
    }
}
