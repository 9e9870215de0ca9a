//! The operands of one run, checked against the problem.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{AnyDevice, DType, Result, View, ViewMut};
use purlin_layer::Operands;
use purlin_layer::internal::{OperandParts, ResidualOrder};

use crate::geometry::reorder_from_nchw;
use crate::layer::Layer;
use crate::lowering::Part;
use crate::problem::{Pass, Problem};

/// Binds a tensor of these sizes in NCDHW order. The result has all five axes, in the layout's order.
pub(crate) fn bind_images<'a>(
    name: &'static str,
    view: View<'a>,
    device: &AnyDevice,
    (layer, dtype): (&Layer, DType),
    sizes: [usize; 5],
) -> Result<Input<'a, 5>> {
    Input::bind_shown_as(name, view, device, dtype, reorder_from_nchw(layer.layout, sizes), &layer.shape_of(sizes))
}

/// They have three spatial axes, and are in the layout's order.
pub(crate) struct Bound<'a> {
    pub(crate) input: Input<'a, 5>,
    pub(crate) output: Output<'a, 5>,
    pub(crate) residual: Option<(Input<'a, 5>, ResidualOrder)>,
}

impl<'a> Bound<'a> {
    /// With the caller's scratch, if there is one.
    pub(crate) fn new(
        problem: &Problem,
        device: &AnyDevice,
        operands: Operands<'a>,
    ) -> Result<(Self, Option<ViewMut<'a>>)> {
        let OperandParts { input, output, residual, scratch } = OperandParts::of(operands);
        let (layer, [read, written]) = (&problem.layer, problem.operand_sizes());
        let names = match problem.pass() {
            Pass::Forward => ["the input", "the output"],
            _ => ["the output's gradient", "the input's gradient"],
        };
        let (dtype, shape) = (layer.output_type(), reorder_from_nchw(layer.layout, written));
        let bind_residual = |(view, order)| {
            bind_images("the residual", view, device, (layer, dtype), written).map(|residual| (residual, order))
        };
        let bound = Self {
            input: bind_images(names[0], input, device, (layer, layer.dtype), read)?,
            output: Output::bind_shown_as(names[1], output, device, dtype, shape, &layer.shape_of(written))?,
            residual: residual.map(bind_residual).transpose()?,
        };
        Ok((bound, scratch))
    }

    /// The operands of one part of the problem.
    pub(crate) fn of_part(&mut self, part: &Part) -> Bound<'_> {
        let [read, written] = part.windows();
        Bound {
            input: self.input.window(read),
            output: self.output.window(written),
            residual: self.residual.map(|(values, order)| (values.window(written), order)),
        }
    }
}
