//! The most memory that some work holds at once.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use candle_core::{Device, Result};

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

fn count(layout: Layout) -> Layout {
    PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
    layout
}

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(count(layout)) }
    }

    // The default would write the zeros, and so distort times.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(count(layout)) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What `work` returns, and the most bytes that it held on `device` beyond those that were held before.
pub fn with_peak<R>(device: &Device, work: impl FnOnce() -> Result<R>) -> Result<(R, usize)> {
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(gpu) => with_pool_peak(gpu, work),
        _ => {
            let before = HELD.load(Relaxed);
            PEAK.store(before, Relaxed);
            Ok((work()?, PEAK.load(Relaxed) - before))
        }
    }
}

/// Both libraries allocate from the GPU's current pool, which keeps its own high-water mark.
#[cfg(feature = "cuda")]
fn with_pool_peak<R>(gpu: &candle_core::CudaDevice, work: impl FnOnce() -> Result<R>) -> Result<(R, usize)> {
    use candle_core::cuda::WrapErr;
    use candle_core::cuda::cudarc::driver::result::{device, mem_pool};
    use candle_core::cuda::cudarc::driver::sys::CUmemPool_attribute as Attribute;

    let stream = gpu.cuda_stream();
    // SAFETY: the context keeps its device's handle valid.
    let pool = unsafe { device::get_mem_pool(stream.context().cu_device()) }.w()?;
    let read = |attribute| {
        let mut bytes = 0u64;
        stream.synchronize().w()?;
        // SAFETY: the pool lives as long as its device, and both attributes that are read are a u64.
        unsafe { mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()) }.w().map(|()| bytes as usize)
    };
    let (before, mut reset) = (read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?, 0u64);
    // SAFETY: as above.
    unsafe { mem_pool::set_attribute(pool, Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, (&raw mut reset).cast()) }.w()?;
    Ok((work()?, read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?.saturating_sub(before)))
}
