//! Working beside cudarc 0.19: sharing its stream, and lending its buffers without a copy.
//!
//! Runs can be captured in a CUDA graph on that stream, unless it is the default stream, which CUDA never captures. The
//! graph holds bare addresses, which cudarc does not track: the plan and every operand must outlive its launches, other
//! streams must wait for those by themselves, and the plan must not be tuned in between.
//!
//! ```no_run
//! use purlin_core::{View, cudarc_0_19};
//!
//! let stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
//! let gpu = cudarc_0_19::gpu(stream.clone())?;
//! let slice = stream.alloc_zeros::<f32>(1024)?;
//! let lent = cudarc_0_19::lend(&gpu, &slice)?;
//! assert_eq!(View::from(&lent).len(), 1024);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop, sys,
};

use crate::element::Element;
use crate::error::{Result, invalid};
use crate::gpu::driver::failed_to;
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
/// Dropping it tells cudarc's event tracking of the work that was queued meanwhile, unless that is being captured.
#[derive(Debug)]
pub struct Lent<'a> {
    raw: RawView,
    stream: &'a CudaStream,
    record_use: Option<SyncOnDrop<'a>>,
}

/// A cudarc buffer that is lent for writing. A mutable reference to it converts into a [`ViewMut`].
#[derive(Debug)]
pub struct LentMut<'a>(Lent<'a>);

/// Whether cudarc's events would cross the edge of a capture on `stream`, which CUDA forbids.
fn tracks_into_capture(stream: &CudaStream) -> bool {
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    if stream.context().is_managing_stream_synchronization() && !stream.cu_stream().is_null() {
        // SAFETY: the handle and the pointer are valid. A failure leaves the status alone, and meets the next call too.
        unsafe { sys::cuStreamIsCapturing(stream.cu_stream(), &mut status) };
    }
    status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        if tracks_into_capture(self.stream) {
            // It holds only references.
            std::mem::forget(self.record_use.take());
        }
    }
}

/// Lends `$buffer`, whose address cudarc gives only to a stream that then waits for the buffer's earlier uses.
macro_rules! lent {
    ($gpu:ident, $buffer:ident.$address_for:ident) => {{
        let (stream, len) = (&**$gpu.stream(), DeviceSlice::len($buffer));
        // cudarc frees a buffer in the order of its own stream, and would not wait for work on ours.
        check_place("the cudarc buffer", place_of(DeviceSlice::stream($buffer)), $gpu.stream_place())?;
        let (address, record_use) = if tracks_into_capture(stream) {
            // A stream outside the capture does the waiting, and has no use to record.
            let stand_in = stream.context().new_stream().map_err(failed_to("create a stream"))?;
            let (address, record_use) = $buffer.$address_for(&stand_in);
            std::mem::forget(record_use);
            (address, None)
        } else {
            let (address, record_use) = $buffer.$address_for(stream);
            (address, Some(record_use))
        };
        Lent { raw: RawView::flat($gpu.stream_place(), address, T::DTYPE, len), stream, record_use }
    }};
}

/// Lends a buffer of `gpu`'s stream for reading.
pub fn lend<'a, T: Element>(gpu: &'a Gpu, slice: &'a CudaSlice<T>) -> Result<Lent<'a>> {
    Ok(lent!(gpu, slice.device_ptr))
}

/// Lends a buffer of `gpu`'s stream for writing.
pub fn lend_mut<'a, T: Element>(gpu: &'a Gpu, slice: &'a mut CudaSlice<T>) -> Result<LentMut<'a>> {
    Ok(LentMut(lent!(gpu, slice.device_ptr_mut)))
}

/// Lends part of a buffer of `gpu`'s stream for reading.
pub fn lend_view<'a, T: Element>(gpu: &'a Gpu, view: &'a CudaView<'_, T>) -> Result<Lent<'a>> {
    Ok(lent!(gpu, view.device_ptr))
}

/// Lends part of a buffer of `gpu`'s stream for writing.
pub fn lend_view_mut<'a, T: Element>(gpu: &'a Gpu, view: &'a mut CudaViewMut<'_, T>) -> Result<LentMut<'a>> {
    Ok(LentMut(lent!(gpu, view.device_ptr_mut)))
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
