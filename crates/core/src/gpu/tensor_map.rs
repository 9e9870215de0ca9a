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
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

/// A tensor for TMA. Axes go from the outermost in, and strides count elements.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "the names say it")]
pub struct MapSource<const RANK: usize> {
    pub address: u64,
    pub dtype: DType,
    pub shape: [usize; RANK],
    pub strides: [usize; RANK],
    /// Loads round f32 to tf32, which the tensor cores would truncate.
    pub round_to_tf32: bool,
}

impl<const RANK: usize> MapSource<RANK> {
    /// Whether TMA can address it.
    pub fn fits(&self) -> bool {
        let stride_fits = |stride: &usize| {
            stride.checked_mul(self.dtype.size_bytes()).is_some_and(|bytes| bytes % 16 == 0 && (bytes as u64) < 1 << 40)
        };
        self.address.is_multiple_of(16)
            && self.shape.iter().all(|size| (1..=i32::MAX as usize).contains(size))
            && self.strides[RANK - 1] == 1
            && self.strides[..RANK - 1].iter().all(stride_fits)
    }

    fn word(&self) -> sys::CUtensorMapDataType {
        use sys::CUtensorMapDataType::*;
        match self.dtype.size_bytes() {
            1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            4 if self.round_to_tf32 => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        }
    }

    /// Sizes and steps in bytes, from the innermost axis out.
    fn sizes_and_steps(&self) -> [[u64; RANK]; 2] {
        [self.shape, self.strides.map(|stride| stride * self.dtype.size_bytes())]
            .map(|axes| reversed(axes).map(|size| size as u64))
    }
}

fn reversed<T, const RANK: usize>(mut axes: [T; RANK]) -> [T; RANK] {
    axes.reverse();
    axes
}

/// How a convolution's windows move over an image. Triples are for planes, rows and columns.
#[derive(Debug, Clone, Copy)]
pub struct WindowWalk {
    /// Where the first window starts, and how far past the last cell the last one does.
    pub corners: [[isize; 3]; 2],
    /// The step between windows.
    pub stride: [usize; 3],
    /// How many windows one load takes.
    pub pixels: usize,
    /// If not, the source's first axis has one cell, and its second is the images.
    pub has_five_axes: bool,
}

impl TensorMap {
    /// Describes `tile`-shaped pieces of a tensor. Loads give zeros outside the tensor, and stores skip what is
    /// outside. Only the host does any work.
    pub fn tiled<const RANK: usize>(
        gpu: &Gpu,
        source: &MapSource<RANK>,
        tile: [u32; RANK],
        swizzle: Swizzle,
    ) -> Result<Self> {
        use sys::CUtensorMapSwizzle::*;
        let [sizes, steps] = source.sizes_and_steps();
        let swizzle = match swizzle {
            Swizzle::None => CU_TENSOR_MAP_SWIZZLE_NONE,
            Swizzle::Bytes64 => CU_TENSOR_MAP_SWIZZLE_64B,
            Swizzle::Bytes128 => CU_TENSOR_MAP_SWIZZLE_128B,
        };
        // SAFETY: every array has the length that `RANK` asks for, and the address is only recorded.
        Self::encode(gpu, |map| unsafe {
            sys::cuTensorMapEncodeTiled(
                map,
                source.word(),
                RANK as u32,
                std::ptr::without_provenance_mut(source.address as usize),
                sizes.as_ptr(),
                steps[1..].as_ptr(),
                reversed(tile).as_ptr(),
                [1; RANK].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })
    }

    /// Describes 128 bytes of channels under one tap of consecutive windows, swizzled as [`Swizzle::Bytes128`].
    /// The axes are images, planes, lines, pixels and channels.
    pub fn windows(gpu: &Gpu, source: &MapSource<5>, walk: &WindowWalk) -> Result<Self> {
        let [sizes, steps] = source.sizes_and_steps();
        let [first, last] = walk.corners.map(|corner| reversed(corner).map(|cells| cells as i32));
        let [deep, down, across] = walk.stride.map(|cells| cells as u32);
        // SAFETY: every array is long enough for five axes, and the address is only recorded.
        let mut map = Self::encode(gpu, |map| unsafe {
            sys::cuTensorMapEncodeIm2col(
                map,
                source.word(),
                if walk.has_five_axes { 5 } else { 4 },
                std::ptr::without_provenance_mut(source.address as usize),
                sizes.as_ptr(),
                steps[1..].as_ptr(),
                first.as_ptr(),
                last.as_ptr(),
                (128 / source.dtype.size_bytes()) as u32,
                walk.pixels as u32,
                [1, across, down, deep, 1].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        })?;
        // Drivers up to CUDA 13.1 set a bit that is safe only for tensors of 128 KiB or more. CUTLASS clears it too.
        if sizes.iter().zip(steps).map(|(size, step)| size.saturating_sub(1) * step).sum::<u64>() < 128 << 10 {
            map.0[1] &= !(1 << 21);
        }
        Ok(map)
    }

    fn encode(gpu: &Gpu, write: impl FnOnce(*mut sys::CUtensorMap) -> sys::CUresult) -> Result<Self> {
        gpu.enter()?;
        let mut map = std::mem::MaybeUninit::<sys::CUtensorMap>::zeroed();
        check("describe a tensor", write(map.as_mut_ptr()))?;
        // SAFETY: the map is plain words, which were zeroed and then written by the driver.
        Ok(Self(unsafe { map.assume_init() }.opaque))
    }
}
