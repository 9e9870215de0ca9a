//! The GPU device: one CUDA stream, and the memory operations on it.

mod card;
mod divisor;
pub(crate) mod driver;
mod generated;
pub(crate) mod guests;
pub(crate) mod info;
pub(crate) mod kernel;
mod modules;
pub(crate) mod occupancy;
pub(crate) mod stopwatch;
pub(crate) mod tensor_map;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, DriverError, sys};

use crate::device::Place;
use crate::error::{Error, Result};
use crate::memory::Rows;
use crate::view::RawView;
use card::Card;
use driver::{check, driver, failed_to, no_gpu, releasing};
use info::GpuInfo;

/// One stream on an NVIDIA GPU of compute capability 8.0 or later. Calls on it only queue work.
///
/// Clones share the stream. Buffers belong to the stream that allocated them, and other streams refuse them. Loaded
/// kernels and packed weights belong to the card, so a plan can move to any of its streams.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    stream: Arc<CudaStream>,
    card: Arc<Card>,
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gpu").field(&self.info().name).finish()
    }
}

/// Two wrappers of one context track events apart, so the wrapper is part of a stream's identity.
pub(crate) fn place_of(stream: &CudaStream) -> Place {
    Place::Stream { context: Arc::as_ptr(stream.context()).addr(), stream: stream.cu_stream().addr() }
}

impl Gpu {
    /// How many GPUs the driver shows. It is an error if there is no driver, or one older than 580.
    pub fn count() -> Result<usize> {
        driver()?;
        Ok(CudaContext::device_count().map_err(failed_to("count the GPUs"))? as usize)
    }

