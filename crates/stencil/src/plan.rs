//! Packed stencils and their plans.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::{Memory, Scratch, Variant, choose_variant};
use purlin_core::{AnyDevice, Cpu, Device, PlanOptions, Result, View, ViewMut};

use crate::gpu::{self, GpuStep};
use crate::operands::{Operands, Step};
use crate::problem::{Problem, Sweep};
use crate::stencil::Stencil;
use crate::{cpu, planner};

impl Stencil {
    /// Checks the description and prepares it for `device`. The result serves grids of any size.
    pub fn pack(&self, device: &impl Device) -> Result<PackedStencil> {
        let stencil = self.rounded()?;
        let taps = match device.as_gpu() {
            Some(gpu) => gpu::pack_taps(gpu, &stencil)?,
            None => Memory::zeroed(device, 0)?,
        };
        Ok(PackedStencil { stencil, taps: Arc::new(taps) })
    }
}

/// A stencil on a device, from [`Stencil::pack`]. Plans keep alive what they need of it.
#[derive(Debug, Clone)]
pub struct PackedStencil {
    stencil: Stencil,
    /// Empty on the CPU, which reads the problem's own taps.
    taps: Arc<Memory>,
}

impl PackedStencil {
    /// Plans a [`Sweep`], or one step on a grid of this shape.
    pub fn plan(&self, sweep: impl Into<Sweep>) -> Result<Plan> {
        self.plan_with(sweep, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with options.
    pub fn plan_with(&self, sweep: impl Into<Sweep>, options: &PlanOptions) -> Result<Plan> {
        let problem = Problem::of_rounded(&self.stencil, &sweep.into())?.with_a_step();
        let device = self.taps.device().clone();
        let engine = match &device {
            AnyDevice::Cpu(cpu) => choose_variant(&[CpuVariant], options, |_| Ok((0.0, Engine::Cpu(cpu.clone()))))?,
            AnyDevice::Gpu(gpu) => {
                let schedule = planner::schedule(&problem, gpu.info(), options)?;
                Engine::Gpu(GpuStep::load(gpu, problem.dtype, schedule, self.taps.clone())?)
            }
        };
        let scratch = Scratch::new(&device, problem.scratch_bytes(), options)?;
        Ok(Plan { output_shape: problem.output_shape(), problem, device, engine, scratch })
    }
}

struct CpuVariant;

impl Variant for CpuVariant {
    fn name(&self) -> &str {
        "cpu"
    }
}

#[derive(Debug)]
enum Engine {
    Cpu(Cpu),
    Gpu(GpuStep),
}

/// A stencil, ready to run on grids of one shape.
#[derive(Debug)]
pub struct Plan {
    problem: Problem,
    output_shape: Vec<usize>,
    device: AnyDevice,
    engine: Engine,
    scratch: Scratch,
}

impl Plan {
    /// Writes the result to `output`, and leaves `input` as it is. On a GPU this only queues the work.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`Self::run`], with all operands.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        let Self { problem, device, engine, scratch, .. } = self;
        let Operands { input, mut output, scratch: supplied } = operands;
        // The first step may write the scratch, so the output is checked before it.
        Step::bind(device, problem, input, (&mut output).into())?;
        if problem.output_len() == 0 {
            return Ok(());
        }
        let step = |from: View<'_>, to: &mut ViewMut<'_>| {
            let step = Step::bind(device, problem, from, to.into())?;
            match &*engine {
                Engine::Cpu(processor) => cpu::run(processor, problem, step),
                Engine::Gpu(kernels) => kernels.run(problem, &step)?,
            }
            Ok(())
        };
        if problem.steps == 1 {
            return step(input, &mut output);
        }
        let spare = scratch.get(supplied)?.reinterpret(problem.dtype)?;
        let (mut newest, mut other) = if problem.steps.is_multiple_of(2) { (spare, output) } else { (output, spare) };
        step(input, &mut newest)?;
        for _ in 1..problem.steps {
            step((&newest).into(), &mut other)?;
            std::mem::swap(&mut newest, &mut other);
        }
        Ok(())
    }

    /// The output's shape, with the batch first if the sweep has one.
    pub fn output_shape(&self) -> &[usize] {
        &self.output_shape
    }

    /// The name of the kernel variant, by which [`PlanOptions::variant`] can force it.
    pub fn variant(&self) -> &str {
        match &self.engine {
            Engine::Cpu(_) => CpuVariant.name(),
            Engine::Gpu(kernels) => kernels.variant(),
        }
    }

    /// The working memory that a run needs: none for one step, and about one more output for several.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }
}
