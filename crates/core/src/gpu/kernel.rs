//! Embedded kernels and their launch.

use std::fmt;
use std::marker::PhantomData;
use std::panic::resume_unwind;
use std::sync::Arc;

use cudarc::driver::sys;

use super::Gpu;
use super::driver::check;
use super::generated::Generated;
use super::info::Architecture;
use super::modules::{Function, attribute};
use crate::error::{Result, invalid};

/// The most blocks along a grid's x axis.
pub const MAX_GRID_X: u32 = i32::MAX as u32;
/// The most blocks along a grid's y or z axis.
pub const MAX_GRID_YZ: u32 = 65_535;

pub(super) static PROBE: Fatbin = crate::fatbin!("probe");

/// The driver reads a fatbin's header as 64-bit words.
#[repr(C, align(8))]
pub struct Image<Bytes: ?Sized> {
    pub bytes: Bytes,
}

/// The compiled form of one `.cu` file. Make it with [`fatbin!`](crate::fatbin), in a `static`.
pub struct Fatbin {
    /// The crate and the file's stem, which is unique.
    pub name: &'static str,
    /// The bytes.
    pub image: &'static Image<[u8]>,
}

impl Fatbin {
    /// Aligns the bytes of a fatbin.
    pub const fn image<const N: usize>(bytes: [u8; N]) -> Image<[u8; N]> {
        Image { bytes }
    }
}

impl fmt::Debug for Fatbin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Embeds what `cargo xtask ptx` built from the calling crate's `kernels/<stem>.cu`.
#[doc(hidden)]
#[macro_export]
macro_rules! fatbin {
    ($stem:literal) => {
        $crate::internal::Fatbin {
            name: concat!(env!("CARGO_PKG_NAME"), "/", $stem),
            image: &const {
                $crate::internal::Fatbin::image(*include_bytes!(concat!(
                    env!("CARGO_MANIFEST_DIR"),
                    "/kernels/built/",
                    $stem,
                    ".fatbin"
                )))
            },
        }
    };
}

/// The shape of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Launch {
    /// Blocks along x, y and z. With none, nothing is launched.
    pub grid: [u32; 3],
    /// Threads a block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory a block.
    pub shared_bytes: u32,
    /// Blocks a cluster, along x. More than 1 needs Hopper.
    pub cluster: u32,
}

impl Launch {
    /// A 1-D launch without dynamic shared memory or clusters.
    pub const fn linear(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared_bytes: 0, cluster: 1 }
    }

    /// Calls `call` with this launch as the driver wants it.
    pub(super) fn with_config<R>(
        &self,
        stream: sys::CUstream,
        overlap: bool,
        call: impl FnOnce(&sys::CUlaunchConfig) -> R,
    ) -> R {
        // SAFETY: these are plain C data, in which zero means an ignored attribute.
        let mut attributes: [sys::CUlaunchAttribute; 2] = unsafe { std::mem::zeroed() };
        let mut count = 0;
        if overlap {
            attributes[count].id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            attributes[count].value.programmaticStreamSerializationAllowed = 1;
            count += 1;
        }
        if self.cluster > 1 {
            attributes[count].id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
            attributes[count].value.clusterDim.x = self.cluster;
            attributes[count].value.clusterDim.y = 1;
            attributes[count].value.clusterDim.z = 1;
            count += 1;
        }
        call(&sys::CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: count as u32,
        })
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([gx, gy, gz], [bx, by, bz]) = (self.grid, self.block);
        write!(f, "grid {gx}x{gy}x{gz}, block {bx}x{by}x{bz}, {} shared bytes", self.shared_bytes)?;
        if self.cluster > 1 { write!(f, ", clusters of {}", self.cluster) } else { Ok(()) }
    }
}

/// A loaded kernel. Each launch says which struct its one parameter is.
#[derive(Debug, Clone)]
pub struct UntypedKernel {
    gpu: Gpu,
    function: Function,
    /// Keeps its module loaded, if that is not a fatbin.
    _generated: Option<Arc<Generated>>,
}

impl UntypedKernel {
    /// Loads `entry`, for launches with up to `shared_bytes` of dynamic shared memory.
    pub fn load(gpu: &Gpu, fatbin: &'static Fatbin, entry: &str, shared_bytes: u32) -> Result<Self> {
        let function = gpu.0.card.modules.function(fatbin, entry, shared_bytes)?;
        Ok(Self { gpu: gpu.clone(), function, _generated: None })
    }

