//! The checked operands of one pass over the grid, which makes one step or several.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{AnyDevice, Result, View, ViewMut};

use crate::operands::{Addend, Coefficient, Terms, Value};
use crate::problem::Problem;
use crate::stencil::round_to;

/// Grids, planes, rows and columns.
pub(crate) type Grid<'a> = Input<'a, 4>;

/// `a * stencil(u) + b * v + c * u`, without the terms that drop out. Numbers are rounded to the element type.
#[derive(Clone, Copy)]
pub(crate) struct Update<'a> {
    pub(crate) a: Value<Grid<'a>>,
    pub(crate) b_and_v: Option<(Value<Grid<'a>>, Addend<Grid<'a>>)>,
    pub(crate) c: Option<Value<Grid<'a>>>,
}

pub(crate) struct Pass<'a> {
    pub(crate) input: Grid<'a>,
    pub(crate) output: Output<'a, 4>,
    pub(crate) update: Option<Update<'a>>,
    /// Whether kept cells become 0, and do not copy their input.
    pub(crate) clears_border: bool,
}

impl<'a> Pass<'a> {
    pub(crate) fn bind(
        device: &AnyDevice,
        problem: &Problem,
        (input, output): (View<'a>, ViewMut<'a>),
        terms: &Terms<'a>,
    ) -> Result<Self> {
        Ok(Self {
            input: Input::bind("the input", input, device, problem.dtype, problem.input_sizes())?,
            output: Output::bind("the output", output, device, problem.dtype, problem.output_sizes())?,
            update: terms.is_update().then(|| Update::bind(device, problem, terms)).transpose()?,
            clears_border: problem.clears_border && !terms.is_update(),
        })
    }

    /// Whether the columns of the input and of the output have stride 1.
    pub(crate) fn columns_are_neighbours(&self) -> bool {
        self.input.strides()[3] == 1 && self.output.strides()[3] == 1
    }
}

impl<'a> Update<'a> {
    fn bind(device: &AnyDevice, problem: &Problem, terms: &Terms<'a>) -> Result<Self> {
        let grid = |name, view| Input::bind(name, view, device, problem.dtype, problem.output_sizes());
        let value = |name, Coefficient(value)| match value {
            Value::Number(number) => round_to(problem.dtype, name, number).map(Value::Number),
            Value::Field(field) => grid(name, field).map(Value::Field),
        };
        let counts = |value: &Value<_>| !matches!(value, Value::Number(0.0));
        let b_and_v = match terms.b_and_v {
            Some((b, Addend::Grid(v))) => Some((value("b", b)?, Addend::Grid(grid("v", v)?))),
            Some((b, Addend::Output)) => Some((value("b", b)?, Addend::Output)),
            None => None,
        };
        Ok(Self {
            a: value("a", terms.a.unwrap_or(1.0.into()))?,
            b_and_v: b_and_v.filter(|(b, _)| counts(b)),
            c: terms.c.map(|c| value("c", c)).transpose()?.filter(counts),
        })
    }
}
