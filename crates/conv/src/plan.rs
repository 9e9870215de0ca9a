//! Packed layers, and plans that run them on one input shape.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::{CPU_VARIANT, Kind, Scratch, Stay, check_cpu_variant, fastest, forced_variant, remember};
use purlin_core::{AnyDevice, Device, Gpu, PlanOptions, Result, View, ViewMut};
use purlin_layer::internal::{Refillable, check_same_bias};
use purlin_layer::{Operands, Weights};

use crate::cpu;
use crate::launchers::Launchers;
use crate::operands::Bound;
use crate::planner::{self, Schedule, with_fallbacks};
use crate::problem::{Conv2d, Problem};
use crate::storage::Storage;
use crate::weights::Source;

impl Conv2d {
    /// Copies the weights and the bias into the forms that this layer's kernels read.
    pub fn pack(&self, device: &impl Device, weights: Weights<'_>) -> Result<Packed> {
        self.validate()?;
        let device = device.to_any();
        let source = Source::bind(self, &device, weights)?;
        let has_bias = source.bias.is_some();
        let mut storage = Storage::allocate(self, &device, has_bias)?;
        storage.fill(&source)?;
        let storage = Arc::new(Refillable::new(&device, storage));
        Ok(Packed { layer: *self, device, has_bias, storage })
    }
}

/// The most host memory that `layer` takes on `device`, packed and planned for `input_shape`.
pub fn host_bytes(layer: &Conv2d, device: &AnyDevice, input_shape: [usize; 4]) -> Result<usize> {
    let (Kind::Cpu(cpu), problem) = (device.kind(), Problem::new(layer, input_shape)?) else { return Ok(0) };
    let packed = Storage::sizes(layer, device)?;
    Ok(packed.into_iter().fold(cpu::Tasks::new(cpu, &problem).scratch_bytes(), usize::saturating_add))
}

/// A layer with its weights, on a device. Its clones and its plans all share one copy of them.
#[derive(Debug, Clone)]
pub struct Packed {
    layer: Conv2d,
    device: AnyDevice,
    has_bias: bool,
    storage: Arc<Refillable<Storage>>,
}

impl Packed {
    /// Replaces the weights and the bias for all plans, in place. A bias must be given if the first had one.
    ///
    /// A run on the CPU that is under way keeps the old weights, and the new ones then get memory of their own. The
    /// new weights are on the stream that packed the first; plans on other streams are ordered around the change.
    pub fn refill(&self, weights: Weights<'_>) -> Result<()> {
        let source = Source::bind(&self.layer, &self.device, weights)?;
        check_same_bias(self.has_bias, source.bias.is_some())?;
        self.storage
            .refill(|| Storage::allocate(&self.layer, &self.device, self.has_bias), |storage| storage.fill(&source))
    }

    /// Chooses and loads a kernel for inputs of `input_shape`, which is in the layout's order.
    pub fn plan(&self, input_shape: [usize; 4]) -> Result<Plan> {
        self.plan_with(input_shape, &PlanOptions::new())
    }

    /// Like [`plan`](Self::plan), with choices.
    pub fn plan_with(&self, input_shape: [usize; 4], options: &PlanOptions) -> Result<Plan> {
        let problem = Problem::new(&self.layer, input_shape)?;
        let runner = match self.device.kind() {
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, planner::variant_names)?;
                let tasks = cpu::Tasks::new(cpu, &problem);
                let scratch = Scratch::new(cpu, tasks.scratch_bytes(), options)?;
                Runner { device: self.device.clone(), backend: Backend::Cpu(tasks), scratch }
            }
            Kind::Gpu(gpu) => {
                Runner::choosing(gpu, &problem, planner::schedule(&problem, gpu.info(), options)?, options)?
            }
        };
        Ok(Plan { stay: Stay::default(), packed: self.clone(), problem, options: options.clone(), runner })
    }
}

#[derive(Debug)]
enum Backend {
    Cpu(cpu::Tasks),
    Gpu(Launchers),
}

/// The part of a plan that belongs to a stream and a schedule.
#[derive(Debug)]
struct Runner {
    device: AnyDevice,
    backend: Backend,
    scratch: Scratch,
}

