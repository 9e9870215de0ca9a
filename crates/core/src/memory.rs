//! Untyped memory on either device, and copies between devices.

use std::alloc;

use crate::device::{AnyDevice, Device, Place};
use crate::element::{DType, Element};
use crate::error::{Error, Result, invalid};
use crate::layout::{Dims, element_count};
use crate::operand::check_place;
use crate::view::{RawView, View, ViewMut};

/// A cache line and an AVX-512 vector. GPU allocations are aligned to 256 bytes.
const HOST_ALIGNMENT: usize = 64;

/// Zero-initialised bytes on a device. On a GPU they are freed after the work that is queued at the drop.
#[derive(Debug)]
pub struct Memory {
    device: AnyDevice,
    /// What the allocator returned; 0 if nothing was allocated.
    allocation: u64,
    bytes: usize,
}

/// Aligning by hand keeps the system's lazily zeroed pages, which an aligned request would fill at once.
fn host_layout(bytes: usize) -> Option<alloc::Layout> {
    alloc::Layout::array::<u8>(bytes.checked_add(HOST_ALIGNMENT)?).ok()
}

impl Memory {
    /// Allocates `bytes` zeros.
    pub fn zeroed(device: &impl Device, bytes: usize) -> Result<Self> {
        let device = device.to_any();
        let allocation = match &device {
            _ if bytes == 0 => 0,
            AnyDevice::Cpu(_) => host_layout(bytes)
                // SAFETY: the layout's size is not zero.
                .map(|layout| unsafe { alloc::alloc_zeroed(layout) }.expose_provenance() as u64)
                .filter(|&address| address != 0)
                .ok_or_else(|| Error::OutOfMemory { bytes, device: "the host".into() })?,
            AnyDevice::Gpu(gpu) => gpu.allocate(bytes)?,
        };
        let memory = Self { device, allocation, bytes };
        if let AnyDevice::Gpu(gpu) = &memory.device {
            // SAFETY: the bytes were just allocated on this stream.
            unsafe { gpu.fill(memory.address(), 0, bytes) }?;
        }
        Ok(memory)
    }

    /// A copy of `values` on `device`.
    pub fn from_slice<T: Element>(device: &impl Device, values: &[T]) -> Result<Self> {
        let mut memory = Self::zeroed(device, size_of_val(values))?;
        copy(device, values.into(), memory.view_mut().reinterpret(T::DTYPE)?)?;
        Ok(memory)
    }

    /// The address of the first byte, aligned to 64 bytes on the host and 256 on a GPU.
    pub fn address(&self) -> u64 {
        self.allocation.max(1).next_multiple_of(HOST_ALIGNMENT as u64)
    }

    /// The size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The device that holds the memory.
    pub fn device(&self) -> &AnyDevice {
        &self.device
    }

    pub(crate) fn raw_view(&self, dtype: DType) -> RawView {
        RawView::flat(self.device.place(), self.address(), dtype, self.bytes / dtype.size_bytes())
    }

    /// The bytes, to read.
    pub fn view(&self) -> View<'_> {
        View::new(self.raw_view(DType::U8))
    }

    /// The bytes, to write.
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::new(self.raw_view(DType::U8))
    }

    fn host_pointer<T>(&self) -> *mut T {
        assert!(self.device.place() == Place::Host, "the memory is on a GPU");
        std::ptr::with_exposed_provenance_mut(self.address() as usize)
    }

    /// The memory as elements. Panics if it is on a GPU.
    pub fn host<T: Element>(&self) -> &[T] {
        // SAFETY: the allocation is aligned, initialised and borrowed with `self`; all bit patterns are valid.
        unsafe { std::slice::from_raw_parts(self.host_pointer(), self.bytes / size_of::<T>()) }
    }

    /// The memory as elements, to write. Panics if it is on a GPU.
    pub fn host_mut<T: Element>(&mut self) -> &mut [T] {
        // SAFETY: as in `host`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.host_pointer(), self.bytes / size_of::<T>()) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match (&self.device, host_layout(self.bytes)) {
            _ if self.allocation == 0 => {}
            // SAFETY: `zeroed` allocated this address with this layout, and no borrow of it is left.
            (AnyDevice::Cpu(_), Some(layout)) => unsafe {
                alloc::dealloc(std::ptr::with_exposed_provenance_mut(self.allocation as usize), layout)
            },
            (AnyDevice::Cpu(_), None) => {}
            // SAFETY: `zeroed` allocated this address on this stream, and no borrow of it is left.
            (AnyDevice::Gpu(gpu), _) => unsafe { gpu.free(self.allocation) },
        }
    }
}

