//! candle's CUDA devices and memory, as Purlin's.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use candle_core::backend::BackendStorage;
use candle_core::cuda::cudarc::driver::CudaStream;
use candle_core::cuda::{DeviceId, WrapErr};
use candle_core::{CudaDevice, CudaStorage, DType, Storage};
use purlin_core::{AnyDevice, Device, Gpu, View, ViewMut, cudarc_0_19};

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
    // SAFETY: the `Gpu` itself holds only kernels, and is never dropped. Memory that is made from it ends with the call,
    // or is kept for one thread, or is frozen and read only after `Site::order_threads`. What is kept has a `Custody`.
    let gpu = unsafe { cudarc_0_19::gpu_unchecked(device.cuda_stream()) }?;
    gpus.insert(device.id(), gpu.clone());
    Ok(gpu)
}

/// Gives `body` a flat view of all of `storage`.
pub(crate) fn read<R>(gpu: &Gpu, storage: &CudaStorage, body: impl FnOnce(View<'_>) -> Result<R>) -> Result<R> {
    let lent = with_element!(storage.dtype(), T => cudarc_0_19::lend(gpu, storage.as_cuda_slice::<T>()?)?);
    body((&lent).into())
}

/// The same, for writing.
pub(crate) fn change<R>(
    gpu: &Gpu,
    storage: &mut CudaStorage,
    body: impl FnOnce(ViewMut<'_>) -> Result<R>,
) -> Result<R> {
    let mut lent = with_element!(storage.dtype(), T => cudarc_0_19::lend_mut(gpu, storage.as_cuda_slice_mut::<T>()?)?);
    body((&mut lent).into())
}

/// `len` new elements, all of which the caller must write.
pub(crate) fn allocate(device: &CudaDevice, dtype: DType, len: usize) -> Result<Storage> {
    Ok(Storage::Cuda(with_element!(dtype, T => {
        // SAFETY: any bits are a value of these types.
        CudaStorage::wrap_cuda_slice(unsafe { device.alloc::<T>(len) }?, device.clone())
    })))
}

/// It comes from the stream's pool, like candle's tensors, and goes back there after the work that `body` queues.
pub(crate) fn scratch<R>(gpu: &Gpu, bytes: usize, body: impl FnOnce(ViewMut<'_>) -> Result<R>) -> Result<R> {
    if bytes == 0 {
        // SAFETY: the view has no element.
        return body(unsafe { ViewMut::from_raw(gpu, 0, purlin_core::DType::U8, &[0], &[1]) }?);
    }
    // SAFETY: any bits are a byte.
    let mut memory = unsafe { cudarc_0_19::stream(gpu).alloc::<u8>(bytes) }.w()?;
    body((&mut cudarc_0_19::lend_mut(gpu, &mut memory)?).into())
}

/// `None` for a stream that all threads share, which orders their work itself.
pub(crate) fn per_thread_stream(device: &AnyDevice) -> Option<&Arc<CudaStream>> {
    device.as_gpu().map(cudarc_0_19::stream).filter(|stream| stream.cu_stream().addr() == PER_THREAD_STREAM)
}

/// No handle names another thread's stream, so this waits for the whole GPU.
pub(crate) fn wait_for_all_threads(stream: &CudaStream) -> Result<()> {
    Ok(stream.context().synchronize().w()?)
}

/// Waits for all threads when it is dropped, unless by its owner.
#[derive(Debug)]
pub(crate) struct WaitOnDrop {
    stream: Arc<CudaStream>,
    owner: Option<ThreadId>,
}

impl WaitOnDrop {
    pub(crate) fn new(stream: &Arc<CudaStream>, owner: Option<ThreadId>) -> Self {
        Self { stream: stream.clone(), owner }
    }
}

impl Drop for WaitOnDrop {
    fn drop(&mut self) {
        if self.owner != Some(thread::current().id()) {
            // A failure here means a lost context, whose work no longer runs.
            drop(wait_for_all_threads(&self.stream));
        }
    }
}
