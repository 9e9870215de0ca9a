//! candle's CUDA devices and memory, as Purlin's.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use candle_core::backend::BackendStorage;
use candle_core::cuda::cudarc::driver::CudaStream;
use candle_core::cuda::{DeviceId, WrapErr};
use candle_core::{CudaDevice, CudaStorage, DType, Storage};
use purlin_core::{Gpu, View, ViewMut, cudarc_0_19};

use crate::error::Result;
use crate::site::with_element;

/// The driver's handle for a stream that is another one on each thread. candle uses it by default.
const PER_THREAD_STREAM: usize = 2;

/// All layers share a device's loaded kernels, which are kept until the process ends.
static GPUS: LazyLock<Mutex<HashMap<DeviceId, Gpu>>> = LazyLock::new(Mutex::default);

pub(crate) fn gpu(device: &CudaDevice) -> Result<Gpu> {
    let mut gpus = GPUS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(gpu) = gpus.get(&device.id()) {
        return Ok(gpu.clone());
    }
    // SAFETY: the `Gpu` itself holds only kernels, and is never dropped. What is made from it either ends with the call
    // that made it, or lives in an engine, whose `Custody` orders the threads' streams.
    let gpu = unsafe { cudarc_0_19::gpu_unchecked(device.cuda_stream()) }?;
    gpus.insert(device.id(), gpu.clone());
    Ok(gpu)
}

/// Gives `body` a flat view of all of `storage`.
pub(crate) fn read<R>(gpu: &Gpu, storage: &CudaStorage, body: impl FnOnce(View<'_>) -> Result<R>) -> Result<R> {
    let lent = with_element!(storage.dtype(), T => cudarc_0_19::lend(gpu, storage.as_cuda_slice::<T>()?)?);
    body((&lent).into())
}

/// `len` new elements, all of which `body` must write.
pub(crate) fn write<R>(
    device: &CudaDevice,
    gpu: &Gpu,
    dtype: DType,
    len: usize,
    body: impl FnOnce(ViewMut<'_>) -> Result<R>,
) -> Result<(Storage, R)> {
    with_element!(dtype, T => {
        // SAFETY: `body` queues a write of every element, and the memory is dropped unread if it fails.
        let mut slice = unsafe { device.alloc::<T>(len) }?;
        let result = body((&mut cudarc_0_19::lend_mut(gpu, &mut slice)?).into())?;
        Ok((Storage::Cuda(CudaStorage::wrap_cuda_slice(slice, device.clone())), result))
    })
}

/// Knows which thread's stream last used some memory, so that another thread waits before it uses or frees it.
#[derive(Debug)]
pub(crate) struct Custody {
    stream: Arc<CudaStream>,
    thread: ThreadId,
}

impl Custody {
    /// `None` for a stream that all threads share, which orders their work itself.
    pub(crate) fn new(gpu: &Gpu) -> Option<Self> {
        let stream = cudarc_0_19::stream(gpu);
        (stream.cu_stream().addr() == PER_THREAD_STREAM)
            .then(|| Self { stream: stream.clone(), thread: thread::current().id() })
    }

    pub(crate) fn take_over(&mut self) -> Result<()> {
        if self.thread != thread::current().id() {
            // No handle names another thread's stream.
            self.stream.context().synchronize().w()?;
            self.thread = thread::current().id();
        }
        Ok(())
    }
}

impl Drop for Custody {
    fn drop(&mut self) {
        // A failure here means a lost context, whose work no longer runs.
        drop(self.take_over());
    }
}
