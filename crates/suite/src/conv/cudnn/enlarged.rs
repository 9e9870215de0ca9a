//! Uneven padding for the engines that take only even padding.
//!
//! They compute a slightly larger output, of which the one that was asked for is a strided view. A caller could use
//! that view as it is, so cutting it out is not timed.
#![forbid(unsafe_code)]

use purlin_conv::internal::{Direction, Shape, index_of, position_of, reorder_from_nchw};
use purlin_core::Gpu;
use purlin_harness::{DeviceValues, Result, Values};

use crate::conv::spec::Spec;

pub(super) struct Enlarged {
    /// The one that was asked for, with even padding along its problem's axes.
    pub(super) spec: Spec,
    /// Its output for each operand set.
    pub(super) outputs: Vec<DeviceValues>,
    /// The position and the shape of the part that was asked for.
    corner: Vec<usize>,
    shape: Shape,
}

impl Enlarged {
    /// `None` if the padding is even already, or if a residual or the weights fix the output's shape.
    pub(super) fn new(asked: &Spec, gpu: &Gpu, sets: usize) -> Result<Option<Self>> {
        let is_even = asked.problem.axes().iter().all(|axis| axis.pad_before == axis.pad_after);
        if is_even || asked.settings.residual.is_some() || asked.is_of_weights() {
            return Ok(None);
        }
        let (mut spec, direction) = (*asked, asked.problem.direction);
        let extra_outputs = [&mut spec.problem.depth, &mut spec.problem.rows, &mut spec.problem.columns].map(|axis| {
            let (before, after) = (axis.pad_before, axis.pad_after);
            if direction == Direction::Transposed {
                // Some of the padding becomes part of x.
                (axis.pad_before, axis.pad_after) = (before.min(after), before.min(after));
                axis.input += before.abs_diff(after);
                return before - axis.pad_before;
            }
            // Padding grows by whole strides, so that the windows stay where they were.
            let extra = after.saturating_sub(before).div_ceil(axis.stride);
            let padding = before + extra * axis.stride;
            (axis.pad_before, axis.pad_after) = (padding, padding);
            axis.output = (axis.input + 2 * padding - (axis.filter - 1) * axis.dilation - 1) / axis.stride + 1;
            extra
        });
        let outputs = (0..sets).map(|_| DeviceValues::poisoned(gpu, spec.settings.output_dtype, spec.output_len()));
        Ok(Some(Self {
            spec,
            outputs: outputs.collect::<Result<_>>()?,
            corner: reorder_from_nchw(spec.settings.layout, [&[0, 0], spec.settings.own(&extra_outputs)].concat()),
            shape: asked.problem.output_shape(),
        }))
    }

    /// The part of the first set's output that was asked for.
    pub(super) fn cropped_output(&self) -> Result<Values> {
        let (whole, whole_shape, shape) = (self.outputs[0].read()?, self.spec.problem.output_shape(), self.shape);
        let corner = index_of(&self.corner[..], &whole_shape[..]);
        Values::from_fn(whole.dtype(), shape.iter().product(), |index| {
            whole.get(corner + index_of(position_of(index, shape), whole_shape))
        })
    }
}
