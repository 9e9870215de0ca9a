//! Descriptors for Hopper's tensor memory accelerator (TMA).

use cudarc::driver::sys;

use super::Gpu;
use super::driver::check;
use crate::element::DType;
use crate::error::Result;

/// How a tile's rows are permuted in shared memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Swizzle {
    /// Plain rows.
    None,
    /// Rows of 64 bytes, whose 16-byte chunks are XORed with half the row number.
    Bytes64,
    /// Rows of 128 bytes, whose 16-byte chunks are XORed with the row number.
    Bytes128,
}

/// A `CUtensorMap` with one alignment under all bindings. `TensorMap` in `tma.cuh` mirrors it.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

impl TensorMap {
    /// Whether TMA can address this tensor, given as for [`Self::tiled`].
    pub fn fits<const RANK: usize>(address: u64, dtype: DType, shape: [usize; RANK], strides: [usize; RANK]) -> bool {
        let stride_fits = |stride: &usize| {
            stride.checked_mul(dtype.size_bytes()).is_some_and(|bytes| bytes % 16 == 0 && (bytes as u64) < 1 << 40)
        };
        address.is_multiple_of(16)
            && shape.iter().all(|size| (1..=i32::MAX as usize).contains(size))
            && strides[RANK - 1] == 1
            && strides[..RANK - 1].iter().all(stride_fits)
    }

    /// Describes `tile`-shaped pieces of a tensor. Axes go from the outermost in, and strides count elements.
    /// Loads give zeros outside the tensor, and stores skip what is outside. Only the host does any work.
    pub fn tiled<const RANK: usize>(
        gpu: &Gpu,
        address: u64,
        dtype: DType,
        shape: [usize; RANK],
        strides: [usize; RANK],
        tile: [u32; RANK],
        swizzle: Swizzle,
    ) -> Result<Self> {
        use sys::CUtensorMapDataType::*;
        let word = match dtype.size_bytes() {
            1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        };
        Self::encode(gpu, address, word, shape, strides.map(|stride| stride * dtype.size_bytes()), tile, swizzle)
    }

    /// Like [`Self::tiled`] for f32, which loads round to tf32. The tensor cores would truncate it.
    pub fn tiled_as_tf32<const RANK: usize>(
        gpu: &Gpu,
        address: u64,
        shape: [usize; RANK],
        strides: [usize; RANK],
        tile: [u32; RANK],
        swizzle: Swizzle,
    ) -> Result<Self> {
        let word = sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
        Self::encode(gpu, address, word, shape, strides.map(|stride| stride * size_of::<f32>()), tile, swizzle)
    }

    fn encode<const RANK: usize>(
        gpu: &Gpu,
        address: u64,
        word: sys::CUtensorMapDataType,
        shape: [usize; RANK],
        strides_bytes: [usize; RANK],
        tile: [u32; RANK],
        swizzle: Swizzle,
    ) -> Result<Self> {
        use sys::CUtensorMapSwizzle::*;
        gpu.enter()?;
        let inner_first = |axis: usize| RANK - 1 - axis;
        let sizes: [u64; RANK] = std::array::from_fn(|axis| shape[inner_first(axis)] as u64);
        let steps: [u64; RANK] = std::array::from_fn(|axis| strides_bytes[inner_first(axis)] as u64);
        let tile: [u32; RANK] = std::array::from_fn(|axis| tile[inner_first(axis)]);
        let swizzle = match swizzle {
            Swizzle::None => CU_TENSOR_MAP_SWIZZLE_NONE,
            Swizzle::Bytes64 => CU_TENSOR_MAP_SWIZZLE_64B,
            Swizzle::Bytes128 => CU_TENSOR_MAP_SWIZZLE_128B,
        };
        let mut map = std::mem::MaybeUninit::<sys::CUtensorMap>::zeroed();
        // SAFETY: every array has the length that `RANK` asks for, and the address is only recorded.
        check("describe a tensor", unsafe {
            sys::cuTensorMapEncodeTiled(
                map.as_mut_ptr(),
                word,
                RANK as u32,
                std::ptr::without_provenance_mut(address as usize),
                sizes.as_ptr(),
                steps[1..].as_ptr(),
                tile.as_ptr(),
                [1; RANK].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })?;
        // SAFETY: the map is plain words, which were zeroed and then written by the driver.
        Ok(Self(unsafe { map.assume_init() }.opaque))
    }
}
