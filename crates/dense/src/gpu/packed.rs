//! A layer's weights on a GPU.

use std::sync::OnceLock;

use purlin_core::internal::{Memory, fence};
use purlin_core::{DType, Gpu, Result};
use purlin_matmul::Precision;
use purlin_matmul::internal::{MAX_TILE_COLUMNS, Matrix, Rearrange, Side, SplitLayout, SplitWeights, WeightSplitter};

use crate::layer::BoundWeights;
use crate::planner::aligned_pitch;
use crate::problem::{Channels, Problem};

#[derive(Debug)]
pub(crate) struct PackedWeights {
    gpu: Gpu,
    problem: Problem,
    rearrange: Rearrange,
    /// `[n, k]` in the layer's type, with aligned rows.
    exact: Memory,
    /// For the default f32 precision, whose repairs need the exact weights too.
    split: Option<(WeightSplitter, SplitLayout, Memory)>,
    bias: Option<Memory>,
    /// The channel layer's own layout. It is made when the first teaching variant is planned.
    unpacked: OnceLock<Memory>,
}

impl PackedWeights {
    pub(crate) fn allocate(gpu: &Gpu, problem: &Problem, has_bias: bool) -> Result<Self> {
        let Problem { n, k, dtype, precision, .. } = *problem;
        let layout = SplitLayout { matrices: 1, n, k };
        let split = || Ok((WeightSplitter::load(gpu)?, layout, Memory::zeroed(gpu, layout.bytes())?));
        Ok(Self {
            gpu: gpu.clone(),
            problem: *problem,
            rearrange: Rearrange::load(gpu)?,
            exact: Memory::zeroed(gpu, n * aligned_pitch(k, dtype.size_bytes()) * dtype.size_bytes())?,
            split: (dtype == DType::F32 && precision == Precision::F32 && k > 0).then(split).transpose()?,
            bias: has_bias.then(|| Memory::zeroed(gpu, (n + MAX_TILE_COLUMNS) * size_of::<f32>())).transpose()?,
            unpacked: OnceLock::new(),
        })
    }

    pub(crate) fn fill(&mut self, weights: &BoundWeights<'_>) -> Result<()> {
        let source = Side::nested(weights.values.address(), weights.strides, weights.values.dtype());
        // SAFETY: the weights were bound to this GPU at these sizes, which `exact` was allocated for.
        unsafe { self.rearrange.launch(source, self.exact_side(weights.sizes), 1, weights.sizes) }?;
        if let Some((splitter, layout, memory)) = &self.split {
            // SAFETY: `exact` is f32 of the layout's sizes, and `memory` was allocated for it.
            unsafe { splitter.launch(self.exact(), layout, memory.address()) }?;
        }
        if let (Some(bias), Some(memory)) = (weights.bias, &self.bias) {
            let (n, stride) = (self.problem.n, bias.strides()[0]);
            let source = Side::plain(Matrix::new(bias.address(), [0, stride, stride]), bias.dtype());
            let target = Side::plain(Matrix::pitched(memory.address(), 1, 1, n), DType::F32);
            // SAFETY: both hold one row of `n` values.
            unsafe { self.rearrange.launch(source, target, 1, [1, 1, 1, n]) }?;
        }
        self.unpacked.get().map_or(Ok(()), |memory| self.unpack_into(memory))?;
        fence(&self.gpu)
    }

    /// `exact`, with N and K each as the two axes of `sizes`.
    fn exact_side(&self, sizes: [usize; 4]) -> Side {
        let pitch = self.exact().strides[1] as usize;
        Side::nested(self.exact.address(), [sizes[1] * pitch, pitch, sizes[3], 1], self.problem.dtype)
    }

    fn unpack_into(&self, memory: &Memory) -> Result<()> {
        let Some(Channels { out_channels, in_channels, in_neurons, out_neurons }) = self.problem.channels else {
            return Ok(());
        };
        let sizes = [out_neurons, out_channels, in_channels, in_neurons];
        let strides = [1, self.problem.k * out_neurons, in_neurons * out_neurons, out_neurons];
        // SAFETY: `memory` holds `n * k` values of the layer's type, which these strides visit once each.
        unsafe {
            self.rearrange.launch(
                self.exact_side(sizes),
                Side::nested(memory.address(), strides, self.problem.dtype),
                1,
                sizes,
            )
        }
    }

    /// Makes the copy that [`Self::unpacked`] gives.
    pub(crate) fn unpack(&self) -> Result<()> {
        if self.unpacked.get().is_none() {
            let memory = Memory::zeroed(&self.gpu, self.problem.n * self.problem.k * self.problem.dtype.size_bytes())?;
            self.unpack_into(&memory)?;
            self.unpacked.get_or_init(|| memory);
        }
        Ok(())
    }

    pub(super) fn unpacked(&self) -> Option<u64> {
        self.unpacked.get().map(Memory::address)
    }

    pub(super) fn exact(&self) -> Matrix {
        let Problem { n, k, dtype, .. } = self.problem;
        Matrix::pitched(self.exact.address(), 1, n, aligned_pitch(k, dtype.size_bytes()))
    }

    pub(super) fn split(&self) -> SplitWeights {
        self.split.as_ref().map(|(_, layout, memory)| layout.at(memory.address())).unwrap_or_default()
    }

    pub(super) fn bias(&self) -> Option<u64> {
        self.bias.as_ref().map(Memory::address)
    }
}
