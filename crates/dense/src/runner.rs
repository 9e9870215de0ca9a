//! What the plans of layers and of products have in common: a problem bound to a device, a kernel and scratch.
#![forbid(unsafe_code)]

use purlin_core::internal::{CPU_VARIANT, Kind, Scratch, check_cpu_variant, forced_variant, time_calls};
use purlin_core::{AnyDevice, Gpu, PlanOptions, Result, ViewMut};

use crate::call::{Call, RightFactor};
use crate::packed::Stored;
use crate::planner::{self, Schedule};
use purlin_matmul::engine::{self, Problem};

use crate::{cpu, gpu};

/// How many of the cheapest schedules `tune` times.
const TUNING_CANDIDATES: usize = 32;
/// About how long it runs each.
const TUNING_US: f64 = 300.0;

#[derive(Debug)]
enum Backend {
    Cpu(cpu::Tasks),
    Gpu(Box<gpu::Launcher>),
}

#[derive(Debug)]
pub(crate) struct Runner {
    pub(crate) problem: Problem,
    options: PlanOptions,
    backend: Backend,
    scratch: Scratch,
}

impl Runner {
    pub(crate) fn new(
        device: &AnyDevice,
        problem: Problem,
        channels: Option<[usize; 4]>,
        options: &PlanOptions,
    ) -> Result<Self> {
        match device.kind() {
            Kind::Gpu(gpu) => {
                Self::on_gpu(gpu, problem, planner::schedule(&problem, channels, gpu.info(), options)?, options)
            }
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, planner::variant_names)?;
                let tasks = cpu::Tasks::new(cpu, &problem);
                let scratch = Scratch::new(cpu, tasks.scratch_bytes(), options)?;
                Ok(Self { problem, options: options.clone(), backend: Backend::Cpu(tasks), scratch })
            }
        }
    }

    fn on_gpu(gpu: &Gpu, problem: Problem, schedule: Schedule, options: &PlanOptions) -> Result<Self> {
        let scratch = Scratch::new(gpu, schedule.scratch_bytes(), options)?;
        let backend = Backend::Gpu(Box::new(gpu::Launcher::new(gpu, &problem, schedule)?));
        Ok(Self { problem, options: options.clone(), backend, scratch })
    }

    fn launcher(&self) -> Option<&gpu::Launcher> {
        if let Backend::Gpu(launcher) = &self.backend { Some(launcher) } else { None }
    }

    pub(crate) fn variant(&self) -> &str {
        self.launcher().map_or(CPU_VARIANT, gpu::Launcher::variant)
    }

    pub(crate) fn reads_unpacked_weights(&self) -> bool {
        self.launcher().is_some_and(gpu::Launcher::reads_unpacked_weights)
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }

    pub(crate) fn run(
        &mut self,
        mut call: Call<'_>,
        w: RightFactor<'_, Stored>,
        scratch: Option<ViewMut<'_>>,
    ) -> Result<()> {
        self.run_borrowed(&mut call, w, scratch)
    }

    fn run_borrowed(
        &mut self,
        call: &mut Call<'_>,
        w: RightFactor<'_, Stored>,
        scratch: Option<ViewMut<'_>>,
    ) -> Result<()> {
        use RightFactor::{Packed, Plain};
        let scratch = self.scratch.get(scratch)?;
        match (&self.backend, w) {
            _ if self.problem.outputs() == 0 => {}
            (Backend::Cpu(tasks), Plain(w)) => tasks.run(call, Plain(w), scratch)?,
            (Backend::Cpu(tasks), Packed(Stored::Cpu(w))) => tasks.run(call, Packed(w), scratch)?,
            (Backend::Gpu(launcher), Plain(w)) => launcher.run(call, Plain(w), scratch)?,
            (Backend::Gpu(launcher), Packed(Stored::Gpu(w))) => launcher.run(call, Packed(w), scratch)?,
            (_, Packed(_)) => unreachable!("a plan is made on the device of its weights"),
        }
        Ok(())
    }

    fn candidates(&self) -> Vec<engine::Schedule> {
        let mut schedules =
            self.launcher().map_or(Vec::new(), |launcher| planner::ranked(&self.problem, launcher.gpu().info()));
        schedules.retain(|schedule| forced_variant(&self.options).is_none_or(|name| name == schedule.variant()));
        schedules
    }

    pub(crate) fn tune(&mut self, mut call: Call<'_>, w: RightFactor<'_, Stored>) -> Result<()> {
        let Some(gpu) = self.launcher().map(|launcher| launcher.gpu().clone()) else { return Ok(()) };
        let mut fastest: Option<(f64, engine::Schedule)> = None;
        for schedule in self.candidates().into_iter().take(TUNING_CANDIDATES) {
            let mut trial = Self::on_gpu(&gpu, self.problem, Schedule::Product(schedule.clone()), &PlanOptions::new())?;
            let calls = (TUNING_US / schedule.cost_us()).clamp(2.0, 50.0) as u32;
            trial.run_borrowed(&mut call, w, None)?;
            let time_us = time_calls(&gpu, calls, || trial.run_borrowed(&mut call, w, None))?;
            if fastest.as_ref().is_none_or(|(fastest_us, _)| time_us < *fastest_us) {
                fastest = Some((time_us, schedule));
            }
        }
        if let Some((_, schedule)) = fastest {
            *self = Self::on_gpu(&gpu, self.problem, Schedule::Product(schedule), &self.options)?;
        }
        Ok(())
    }
}
