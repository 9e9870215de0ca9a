//! One run's views as the operands of a product.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_gemm_cuda::{self as engine, Addresses, Destination, Matrix, PackedWeights};

use super::{Piece, batch_is_images};
use crate::layer::Layer;
use crate::views::{Tensor, Views};

impl Piece {
    /// `weights` are `None` for their gradient. It is `None` if some view has gaps where the product can have none.
    pub(super) fn operands(
        &self,
        layer: &Layer,
        form: &engine::Problem,
        views: &Views,
        weights: Option<&PackedWeights>,
    ) -> Option<Addresses> {
        let by_images = batch_is_images(form, layer);
        // Its rows are pixels, and its columns the channels of a group.
        let matrix = |view: Tensor, step: usize, channels: usize| {
            let batch_stride = if by_images { view.strides[0] } else { channels * view.strides[1] };
            Matrix::new(view.address, [if form.batch == 1 { 0 } else { batch_stride }, step, view.strides[1]])
        };
        let pixel_step = |view: Tensor| view.pixel_step(!by_images);
        let like_y = |view: Tensor| match self.spread {
            Some(spread) => Some(Matrix { column_stride: 0, ..matrix(view, 0, spread.channels) }),
            None => Some(matrix(view, pixel_step(view).or(view.pixel_step(false))?, form.n)),
        };

        let [image, _, spatial @ ..] = views.input.all_strides();
        let [plane, line, pixel] = [0, 1, 2].map(|axis| spatial[axis].wrapping_mul(self.steps[axis]));
        let x_step = if form.window.is_some() { pixel } else { pixel_step(views.input)? };
        let (x, y) = (matrix(views.input, x_step, self.window.channels), like_y(views.output)?);
        let image_strides = [image, plane, line].map(|stride| stride as u64);
        let Some(weights) = weights else {
            let image = self.window.image_outputs() as u64 * y.row_stride;
            let w_image_skip =
                pixel_step(views.output).map_or((views.output.strides[0] as u64).wrapping_sub(image), |_| 0);
            let (x, to) = (if form.window.is_some() { x } else { x.transposed() }, Destination::new(y, DType::F32));
            let operands =
                Addresses { x, image_strides, w: y.transposed(), w_image_skip, split: Default::default(), to };
            return (form.window.is_some() || w_image_skip == 0).then_some(operands);
        };

        let residual = views.residual.map_or(Some(None), |(view, order)| Some(Some((like_y(view)?, 1.0, order))))?;
        let bias = weights.bias().map(|(address, pitch)| (address, if by_images { 0 } else { pitch }));
        let to = Destination::new(y, form.output).finished(1.0, bias, layer.activation, residual);
        let sides = [views.output, views.residual_or_output()];
        let to = match self.spread {
            Some(spread) => to.spread(&spread, sides.map(|view| view.all_strides()))?,
            None if sides.iter().all(|&view| pixel_step(view).is_some()) => to,
            None => to.in_images(self.window.image_outputs(), sides.map(|view| view.strides[0])),
        };
        Some(Addresses { x, image_strides, w: weights.exact(), w_image_skip: 0, split: weights.split(), to })
    }
}
