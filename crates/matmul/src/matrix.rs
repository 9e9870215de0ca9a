//! The kernel parameters that `product.cuh` mirrors.
#![forbid(unsafe_code)]

use purlin_core::DType;

use crate::Activation;
use crate::epilogue::{Epilogue, ResidualOrder};
use crate::rearrange::Side;

/// No tile has more columns. Kernels read a bias or scales in whole tiles, so those are padded by this much.
pub const MAX_TILE_COLUMNS: usize = 256;

/// The sizes of a product, and how it is cut into tiles and slices of K.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Shape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub slices: u32,
    pub slice_k: u32,
    pub tiles_m: u32,
    pub tiles_n: u32,
    pub items: u32,
}

/// A batch of matrices on a GPU.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Matrix {
    /// The address of the first element.
    pub address: u64,
    /// The steps of batch, row and column, in elements. The first is 0 if one matrix serves the whole batch.
    pub strides: [u64; 3],
}

impl Matrix {
    /// The matrices at `address`.
    pub fn new(address: u64, strides: [usize; 3]) -> Self {
        Self { address, strides: strides.map(|stride| stride as u64) }
    }

    /// `matrices` matrices of `rows` rows that are `pitch` elements apart.
    pub fn pitched(address: u64, matrices: usize, rows: usize, pitch: usize) -> Self {
        Self::new(address, [if matrices == 1 { 0 } else { rows * pitch }, pitch, 1])
    }

    /// The same memory, with rows and columns exchanged.
    #[must_use]
    pub fn transposed(self) -> Self {
        let [batch, row, column] = self.strides;
        Self { strides: [batch, column, row], ..self }
    }

    /// As a side of a copy.
    pub fn side(&self, dtype: DType) -> Side<3> {
        Side { address: self.address, strides: self.strides.map(|stride| stride as usize), dtype }
    }

    /// Whether columns are adjacent, and each group of `count` of them starts at a multiple of its size.
    pub fn has_vectors(&self, count: usize, dtype: DType) -> bool {
        let [batch, row, column] = self.strides;
        column == 1
            && (batch | row).is_multiple_of(count as u64)
            && self.address.is_multiple_of((count * dtype.size_bytes()) as u64)
    }
}

/// What L2 reads and writes at a time.
pub(crate) const SECTOR_BYTES: usize = 32;
/// The most that a lane loads or stores at a time.
pub(crate) const PIECE_BYTES: usize = 16;

/// Mirrors `Access` in `product.cuh`.
#[derive(Debug, Clone, Copy)]
#[repr(u32)]
enum Access {
    Scattered,
    Quads,
    AdjacentRows,
    RowQuads,
}

/// Where sums go, and what happens to them on the way: `y = finish(alpha * sum + bias)`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Destination {
    y: Matrix,
    residual: Matrix,
    image_skips: [u64; 2],
    epilogue: Epilogue,
    alpha: f32,
    beta: f32,
    dtype: DType,
    access: Access,
    image_rows: u32,
    bias_batch_stride: u32,
    is_transposed: u16,
    has_ragged_rows: u16,
    has_pieces: u16,
    is_plain: u16,
}

const _: () = assert!(size_of::<Shape>() == 32 && size_of::<Matrix>() == 32 && size_of::<Destination>() == 144);

impl Destination {
    /// Plain sums, written as `dtype`.
    pub fn new(y: Matrix, dtype: DType) -> Self {
        let (residual, epilogue) = (Matrix::default(), Epilogue::new(None, Activation::Identity, None));
        let (access, image_rows, bias_batch_stride) = (Access::Scattered, 0, 0);
        Self {
            y,
            residual,
            image_skips: [0; 2],
            epilogue,
            alpha: 1.0,
            beta: 0.0,
            dtype,
            access,
            image_rows,
            bias_batch_stride,
            is_transposed: 0,
            has_ragged_rows: 0,
            has_pieces: 0,
            is_plain: 0,
        }
        .with_access()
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
        let epilogue = Epilogue::new(
            bias.map(|bias| bias.0),
            activation,
            residual.map(|(matrix, _, order)| (matrix.address, order)),
        );
        let (residual, beta) = residual.map(|(matrix, beta, _)| (matrix, beta)).unwrap_or_default();
        Self { alpha, beta, residual, epilogue, bias_batch_stride: bias.map_or(0, |bias| bias.1 as u32), ..self }
            .with_access()
    }

    /// Makes each `rows` rows an image, with these steps between the images of Y and of the residual.
    #[must_use]
    pub fn in_images(self, rows: usize, image_strides: [usize; 2]) -> Self {
        let skip = |matrix: Matrix, stride: usize| (stride as u64).wrapping_sub(rows as u64 * matrix.strides[1]);
        let image_skips = [
            skip(self.y, image_strides[0]),
            if self.has_residual() { skip(self.residual, image_strides[1]) } else { 0 },
        ];
        Self { image_skips, image_rows: if image_skips == [0; 2] { 0 } else { rows as u32 }, ..self }.with_access()
    }

    /// For the transposed product. There is no image, and only the 16-bit Hopper kernels can then add a bias.
    pub(crate) fn transposed(self) -> Self {
        Self { y: self.y.transposed(), residual: self.residual.transposed(), is_transposed: 1, ..self }.with_access()
    }

    fn has_residual(&self) -> bool {
        self.residual.address != 0
    }

    fn with_access(self) -> Self {
        let both = |holds: &dyn Fn(&Matrix) -> bool| holds(&self.y) && (!self.has_residual() || holds(&self.residual));
        let access = if self.image_rows == 0 && both(&|matrix| matrix.has_vectors(4, self.dtype)) {
            Access::Quads
        } else if both(&|matrix| matrix.strides[1] == 1 && matrix.strides[2] < 1 << 31) {
            let keeps_quads = self.image_rows.is_multiple_of(4) && self.image_skips[0].is_multiple_of(4);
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
            && both(&|matrix| matrix.strides[2] == 1)
            && self.y.strides[1] < 1 << 30
            && !self.y.has_vectors(SECTOR_BYTES / self.dtype.size_bytes(), self.dtype);
        let has_quads = matches!(access, Access::Quads);
        let has_pieces = has_quads && self.y.has_vectors(PIECE_BYTES / self.dtype.size_bytes(), self.dtype);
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
