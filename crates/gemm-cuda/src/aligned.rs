//! The operands of kernels that need aligned rows, as TMA sees them.
#![forbid(unsafe_code)]

use purlin_core::internal::{MapSource, Swizzle, TensorMap};
use purlin_core::{DType, Gpu, Result};

use crate::cut::Cut;
use crate::matrix::{Addresses, PIECE_BYTES};
use crate::mirrored::product::Matrix;
use crate::problem::Arithmetic;

/// A batch of matrices as TMA sees it: the last axis is the adjacent one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tensor {
    address: u64,
    dtype: DType,
    pub(crate) shape: [usize; 3],
    strides: [usize; 3],
}

impl Tensor {
    /// `shape` is batch, rows and columns, whether or not the matrices are stored `transposed`.
    pub(crate) fn new(matrix: Matrix, dtype: DType, [batch, rows, columns]: [usize; 3], transposed: bool) -> Self {
        let (matrix, [outer, inner]) =
            if transposed { (matrix.transposed(), [columns, rows]) } else { (matrix, [rows, columns]) };
        let [batch_stride, pitch, step] = matrix.strides();
        let (batch, batch_stride) = if batch_stride == 0 { (1, pitch) } else { (batch, batch_stride) };
        Self { address: matrix.base, dtype, shape: [batch, outer, inner], strides: [batch_stride, pitch, step] }
    }

    /// Whether TMA, and so cp.async too, can address it.
    pub(crate) fn has_aligned_rows(&self) -> bool {
        self.strides[1] >= self.shape[2] && self.source(false).fits()
    }

    fn source(&self, round_to_tf32: bool) -> MapSource<3> {
        MapSource { address: self.address, dtype: self.dtype, shape: self.shape, strides: self.strides, round_to_tf32 }
    }

    /// The map for tiles of `rows` rows of `row_bytes`, which are 64 or 128.
    pub(crate) fn map(&self, gpu: &Gpu, rows: usize, row_bytes: usize, round_to_tf32: bool) -> Result<TensorMap> {
        let tile = [1, rows as u32, (row_bytes / self.dtype.size_bytes()) as u32];
        let swizzle = if row_bytes == 64 { Swizzle::Bytes64 } else { Swizzle::Bytes128 };
        TensorMap::tiled(gpu, &self.source(round_to_tf32), tile, swizzle)
    }
}

/// Whether the kernel finds X and W with K outermost.
pub(crate) fn k_outermost(cut: &Cut) -> [bool; 2] {
    let w_in_place = !cut.copies[1] && cut.problem.arithmetic() != Arithmetic::Split;
    [cut.problem.sums_pixels() || (cut.problem.x.transposed && !cut.copies[0]), cut.problem.w.transposed && w_in_place]
}

/// The image under the windows: as images, planes, lines, pixels and channels, or without depth with groups and images first.
pub(crate) fn image(Cut { problem, .. }: &Cut, x: Matrix, image_strides: [u64; 3]) -> Option<MapSource<5>> {
    let (window, [group, pixel, channel]) = (problem.window?, x.strides());
    let ([depth, height, width], [image, plane, line]) = (window.input, image_strides.map(|stride| stride as usize));
    let (shape, strides) = match window.has_depth() {
        true => ([window.images, depth, height, width, window.channels], [image, plane, line, pixel, channel]),
        false => ([problem.batch, window.images, height, width, window.channels], [group, image, line, pixel, channel]),
    };
    // The step along an axis of one cell may be anything, but TMA checks it.
    let strides = std::array::from_fn(|axis| if shape[axis] == 1 && axis < 4 { 8 } else { strides[axis] });
    let round_to_tf32 = problem.arithmetic() == Arithmetic::Tf32;
    Some(MapSource { address: x.base, dtype: problem.dtype, shape, strides, round_to_tf32 })
}

/// X and W as the kernel reads them.
pub(crate) fn tensors(cut @ Cut { problem, .. }: &Cut, x: Matrix, w: Matrix) -> [Tensor; 2] {
    let [x_transposed, w_transposed] = k_outermost(cut);
    [
        Tensor::new(x, problem.dtype, [problem.batch, problem.m, problem.k], x_transposed),
        Tensor::new(w, problem.dtype, [problem.batch, problem.n, problem.k], w_transposed),
    ]
}

/// Whether the operands that are neither copied nor split have aligned rows.
pub(crate) fn can_read(cut: &Cut, operands: &Addresses) -> bool {
    let [x, w] = tensors(cut, operands.x, operands.w);
    let x_is_aligned =
        image(cut, operands.x, operands.image_strides).map_or_else(|| x.has_aligned_rows(), |image| image.fits());
    // Groups have no axis in a map with depth.
    let piece = (PIECE_BYTES / cut.problem.dtype.size_bytes()) as u64;
    let x_is_aligned = x_is_aligned && operands.x.batch_stride.is_multiple_of(piece);
    (cut.copies[0] || x_is_aligned) && (cut.copies[1] || cut.split_layout().is_some() || w.has_aligned_rows())
}
