//! A layer's plan.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output, Stay, invalid};
use purlin_core::{Gpu, GpuInfo, PlanOptions, Result, View, ViewMut};
use purlin_gemm_cuda::Schedule;
use purlin_layer::Operands;
use purlin_layer::internal::{OperandParts, ResidualOrder};

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::layer::Dense;
use crate::packed::Packed;
use crate::planner;
use crate::runner::Runner;

/// How `layer` would run on `card`.
pub fn layer_schedule(layer: &Dense, rows: usize, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    planner::schedule(&layer.problem(rows)?, card, options)
}

/// All ways in which it could, from the cheapest on.
pub fn layer_schedules(layer: &Dense, rows: usize, card: &GpuInfo) -> Result<Vec<Schedule>> {
    layer.problem(rows).map(|problem| planner::ranked(&problem, card))
}

impl Packed {
    /// Chooses a kernel for inputs of `rows` rows, and allocates its scratch.
    pub fn plan(&self, rows: usize) -> Result<Plan> {
        self.plan_with(rows, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with choices.
    pub fn plan_with(&self, rows: usize, options: &PlanOptions) -> Result<Plan> {
        let runner = Runner::new(&self.device, self.layer.problem(rows)?, false, options)?;
        Ok(Plan { stay: Stay::default(), packed: self.clone(), runner })
    }
}

/// A layer that is ready to run on a number of rows, from [`Packed::plan`].
#[derive(Debug)]
pub struct Plan {
    stay: Stay,
    packed: Packed,
    runner: Runner,
}

impl Plan {
    /// Computes `output`, which is `[rows, outputs]`, from `input`, which is `[rows, inputs]`.
    ///
    /// Both may have any strides, but see [`Dense::channels`]. It allocates no working memory,
    /// and on a GPU it only queues the work.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`Self::run`], with a residual or the caller's scratch.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        let (mut call, scratch) = self.bind(operands)?;
        self.packed.stored.read(|stored| self.runner.run(&mut call, RightFactor::Packed(stored), scratch))
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `output`, allocates, and waits for the GPU. The variant and the scratch size may change. The result
    /// is noted in the plan's [tuning](PlanOptions::tuning).
    pub fn tune<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        let (call, _) = self.bind(Operands::new(input, output))?;
        self.packed.stored.read(|stored| self.runner.tune(call, RightFactor::Packed(stored)))
    }

    fn bind<'a>(&self, operands: Operands<'a>) -> Result<(Call<'a>, Option<ViewMut<'a>>)> {
        let OperandParts { input, output, residual, scratch } = OperandParts::of(operands);
        let (device, problem) = (&self.runner.device, &self.runner.problem);
        let shape = problem.y_shape();
        let addend = match residual {
            Some((_, ResidualOrder::BeforeActivation)) if problem.gated => {
                return Err(invalid("a gated layer's residual", "before the activation", "after it"));
            }
            Some((view, order)) => {
                Addend::Residual(Input::bind("the residual", view, device, problem.output, shape)?, order)
            }
            None => Addend::Nothing,
        };
        let call = Call {
            x: Factor::bind("the input", input, device, problem, problem.x, problem.m)?,
            y: Output::bind("the output", output, device, problem.output, shape)?,
            alpha: 1.0,
            bias: None,
            addend,
            activation: self.packed.layer.activation,
        };
        Ok((call, scratch))
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        self.runner.variant()
    }

    /// The name of the variant that a run on these operands takes. Their strides or alignment may rule out the chosen one.
    pub fn variant_for(&self, operands: Operands<'_>) -> Result<&str> {
        let (call, _) = self.bind(operands)?;
        Ok(self.packed.stored.read(|stored| self.runner.variant_for(&call, RightFactor::Packed(stored))))
    }

    /// Makes later runs go on another stream of the same card, with that stream's operands. The weights stay shared.
    ///
    /// The plan's own scratch is allocated anew. Move a plan before that stream is captured.
    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        let stay = self.packed.stored.admit(gpu)?;
        self.runner.move_to(gpu).map(|()| self.stay = stay)
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.runner.scratch_bytes()
    }
}