    /// Has the driver compile each text, on some threads. Each has a kernel called `run`, without static shared memory.
    pub fn compile(gpu: &Gpu, texts: &[&str]) -> Result<Vec<Self>> {
        const MOST_THREADS: usize = 8;
        let modules = &gpu.0.card.modules;
        if !gpu.is_capturing() {
            modules.generated.trim(modules);
        }
        let compile = |ptx: &str| {
            let module = modules.generated.compile(modules, ptx, gpu.info().shared_bytes_per_block)?;
            Ok(Self { gpu: gpu.clone(), function: module.function, _generated: Some(module) })
        };
        let at_once = |texts: &[&str]| {
            std::thread::scope(|scope| {
                let others: Vec<_> = texts[1..].iter().map(|ptx| scope.spawn(|| compile(ptx))).collect();
                let joined =
                    others.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
                [compile(texts[0])].into_iter().chain(joined).collect::<Vec<_>>()
            })
        };
        texts.chunks(MOST_THREADS).flat_map(at_once).collect()
    }

    /// The same kernel, whose parameter is always a `Params`.
    pub fn typed<Params>(self) -> Result<Kernel<Params>> {
        self.check_size::<Params>().map(|()| Kernel { kernel: self, params: PhantomData })
    }

    /// The stream on which it is launched.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Queues the kernel. On Hopper it may start while the previous kernel still runs.
    ///
    /// # Safety
    /// As for [`Kernel::launch`].
    pub unsafe fn launch<Params>(&self, launch: &Launch, params: &Params) -> Result<()> {
        // sm_80's code has no instruction to wait for the previous kernel, so it must not start early.
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(launch, params, self.function.architecture == Architecture::Sm90a) }
    }

    fn check_size<Params>(&self) -> Result<()> {
        let Some(bytes) = self.function.parameter_bytes.filter(|&bytes| bytes != size_of::<Params>()) else {
            return Ok(());
        };
        Err(invalid("the kernel's parameter", format_args!("{} bytes", size_of::<Params>()), bytes))
    }

    unsafe fn enqueue<Params>(&self, launch: &Launch, params: &Params, overlap: bool) -> Result<()> {
        self.check_size::<Params>()?;
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let mut arguments = [std::ptr::from_ref(params).cast_mut().cast()];
        let status = launch.with_config(self.gpu.enter()?, overlap, |config| {
            // SAFETY: the caller vouches for the kernel; the driver copies the parameter before it returns.
            unsafe { sys::cuLaunchKernelEx(config, self.function.handle, arguments.as_mut_ptr(), std::ptr::null_mut()) }
        });
        check("launch a kernel", status)
    }
}

/// A loaded kernel whose one parameter is the struct that `Params` mirrors.
#[derive(Debug, Clone)]
pub struct Kernel<Params> {
    kernel: UntypedKernel,
    params: PhantomData<fn(&Params)>,
}

impl<Params> Kernel<Params> {
    /// Loads `entry`, for launches with up to `shared_bytes` of dynamic shared memory.
    pub fn load(gpu: &Gpu, fatbin: &'static Fatbin, entry: &str, shared_bytes: u32) -> Result<Self> {
        UntypedKernel::load(gpu, fatbin, entry, shared_bytes)?.typed()
    }

    /// The most threads that a block can have.
    pub fn largest_block(&self) -> Result<u32> {
        self.kernel.gpu.enter()?;
        attribute(self.kernel.function.handle, sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    }

    /// Queues the kernel. On Hopper it may start while the previous kernel still runs.
    ///
    /// # Safety
    /// `Params` has the layout of the kernel's parameter. With this `launch` and these `params` the kernel touches
    /// only memory of this stream that it may, and each thread calls `wait_for_previous_kernel` before it touches any
    /// but weights whose packing a [`fence`] followed.
    pub unsafe fn launch(&self, launch: &Launch, params: &Params) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.kernel.launch(launch, params) }
    }

    /// Queues the kernel to start after the previous one has finished.
    ///
    /// # Safety
    /// As for [`Self::launch`], but the kernel need not wait.
    pub unsafe fn launch_serial(&self, launch: &Launch, params: &Params) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.kernel.enqueue(launch, params, false) }
    }
}

/// Makes all that is queued so far visible to later kernels even before they wait. It ends the packing of weights.
pub fn fence(gpu: &Gpu) -> Result<()> {
    // SAFETY: the kernel takes one word, and with 0 only waits. The next one cannot start before that is over.
    unsafe { Kernel::<u32>::load(gpu, &PROBE, "probe", 0)?.launch(&Launch::linear(1, 32), &0) }
}

/// Holds the stream back for `cycles` of the SMs' clock, during which the card draws little power.
pub fn pause(gpu: &Gpu, cycles: u32) -> Result<()> {
    let kernel = Kernel::<u32>::load(gpu, &PROBE, "probe", 0)?;
    // SAFETY: the kernel takes one word and touches no memory.
    unsafe { kernel.launch_serial(&Launch::linear(1, 32), &cycles) }
}
