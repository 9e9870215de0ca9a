//! An array on a device, whose element type is known only at run time.

use purlin_core::internal::{Memory, copy, element_count, invalid, with_float};
use purlin_core::{AnyDevice, Cpu, DType, Device, Float, Result, View, ViewMut};
use purlin_io::{Changed, Source, Target, Written};

use crate::{failure, shades};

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

    /// The array on the host, and how many of its values changed in `dtype`.
    pub fn read(source: Source, dtype: DType) -> failure::Result<(Self, Changed)> {
        let mut tensor = Self::zeros(&Cpu::new(), dtype, source.shape())?;
        let changed = with_element!(dtype, T => source.read_counting(tensor.memory.host_mut::<T>())?);
        Ok((tensor, changed))
    }

    /// The array is on the host.
    pub fn write(&self, target: &Target) -> failure::Result<Written> {
        with_element!(self.dtype, T => Ok(target.write(&self.shape, self.memory.host::<T>())?))
    }

    /// How many values of this array on the host are infinite, and how many NaN.
    pub fn count_non_finite(&self) -> [usize; 2] {
        let add = |[infinite, nan]: [usize; 2], value: f64| {
            [infinite + usize::from(value.is_infinite()), nan + usize::from(value.is_nan())]
        };
        with_float!(self.dtype, T => self.memory.host::<T>().iter().map(|&value| Float::to_f64(value)).fold([0; 2], add), _ => [0; 2])
    }

    /// Whether each filter of `taps` weights, in this array on the host, sums to 1.
    pub fn keeps_brightness(&self, taps: usize) -> bool {
        with_float!(self.dtype, T => {
            let mut filters = self.memory.host::<T>().chunks(taps.max(1));
            taps > 0 && filters.all(|filter| shades::keep_brightness(filter.iter().map(|&weight| Float::to_f64(weight))))
        }, _ => false)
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
