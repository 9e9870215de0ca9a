//! Plans for a stream that is being captured into a CUDA graph.
//!
//! A captured stream cannot allocate or pack, and PyTorch captures on another stream than it warms up on. So such a plan
//! is made on a new stream, which joins the capture for each run. It serves that graph alone, and lives as long.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use cudarc::driver::sys;
use purlin_core::{AnyDevice, Device, Gpu, cudarc_0_19};

use crate::error::Result;

/// A capture that is under way.
pub struct Capture {
    /// No other in this process has the same.
    pub id: u64,
    graph: sys::CUgraph,
}

impl Capture {
    pub fn on(device: &AnyDevice) -> Result<Option<Self>> {
        let stream = device.as_gpu().map(|gpu| cudarc_0_19::stream(gpu).cu_stream());
        // The default stream is never captured.
        let Some(stream) = stream.filter(|stream| !stream.is_null()) else { return Ok(None) };
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut status, mut id, mut graph) = (idle, 0, null_mut());
        // SAFETY: the handle and the pointers are valid, and the last three results are optional.
        unsafe {
            sys::cuStreamGetCaptureInfo_v3(stream, &mut status, &mut id, &mut graph, null_mut(), null_mut(), null_mut())
        }
        .result()?;
        Ok((status != idle).then_some(Self { id, graph }))
    }

    /// A token that the graph and its executable forms hold until they are destroyed and their launches have finished.
    pub fn token(&self) -> Result<Weak<()>> {
        unsafe extern "C" fn release(token: *mut c_void) {
            // SAFETY: the driver calls this once, with the pointer from `into_raw` below.
            drop(unsafe { Arc::from_raw(token.cast::<()>()) });
        }
        let (token, mut object) = (Arc::new(()), null_mut());
        let (weak, token) = (Arc::downgrade(&token), Arc::into_raw(token).cast_mut().cast());
        let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        let hand_over = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
        // SAFETY: `release` makes no CUDA call, and the graph is valid during its capture.
        unsafe {
            sys::cuUserObjectCreate(&mut object, token, Some(release), 1, no_sync).result()?;
            sys::cuGraphRetainUserObject(self.graph, object, 1, hand_over).result()?;
        }
        Ok(weak)
    }
}

/// Puts what `run` queues on `side` into the order of `captured`.
pub fn branch<R>(captured: &Gpu, side: &Gpu, run: impl FnOnce() -> Result<R>) -> Result<R> {
    let (captured, side) = (cudarc_0_19::stream(captured), cudarc_0_19::stream(side));
    side.join(captured)?;
    let result = run();
    // Also after an error: a capture cannot end with a branch left open.
    captured.join(side)?;
    result
}
