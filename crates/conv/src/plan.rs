//! Plans of any rank that read packed weights: of a layer's output, and of its input's gradient.
#![forbid(unsafe_code)]

use purlin_core::internal::{CPU_VARIANT, Kind, Scratch, Stay, check_cpu_variant};
use purlin_core::{AnyDevice, Device, Gpu, PlanOptions, Result, View, ViewMut};
use purlin_layer::Operands;

use crate::cpu;
use crate::launchers::Launchers;
use crate::layer::Layer;
use crate::operands::Bound;
use crate::packed::AnyPacked;
use crate::planner::{self, Schedule, with_fallbacks};
use crate::problem::Problem;
use crate::storage::Storage;
use crate::tune::fastest_schedule;

/// The most host memory that `layer` takes on `device`, packed and planned for `input_shape`.
pub fn host_bytes(layer: &impl AsRef<Layer>, device: &AnyDevice, input_shape: impl AsRef<[usize]>) -> Result<usize> {
    let (Kind::Cpu(cpu), problem) = (device.kind(), Problem::new(layer, input_shape)?) else { return Ok(0) };
    let pieces = cpu::Pieces::new(cpu, &problem);
    Ok(Storage::host_bytes(cpu, &problem.layer, &pieces.requests())?.saturating_add(pieces.scratch_bytes()))
}

#[derive(Debug)]
enum Backend {
    Cpu(cpu::Pieces),
    Gpu(Box<Launchers>),
}

/// The part of a plan that belongs to a stream and a schedule.
#[derive(Debug)]
struct Runner {
    device: AnyDevice,
    backend: Backend,
    scratch: Scratch,
}

impl Runner {
    fn choosing(
        gpu: &Gpu,
        packed: &AnyPacked,
        problem: &Problem,
        chosen: Schedule,
        options: &PlanOptions,
    ) -> Result<Self> {
        Self::on_gpu(gpu, packed, problem, with_fallbacks(chosen, problem, gpu.info()), options)
    }

    fn on_gpu(
        gpu: &Gpu,
        packed: &AnyPacked,
        problem: &Problem,
        schedules: Vec<Schedule>,
        options: &PlanOptions,
    ) -> Result<Self> {
        let launchers = Launchers::load(gpu, problem, schedules)?;
        packed.provide(&launchers.requests())?;
        let scratch = Scratch::new(gpu, launchers.scratch_bytes(), options)?;
        Ok(Self { device: gpu.to_any(), backend: Backend::Gpu(Box::new(launchers)), scratch })
    }

    fn run(&mut self, packed: &AnyPacked, problem: &Problem, operands: Operands<'_>) -> Result<()> {
        let (bound, scratch) = Bound::new(problem, &self.device, operands)?;
        let scratch = self.scratch.get(scratch)?;
        if bound.output.shape().contains(&0) {
            return Ok(());
        }
        packed.read(|storage| match &self.backend {
            Backend::Cpu(pieces) => pieces.run(storage, bound, scratch),
            Backend::Gpu(launchers) => launchers.run(storage, &bound, scratch.address()),
        })
    }
}

/// What a [`Plan`](crate::Plan) holds, which explains the methods.
#[derive(Debug)]
pub struct AnyPlan {
    stay: Stay,
    packed: AnyPacked,
    problem: Problem,
    options: PlanOptions,
    runner: Runner,
}

#[allow(missing_docs)]
impl AnyPlan {
    pub(crate) fn new(packed: &AnyPacked, problem: Problem, options: &PlanOptions) -> Result<Self> {
        let runner = match packed.device().kind() {
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, planner::variant_names)?;
                let pieces = cpu::Pieces::new(cpu, &problem);
                packed.provide(&pieces.requests())?;
                let scratch = Scratch::new(cpu, pieces.scratch_bytes(), options)?;
                Runner { device: cpu.to_any(), backend: Backend::Cpu(pieces), scratch }
            }
            Kind::Gpu(gpu) => {
                Runner::choosing(gpu, packed, &problem, planner::schedule(&problem, gpu.info(), options)?, options)?
            }
        };
        Ok(Self { stay: Stay::default(), packed: packed.clone(), problem, options: options.clone(), runner })
    }

    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        self.runner.run(&self.packed, &self.problem, operands)
    }

    pub fn tune(&mut self, input: View<'_>, mut output: ViewMut<'_>) -> Result<()> {
        let Self { packed, problem, options, runner, .. } = self;
        Bound::new(problem, &runner.device, Operands::new(input, &mut output))?;
        let Some(gpu) = runner.device.as_gpu().cloned() else { return Ok(()) };
        // Each trial has weights of its own, so that later refills do not renew the forms of the losers.
        let load = |schedule: &Schedule| {
            let copy = packed.copy_on(&gpu)?;
            Ok((Runner::choosing(&gpu, &copy, problem, schedule.clone(), &PlanOptions::new())?, copy))
        };
        let run = |(trial, copy): &mut (Runner, AnyPacked)| trial.run(copy, problem, Operands::new(input, &mut output));
        let Some(best) = fastest_schedule(&gpu, problem, options, load, run)? else { return Ok(()) };
        Runner::choosing(&gpu, packed, problem, best, options).map(|tuned| *runner = tuned)
    }

    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        let stay = self.packed.admit(gpu)?;
        if let Backend::Gpu(launchers) = &self.runner.backend {
            let schedules = launchers.schedules.clone();
            (self.runner, self.stay) =
                (Runner::on_gpu(gpu, &self.packed, &self.problem, schedules, &self.options)?, stay);
        }
        Ok(())
    }

    pub fn variant(&self) -> &str {
        match &self.runner.backend {
            Backend::Cpu(_) => CPU_VARIANT,
            Backend::Gpu(launchers) => launchers.schedules[0].variant(),
        }
    }

    pub fn variant_for(&self, operands: Operands<'_>) -> Result<&str> {
        let (bound, _) = Bound::new(&self.problem, &self.runner.device, operands)?;
        Ok(match &self.runner.backend {
            Backend::Cpu(_) => CPU_VARIANT,
            Backend::Gpu(launchers) => self.packed.read(|storage| launchers.variant_for(storage, &bound)),
        })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.runner.scratch.bytes()
    }
}
