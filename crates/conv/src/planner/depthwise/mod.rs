//! Schedules the kernels for one input channel a group. Each module is for the `depthwise_*.cu` of its name.

pub(super) mod columns;
pub(super) mod lines;
pub(super) mod pixels;
pub(super) mod rows;

use super::Obstacle;
use crate::geometry::MAX_SIZE;
use crate::problem::Conv2d;

/// Whether the layer's weights are packed for these kernels.
pub(crate) fn is_depthwise(layer: &Conv2d) -> bool {
    layer.group_channels() == 1 && layer.filters() * layer.taps() <= MAX_SIZE
}

fn require_depthwise(layer: &Conv2d) -> Result<(), Obstacle> {
    is_depthwise(layer).then_some(()).ok_or("it takes one input channel a group, and fewer than 2^31 weights")
}
