//! What the CPU and a GPU have in common.

use crate::buffer::Buffer;
use crate::cpu::Cpu;
use crate::element::Element;
use crate::error::Result;
use crate::gpu::Gpu;

pub(crate) use sealed::Place;

mod sealed {
    /// Where memory is, and on a GPU which stream orders its use.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Place {
        Host,
        Stream { context: usize, stream: usize },
    }

    pub trait Sealed {}
}

/// Somewhere to hold memory and run kernels: [`Cpu`], [`Gpu`] or [`AnyDevice`]. Sealed. Clones are cheap.
pub trait Device: sealed::Sealed + Clone + Send + Sync {
    /// This device, with its kind as a run-time value.
    fn to_any(&self) -> AnyDevice;

    /// The GPU, if this is one.
    fn as_gpu(&self) -> Option<&Gpu>;

    #[doc(hidden)]
    fn place(&self) -> Place {
        self.as_gpu().map_or(Place::Host, Gpu::stream_place)
    }

    /// A buffer of `len` zeros.
    fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::zeros(self, len)
    }

    /// A buffer that holds a copy of `values`.
    fn upload<T: Element>(&self, values: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.zeros(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Waits for all work that is queued, and reports a failure in it. The CPU queues nothing.
    fn synchronize(&self) -> Result<()> {
        self.as_gpu().map_or(Ok(()), Gpu::wait)
    }
}

/// A device whose kind is chosen at run time.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum AnyDevice {
    /// The processor.
    Cpu(Cpu),
    /// One stream of an NVIDIA GPU.
    Gpu(Gpu),
}

/// A device as our own crates match it, so that a new kind cannot be overlooked.
#[derive(Debug, Clone, Copy)]
pub enum Kind<'a> {
    /// The processor.
    Cpu(&'a Cpu),
    /// One stream of an NVIDIA GPU.
    Gpu(&'a Gpu),
}

impl AnyDevice {
    #[doc(hidden)]
    pub fn kind(&self) -> Kind<'_> {
        match self {
            Self::Cpu(cpu) => Kind::Cpu(cpu),
            Self::Gpu(gpu) => Kind::Gpu(gpu),
        }
    }

    /// The first GPU if it is usable, and otherwise the CPU. [`Gpu::new`] tells why a GPU is not usable.
    pub fn auto() -> Self {
        Gpu::new(0).map_or_else(|_| Self::Cpu(Cpu::new()), Self::Gpu)
    }
}

impl sealed::Sealed for Cpu {}
impl Device for Cpu {
    fn to_any(&self) -> AnyDevice {
        AnyDevice::Cpu(self.clone())
    }

    fn as_gpu(&self) -> Option<&Gpu> {
        None
    }
}

impl sealed::Sealed for Gpu {}
impl Device for Gpu {
    fn to_any(&self) -> AnyDevice {
        AnyDevice::Gpu(self.clone())
    }

    fn as_gpu(&self) -> Option<&Gpu> {
        Some(self)
    }
}

impl sealed::Sealed for AnyDevice {}
impl Device for AnyDevice {
    fn to_any(&self) -> AnyDevice {
        self.clone()
    }

    fn as_gpu(&self) -> Option<&Gpu> {
        match self {
            Self::Cpu(_) => None,
            Self::Gpu(gpu) => Some(gpu),
        }
    }
}
