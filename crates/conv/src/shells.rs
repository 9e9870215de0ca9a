//! Packed layers and their plans, with the rank in their types.
#![forbid(unsafe_code)]

use purlin_core::{Gpu, PlanOptions, Result, View, ViewMut};
use purlin_layer::{Operands, Weights};

use crate::packed::AnyPacked;
use crate::plan::AnyPlan;

/// A layer with its weights, on a device. Its clones and its plans all share one copy of them.
///
/// Its tensors have `AXES` axes. A plan adds the forms of the weights that its kernels read, if they are not there yet.
/// That cannot be done inside a graph capture.
#[derive(Debug, Clone)]
pub struct Packed<const AXES: usize = 4>(pub(crate) AnyPacked);

impl<const AXES: usize> Packed<AXES> {
    /// Replaces the weights and the bias for all plans, in place. A bias must be given if the first had one.
    ///
    /// A run on the CPU that is under way keeps the old weights, and the new ones then get memory of their own. The
    /// new weights are on the stream that packed the first; plans on other streams are ordered around the change.
    ///
    /// Make and tune all plans before a refill is captured in a graph. That graph could not renew a later form of the
    /// weights, so a plan that needs one is refused.
    pub fn refill(&self, weights: Weights<'_>) -> Result<()> {
        self.0.refill(weights)
    }

    /// Chooses and loads a kernel for inputs of `input_shape`, which is in the layout's order.
    pub fn plan(&self, input_shape: [usize; AXES]) -> Result<Plan<AXES>> {
        self.plan_with(input_shape, &PlanOptions::new())
    }

    /// Like [`plan`](Self::plan), with choices.
    pub fn plan_with(&self, input_shape: [usize; AXES], options: &PlanOptions) -> Result<Plan<AXES>> {
        self.0.plan(&input_shape, options).map(Plan)
    }

    /// A plan that reads the gradient of the output and writes that of the layer's input, which has `input_shape`.
    ///
    /// It is the gradient of the layer without its bias and activation. A residual is added to it.
    pub fn plan_input_gradient(&self, input_shape: [usize; AXES]) -> Result<Plan<AXES>> {
        self.plan_input_gradient_with(input_shape, &PlanOptions::new())
    }

    /// Like [`plan_input_gradient`](Self::plan_input_gradient), with choices.
    pub fn plan_input_gradient_with(&self, input_shape: [usize; AXES], options: &PlanOptions) -> Result<Plan<AXES>> {
        self.0.plan_input_gradient(&input_shape, options).map(Plan)
    }
}

/// A packed layer, ready for inputs of one shape. Of an input's gradient, the input is dy and the output dx.
#[derive(Debug)]
pub struct Plan<const AXES: usize = 4>(AnyPlan);

impl<const AXES: usize> Plan<AXES> {
    /// Computes `output` from `input`. On a GPU this only queues the work.
    ///
    /// Both may have any strides, so either can be some of the channels of a larger tensor.
    pub fn run<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(Operands::new(input, output))
    }

    /// Like [`run`](Self::run), with a residual or the caller's scratch.
    pub fn run_with(&mut self, operands: Operands<'_>) -> Result<()> {
        self.0.run_with(operands)
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `output`, allocates, and waits for the GPU. The variant and the scratch size may change. The result
    /// is noted in the plan's [tuning](PlanOptions::tuning).
    pub fn tune<'a>(&mut self, input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Result<()> {
        self.0.tune(input.into(), output.into())
    }

    /// Makes later runs go on another stream of the same card, with that stream's operands. The weights stay shared.
    ///
    /// The plan's own scratch is allocated anew. Move a plan before that stream is captured.
    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        self.0.move_to(gpu)
    }

    /// The shape of the output, in the layout's order.
    pub fn output_shape(&self) -> [usize; AXES] {
        self.0.problem().output_shape().to_array()
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        self.0.variant()
    }

    /// The name of the variant that a run on these operands takes. Their strides or alignment may rule out the chosen one.
    pub fn variant_for(&self, operands: Operands<'_>) -> Result<&str> {
        self.0.variant_for(operands)
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes()
    }
}
