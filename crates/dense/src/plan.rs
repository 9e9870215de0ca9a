//! Plans: a problem bound to a device, a kernel and scratch.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output, Scratch, forced_variant, invalid};
use purlin_core::{AnyDevice, PlanOptions, Result, View, ViewMut};
use purlin_matmul::Operands;
use purlin_matmul::internal::OperandParts;

use crate::call::{Addend, Call, Factor};
use crate::packed::{Packed, Stored};
use crate::problem::Problem;
use crate::{cpu, gpu, planner};

/// W, for one run.
#[derive(Debug, Clone, Copy)]
pub(crate) enum RightFactor<'a, PackedWeights> {
    Packed(&'a PackedWeights),
    Plain(Factor<'a>),
}

#[derive(Debug)]
enum Backend {
    Cpu(purlin_core::Cpu),
    Gpu(Box<gpu::Launcher>),
}

/// What the plans of layers and of products have in common.
#[derive(Debug)]
pub(crate) struct Runner {
    pub(crate) problem: Problem,
    backend: Backend,
    scratch: Scratch,
}

impl Runner {
    pub(crate) fn new(device: &AnyDevice, problem: Problem, options: &PlanOptions) -> Result<Self> {
        let (backend, scratch_bytes) = match device {
            AnyDevice::Cpu(cpu) => match forced_variant(options) {
                None | Some(cpu::VARIANT) => (Backend::Cpu(cpu.clone()), 0),
                Some(name) => return Err(invalid("variant", format_args!("{name:?}"), "cpu on the CPU")),
            },
            AnyDevice::Gpu(gpu) => {
                let schedule = planner::schedule(&problem, gpu.info(), options)?;
                let scratch_bytes = schedule.scratch_bytes();
                (Backend::Gpu(Box::new(gpu::Launcher::new(gpu, schedule)?)), scratch_bytes)
            }
        };
        Ok(Self { problem, backend, scratch: Scratch::new(device, scratch_bytes, options)? })
    }

    pub(crate) fn variant(&self) -> &str {
        match &self.backend {
            Backend::Cpu(_) => cpu::VARIANT,
            Backend::Gpu(launcher) => launcher.variant(),
        }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }

    pub(crate) fn run(
        &mut self,
        call: Call<'_>,
        w: RightFactor<'_, Stored>,
        scratch: Option<ViewMut<'_>>,
    ) -> Result<()> {
        use RightFactor::{Packed, Plain};
        let scratch = self.scratch.get(scratch)?;
        match (&self.backend, w) {
            _ if self.problem.outputs() == 0 => {}
            (Backend::Cpu(cpu), Plain(w)) => cpu::run(cpu, &self.problem, call, Plain(w)),
            (Backend::Cpu(cpu), Packed(Stored::Cpu(w))) => cpu::run(cpu, &self.problem, call, Packed(w)),
            (Backend::Gpu(launcher), Plain(w)) => launcher.run(call, Plain(w), scratch)?,
            (Backend::Gpu(launcher), Packed(Stored::Gpu(w))) => launcher.run(call, Packed(w), scratch)?,
            (_, Packed(_)) => unreachable!("a plan is made on the device of its weights"),
        }
        Ok(())
    }
}

/// A layer that is ready to run on a number of rows, from [`Packed::plan`].
#[derive(Debug)]
pub struct Plan {
    packed: Packed,
    runner: Runner,
}

impl Plan {
    pub(crate) fn new(packed: Packed, problem: Problem, options: &PlanOptions) -> Result<Self> {
        Ok(Self { runner: Runner::new(&packed.device, problem, options)?, packed })
    }

    /// Computes `output`, which is `[rows, outputs]`, from `input`, which is `[rows, inputs]`.
    ///
    /// Both may have any strides. It allocates nothing, and on a GPU it only queues the work.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`Self::run`], with a residual or the caller's scratch.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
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
        self.runner.run(call, RightFactor::Packed(&self.packed.stored()), scratch)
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
