//! A layer's weights in the forms that one device's kernels read.
#![forbid(unsafe_code)]

use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, Result};
use purlin_gemm_cuda::Problem;

use crate::layer::BoundWeights;
use crate::{cpu, gpu};

#[derive(Debug)]
pub(crate) enum Stored {
    Cpu(cpu::PackedWeights),
    Gpu(Box<gpu::PackedWeights>),
}

impl Stored {
    pub(crate) fn allocate(problem: &Problem, device: &AnyDevice, has_bias: bool) -> Result<Self> {
        Ok(match device.kind() {
            Kind::Cpu(cpu) => Self::Cpu(cpu::PackedWeights::allocate(cpu, problem, has_bias)?),
            Kind::Gpu(gpu) => Self::Gpu(Box::new(gpu::PackedWeights::allocate(gpu, problem, has_bias)?)),
        })
    }

    pub(crate) fn fill(&mut self, weights: &BoundWeights<'_>) -> Result<()> {
        match self {
            Self::Cpu(stored) => stored.fill(weights),
            Self::Gpu(stored) => stored.fill(weights)?,
        }
        Ok(())
    }
}
