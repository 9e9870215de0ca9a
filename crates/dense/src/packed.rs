//! A layer's packed weights, on either device.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, Device, Result};
use purlin_layer::Weights;
use purlin_layer::internal::{Refillable, check_same_bias};

use crate::cpu;
use crate::layer::Dense;
use crate::stored::Stored;

/// A layer's weights on a device, from [`Dense::pack`]. Clones and plans share them.
#[derive(Debug, Clone)]
pub struct Packed {
    pub(crate) layer: Dense,
    pub(crate) device: AnyDevice,
    has_bias: bool,
    pub(crate) stored: Arc<Refillable<Stored>>,
}

impl Dense {
    /// Copies the weights into the layouts that the kernels read.
    ///
    /// On a GPU rows are padded, and f32 weights at the default precision are kept in two forms.
    pub fn pack(&self, device: &impl Device, weights: Weights<'_>) -> Result<Packed> {
        let device = device.to_any();
        let has_bias = self.bind_weights(&device, weights)?.bias.is_some();
        let stored = Arc::new(Refillable::new(&device, Stored::allocate(&self.problem(0)?, &device, has_bias)?));
        let packed = Packed { layer: *self, device, has_bias, stored };
        packed.refill(weights).map(|()| packed)
    }
}

impl Packed {
    /// Replaces the weights and the bias for all plans, in place. A bias must be given if the first had one.
    ///
    /// A run on the CPU that is under way keeps the old weights, and the new ones then get memory of their own. The
    /// new weights are on the stream that packed the first; plans on other streams are ordered around the change.
    pub fn refill(&self, weights: Weights<'_>) -> Result<()> {
        let weights = self.layer.bind_weights(&self.device, weights)?;
        check_same_bias(self.has_bias, weights.bias.is_some())?;
        let allocate = || Stored::allocate(&self.layer.problem(0)?, &self.device, self.has_bias);
        self.stored.refill(allocate, |stored| stored.fill(&weights))
    }
}

/// The most host memory that `layer` takes on `device`, packed and planned for `rows` rows.
pub fn host_bytes(layer: &Dense, device: &AnyDevice, rows: usize) -> Result<usize> {
    let (Kind::Cpu(cpu), problem) = (device.kind(), layer.problem(rows)?) else { return Ok(0) };
    let (_, packed) = cpu::PackedWeights::sizes(cpu, &problem)?;
    Ok(packed.into_iter().fold(cpu::Tasks::new(cpu, &problem).scratch_bytes(), usize::saturating_add))
}
