//! One run's operands as addresses, and what their strides allow.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::{Input, Output};
use purlin_gemm_cuda::{self as engine, Addresses};
use purlin_gemm_cuda::{Destination, Matrix};
use purlin_layer::internal::ResidualOrder;

use crate::geometry::{Layout, reorder_to_nchw};
use crate::layer::Layer;

/// Its axes are in NCHW order. The depth stands apart, and what the methods say holds for each plane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tensor {
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    shape: [usize; 4],
    pub(crate) strides: [usize; 4],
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
        Self { address, dtype, shape, strides, depth_stride: axes[1][2] }
    }

    /// Whether the cells along `axis` are adjacent and come in whole runs of `count`, each aligned to its size.
    fn has_runs(&self, axis: usize, count: usize) -> bool {
        self.strides[axis] == 1
            && self.shape[axis].is_multiple_of(count)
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
        self.step_along(&[2, 3]).is_some_and(|step| planes(step).has_runs_of_columns(count))
    }

    /// Whether the steps within an image fit 32 bits.
    pub(crate) fn has_short_steps(&self) -> bool {
        self.strides[1..].iter().all(|&stride| u32::try_from(stride).is_ok())
    }

    /// The one step from each position along these axes to the next, in row-major order, if there is one.
    fn step_along(&self, axes: &[usize]) -> Option<usize> {
        let mut axes = axes.iter().rev().filter(|&&axis| self.shape[axis] > 1).peekable();
        let step = axes.peek().map_or(self.shape[1] * self.strides[1], |&&axis| self.strides[axis]);
        axes.try_fold(step, |next, &axis| (self.strides[axis] == next).then(|| next * self.shape[axis])).map(|_| step)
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

    /// The operands of `form`, unless some view has gaps between rows that are to be those of one matrix.
    pub(crate) fn as_matrices(
        &self,
        layer: &Layer,
        form: &engine::Problem,
        weights: &engine::PackedWeights,
    ) -> Option<Addresses> {
        let batch_is_images = form.w.broadcast;
        let matrix = |view: Tensor, step: usize, columns: usize| {
            let batch_stride = if batch_is_images { view.strides[0] } else { columns * view.strides[1] };
            Matrix::new(view.address, [if form.batch == 1 { 0 } else { batch_stride }, step, view.strides[1]])
        };
        let pixel_step =
            |view: Tensor| if batch_is_images { view.step_along(&[2, 3]) } else { view.step_along(&[0, 2, 3]) };
        let x_step = if form.window.is_some() { self.input.strides[3] } else { pixel_step(self.input)? };
        let like_y = |view: Tensor| Some(matrix(view, pixel_step(view).or(view.step_along(&[2, 3]))?, form.n));

        let residual =
            self.residual.map_or(Some(None), |(view, order)| like_y(view).map(|matrix| Some((matrix, 1.0, order))))?;
        let bias = weights.bias().map(|(address, pitch)| (address, if batch_is_images { 0 } else { pitch }));
        let mut to =
            Destination::new(like_y(self.output)?, form.output).finished(1.0, bias, layer.activation, residual);
        if self.like_output().any(|view| pixel_step(view).is_none()) {
            let [_, _, height, width] = self.output.shape;
            let image_strides = [self.output, self.residual_or_output()].map(|view| view.strides[0]);
            to = to.in_images(height * width, image_strides);
        }
        let image_strides = [0, 2].map(|axis| self.input.strides[axis] as u64);
        Some(Addresses {
            x: matrix(self.input, x_step, layer.group_channels()),
            image_strides,
            w: weights.exact(),
            split: weights.split(),
            to,
        })
    }
}
