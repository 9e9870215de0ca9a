//! Launches `rearrange.cu`, which copies matrices between layouts and types.

use purlin_core::internal::{Fatbin, Kernel, Launch, MAX_GRID_X, fatbin};
use purlin_core::{DType, Gpu, Result};

use crate::params::Matrix;

static FATBIN: Fatbin = fatbin!("rearrange");
const TILE: usize = 64;

/// The source or the target of a copy.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Side {
    address: u64,
    batch_stride: u64,
    strides: [u64; 4],
    dtype: DType,
    along_rows: u32,
}

impl Side {
    /// One matrix whose rows and columns are each an outer and an inner axis, with these four strides.
    pub fn nested(address: u64, strides: [usize; 4], dtype: DType) -> Self {
        let along_rows = u32::from(strides[0].min(strides[1]) < strides[3]);
        Self { address, batch_stride: 0, strides: strides.map(|stride| stride as u64), dtype, along_rows }
    }

    /// Plain matrices, for a copy whose outer axes have size 1.
    pub fn plain(matrix: Matrix, dtype: DType) -> Self {
        let [batch_stride, row, column] = matrix.strides;
        Self {
            address: matrix.address,
            batch_stride,
            strides: [0, row, 0, column],
            dtype,
            along_rows: (row < column).into(),
        }
    }
}

#[derive(Debug)]
#[repr(C)]
struct Params {
    source: Side,
    target: Side,
    /// Rows and columns, and the sizes of their inner axes.
    sizes: [u32; 4],
    tiles_down: u32,
    tiles_across: u32,
    tiles: u64,
}

const _: () = assert!(size_of::<Params>() == 144);

/// The loaded kernel.
#[derive(Debug)]
pub struct Rearrange(Kernel<Params>);

impl Rearrange {
    /// Loads the kernel.
    pub fn load(gpu: &Gpu) -> Result<Self> {
        Kernel::load(gpu, &FATBIN, "rearrange", 0).map(Self)
    }

    /// Queues a copy of `matrices` matrices. `sizes` are the outer and inner axis of the rows, then of the columns.
    ///
    /// # Safety
    /// Rows and columns each number less than 2^31. Both sides are valid memory of this stream at these sizes, and of
    /// floating-point types; the target may be written, and overlaps neither itself nor the source.
    pub unsafe fn launch(&self, source: Side, target: Side, matrices: usize, sizes: [usize; 4]) -> Result<()> {
        let (rows, columns) = (sizes[0] * sizes[1], sizes[2] * sizes[3]);
        let (down, across) = (rows.div_ceil(TILE), columns.div_ceil(TILE));
        let tiles = (matrices * down * across) as u64;
        let sizes = [rows, columns, sizes[1], sizes[3]].map(|size| size as u32);
        let params = Params { source, target, sizes, tiles_down: down as u32, tiles_across: across as u32, tiles };
        // SAFETY: the caller's promise; the kernel waits first, and strides over the tiles.
        unsafe { self.0.launch(&Launch::linear(tiles.min(MAX_GRID_X.into()) as u32, 256), &params) }
    }
}