impl Runner {
    fn choosing(gpu: &Gpu, problem: &Problem, chosen: Schedule, options: &PlanOptions) -> Result<Self> {
        Self::on_gpu(gpu, problem, with_fallbacks(chosen, problem, gpu.info()), options)
    }

    fn on_gpu(gpu: &Gpu, problem: &Problem, schedules: Vec<Schedule>, options: &PlanOptions) -> Result<Self> {
        let scratch = Scratch::new(gpu, schedules[0].scratch_bytes(), options)?;
        Ok(Self { device: gpu.to_any(), backend: Backend::Gpu(Launchers::load(gpu, problem, schedules)?), scratch })
    }

    fn run(&mut self, packed: &Packed, problem: &Problem, operands: Operands<'_>) -> Result<()> {
        let (bound, scratch) = Bound::new(problem, &self.device, operands)?;
        let scratch = self.scratch.get(scratch)?;
        if problem.output_shape().contains(&0) {
            return Ok(());
        }
        packed.storage.read(|storage| match &self.backend {
            Backend::Cpu(tasks) => tasks.run([&storage.panels, &storage.bias], bound, scratch),
            Backend::Gpu(launchers) => launchers.run(problem, storage, &bound, scratch.address()),
        })
    }
}

/// A packed layer, ready for inputs of one shape.
#[derive(Debug)]
pub struct Plan {
    stay: Stay,
    packed: Packed,
    problem: Problem,
    options: PlanOptions,
    runner: Runner,
}

impl Plan {
    /// Computes `output` from `input`. On a GPU this only queues the work.
    ///
    /// Both may have any strides, so either can be some of the channels of a larger tensor.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`run`](Self::run), with a residual or the caller's scratch.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        self.runner.run(&self.packed, &self.problem, operands)
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `output`, allocates, and waits for the GPU. The variant and the scratch size may change. The result
    /// is noted in the plan's [tuning](PlanOptions::tuning).
    pub fn tune<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        let (Self { packed, problem, options, runner, .. }, input, mut output) = (self, input.into(), output.into());
        Bound::new(problem, &runner.device, Operands::new(input, &mut output))?;
        let Some(gpu) = runner.device.as_gpu().cloned() else { return Ok(()) };
        let mut schedules = planner::ranked(problem, gpu.info());
        schedules.retain(|schedule| forced_variant(options).is_none_or(|name| name == schedule.variant()));
        let load = |schedule: &Schedule| Runner::choosing(&gpu, problem, schedule.clone(), &PlanOptions::new());
        let run = |trial: &mut Runner| trial.run(packed, problem, Operands::new(input, &mut output));
        let Some(best) = fastest(&gpu, schedules, Schedule::cost_us, load, run)? else { return Ok(()) };
        remember(options, gpu.info(), problem, &best)?;
        Runner::choosing(&gpu, problem, best, options).map(|tuned| *runner = tuned)
    }

    /// Makes later runs go on another stream of the same card, with that stream's operands. The weights stay shared.
    ///
    /// The plan's own scratch is allocated anew. Move a plan before that stream is captured.
    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        let stay = self.packed.storage.admit(gpu)?;
        if let Backend::Gpu(launchers) = &self.runner.backend {
            (self.runner, self.stay) =
                (Runner::on_gpu(gpu, &self.problem, launchers.schedules.clone(), &self.options)?, stay);
        }
        Ok(())
    }

    /// The shape of the output, in the layout's order.
    pub fn output_shape(&self) -> [usize; 4] {
        self.problem.output_shape()
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        match &self.runner.backend {
            Backend::Cpu(_) => CPU_VARIANT,
            Backend::Gpu(launchers) => launchers.schedules[0].variant(),
        }
    }

    /// The name of the variant that a run on these operands takes. Their strides or alignment may rule out the chosen one.
    pub fn variant_for(&self, operands: Operands<'_>) -> Result<&str> {
        let (bound, _) = Bound::new(&self.problem, &self.runner.device, operands)?;
        Ok(match &self.runner.backend {
            Backend::Cpu(_) => CPU_VARIANT,
            Backend::Gpu(launchers) => {
                self.packed.storage.read(|storage| launchers.variant_for(&self.problem, storage, &bound))
            }
        })
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.runner.scratch.bytes()
    }
}
