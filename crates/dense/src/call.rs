//! The operands of one run, checked against the plan's problem.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{Device, Result, View};
use purlin_layer::Activation;
use purlin_layer::internal::ResidualOrder;

use purlin_gemm_cuda::{Problem, Storage};

/// X or W, with its axes in the order batch, row, K.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Factor<'a> {
    pub(crate) values: Input<'a, 3>,
    /// The batch stride is 0 if one matrix serves the whole batch.
    pub(crate) strides: [usize; 3],
}

impl<'a> Factor<'a> {
    pub(crate) fn bind(
        name: &'static str,
        view: View<'a>,
        device: &impl Device,
        problem: &Problem,
        storage: Storage,
        rows: usize,
    ) -> Result<Self> {
        let matrices = problem.matrices(storage);
        let shape = if storage.transposed { [matrices, problem.k, rows] } else { [matrices, rows, problem.k] };
        let values = Input::bind(name, view, device, problem.dtype, shape)?;
        let [batch, outer, inner] = values.strides();
        let batch = if matrices == 1 { 0 } else { batch };
        let strides = match (storage.transposed, rows) {
            // The step of a lone row is free, and this one lets kernels see that the row is aligned.
            (true, 1) => [batch, problem.k, outer],
            (true, _) => [batch, inner, outer],
            (false, _) => [batch, outer, inner],
        };
        Ok(Self { values, strides })
    }
}

/// W, for one run.
#[derive(Debug)]
pub(crate) enum RightFactor<'a, PackedWeights> {
    Packed(&'a PackedWeights),
    Plain(Factor<'a>),
}

impl<PackedWeights> Copy for RightFactor<'_, PackedWeights> {}

impl<PackedWeights> Clone for RightFactor<'_, PackedWeights> {
    fn clone(&self) -> Self {
        *self
    }
}

/// What is added to the scaled sums.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Addend<'a> {
    Nothing,
    Residual(Input<'a, 3>, ResidualOrder),
    /// The output's old values, times this.
    OldOutput(f32),
}

/// Everything of one run but W and what was packed with it.
#[derive(Debug)]
pub(crate) struct Call<'a> {
    pub(crate) x: Factor<'a>,
    pub(crate) y: Output<'a, 3>,
    pub(crate) alpha: f32,
    pub(crate) bias: Option<Input<'a, 1>>,
    pub(crate) addend: Addend<'a>,
    pub(crate) activation: Activation,
}

/// The offset of `index` under `strides`.
pub(crate) fn offset(index: [usize; 3], strides: [usize; 3]) -> usize {
    index[0] * strides[0] + index[1] * strides[1] + index[2] * strides[2]
}
