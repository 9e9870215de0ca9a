//! One pass of a convolution in full: its operands and its right results.
#![forbid(unsafe_code)]

use purlin_conv::internal::{AnyPacked, AnyPlan, Exact, Pass, Problem, Reference, ResidualOrder};
use purlin_conv::{Operands, Precision, WeightGradientPlan, Weights};
use purlin_core::{AnyDevice, DType, PlanOptions, View, ViewMut};
use purlin_harness::{Expected, Result, Values};

use super::settings::Settings;

// Where each operand is in a list of inputs. One that the problem lacks is empty.
/// The layer's input, or for that one's gradient the output's gradient.
pub(super) const INPUT: usize = 0;
/// The weights, or for their gradient the output's gradient.
pub(super) const WEIGHTS: usize = 1;
/// The bias, or what its gradient is added to.
pub(super) const BIAS: usize = 2;
/// The residual, or what the weights' gradient is added to.
pub(super) const RESIDUAL: usize = 3;

/// Settings that are valid, and the problem that they make.
#[derive(Debug, Clone, Copy)]
pub(super) struct Spec {
    pub(super) settings: Settings,
    pub(super) problem: Problem,
}

impl Spec {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        Ok(Self { settings, problem: Problem::of(settings.pass, &settings.layer()?, &settings.input_shape())? })
    }

    pub(super) fn is_of_weights(&self) -> bool {
        self.settings.pass == Pass::WeightGradient
    }

    /// The multiply-adds, which are the same in all passes.
    pub(super) fn terms(&self) -> f64 {
        let (weights, windows) = (self.problem.layer.weight_shape(), self.problem.axes().map(|axis| axis.output));
        weights.iter().chain(&windows).fold(self.problem.batch as f64, |terms, &size| terms * size as f64)
    }

    pub(super) fn output_len(&self) -> usize {
        self.problem.output_shape().iter().product()
    }

    /// How many outputs have this many terms among them.
    pub(super) fn outputs_of(&self, terms: usize) -> usize {
        (terms as f64 * self.output_len() as f64 / self.terms().max(1.0)) as usize
    }

    /// The type and the shape of each input.
    pub(super) fn input_kinds(&self) -> [(DType, Vec<usize>); 4] {
        let Self { settings, problem } = self;
        let (second_shape, bias_dtype) = if self.is_of_weights() {
            (problem.layer_shapes()[1], settings.output_dtype)
        } else {
            (problem.layer.weight_shape(), settings.dtype)
        };
        [
            (settings.dtype, problem.input_shape().to_vec()),
            (settings.dtype, second_shape.to_vec()),
            (bias_dtype, vec![if settings.bias { settings.out } else { 0 }]),
            (settings.output_dtype, settings.residual.map_or(vec![0], |_| problem.output_shape().to_vec())),
        ]
    }

    pub(super) fn random_inputs(&self, seed: u64) -> Result<Vec<Values>> {
        let draw = |(operand, (dtype, shape)): (u64, (DType, Vec<usize>))| {
            Values::random(dtype, shape.iter().product(), -1.0..1.0, seed.wrapping_add(operand))
        };
        (0..).zip(self.input_kinds()).map(draw).collect()
    }

    pub(super) fn weights<'a>(&self, weights: View<'a>, bias: View<'a>) -> Weights<'a> {
        if self.settings.bias { Weights::new(weights).bias(bias) } else { Weights::new(weights) }
    }

    /// For a pass that reads the weights.
    pub(super) fn plan_on(&self, packed: &AnyPacked, options: &PlanOptions) -> Result<AnyPlan> {
        let plan = if self.settings.pass == Pass::Forward { AnyPacked::plan } else { AnyPacked::plan_input_gradient };
        Ok(plan(packed, &self.settings.input_shape(), options)?)
    }

    pub(super) fn plan_weight_gradient(&self, device: &AnyDevice, options: &PlanOptions) -> Result<WeightGradientPlan> {
        Ok(self.problem.layer.plan_weight_gradient(device, &self.settings.input_shape(), options)?)
    }

    pub(super) fn operands<'a>(&self, input: View<'a>, residual: View<'a>, output: ViewMut<'a>) -> Operands<'a> {
        let operands = Operands::new(input, output);
        match self.settings.residual {
            Some(ResidualOrder::BeforeActivation) => operands.residual(residual),
            Some(ResidualOrder::AfterActivation) => operands.residual_after_activation(residual),
            None => operands,
        }
    }

    /// What `ask` gets of the reference on these inputs.
    pub(super) fn exact(&self, inputs: &[Values], ask: impl FnOnce(&Reference<'_>) -> Exact) -> Exact {
        let Settings { bias, residual: order, .. } = self.settings;
        let (residual, adds_bias) =
            (|index| inputs[RESIDUAL].get(index), bias && (order.is_some() || !self.is_of_weights()));
        ask(&Reference {
            problem: &self.problem,
            input: &|index| inputs[INPUT].get(index),
            weights: &|index| inputs[WEIGHTS].get(index),
            bias: &|channel| if adds_bias { inputs[BIAS].get(channel) } else { 0.0 },
            residual: order.map(|order| (&residual as _, order)),
        })
    }

    pub(super) fn rounded(&self, Exact { value, tolerance }: Exact) -> Expected {
        Expected::within(value, tolerance).rounded_to(self.settings.output_dtype)
    }

    pub(super) fn expected(&self, inputs: &[Values], index: usize) -> Expected {
        self.rounded(self.exact(inputs, |reference| reference.at(index)))
    }

    /// The largest relative L2 error on uniform random inputs, if there are enough outputs for it to mean much.
    ///
    /// Nothing else shows a lost term of a weights' gradient, since the bound on each sum grows with its length squared.
    pub(super) fn rel_error_limit(&self) -> f64 {
        let Settings { dtype, output_dtype, precision, .. } = self.settings;
        match (output_dtype, precision) {
            _ if self.output_len() < if self.is_of_weights() { 25 } else { 1000 } => f64::INFINITY,
            (DType::BF16, _) => 5e-3,
            (DType::F16, _) | (_, Precision::Tf32) => 1e-3,
            _ if !self.is_of_weights() => 2e-6,
            _ if dtype == DType::F32 => 1e-5,
            // The tensor cores truncate their sums.
            _ => 1e-4,
        }
    }
}