    /// A new stream in the primary context of GPU number `ordinal`.
    pub fn new(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(no_gpu(format_args!("cuda:{ordinal} was asked for, but the driver shows {count}")));
        }
        let context = CudaContext::new(ordinal).map_err(failed_to("open the GPU"))?;
        Self::on_stream(context.new_stream().map_err(failed_to("create a stream"))?)
    }

    pub(crate) fn on_stream(stream: Arc<CudaStream>) -> Result<Self> {
        Ok(Self(Arc::new(Shared { card: Card::of(stream.context())?, stream })))
    }

    /// Another stream on the same card.
    pub fn new_stream(&self) -> Result<Self> {
        Self::on_stream(self.stream().context().new_stream().map_err(failed_to("create a stream"))?)
    }

    /// The `CUstream` or `cudaStream_t` of another library, on the same card. It is never destroyed from here.
    ///
    /// # Safety
    /// `handle` is a stream of this GPU's context, and not the per-thread one. It outlives the result, all that is made
    /// from that, and the packed weights of each plan that is moved to it.
    pub unsafe fn with_raw_stream(&self, handle: *mut c_void) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::on_stream(unsafe { self.stream().context().wrap_borrowed_stream(handle.cast()) })
    }

    /// Whether the stream's work goes into a graph.
    pub(crate) fn is_capturing(&self) -> bool {
        let idle = Ok(sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE);
        !self.stream().cu_stream().is_null() && self.stream().capture_status() != idle
    }

    /// Makes later work on this stream wait for what `other` has queued so far.
    fn wait_for(&self, other: &Self) -> std::result::Result<(), DriverError> {
        let event = other.stream().record_event(None)?;
        // cudarc's own `wait` refuses an event from another wrapper of the context.
        // SAFETY: recording made the context current, and both handles are valid.
        unsafe { sys::cuStreamWaitEvent(self.stream().cu_stream(), event.cu_event(), 0) }.result()
    }

    /// What kind of card this is.
    pub fn info(&self) -> &GpuInfo {
        &self.0.card.info
    }

    /// The memory that is free now, including what dropped buffers will give back.
    pub fn free_bytes(&self) -> Result<usize> {
        self.wait()?;
        Ok(self.stream().context().mem_get_info().map_err(failed_to("read the free memory"))?.0)
    }

    pub(crate) fn stream(&self) -> &Arc<CudaStream> {
        &self.0.stream
    }

    pub(crate) fn stream_place(&self) -> Place {
        place_of(self.stream())
    }

    /// Makes the context current on this thread, as every driver call needs, and returns the stream's handle.
    fn enter(&self) -> Result<sys::CUstream> {
        self.stream().context().bind_to_thread().map_err(failed_to("enter the context"))?;
        Ok(self.stream().cu_stream())
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.stream().synchronize().map_err(failed_to("finish the queued work"))
    }

    pub(crate) fn allocate(&self, bytes: usize) -> Result<u64> {
        let (stream, mut address) = (self.enter()?, 0);
        let status = match self.stream().context().has_async_alloc() {
            _ if bytes > self.info().memory_bytes => sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            // SAFETY: the context is current, and the pointer is valid.
            true => unsafe { sys::cuMemAllocAsync(&mut address, bytes, stream) },
            // SAFETY: as above.
            false => unsafe { sys::cuMemAlloc_v2(&mut address, bytes) },
        };
        if status == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Err(Error::OutOfMemory { bytes, device: self.info().name.clone() });
        }
        check("allocate memory", status).map(|()| address)
    }

    /// # Safety
    /// `address` came from `allocate`, and no later work uses it.
    pub(crate) unsafe fn free(&self, address: u64) {
        let stream = self.stream();
        releasing(stream.context(), || {
            if stream.context().has_async_alloc() {
                // SAFETY: the free is queued behind all work that uses the memory.
                return unsafe { sys::cuMemFreeAsync(address, stream.cu_stream()) }.result();
            }
            stream.synchronize()?;
            // SAFETY: all work that uses the memory has finished.
            unsafe { sys::cuMemFree_v2(address) }.result()
        });
    }

    /// # Safety
    /// `bytes` bytes at `address` may be written on this stream.
    pub(crate) unsafe fn fill(&self, address: u64, byte: u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        check("fill memory", unsafe { sys::cuMemsetD8Async(address, byte, bytes, self.enter()?) })
    }

    /// # Safety
    /// Both views hold these rows, and do not overlap. One is on this stream, and the other there or on the host.
    pub(crate) unsafe fn copy(&self, source: &RawView, target: &RawView, rows: Rows) -> Result<()> {
        if rows.bytes == 0 || rows.count == 0 {
            return Ok(());
        }
        let (stream, from, to) = (self.enter()?, source.address, target.address);
        let host = |address: u64| std::ptr::with_exposed_provenance_mut(address as usize);
        let kind = |view: &RawView| match view.place {
            Place::Host => sys::CUmemorytype::CU_MEMORYTYPE_HOST,
            Place::Stream { .. } => sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
        };
        let pitched = || sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: kind(source),
            srcHost: host(from),
            srcDevice: from,
            srcArray: std::ptr::null_mut(),
            srcPitch: rows.pitches[0],
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: kind(target),
            dstHost: host(to),
            dstDevice: to,
            dstArray: std::ptr::null_mut(),
            dstPitch: rows.pitches[1],
            WidthInBytes: rows.bytes,
            Height: rows.count,
        };
        let (has_gaps, bytes) = (rows.count > 1 && rows.pitches != [rows.bytes; 2], rows.count * rows.bytes);
        // SAFETY: the caller's promise; the wait below ends the use of host memory before its borrow ends.
        check("copy memory", unsafe {
            match (source.place, target.place) {
                _ if has_gaps => sys::cuMemcpy2DAsync_v2(&pitched(), stream),
                (Place::Host, _) => sys::cuMemcpyHtoDAsync_v2(to, host(from), bytes, stream),
                (_, Place::Host) => sys::cuMemcpyDtoHAsync_v2(host(to), from, bytes, stream),
                _ => sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream),
            }
        })?;
        if source.place == target.place { Ok(()) } else { self.wait() }
    }
}
