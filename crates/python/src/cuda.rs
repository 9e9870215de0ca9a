//! Other libraries' CUDA contexts and streams, as Purlin's.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaContext, result, sys};
use purlin_core::{Gpu, cudarc_0_19};

use crate::error::Result;

/// Each card's default stream, which keeps its loaded kernels until the process ends.
static CARDS: Mutex<Vec<(usize, Gpu)>> = Mutex::new(Vec::new());

/// Makes a card current until it is dropped. The current context is also PyTorch's and CuPy's current device.
pub struct Entered {
    context: Arc<CudaContext>,
    _previous: Previous,
}

struct Previous(Option<sys::CUcontext>);

impl Drop for Previous {
    fn drop(&mut self) {
        if let Some(context) = self.0.filter(|&context| result::ctx::get_current() != Ok(Some(context))) {
            // SAFETY: it is null, or was current just now. A failure means a lost context, which its owner's next call reports.
            let _ = unsafe { result::ctx::set_current(context) };
        }
    }
}

impl Entered {
    pub fn new(ordinal: usize) -> Result<Self> {
        let mut cards = CARDS.lock().unwrap_or_else(PoisonError::into_inner);
        if cards.is_empty() {
            // cudarc panics without a driver.
            Gpu::count()?;
        }
        // A thread without a context counts as being on card 0.
        let previous = Previous(result::ctx::get_current()?.or((ordinal != 0).then(std::ptr::null_mut)));
        let context = match cards.iter().find(|(known, _)| *known == ordinal) {
            Some((_, gpu)) => cudarc_0_19::stream(gpu).context().clone(),
            None => {
                let (_relaxed, context) = (Relaxed::new(), CudaContext::new(ordinal)?);
                // SAFETY: this wrapper of the context is ours, and has no cudarc buffers. With tracking, its first new
                // stream would wait for the whole card, which ends a capture.
                unsafe { context.disable_event_tracking() };
                cards.push((ordinal, cudarc_0_19::gpu(context.default_stream())?));
                context
            }
        };
        context.bind_to_thread()?;
        Ok(Self { context, _previous: previous })
    }

    /// # Safety
    /// `handle` is a stream of this card's primary context, and outlives all that is made from the result.
    pub unsafe fn stream(&self, handle: usize) -> Result<Gpu> {
        // SAFETY: the caller's promise.
        let stream = unsafe { self.context.wrap_borrowed_stream(std::ptr::with_exposed_provenance_mut(handle)) };
        Ok(cudarc_0_19::gpu(stream)?)
    }
}

/// Until it is dropped, this thread may allocate, free and wait on streams beside one that is being captured.
pub struct Relaxed(sys::CUstreamCaptureMode, PhantomData<*const ()>);

impl Relaxed {
    /// The driver must be loaded.
    pub fn new() -> Self {
        let mut relaxed = Self(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, PhantomData);
        relaxed.exchange();
        relaxed
    }

    fn exchange(&mut self) {
        // SAFETY: the pointer is valid. It fails only for a mode that does not exist.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.0) };
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        self.exchange();
    }
}
