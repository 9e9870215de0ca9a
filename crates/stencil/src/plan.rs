//! Packed stencils and their plans.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::{
    CPU_VARIANT, Kind, Scratch, Stay, Variant, check_cpu_variant, check_same_card, fastest, forced_variant, remember,
};
use purlin_core::{AnyDevice, Cpu, Device, Gpu, PlanOptions, Result, View, ViewMut};

use crate::gpu::{Kernels, Tables};
use crate::operands::{Addend, Operands, Terms};
use crate::pass::Pass;
use crate::planner::Schedule;
use crate::problem::{Problem, Sweep};
use crate::stencil::{Rounded, Stencil};
use crate::variants::variant_names;
use crate::{cpu, planner};

impl Stencil {
    /// Checks the description and prepares it for `device`. The result serves grids of any size.
    pub fn pack(&self, device: &impl Device) -> Result<Packed> {
        let rounded = self.rounded()?;
        let home = match device.to_any().kind() {
            Kind::Cpu(cpu) => Home::Cpu(cpu.clone()),
            Kind::Gpu(gpu) => Home::Gpu(Arc::new(Tables::pack(gpu, &rounded.stencil)?), gpu.clone()),
        };
        Ok(Packed { rounded, home })
    }
}

#[derive(Debug, Clone)]
enum Home {
    Cpu(Cpu),
    Gpu(Arc<Tables>, Gpu),
}

/// A stencil on a device, from [`Stencil::pack`]. Plans keep alive what they need of it.
#[derive(Debug, Clone)]
pub struct Packed {
    rounded: Rounded,
    home: Home,
}

impl Packed {
    /// Plans a [`Sweep`], or one step on a grid of this shape.
    pub fn plan(&self, sweep: impl Into<Sweep>) -> Result<Plan> {
        self.plan_with(sweep, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with options.
    pub fn plan_with(&self, sweep: impl Into<Sweep>, options: &PlanOptions) -> Result<Plan> {
        let problem = Problem::of_rounded(&self.rounded, &sweep.into())?.with_a_step();
        if !problem.has_taps() {
            return Err(crate::stencil::too_many_taps(problem.tap_count()));
        }
        let (device, engine) = match &self.home {
            Home::Cpu(cpu) => {
                check_cpu_variant(options, variant_names)?;
                (cpu.to_any(), Engine::Cpu(cpu.clone()))
            }
            Home::Gpu(tables, gpu) => {
                let schedule = planner::schedule(&problem, gpu.info(), options)?;
                (gpu.to_any(), Engine::Gpu(Box::new(Kernels::load(gpu, &problem, schedule, tables.clone())?)))
            }
        };
        Plan::new(problem, device, engine, options)
    }
}

#[derive(Debug)]
enum Engine {
    Cpu(Cpu),
    Gpu(Box<Kernels>),
}

/// A stencil, ready to run on grids of one shape.
#[derive(Debug)]
pub struct Plan {
    _stay: Stay,
    options: PlanOptions,
    problem: Problem,
    output_shape: Vec<usize>,
    device: AnyDevice,
    engine: Engine,
    scratch: Scratch,
}

impl Plan {
    fn new(problem: Problem, device: AnyDevice, engine: Engine, options: &PlanOptions) -> Result<Self> {
        let (scratch, output_shape) =
            (Scratch::new(&device, problem.scratch_bytes(), options)?, problem.output_shape());
        Ok(Self { _stay: Stay::default(), options: options.clone(), problem, output_shape, device, engine, scratch })
    }

    /// Writes the result to `output`, and leaves `input` as it is. On a GPU this only queues the work.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`Self::run`], with all operands.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        let Self { problem, device, engine, scratch, .. } = self;
        let Operands { input, mut output, terms, scratch: supplied } = operands;
        // The first pass may write the scratch, so all operands are checked before it.
        let operands = Pass::bind(device, problem, (input, (&mut output).into()), &terms)?;
        if problem.written_len() == 0 {
            return Ok(());
        }
        let depth = match engine {
            Engine::Cpu(_) => 1,
            Engine::Gpu(kernels) => kernels.steps_per_pass(&operands),
        };
        let run = |number: usize, from: View<'_>, to: &mut ViewMut<'_>, terms: &Terms<'_>| {
            let pass = Pass::bind(device, problem, (from, to.into()), terms)?;
            match &*engine {
                Engine::Cpu(processor) => cpu::run(processor, problem, pass),
                Engine::Gpu(kernels) => kernels.run(problem, &pass, depth.min(problem.steps - number * depth))?,
            }
            Ok(())
        };
        if problem.steps == 1 {
            return run(0, input, &mut output, &terms);
        }
        // Passes alternate between two grids, and the last one writes the output.
        let (passes, spare) = (problem.steps.div_ceil(depth), scratch.get(supplied)?.reinterpret(problem.dtype)?);
        let starts_in_spare = passes.is_multiple_of(2);
        let (mut newest, mut other) = if starts_in_spare { (spare, output) } else { (output, spare) };
        let moves_output = starts_in_spare && matches!(terms.b_and_v, Some((_, Addend::Output)));
        let first_terms = if moves_output { terms.with_previous(Addend::Grid((&other).into())) } else { terms };
        run(0, input, &mut newest, &first_terms)?;
        for number in 1..passes {
            // From the third step on, the level before the input is the one that the step overwrites.
            let previous = if number == 1 { Addend::Grid(input) } else { Addend::Output };
            run(number, (&newest).into(), &mut other, &terms.with_previous(previous))?;
            std::mem::swap(&mut newest, &mut other);
        }
        Ok(())
    }

