//! One run's operands as addresses, and what their strides allow.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::{Input, Output};
use purlin_layer::internal::ResidualOrder;

use crate::geometry::{Layout, reorder_to_nchw};

/// Its axes are in NCHW order. The depth stands apart, and what the methods say holds for each plane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tensor {
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    shape: [usize; 4],
    depth: usize,
    pub(crate) strides: [usize; 4],
    /// It is 0 for a single plane.
    pub(crate) depth_stride: usize,
}

impl Tensor {
    pub(crate) fn of_input(layout: Layout, input: &Input<'_, 5>) -> Self {
        Self::new(layout, input.address(), input.dtype(), [input.shape(), input.strides()])
    }

    pub(crate) fn of_output(layout: Layout, output: &Output<'_, 5>) -> Self {
        Self::new(layout, output.address(), output.dtype(), [output.shape(), output.strides()])
    }

    fn new(layout: Layout, address: u64, dtype: DType, axes: [[usize; 5]; 2]) -> Self {
        let axes = axes.map(|axes| reorder_to_nchw(layout, axes));
        let [shape, strides] = axes.map(|[image, channel, _, row, column]| [image, channel, row, column]);
        let depth = axes[0][2];
        Self { address, dtype, shape, depth, strides, depth_stride: if depth > 1 { axes[1][2] } else { 0 } }
    }

    /// Whether the cells along `axis` are adjacent and come in whole runs of `count`, each aligned to its size.
    fn has_runs(&self, axis: usize, count: usize) -> bool {
        self.strides[axis] == 1
            && self.shape[axis].is_multiple_of(count)
            && self.depth_stride.is_multiple_of(count)
            && self.address.is_multiple_of((count * self.dtype.size_bytes()) as u64)
            && (0..4).all(|other| other == axis || self.shape[other] == 1 || self.strides[other].is_multiple_of(count))
    }

    pub(crate) fn has_runs_of_channels(&self, count: usize) -> bool {
        self.has_runs(1, count)
    }

    pub(crate) fn has_runs_of_columns(&self, count: usize) -> bool {
        self.has_runs(3, count)
    }

    /// The same for planes without gaps, whose runs may go on into the next row.
    pub(crate) fn has_runs_of_pixels(&self, count: usize) -> bool {
        let ([images, channels, rows, columns], [image, channel, ..]) = (self.shape, self.strides);
        let planes =
            |step| Self { shape: [images, channels, 1, rows * columns], strides: [image, channel, 0, step], ..*self };
        self.step_along(&[3, 4]).is_some_and(|step| planes(step).has_runs_of_columns(count))
    }

    /// Whether the steps within an image fit 32 bits.
    pub(crate) fn has_short_steps(&self) -> bool {
        self.strides[1..].iter().all(|&stride| u32::try_from(stride).is_ok())
    }

    /// Those of all five axes.
    pub(crate) fn all_strides(&self) -> [usize; 5] {
        let [image, channel, row, column] = self.strides;
        [image, channel, self.depth_stride, row, column]
    }

    /// The number of cells, if they lie without gaps in either layout.
    pub(crate) fn dense_len(&self) -> Option<usize> {
        let is_dense = [[0, 1, 2, 3, 4], [0, 2, 3, 4, 1]].iter().any(|axes| self.step_along(axes) == Some(1));
        is_dense.then(|| self.depth * self.shape.iter().product::<usize>())
    }

    /// The one step from each pixel to the next, within an image or through all, if there is one.
    pub(crate) fn pixel_step(&self, through_images: bool) -> Option<usize> {
        self.step_along(if through_images { &[0, 2, 3, 4] } else { &[2, 3, 4] })
    }

    /// The same along these of the five axes, in row-major order.
    fn step_along(&self, axes: &[usize]) -> Option<usize> {
        let ([images, channels, rows, columns], strides) = (self.shape, self.all_strides());
        let shape = [images, channels, self.depth, rows, columns];
        let mut axes = axes.iter().rev().filter(|&&axis| shape[axis] > 1).peekable();
        let step = axes.peek().map_or(channels * strides[1], |&&axis| strides[axis]);
        axes.try_fold(step, |next, &axis| (strides[axis] == next).then(|| next * shape[axis])).map(|_| step)
    }
}

/// For the weights' gradient, the input is x and the output y, and both are only read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Views {
    pub(crate) input: Tensor,
    pub(crate) output: Tensor,
    pub(crate) residual: Option<(Tensor, ResidualOrder)>,
}

impl Views {
    pub(crate) fn residual_or_output(&self) -> Tensor {
        self.residual.map_or(self.output, |(view, _)| view)
    }

    /// The output, and the residual if there is one.
    pub(crate) fn like_output(&self) -> impl Iterator<Item = Tensor> + use<> {
        [self.output].into_iter().chain(self.residual.map(|(view, _)| view))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Tensor> + use<> {
        self.like_output().chain([self.input])
    }
}
