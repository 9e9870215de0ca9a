//! Packed layers, and plans that run them on one input shape.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::internal::{CPU_VARIANT, Input, Kind, Output, Scratch, check_cpu_variant};
use purlin_core::{AnyDevice, Device, PlanOptions, Result, View, ViewMut};
use purlin_matmul::internal::{OperandParts, Refillable, ResidualOrder, check_same_bias};
use purlin_matmul::{Operands, Weights};

use crate::problem::{Conv2d, Problem};
use crate::weights::{Source, Storage};
use crate::{cpu, gpu, planner};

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
    /// A run on the CPU that is under way keeps the old weights, and the new ones then get memory of their own.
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
        let (runner, scratch) = match self.device.kind() {
            Kind::Cpu(cpu) => {
                check_cpu_variant(options, crate::variants::variant_names)?;
                let tasks = cpu::Tasks::new(cpu, &problem);
                let scratch = Scratch::new(cpu, tasks.scratch_bytes(), options)?;
                (Runner::Cpu(tasks), scratch)
            }
            Kind::Gpu(gpu) => {
                let schedule = planner::schedule(&problem, gpu.info(), options)?;
                let scratch = Scratch::new(gpu, schedule.scratch_bytes(), options)?;
                (Runner::Gpu(gpu::Kernels::load(gpu, &problem, schedule)?), scratch)
            }
        };
        Ok(Plan { packed: self.clone(), problem, runner, scratch })
    }
}

#[derive(Debug)]
enum Runner {
    Cpu(cpu::Tasks),
    Gpu(gpu::Kernels),
}

/// The operands of one run, checked against the problem. Their axes are in the layout's order.
pub(crate) struct Bound<'a> {
    pub(crate) input: Input<'a, 4>,
    pub(crate) output: Output<'a, 4>,
    pub(crate) residual: Option<(Input<'a, 4>, ResidualOrder)>,
}

/// A packed layer, ready for inputs of one shape.
#[derive(Debug)]
pub struct Plan {
    packed: Packed,
    problem: Problem,
    runner: Runner,
    scratch: Scratch,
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
        let OperandParts { input, output, residual, scratch } = OperandParts::of(operands);
        let (Packed { layer, device, storage, .. }, problem) = (&self.packed, &self.problem);
        let bind_residual = |(view, order)| {
            Input::bind("the residual", view, device, layer.output_type(), problem.output_shape())
                .map(|residual| (residual, order))
        };
        let bound = Bound {
            input: Input::bind("the input", input, device, layer.dtype, problem.input_shape())?,
            output: Output::bind("the output", output, device, layer.output_type(), problem.output_shape())?,
            residual: residual.map(bind_residual).transpose()?,
        };
        let scratch = self.scratch.get(scratch)?;
        if problem.output_shape().contains(&0) {
            return Ok(());
        }
        storage.read(|storage| match &self.runner {
            Runner::Cpu(tasks) => tasks.run(storage, bound, scratch),
            Runner::Gpu(kernels) => kernels.run(problem, storage, &bound, scratch.address()),
        })
    }

    /// The shape of the output, in the layout's order.
    pub fn output_shape(&self) -> [usize; 4] {
        self.problem.output_shape()
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        match &self.runner {
            Runner::Cpu(_) => CPU_VARIANT,
            Runner::Gpu(kernels) => kernels.variant(),
        }
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch.bytes()
    }
}
