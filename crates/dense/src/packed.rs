//! A layer's packed weights, on either device.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, PlanOptions, Result};
use purlin_matmul::Weights;
use purlin_matmul::internal::{Refillable, check_same_bias};

use crate::layer::{BoundWeights, Dense};
use crate::plan::Plan;
use crate::{cpu, gpu};

/// A layer's weights on a device, from [`Dense::pack`]. Clones and plans share them.
#[derive(Debug, Clone)]
pub struct Packed {
    pub(crate) layer: Dense,
    pub(crate) device: AnyDevice,
    has_bias: bool,
    pub(crate) stored: Arc<Refillable<Stored>>,
}

#[derive(Debug)]
pub(crate) enum Stored {
    Cpu(cpu::PackedWeights),
    Gpu(Box<gpu::PackedWeights>),
}

impl Stored {
    fn allocate(layer: &Dense, device: &AnyDevice, has_bias: bool) -> Result<Self> {
        let problem = layer.problem(0)?;
        Ok(match device.kind() {
            Kind::Cpu(cpu) => Self::Cpu(cpu::PackedWeights::allocate(cpu, &problem, has_bias)?),
            Kind::Gpu(gpu) => {
                Self::Gpu(Box::new(gpu::PackedWeights::allocate(gpu, &problem, layer.channel_shape(), has_bias)?))
            }
        })
    }

    fn fill(&mut self, weights: &BoundWeights<'_>) -> Result<()> {
        match self {
            Self::Cpu(stored) => stored.fill(weights),
            Self::Gpu(stored) => stored.fill(weights)?,
        }
        Ok(())
    }
}

impl Packed {
    pub(crate) fn new(layer: Dense, device: AnyDevice, weights: Weights<'_>) -> Result<Self> {
        let has_bias = layer.bind_weights(&device, weights)?.bias.is_some();
        let stored = Arc::new(Refillable::new(&device, Stored::allocate(&layer, &device, has_bias)?));
        let packed = Self { layer, device, has_bias, stored };
        packed.refill(weights).map(|()| packed)
    }

    /// Replaces the weights and the bias for all plans, in place. A bias must be given if the first had one.
    ///
    /// A run on the CPU that is under way keeps the old weights, and the new ones then get memory of their own.
    pub fn refill(&self, weights: Weights<'_>) -> Result<()> {
        let weights = self.layer.bind_weights(&self.device, weights)?;
        check_same_bias(self.has_bias, weights.bias.is_some())?;
        let allocate = || Stored::allocate(&self.layer, &self.device, self.has_bias);
        self.stored.refill(allocate, |stored| stored.fill(&weights))
    }

    /// Chooses a kernel for inputs of `rows` rows, and allocates its scratch.
    pub fn plan(&self, rows: usize) -> Result<Plan> {
        self.plan_with(rows, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with choices.
    pub fn plan_with(&self, rows: usize, options: &PlanOptions) -> Result<Plan> {
        Plan::new(self.clone(), self.layer.problem(rows)?, options)
    }
}

/// The most host memory that `layer` takes on `device`, packed and planned for `rows` rows.
pub fn host_bytes(layer: &Dense, device: &AnyDevice, rows: usize) -> Result<usize> {
    let (Kind::Cpu(cpu), problem) = (device.kind(), layer.problem(rows)?) else { return Ok(0) };
    let (_, packed) = cpu::PackedWeights::sizes(cpu, &problem)?;
    Ok(packed.into_iter().fold(cpu::Tasks::new(cpu, &problem).scratch_bytes(), usize::saturating_add))
}
