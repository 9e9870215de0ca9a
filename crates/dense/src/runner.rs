//! What the plans of layers and of products have in common: a problem bound to a device, a kernel and scratch.
#![forbid(unsafe_code)]

use purlin_core::internal::{
    CPU_VARIANT, Kind, Scratch, check_cpu_variant, check_same_card, fastest, forced_variant, remember,
};
use purlin_core::{AnyDevice, Device, Gpu, PlanOptions, Result, ViewMut};
use purlin_gemm_cuda::{self as engine, Problem, Schedule};

use crate::call::{Call, RightFactor};
use crate::stored::Stored;
use crate::{cpu, gpu, planner};

#[derive(Debug)]
enum Backend {
    Cpu(cpu::Tasks),
    Gpu(gpu::Launchers),
}

#[derive(Debug)]
pub(crate) struct Runner {
    pub(crate) device: AnyDevice,
    pub(crate) problem: Problem,
    /// Each run brings a bias.
    pub(crate) takes_bias: bool,
    options: PlanOptions,
    backend: Backend,
    scratch: Scratch,
}

impl<'a> RightFactor<'a, Stored> {
    fn on<W>(self, open: impl FnOnce(&'a Stored) -> Option<&'a W>) -> RightFactor<'a, W> {
        match self {
            Self::Plain(w) => RightFactor::Plain(w),
            Self::Packed(stored) => {
                RightFactor::Packed(open(stored).expect("a plan stays on the device of its weights"))
            }
        }
    }

    fn on_gpu(self) -> RightFactor<'a, gpu::PackedWeights> {
        self.on(|stored| if let Stored::Gpu(w) = stored { Some(&**w) } else { None })
    }
}

impl Runner {
    pub(crate) fn new(device: &AnyDevice, problem: Problem, takes_bias: bool, options: &PlanOptions) -> Result<Self> {
        let (backend, scratch_bytes) = match device.kind() {
            Kind::Gpu(gpu) => {
                Self::load(gpu, with_fallback(planner::schedule(&problem, gpu.info(), options)?, gpu), takes_bias)?
            }
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, planner::variant_names)?;
                let tasks = cpu::Tasks::new(cpu, &problem);
                let scratch_bytes = tasks.scratch_bytes();
                (Backend::Cpu(tasks), scratch_bytes)
            }
        };
        let scratch = Scratch::new(device, scratch_bytes, options)?;
        Ok(Self { device: device.clone(), problem, takes_bias, options: options.clone(), backend, scratch })
    }

    fn load(gpu: &Gpu, schedules: Vec<Schedule>, takes_bias: bool) -> Result<(Backend, usize)> {
        let launchers = gpu::Launchers::new(gpu, schedules, takes_bias)?;
        let scratch_bytes = launchers.scratch_bytes();
        Ok((Backend::Gpu(launchers), scratch_bytes))
    }

    /// The same problem on `gpu`, with these schedules.
    fn with(&self, gpu: &Gpu, schedules: Vec<Schedule>, options: &PlanOptions) -> Result<Self> {
        let (backend, scratch_bytes) = Self::load(gpu, schedules, self.takes_bias)?;
        let scratch = Scratch::new(gpu, scratch_bytes, options)?;
        Ok(Self { device: gpu.to_any(), options: options.clone(), backend, scratch, ..*self })
    }

    fn launchers(&self) -> Option<&gpu::Launchers> {
        if let Backend::Gpu(launchers) = &self.backend { Some(launchers) } else { None }
    }

    pub(crate) fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        check_same_card(self.device.as_gpu(), gpu)?;
        let schedules = self.launchers().into_iter().flat_map(gpu::Launchers::schedules).cloned().collect();
        self.with(gpu, schedules, &self.options).map(|moved| *self = moved)
    }

    pub(crate) fn variant(&self) -> &'static str {
        self.launchers().and_then(|launchers| launchers.schedules().next()).map_or(CPU_VARIANT, Schedule::variant)
    }

    pub(crate) fn variant_for(&self, call: &Call<'_>, w: RightFactor<'_, Stored>) -> &'static str {
        self.launchers().map_or(CPU_VARIANT, |launchers| launchers.variant_for(call, w.on_gpu()))
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }

    pub(crate) fn run(
        &mut self,
        call: &mut Call<'_>,
        w: RightFactor<'_, Stored>,
        scratch: Option<ViewMut<'_>>,
    ) -> Result<()> {
        let scratch = self.scratch.get(scratch)?;
        match &self.backend {
            _ if self.problem.outputs() == 0 => Ok(()),
            Backend::Cpu(tasks) => {
                tasks.run(call, w.on(|stored| if let Stored::Cpu(w) = stored { Some(w) } else { None }), scratch)
            }
            Backend::Gpu(launchers) => launchers.run(call, w.on_gpu(), scratch),
        }
    }

    pub(crate) fn tune(&mut self, mut call: Call<'_>, w: RightFactor<'_, Stored>) -> Result<()> {
        let Some(gpu) = self.device.as_gpu().cloned() else { return Ok(()) };
        let mut schedules = planner::ranked(&self.problem, gpu.info());
        schedules.retain(|schedule| forced_variant(&self.options).is_none_or(|name| name == schedule.variant()));
        let load = |schedule: &Schedule| self.with(&gpu, with_fallback(schedule.clone(), &gpu), &PlanOptions::new());
        let Some(best) = fastest(&gpu, schedules, Schedule::cost_us, load, |trial| trial.run(&mut call, w, None))?
        else {
            return Ok(());
        };
        remember(&self.options, gpu.info(), &self.problem, &best)?;
        self.with(&gpu, with_fallback(best, &gpu), &self.options).map(|tuned| *self = tuned)
    }
}

fn with_fallback(chosen: Schedule, gpu: &Gpu) -> Vec<Schedule> {
    let fallback = engine::fallback(&chosen, gpu.info());
    [chosen].into_iter().chain(fallback).collect()
}
