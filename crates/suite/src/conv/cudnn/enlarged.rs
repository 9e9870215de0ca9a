//! Uneven padding for the engines that take only even padding.
//!
//! They compute a slightly larger output, of which the one that was asked for is a strided view. A caller could use
//! that view as it is, so cutting it out is not timed.
#![forbid(unsafe_code)]

use purlin_conv::Padding;
use purlin_conv::internal::{index_of, position_of, reorder_from_nchw};
use purlin_core::Gpu;
use purlin_harness::{DeviceValues, Result, Values};

use crate::conv::spec::{Settings, Spec};

pub(super) struct Enlarged {
    /// The problem with even padding.
    pub(super) spec: Spec,
    /// Its output for each operand set.
    pub(super) outputs: Vec<DeviceValues>,
    /// The position and the shape of the part that was asked for.
    corner: [usize; 4],
    shape: [usize; 4],
}

impl Enlarged {
    /// `None` if the padding is even already, or if a residual fixes the output's shape.
    pub(super) fn new(asked: &Spec, gpu: &Gpu, sets: usize) -> Result<Option<Self>> {
        let axes = [asked.problem.rows, asked.problem.columns];
        if asked.settings.residual.is_some() || axes.iter().all(|axis| axis.pad_before == axis.pad_after) {
            return Ok(None);
        }
        // Padding grows by whole strides, so that the windows stay where they were.
        let extra_outputs = axes.map(|axis| axis.pad_after.saturating_sub(axis.pad_before).div_ceil(axis.stride));
        let [top, left] = [0, 1].map(|index| axes[index].pad_before + extra_outputs[index] * axes[index].stride);
        let spec = Spec::new(Settings { padding: Padding::Sides([top, left, top, left]), ..asked.settings })?;
        let outputs = (0..sets).map(|_| DeviceValues::poisoned(gpu, spec.settings.output_dtype, spec.output_len()));
        Ok(Some(Self {
            spec,
            outputs: outputs.collect::<Result<_>>()?,
            corner: reorder_from_nchw(spec.settings.layout, [0, 0, extra_outputs[0], extra_outputs[1]]),
            shape: asked.problem.output_shape().to_array(),
        }))
    }

    /// The part of the first set's output that was asked for.
    pub(super) fn cropped_output(&self) -> Result<Values> {
        let (whole, whole_shape, shape) =
            (self.outputs[0].read()?, self.spec.problem.output_shape().to_array(), self.shape);
        let corner = index_of(self.corner, whole_shape);
        Values::from_fn(whole.dtype(), shape.iter().product(), |index| {
            whole.get(corner + index_of(position_of(index, shape), whole_shape))
        })
    }
}
