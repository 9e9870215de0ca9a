//! Owned, typed memory on a device.

use std::marker::PhantomData;

use crate::device::Device;
use crate::element::Element;
use crate::error::{Error, Result};
use crate::layout::element_count;
use crate::memory::{Memory, copy};
use crate::view::RawView;

/// Elements on a [`Device`], from [`Device::zeros`] or [`Device::upload`].
///
/// It may be dropped while work on it is queued: the memory is freed after that work.
#[derive(Debug)]
pub struct Buffer<T> {
    memory: Memory,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    pub(crate) fn zeros(device: &impl Device, len: usize) -> Result<Self> {
        let bytes = element_count("the buffer's length", &[len])? * size_of::<T>();
        Ok(Self { memory: Memory::zeroed(device, bytes)?, element: PhantomData })
    }

    pub(crate) fn raw_view(&self) -> RawView {
        self.memory.raw_view(T::DTYPE)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.memory.bytes() / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Overwrites all elements with `values`, after the work that is queued.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        copy(&self.memory.device().clone(), values.into(), self.into())
    }

    /// Waits for the work that is queued, and copies all elements into `values`.
    pub fn read(&self, values: &mut [T]) -> Result<()> {
        copy(self.memory.device(), self.into(), values.into())
    }

    /// Waits for the work that is queued, and returns all elements.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = bytemuck::allocation::try_zeroed_vec(self.len())
            .map_err(|()| Error::OutOfMemory { bytes: self.memory.bytes(), device: "the host".into() })?;
        self.read(&mut values)?;
        Ok(values)
    }
}