    /// Times the likeliest kernels and numbers of fused steps on these grids, and keeps the fastest. On the CPU there is
    /// nothing to choose.
    ///
    /// It overwrites `output`, allocates, and waits for the GPU. The result is noted in the plan's
    /// [tuning](PlanOptions::tuning).
    pub fn tune<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        let Operands { input, mut output, terms, .. } = Operands::new(input, output);
        Pass::bind(&self.device, &self.problem, (input, (&mut output).into()), &terms)?;
        let (Some(gpu), Engine::Gpu(kernels)) = (self.device.as_gpu(), &self.engine) else { return Ok(()) };
        let mut schedules = planner::ranked(&self.problem, gpu.info());
        schedules.retain(|schedule| forced_variant(&self.options).is_none_or(|name| name == schedule.variant.name()));
        let load = |schedule| {
            Kernels::load(gpu, &self.problem, schedule, kernels.tables.clone()).map(Box::new).map(Engine::Gpu)
        };
        let trial = |schedule: &Schedule| {
            Self::new(self.problem.clone(), gpu.to_any(), load(schedule.clone())?, &PlanOptions::new())
        };
        let Some(best) = fastest(gpu, schedules, Schedule::cost_us, trial, |trial| trial.run(input, &mut output))?
        else {
            return Ok(());
        };
        remember(&self.options, gpu.info(), &self.problem, &best)?;
        self.engine = load(best)?;
        Ok(())
    }

    /// Makes later runs go on another stream of the same card, with that stream's operands.
    ///
    /// The plan's own scratch is allocated anew. Move a plan before that stream is captured.
    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        check_same_card(self.device.as_gpu(), gpu)?;
        if let Engine::Gpu(kernels) = &self.engine {
            let stay = kernels.tables.guests.admit(gpu)?;
            let kernels = Kernels::load(gpu, &self.problem, kernels.schedule.clone(), kernels.tables.clone())?;
            *self = Self {
                _stay: stay,
                ..Self::new(self.problem.clone(), gpu.to_any(), Engine::Gpu(Box::new(kernels)), &self.options)?
            };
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
            Engine::Cpu(_) => CPU_VARIANT,
            Engine::Gpu(kernels) => kernels.variant(),
        }
    }

    /// The working memory that a run needs: none for one step, and about one more output for several.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }
}
