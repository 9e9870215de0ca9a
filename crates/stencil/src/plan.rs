//! Packed stencils and their plans.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::{
    CPU_VARIANT, Kind, Scratch, Stay, Variant, check_cpu_variant, check_same_card, fastest, forced_variant, remember,
    split,
};
use purlin_core::{AnyDevice, Cpu, Device, Gpu, PlanOptions, Result, View, ViewMut};

use crate::cpu::Separable;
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
            Kind::Gpu(gpu) => Home::Gpu(Arc::new(Tables::pack(gpu, &rounded)?), gpu.clone()),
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
        let (device, engine) = match &self.home {
            Home::Cpu(cpu) => {
                check_cpu_variant(options, variant_names)?;
                (cpu.to_any(), Engine::Cpu(cpu.clone(), Separable::new(cpu, &problem).map(Box::new)))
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
    Cpu(Cpu, Option<Box<Separable>>),
    Gpu(Box<Kernels>),
}

impl Engine {
    /// What factors need within a step.
    fn room_bytes(&self) -> usize {
        match self {
            Self::Cpu(_, separable) => separable.as_ref().map_or(0, |separable| separable.scratch_bytes()),
            Self::Gpu(kernels) => kernels.scratch_bytes(),
        }
    }
}

/// Where the grid that steps alternate with lies in the scratch, aligned as that is.
fn spare_start(engine: &Engine) -> usize {
    engine.room_bytes().checked_next_multiple_of(256).unwrap_or(usize::MAX)
}

fn scratch_for(problem: &Problem, device: &AnyDevice, engine: &Engine, options: &PlanOptions) -> Result<Scratch> {
    Scratch::new(device, spare_start(engine).saturating_add(problem.spare_bytes()), options)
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
        let (scratch, output_shape) = (scratch_for(&problem, &device, &engine, options)?, problem.output_shape());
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
            Engine::Cpu(..) => 1,
            Engine::Gpu(kernels) => kernels.steps_per_pass(&operands),
        };
        // One step of plain taps needs no scratch, so they stand in for factors if a caller brings none.
        let is_optional = problem.steps == 1 && (engine.room_bytes() == 0 || problem.has_taps() && supplied.is_none());
        let (mut room, spare) = match scratch.get(supplied) {
            Err(_) if is_optional => (None, None),
            bytes => split(bytes?, spare_start(engine)).map(|[room, spare]| (Some(room), Some(spare)))?,
        };
        let mut run = |number: usize, from: View<'_>, to: &mut ViewMut<'_>, terms: &Terms<'_>| {
            let (pass, room) =
                (Pass::bind(device, problem, (from, to.into()), terms)?, room.as_mut().map(ViewMut::from));
            match (&*engine, room) {
                (Engine::Cpu(_, Some(separable)), Some(room)) => separable.run(problem, pass, room)?,
                (Engine::Cpu(processor, _), _) => cpu::run(processor, problem, pass),
                (Engine::Gpu(kernels), room) => {
                    kernels.run(device, problem, pass, depth.min(problem.steps - number * depth), room)?
                }
            }
            Ok(())
        };
        let Some(spare) = spare.filter(|_| problem.steps > 1) else { return run(0, input, &mut output, &terms) };
        // Passes alternate between two grids, and the last one writes the output.
        let (passes, spare) = (problem.steps.div_ceil(depth), spare.reinterpret(problem.dtype)?);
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
    /// It overwrites `output`, allocates, and waits for the GPU. For separable weights the scratch size and the last bits of
    /// results may change. The choice is noted in the plan's [tuning](PlanOptions::tuning).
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
        let engine = load(best)?;
        if engine.room_bytes() != self.engine.room_bytes() {
            self.scratch = scratch_for(&self.problem, &self.device, &engine, &self.options)?;
        }
        self.engine = engine;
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
            Engine::Cpu(..) => CPU_VARIANT,
            Engine::Gpu(kernels) => kernels.variant(),
        }
    }

    /// The working memory that a run needs: about one more output for several steps, and room for the partial
    /// sums of separable weights.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }
}
