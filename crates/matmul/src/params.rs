//! The kernel parameters that `product.cuh` mirrors.
#![forbid(unsafe_code)]

use purlin_core::DType;

use crate::epilogue::Epilogue;

/// No tile has more columns. Kernels read a bias or scales in whole tiles, so those are padded by this much.
pub const MAX_TILE_COLUMNS: usize = 256;

/// The sizes of a product, and how it is cut into tiles and slices of K.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
#[expect(missing_docs, reason = "product.cuh explains the fields")]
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

    /// Whether columns are adjacent, and each group of `count` of them starts at a multiple of its size.
    pub fn has_vectors(&self, count: usize, dtype: DType) -> bool {
        let [batch, row, column] = self.strides;
        column == 1
            && (batch | row).is_multiple_of(count as u64)
            && self.address.is_multiple_of((count * dtype.size_bytes()) as u64)
    }
}

/// Where sums go, and what happens to them on the way.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Destination {
    y: Matrix,
    residual: Matrix,
    epilogue: Epilogue,
    alpha: f32,
    beta: f32,
    dtype: DType,
    has_quads: u32,
}

const _: () = assert!(size_of::<Shape>() == 32 && size_of::<Matrix>() == 32 && size_of::<Destination>() == 112);

impl Destination {
    /// `y = finish(alpha * sum + bias)`. `residual` is the epilogue's, with its multiplier.
    pub fn new(y: Matrix, dtype: DType, alpha: f32, epilogue: Epilogue, residual: Option<(Matrix, f32)>) -> Self {
        let has_quads = y.has_vectors(4, dtype) && residual.is_none_or(|(residual, _)| residual.has_vectors(4, dtype));
        let (residual, beta) = residual.unwrap_or_default();
        Self { y, residual, epilogue, alpha, beta, dtype, has_quads: has_quads.into() }
    }

    /// Y and its type, unless a residual has to be read.
    pub fn without_residual(&self) -> Option<(Matrix, DType)> {
        (self.residual.address == 0).then_some((self.y, self.dtype))
    }
}
