//! An array on a device, whose element type is known only at run time.

use purlin_core::internal::{Memory, copy, element_count, invalid, with_float};
use purlin_core::{AnyDevice, Cpu, DType, Device, Result, View, ViewMut};
use purlin_io::{Source, Target, Written};

use crate::failure;

/// Evaluates `$body` with `$T` as the type of a float or of the 16-bit words that hold packed data.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_float!($dtype, $T => $body, _ => match $dtype {
            DType::U16 => {
                type $T = u16;
                $body
            }
            other => return Err(invalid("dtype", other, "a floating-point type or u16").into()),
        })
    };
}

/// The size of such an array, or `usize::MAX` if that is less.
pub fn bytes(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size_bytes(), |bytes, &size| bytes.saturating_mul(size))
}

#[derive(Debug)]
pub struct Tensor {
    memory: Memory,
    dtype: DType,
    shape: Vec<usize>,
}

impl Tensor {
    pub fn zeros(device: &impl Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = element_count("the shape", shape)? * dtype.size_bytes();
        Ok(Self { memory: Memory::zeroed(device, bytes)?, dtype, shape: shape.into() })
    }

    /// The array on the host, and how many of its finite values became infinite in `dtype`.
    pub fn read(source: Source, dtype: DType) -> failure::Result<(Self, usize)> {
        let mut tensor = Self::zeros(&Cpu::new(), dtype, source.shape())?;
        let overflowed = with_element!(dtype, T => source.read_into(tensor.memory.host_mut::<T>())?);
        Ok((tensor, overflowed))
    }

    pub fn write(self, target: &Target) -> failure::Result<Written> {
        let host = self.moved_to(&Cpu::new().to_any())?;
        with_element!(host.dtype, T => Ok(target.write(&host.shape, host.memory.host::<T>())?))
    }

    /// Moves between the host and the one GPU that a command uses. Nothing is copied if it is there already.
    pub fn moved_to(self, device: &AnyDevice) -> Result<Self> {
        let ((Some(gpu), None) | (None, Some(gpu))) = (self.memory.device().as_gpu(), device.as_gpu()) else {
            return Ok(self);
        };
        let mut moved = Self::zeros(device, self.dtype, &self.shape)?;
        copy(gpu, self.memory.view(), moved.memory.view_mut())?;
        Ok(moved)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// All elements as a flat view, which fits any operand of that size.
    pub fn view(&self) -> View<'_> {
        self.memory.view().reinterpret(self.dtype).expect(WHOLE_ELEMENTS)
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        self.memory.view_mut().reinterpret(self.dtype).expect(WHOLE_ELEMENTS)
    }
}

const WHOLE_ELEMENTS: &str = "the memory is aligned, and was sized for whole elements";
