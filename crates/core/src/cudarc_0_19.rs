//! Working beside cudarc 0.19: sharing its stream, and lending its buffers without a copy.
//!
//! Runs can be captured in a CUDA graph on that stream. The graph holds bare addresses, which cudarc does not track: the
//! plan and every operand must outlive its launches, and the plan must not be tuned in between.
//!
//! ```no_run
//! use purlin_core::{View, cudarc_0_19};
//!
//! let stream = cudarc::driver::CudaContext::new(0)?.default_stream();
//! let gpu = cudarc_0_19::gpu(stream.clone())?;
//! let slice = stream.alloc_zeros::<f32>(1024)?;
//! let lent = cudarc_0_19::lend(&gpu, &slice)?;
//! assert_eq!(View::from(&lent).len(), 1024);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, SyncOnDrop};

use crate::element::Element;
use crate::error::{Result, invalid};
use crate::gpu::{Gpu, place_of};
use crate::operand::check_place;
use crate::view::{RawView, View, ViewMut};

/// The handle of the per-thread stream, which is another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// A [`Gpu`] that queues its work on `stream`. The per-thread stream is refused.
pub fn gpu(stream: Arc<CudaStream>) -> Result<Gpu> {
    if stream.cu_stream().addr() == PER_THREAD_STREAM {
        return Err(invalid("the stream", "the per-thread stream", "one that is the same on every thread"));
    }
    Gpu::on_stream(stream)
}

/// Like [`gpu`], but takes the per-thread stream too.
///
/// # Safety
/// With the per-thread stream, the GPU and all that is made from it are used and dropped on one thread, or the
/// caller orders the threads' streams.
pub unsafe fn gpu_unchecked(stream: Arc<CudaStream>) -> Result<Gpu> {
    Gpu::on_stream(stream)
}

/// The stream on which `gpu` queues its work.
pub fn stream(gpu: &Gpu) -> &Arc<CudaStream> {
    gpu.stream()
}

/// A cudarc buffer that is lent for reading. A reference to it converts into a [`View`].
///
/// Dropping it tells cudarc's event tracking of the work that was queued meanwhile.
#[derive(Debug)]
pub struct Lent<'a> {
    raw: RawView,
    _record_use: SyncOnDrop<'a>,
}

/// A cudarc buffer that is lent for writing. A mutable reference to it converts into a [`ViewMut`].
#[derive(Debug)]
pub struct LentMut<'a>(Lent<'a>);

impl<'a> Lent<'a> {
    fn new<T: Element>(gpu: &Gpu, len: usize, (address, record_use): (u64, SyncOnDrop<'a>)) -> Self {
        Self { raw: RawView::flat(gpu.stream_place(), address, T::DTYPE, len), _record_use: record_use }
    }
}

/// cudarc frees a buffer in the order of its own stream, and would not wait for work on ours.
fn check_owner(gpu: &Gpu, owner: &CudaStream) -> Result<()> {
    check_place("the cudarc buffer", place_of(owner), gpu.stream_place())
}

/// Lends a buffer of `gpu`'s stream for reading.
pub fn lend<'a, T: Element>(gpu: &'a Gpu, slice: &'a CudaSlice<T>) -> Result<Lent<'a>> {
    check_owner(gpu, slice.stream())?;
    Ok(Lent::new::<T>(gpu, slice.len(), slice.device_ptr(gpu.stream())))
}

/// Lends a buffer of `gpu`'s stream for writing.
pub fn lend_mut<'a, T: Element>(gpu: &'a Gpu, slice: &'a mut CudaSlice<T>) -> Result<LentMut<'a>> {
    check_owner(gpu, slice.stream())?;
    Ok(LentMut(Lent::new::<T>(gpu, slice.len(), slice.device_ptr_mut(gpu.stream()))))
}

/// Lends part of a buffer of `gpu`'s stream for reading.
pub fn lend_view<'a, T: Element>(gpu: &'a Gpu, view: &'a CudaView<'_, T>) -> Result<Lent<'a>> {
    check_owner(gpu, cudarc::driver::DeviceSlice::stream(view))?;
    Ok(Lent::new::<T>(gpu, view.len(), view.device_ptr(gpu.stream())))
}

/// Lends part of a buffer of `gpu`'s stream for writing.
pub fn lend_view_mut<'a, T: Element>(gpu: &'a Gpu, view: &'a mut CudaViewMut<'_, T>) -> Result<LentMut<'a>> {
    check_owner(gpu, cudarc::driver::DeviceSlice::stream(view))?;
    Ok(LentMut(Lent::new::<T>(gpu, view.len(), view.device_ptr_mut(gpu.stream()))))
}

impl<'a> From<&'a Lent<'_>> for View<'a> {
    fn from(lent: &'a Lent<'_>) -> Self {
        Self::new(lent.raw)
    }
}

impl<'a> From<&'a LentMut<'_>> for View<'a> {
    fn from(lent: &'a LentMut<'_>) -> Self {
        Self::new(lent.0.raw)
    }
}

impl<'a> From<&'a mut LentMut<'_>> for ViewMut<'a> {
    fn from(lent: &'a mut LentMut<'_>) -> Self {
        Self::new(lent.0.raw)
    }
}
