//! Where the operands of one run are, and what their strides allow.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_layer::Activation;
use purlin_layer::internal::{Epilogue, ResidualOrder};
use purlin_layout::Side;

use crate::mirrored::product::{Access, Destination, Matrix};
use crate::mirrored::split::SplitWeights;

/// No tile has more columns. Kernels read a bias or scales in whole tiles, so those are padded by this much.
pub const MAX_TILE_COLUMNS: usize = 256;

/// The operands of one run.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    /// For windows, the strides are those of groups, of the pixels of a line, and of channels.
    pub x: Matrix,
    /// For windows, the strides of images, planes and lines.
    pub image_strides: [u64; 3],
    pub w: Matrix,
    /// Where K is the pixels, the extra step of W after each image.
    pub w_image_skip: u64,
    /// The split form of `w`, if that is packed and has one.
    pub split: SplitWeights,
    pub to: Destination,
}

impl Matrix {
    /// The steps of batch, row and column count elements. The first is 0 if one matrix serves the whole batch.
    pub fn new(base: u64, strides: [usize; 3]) -> Self {
        let [batch_stride, row_stride, column_stride] = strides.map(|stride| stride as u64);
        Self { base, batch_stride, row_stride, column_stride }
    }

    pub fn strides(&self) -> [usize; 3] {
        [self.batch_stride, self.row_stride, self.column_stride].map(|stride| stride as usize)
    }

    /// `matrices` matrices of `rows` rows that are `pitch` elements apart.
    pub fn pitched(address: u64, matrices: usize, rows: usize, pitch: usize) -> Self {
        Self::new(address, [if matrices == 1 { 0 } else { rows * pitch }, pitch, 1])
    }

    /// The same memory, with rows and columns exchanged.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    /// As a side of a copy.
    pub fn side(&self, dtype: DType) -> Side<3> {
        Side { address: self.base, strides: self.strides(), dtype }
    }

    /// Whether columns are adjacent, and each group of `count` of them starts at a multiple of its size.
    pub fn has_vectors(&self, count: usize, dtype: DType) -> bool {
        self.column_stride == 1
            && (self.batch_stride | self.row_stride).is_multiple_of(count as u64)
            && self.base.is_multiple_of((count * dtype.size_bytes()) as u64)
    }
}

/// What L2 reads and writes at a time.
pub(crate) const SECTOR_BYTES: usize = 32;
/// The most that a lane loads or stores at a time.
pub(crate) const PIECE_BYTES: usize = 16;

impl Destination {
    /// Plain sums, written as `dtype`.
    pub fn new(y: Matrix, dtype: DType) -> Self {
        Self { y, alpha: 1.0, dtype, ..Self::default() }.with_access()
    }

    /// Scales the sums by `alpha`, and finishes them. `bias` has its step between batches, and `residual` its multiplier.
    #[must_use]
    pub fn finished(
        self,
        alpha: f32,
        bias: Option<(u64, usize)>,
        activation: Activation,
        residual: Option<(Matrix, f32, ResidualOrder)>,
    ) -> Self {
        let epilogue =
            Epilogue::new(bias.map(|bias| bias.0), activation, residual.map(|(matrix, _, order)| (matrix.base, order)));
        let (residual, beta) = residual.map(|(matrix, beta, _)| (matrix, beta)).unwrap_or_default();
        Self { alpha, beta, residual, epilogue, bias_batch_stride: bias.map_or(0, |bias| bias.1 as u32), ..self }
            .with_access()
    }

    /// Makes each two columns of sums one output: the first's activation times the second. It follows `finished`.
    #[must_use]
    pub fn gated(mut self, is_gated: bool) -> Self {
        self.epilogue.is_gated = is_gated.into();
        self.with_access()
    }

    /// Makes each `rows` rows an image, with these steps between the images of Y and of the residual.
    #[must_use]
    pub fn in_images(self, rows: usize, image_strides: [usize; 2]) -> Self {
        let skip = |matrix: Matrix, stride: usize| (stride as u64).wrapping_sub(rows as u64 * matrix.row_stride);
        let y_image_skip = skip(self.y, image_strides[0]);
        let residual_image_skip = if self.has_residual() { skip(self.residual, image_strides[1]) } else { 0 };
        let image_rows = if y_image_skip | residual_image_skip == 0 { 0 } else { rows as u32 };
        Self { y_image_skip, residual_image_skip, image_rows, ..self }.with_access()
    }

    /// For the transposed product. There is no image and no gate.
    pub(crate) fn transposed(self) -> Self {
        Self { y: self.y.transposed(), residual: self.residual.transposed(), is_transposed: 1, ..self }.with_access()
    }

    fn has_residual(&self) -> bool {
        self.residual.base != 0
    }

    fn with_access(self) -> Self {
        let both = |holds: &dyn Fn(&Matrix) -> bool| holds(&self.y) && (!self.has_residual() || holds(&self.residual));
        let access = if self.image_rows == 0 && both(&|matrix| matrix.has_vectors(4, self.dtype)) {
            Access::Quads
        } else if both(&|matrix| matrix.row_stride == 1 && matrix.column_stride < 1 << 31) {
            let keeps_quads = self.image_rows.is_multiple_of(4) && self.y_image_skip.is_multiple_of(4);
            if keeps_quads && self.y.transposed().has_vectors(4, self.dtype) {
                Access::RowQuads
            } else {
                Access::AdjacentRows
            }
        } else {
            Access::Scattered
        };
        // `ragged_rows.cuh` holds the bytes between rows in 32 bits.
        let has_ragged_rows = self.image_rows == 0
            && both(&|matrix| matrix.column_stride == 1)
            && self.y.row_stride < 1 << 30
            && !self.y.has_vectors(SECTOR_BYTES / self.dtype.size_bytes(), self.dtype);
        let has_quads = matches!(access, Access::Quads);
        let has_pieces =
            has_quads && both(&|matrix| matrix.has_vectors(PIECE_BYTES / self.dtype.size_bytes(), self.dtype));
        let is_plain = has_quads && !has_ragged_rows && self.alpha == 1.0 && self.epilogue.is_none();
        let [has_ragged_rows, has_pieces, is_plain] = [has_ragged_rows, has_pieces, is_plain].map(u16::from);
        Self { access, has_ragged_rows, has_pieces, is_plain, ..self }
    }

    /// Y and its type, if it can be accessed in quads.
    pub(crate) fn quads(&self) -> Option<(Matrix, DType)> {
        matches!(self.access, Access::Quads).then_some((self.y, self.dtype))
    }

    /// The same for quads of adjacent rows, if there is no image.
    pub(crate) fn row_quads(&self) -> Option<(Matrix, DType)> {
        (matches!(self.access, Access::RowQuads) && !self.has_images()).then_some((self.y, self.dtype))
    }

    pub(crate) fn has_images(&self) -> bool {
        self.image_rows != 0
    }
}
