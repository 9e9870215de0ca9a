//! What one run is given, and the order in which steps use it.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{AnyDevice, Result, View, ViewMut};

use crate::problem::Problem;

/// The operands of one run.
#[derive(Debug)]
pub struct Operands<'a> {
    pub(crate) input: View<'a>,
    pub(crate) output: ViewMut<'a>,
    pub(crate) scratch: Option<ViewMut<'a>>,
}

impl<'a> Operands<'a> {
    /// An input and an output, with any strides. The output's old contents never matter.
    pub fn new(input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Self {
        Self { input: input.into(), output: output.into(), scratch: None }
    }

    /// Working memory of at least the plan's `scratch_bytes`, in place of the plan's own.
    pub fn scratch(self, scratch: impl Into<ViewMut<'a>>) -> Self {
        Self { scratch: Some(scratch.into()), ..self }
    }
}

/// What one step reads and writes, as grids, planes, rows and columns.
pub(crate) struct Step<'a> {
    pub(crate) input: Input<'a, 4>,
    pub(crate) output: Output<'a, 4>,
}

impl<'a> Step<'a> {
    pub(crate) fn bind(device: &AnyDevice, problem: &Problem, input: View<'a>, output: ViewMut<'a>) -> Result<Self> {
        Ok(Self {
            input: Input::bind("the input", input, device, problem.dtype, problem.input_sizes())?,
            output: Output::bind("the output", output, device, problem.dtype, problem.output_sizes())?,
        })
    }
}
