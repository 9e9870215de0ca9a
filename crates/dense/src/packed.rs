//! A layer's packed weights, on either device.
#![forbid(unsafe_code)]

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, PlanOptions, Result};
use purlin_matmul::Weights;
use purlin_matmul::internal::check_same_bias;

use crate::layer::Dense;
use crate::plan::Plan;
use crate::{cpu, gpu};

/// A layer's weights on a device, from [`Dense::pack`]. Clones and plans share them.
#[derive(Debug, Clone)]
pub struct Packed {
    pub(crate) layer: Dense,
    pub(crate) device: AnyDevice,
    has_bias: bool,
    /// The lock keeps a refill whole against runs from other threads.
    stored: Arc<RwLock<Stored>>,
}

#[derive(Debug)]
pub(crate) enum Stored {
    Cpu(cpu::PackedWeights),
    Gpu(Box<gpu::PackedWeights>),
}

impl Packed {
    pub(crate) fn new(layer: Dense, device: AnyDevice, weights: Weights<'_>) -> Result<Self> {
        let has_bias = layer.bind_weights(&device, weights)?.bias.is_some();
        let problem = layer.problem(0)?;
        let stored = match device.kind() {
            Kind::Cpu(cpu) => Stored::Cpu(cpu::PackedWeights::allocate(cpu, &problem, has_bias)?),
            Kind::Gpu(gpu) => {
                Stored::Gpu(Box::new(gpu::PackedWeights::allocate(gpu, &problem, layer.channel_shape(), has_bias)?))
            }
        };
        let packed = Self { layer, device, has_bias, stored: Arc::new(RwLock::new(stored)) };
        packed.refill(weights).map(|()| packed)
    }

    /// Replaces the weights and the bias for all plans, without allocating. A bias must be given if the first had one.
    ///
    /// On a CPU with several threads, do not call it while one of the plans runs: each could wait for the other's threads.
    pub fn refill(&self, weights: Weights<'_>) -> Result<()> {
        let weights = self.layer.bind_weights(&self.device, weights)?;
        check_same_bias(self.has_bias, weights.bias.is_some())?;
        match &mut *self.stored.write().unwrap_or_else(PoisonError::into_inner) {
            Stored::Cpu(stored) => stored.fill(&weights),
            Stored::Gpu(stored) => stored.fill(&weights)?,
        }
        Ok(())
    }

    /// Chooses a kernel for inputs of `rows` rows, and allocates its scratch.
    pub fn plan(&self, rows: usize) -> Result<Plan> {
        self.plan_with(rows, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with choices.
    pub fn plan_with(&self, rows: usize, options: &PlanOptions) -> Result<Plan> {
        Plan::new(self.clone(), self.layer.problem(rows)?, options)
    }

    pub(crate) fn stored(&self) -> RwLockReadGuard<'_, Stored> {
        self.stored.read().unwrap_or_else(PoisonError::into_inner)
    }
}