/// Copies between contiguous views of one type and length, each on `device` or on the host.
///
/// A copy that involves the host has finished on return; one within a GPU is only queued.
pub fn copy(device: &impl Device, source: View<'_>, target: ViewMut<'_>) -> Result<()> {
    let (source, target) = (source.raw, target.raw);
    let (len, target_len) = (source.contiguous_len()?, target.contiguous_len()?);
    if (len, source.dtype) != (target_len, target.dtype) {
        let found = format_args!("{len} elements of {}", source.dtype);
        return Err(invalid("the source", found, format_args!("{target_len} of {}, like the target", target.dtype)));
    }
    let bytes = len * source.dtype.size_bytes();
    transfer(device, [source, target], Rows { count: 1, bytes, pitches: [bytes; 2] })
}

/// The same between views of `shape` whose rows are contiguous and evenly spaced.
pub fn copy_rows(device: &impl Device, shape: &[usize], source: View<'_>, target: ViewMut<'_>) -> Result<()> {
    let (source, target) = (source.raw, target.raw);
    if source.dtype != target.dtype {
        return Err(invalid("the source", source.dtype, format_args!("{}, like the target", target.dtype)));
    }
    let (&len, outer) = shape.split_last().unwrap_or((&1, &[]));
    let (count, size) = (element_count("the shape", outer)?, source.dtype.size_bytes());
    let pitch = |name, view: RawView| {
        let is_shaped = view.layout.shape() == shape || view.layout.shape().len() == 1;
        match view.layout.strides_as(&[count, len]).filter(|_| is_shaped) {
            Some([pitch, step]) if (step == 1 || len == 1) && (pitch >= len || count == 1) => Ok(pitch.max(len) * size),
            _ => Err(invalid(name, view.layout, format_args!("{} in row-major order", Dims(shape)))),
        }
    };
    let pitches = [pitch("the source", source)?, pitch("the target", target)?];
    transfer(device, [source, target], Rows { count, bytes: len * size, pitches })
}

/// What a copy moves, with the bytes from row to row in the source and in the target.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
    pub(crate) pitches: [usize; 2],
}

/// `rows` lie within both views, and the target is borrowed exclusively.
fn transfer(device: &impl Device, [source, target]: [RawView; 2], rows: Rows) -> Result<()> {
    for (name, place) in [("the source", source.place), ("the target", target.place)] {
        if place != Place::Host {
            check_place(name, place, device.place())?;
        }
    }
    if let Some(gpu) = device.as_gpu().filter(|_| (source.place, target.place) != (Place::Host, Place::Host)) {
        // SAFETY: both views are valid for the rows where they say, and do not overlap.
        return unsafe { gpu.copy(&source, &target, rows) };
    }
    for row in 0..rows.count {
        let from = std::ptr::with_exposed_provenance::<u8>(source.address as usize + row * rows.pitches[0]);
        let to = std::ptr::with_exposed_provenance_mut(target.address as usize + row * rows.pitches[1]);
        // SAFETY: both views are valid for the rows on the host, and do not overlap.
        unsafe { from.copy_to_nonoverlapping(to, rows.bytes) };
    }
    Ok(())
}

/// Sets every byte of a contiguous view on `device`.
pub fn fill_bytes(device: &impl Device, target: ViewMut<'_>, byte: u8) -> Result<()> {
    let target = target.raw;
    check_place("the target", target.place, device.place())?;
    let bytes = target.contiguous_len()? * target.dtype.size_bytes();
    match device.as_gpu() {
        // SAFETY: the view is valid for `bytes` on this stream and borrowed exclusively.
        Some(gpu) => unsafe { gpu.fill(target.address, byte, bytes) },
        None => {
            // SAFETY: the view is valid for `bytes` on the host and borrowed exclusively.
            unsafe { std::ptr::with_exposed_provenance_mut::<u8>(target.address as usize).write_bytes(byte, bytes) };
            Ok(())
        }
    }
}
