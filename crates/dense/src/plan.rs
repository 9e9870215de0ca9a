//! A layer's plan.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{PlanOptions, Result, View, ViewMut};
use purlin_matmul::Operands;
use purlin_matmul::internal::OperandParts;

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::packed::{Packed, Stored};
use crate::runner::Runner;
use purlin_matmul::engine::Problem;

/// A layer that is ready to run on a number of rows, from [`Packed::plan`].
#[derive(Debug)]
pub struct Plan {
    packed: Packed,
    runner: Runner,
}

impl Plan {
    pub(crate) fn new(packed: Packed, problem: Problem, options: &PlanOptions) -> Result<Self> {
        let runner = Runner::new(&packed.device, problem, packed.layer.channel_shape(), options)?;
        packed.stored.read(|stored| match stored {
            Stored::Gpu(weights) if runner.reads_unpacked_weights() => weights.unpack(),
            _ => Ok(()),
        })?;
        Ok(Self { packed, runner })
    }

    /// Computes `output`, which is `[rows, outputs]`, from `input`, which is `[rows, inputs]`.
    ///
    /// Both may have any strides, but see [`Dense::channels`](crate::Dense::channels). It allocates no working memory,
    /// and on a GPU it only queues the work.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`Self::run`], with a residual or the caller's scratch.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        let (call, scratch) = self.bind(operands)?;
        self.packed.stored.read(|stored| self.runner.run(call, RightFactor::Packed(stored), scratch))
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `output`, allocates, and waits for the GPU. The variant and the scratch size may change.
    pub fn tune<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        let (call, _) = self.bind(Operands::new(input, output))?;
        self.packed.stored.read(|stored| self.runner.tune(call, RightFactor::Packed(stored)))
    }

    fn bind<'a>(&self, operands: Operands<'a>) -> Result<(Call<'a>, Option<ViewMut<'a>>)> {
        let OperandParts { input, output, residual, scratch } = OperandParts::of(operands);
        let (device, problem) = (&self.packed.device, &self.runner.problem);
        let shape = [1, problem.m, problem.n];
        let addend = match residual {
            Some((view, order)) => {
                Addend::Residual(Input::bind("the residual", view, device, problem.output, shape)?, order)
            }
            None => Addend::Nothing,
        };
        let call = Call {
            x: Factor::bind("the input", input, device, problem, problem.x, problem.m)?,
            y: Output::bind("the output", output, device, problem.output, shape)?,
            alpha: 1.0,
            addend,
            activation: self.packed.layer.activation,
        };
        Ok((call, scratch))
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        self.runner.variant()
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.runner.scratch_bytes()
    }
}
