//! Plans for the gradients of a layer's weights and bias.

mod bias;
mod gpu;
mod operands;
mod partial_sums;

use purlin_core::internal::{CPU_VARIANT, Kind, Scratch, check_cpu_variant, check_same_card};
use purlin_core::{AnyDevice, Device, Gpu, PlanOptions, Result, View, ViewMut};

use crate::cpu;
use crate::layer::Layer;
use crate::planner::{self, Schedule, with_fallbacks};
use crate::problem::{Pass, Problem};
use crate::tune::fastest_schedule;
use gpu::Kernels;
pub(crate) use operands::BoundGradients;
pub use operands::{Update, WeightGradientOperands};
pub(crate) use partial_sums::{PartialSums, StridedSums};

impl Layer {
    /// A plan for the gradients of the weights and the bias.
    pub fn plan_weight_gradient(
        &self,
        device: &AnyDevice,
        input_shape: &[usize],
        options: &PlanOptions,
    ) -> Result<WeightGradientPlan> {
        let problem = Problem::of(Pass::WeightGradient, self, input_shape)?;
        match device.kind() {
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, planner::variant_names)?;
                WeightGradientPlan::new(
                    device.clone(),
                    &problem,
                    Backend::Cpu(Box::new(cpu::WeightTasks::new(cpu, &problem))),
                    options,
                )
            }
            Kind::Gpu(gpu) => {
                WeightGradientPlan::choosing(gpu, &problem, planner::schedule(&problem, gpu.info(), options)?, options)
            }
        }
    }
}

#[derive(Debug)]
enum Backend {
    Cpu(Box<cpu::WeightTasks>),
    Gpu(Box<Kernels>),
}

/// The gradients of a layer's weights and bias, for inputs of one shape. It needs no weights.
///
/// They are those of the layer without its activation. The same input gives the same bits.
///
/// ```
/// use purlin_conv::{Conv1d, Cpu, Update, WeightGradientOperands};
///
/// let mut plan = Conv1d::new([1, 1, 2]).plan_weight_gradient(&Cpu::new(), [1, 1, 3])?;
/// let (x, dy, mut dw, mut db) = ([1.0f32, 2.0, 3.0], [1.0f32, 10.0], [0.0f32; 2], [0.5f32]);
/// plan.run(&x, &dy, &mut dw)?;
/// assert_eq!(dw, [21.0, 32.0]);
/// plan.run_with(WeightGradientOperands::new(&x, &dy, &mut dw).bias_gradient(&mut db).update(Update::Accumulate))?;
/// assert_eq!((dw, db), ([42.0, 64.0], [11.5]));
/// # Ok::<(), purlin_conv::Error>(())
/// ```
#[derive(Debug)]
pub struct WeightGradientPlan {
    device: AnyDevice,
    problem: Problem,
    options: PlanOptions,
    backend: Backend,
    scratch: Scratch,
}

impl WeightGradientPlan {
    fn new(device: AnyDevice, problem: &Problem, backend: Backend, options: &PlanOptions) -> Result<Self> {
        let bytes = match &backend {
            Backend::Cpu(tasks) => tasks.scratch_bytes(),
            Backend::Gpu(kernels) => kernels.scratch_bytes(),
        };
        let scratch = Scratch::new(&device, bytes, options)?;
        Ok(Self { device, problem: *problem, options: options.clone(), backend, scratch })
    }

    fn choosing(gpu: &Gpu, problem: &Problem, chosen: Schedule, options: &PlanOptions) -> Result<Self> {
        let kernels = Kernels::load(gpu, problem, with_fallbacks(chosen, problem, gpu.info()))?;
        Self::new(gpu.to_any(), problem, Backend::Gpu(Box::new(kernels)), options)
    }

    /// Computes `weight_gradient` from the layer's input and its output's gradient. On a GPU this only queues the work.
    ///
    /// Those two have the layer's `dtype` and layout. The result has its `output_dtype`, and the weights' shape. All may
    /// have any strides.
    pub fn run<'a>(
        &mut self,
        input: impl Into<View<'a>>,
        output_gradient: impl Into<View<'a>>,
        weight_gradient: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.run_with(WeightGradientOperands::new(input, output_gradient, weight_gradient))
    }

    /// Like [`run`](Self::run), with the bias's gradient, accumulation or the caller's scratch.
    pub fn run_with(&mut self, operands: WeightGradientOperands<'_>) -> Result<()> {
        let (bound, scratch) = BoundGradients::new(&self.problem, &self.device, operands)?;
        let scratch = self.scratch.get(scratch)?;
        match &self.backend {
            Backend::Cpu(tasks) => tasks.run(bound, scratch),
            Backend::Gpu(kernels) => kernels.run(bound, scratch.address()),
        }
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `weight_gradient`, allocates, and waits for the GPU. The variant and the scratch size may change.
    /// The result is noted in the plan's [tuning](PlanOptions::tuning).
    pub fn tune<'a>(
        &mut self,
        input: impl Into<View<'a>>,
        output_gradient: impl Into<View<'a>>,
        weight_gradient: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        self.tune_on(input.into(), output_gradient.into(), weight_gradient.into())
    }

    fn tune_on(&mut self, x: View<'_>, dy: View<'_>, mut dw: ViewMut<'_>) -> Result<()> {
        let Self { device, problem, options, .. } = &*self;
        BoundGradients::new(problem, device, WeightGradientOperands::new(x, dy, &mut dw))?;
        let Some(gpu) = device.as_gpu() else { return Ok(()) };
        let load = |schedule: &Schedule| Self::choosing(gpu, problem, schedule.clone(), &PlanOptions::new());
        let run = |trial: &mut Self| trial.run(x, dy, &mut dw);
        let Some(best) = fastest_schedule(gpu, problem, options, load, run)? else { return Ok(()) };
        Self::choosing(gpu, problem, best, options).map(|tuned| *self = tuned)
    }

    /// Makes later runs go on another stream of the same card, with that stream's operands.
    ///
    /// The plan's own scratch is allocated anew. Move a plan before that stream is captured.
    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        check_same_card(self.device.as_gpu(), gpu)?;
        if let Backend::Gpu(kernels) = &self.backend {
            *self = Self::choosing(gpu, &self.problem, kernels.chosen().clone(), &self.options)?;
        }
        Ok(())
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        match &self.backend {
            Backend::Cpu(_) => CPU_VARIANT,
            Backend::Gpu(kernels) => kernels.chosen().variant(),
        }
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }
}
