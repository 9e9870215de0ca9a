//! The operands of one run, checked against the problem.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{AnyDevice, Result, ViewMut};
use purlin_layer::Operands;
use purlin_layer::internal::{OperandParts, ResidualOrder};

use crate::problem::Problem;

/// Their axes are in the layout's order.
pub(crate) struct Bound<'a> {
    pub(crate) input: Input<'a, 4>,
    pub(crate) output: Output<'a, 4>,
    pub(crate) residual: Option<(Input<'a, 4>, ResidualOrder)>,
}

impl<'a> Bound<'a> {
    /// With the caller's scratch, if there is one.
    pub(crate) fn new(
        problem: &Problem,
        device: &AnyDevice,
        operands: Operands<'a>,
    ) -> Result<(Self, Option<ViewMut<'a>>)> {
        let OperandParts { input, output, residual, scratch } = OperandParts::of(operands);
        let (dtype, shape) = (problem.layer.output_type(), problem.output_shape());
        let bind_residual =
            |(view, order)| Input::bind("the residual", view, device, dtype, shape).map(|residual| (residual, order));
        let bound = Self {
            input: Input::bind("the input", input, device, problem.layer.dtype, problem.input_shape())?,
            output: Output::bind("the output", output, device, dtype, shape)?,
            residual: residual.map(bind_residual).transpose()?,
        };
        Ok((bound, scratch))
    }
}
