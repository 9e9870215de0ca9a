//! Which kernels a call launches, and what they take. The call is captured in a graph, so it can be anyone's.

use std::ffi::{CStr, c_char};
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};
use libloading::Library;
use purlin_core::Gpu;
use purlin_core::internal::check_driver as check;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::timing::capture;

/// A kernel in one launch shape. It prints as one line of its resources, for a snapshot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The entry point.
    pub name: String,
    /// How often one call launches it.
    pub launches: usize,
    /// Blocks in the grid.
    pub blocks: u64,
    /// Threads a block.
    pub threads: u32,
    /// Registers a thread.
    pub registers: u32,
    /// Static and dynamic shared memory a block.
    pub shared_bytes: u32,
    /// Constant memory, apart from the parameters.
    pub constant_bytes: u32,
    /// Local memory a thread: its spills and its stack.
    pub local_bytes: u32,
    /// The most threads that a block of it can have.
    pub largest_block: u32,
    /// Warps at once on the fullest SM, as its resources and the grid allow.
    pub active_warps: u32,
}

impl fmt::Display for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, registers, shared_bytes, constant_bytes, local_bytes, .. } = self;
        write!(f, "{name} registers={registers} shared={shared_bytes} constant={constant_bytes} local={local_bytes}")
    }
}

/// The kernels of one `call`, which is not run.
pub(crate) fn kernels_of(gpu: &Gpu, call: &mut dyn FnMut() -> Result<()>) -> Result<Vec<KernelInfo>> {
    let (graph, mut count) = (capture(gpu, call)?, 0);
    // SAFETY: the graph is valid, and a null list asks only for the count.
    check("list a graph", unsafe { sys::cuGraphGetNodes(graph.cu_graph(), ptr::null_mut(), &mut count) })?;
    let mut nodes = vec![ptr::null_mut(); count];
    if count > 0 {
        // SAFETY: the list has room for that many.
        check("list a graph", unsafe { sys::cuGraphGetNodes(graph.cu_graph(), nodes.as_mut_ptr(), &mut count) })?;
    }
    let mut kernels: Vec<KernelInfo> = Vec::new();
    for node in nodes {
        // An integer, since a later driver may know kinds that the bindings' enum lacks.
        let mut kind = 0u32;
        // SAFETY: the node belongs to the graph, and the enum is 32 bits wide.
        check("read a graph", unsafe { sys::cuGraphNodeGetType(node, (&raw mut kind).cast()) })?;
        if kind == sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL as u32 {
            // SAFETY: it is a kernel node of a graph that is alive, and capturing made the context current.
            let kernel = unsafe { describe(gpu, node) }?;
            match kernels.iter_mut().find(|known| KernelInfo { launches: 1, ..(*known).clone() } == kernel) {
                Some(known) => known.launches += 1,
                None => kernels.push(kernel),
            }
        }
    }
    Ok(kernels)
}

/// # Safety
/// `node` is a valid kernel node, and `gpu`'s context is current.
unsafe fn describe(gpu: &Gpu, node: sys::CUgraphNode) -> Result<KernelInfo> {
    // SAFETY: the caller's promise. The parameters are plain C data, and the function is the one that they name.
    unsafe {
        let mut launch: sys::CUDA_KERNEL_NODE_PARAMS = mem::zeroed();
        check("read a launch", sys::cuGraphKernelNodeGetParams_v2(node, &mut launch))?;
        if launch.func.is_null() {
            check("find a kernel", sys::cuKernelGetFunction(&mut launch.func, launch.kern))?;
        }
        let (function, dynamic_bytes) = (launch.func, launch.sharedMemBytes);
        let read = |attribute| {
            let mut value = 0;
            check("read a kernel's attribute", sys::cuFuncGetAttribute(&mut value, attribute, function))
                .map(|()| value as u32)
        };
        let threads = launch.blockDimX * launch.blockDimY * launch.blockDimZ;
        let blocks: u64 = [launch.gridDimX, launch.gridDimY, launch.gridDimZ].map(u64::from).iter().product();
        let mut fit = 0;
        let status = sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &mut fit,
            function,
            threads as i32,
            dynamic_bytes as usize,
        );
        check("work out a kernel's occupancy", status)?;
        Ok(KernelInfo {
            name: name_of(function).unwrap_or_else(|| "unnamed".into()),
            launches: 1,
            blocks,
            threads,
            registers: read(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            shared_bytes: read(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? + dynamic_bytes,
            constant_bytes: read(Attribute::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES)?,
            local_bytes: read(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            largest_block: read(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            active_warps: blocks.div_ceil(gpu.info().sms.into()).min(fit as u64) as u32 * threads.div_ceil(32),
        })
    }
}

/// The call is newer than cudarc's oldest bindings, so it is looked up here.
///
/// # Safety
/// `function` is valid.
unsafe fn name_of(function: sys::CUfunction) -> Option<String> {
    type GetName = unsafe extern "C" fn(*mut *const c_char, sys::CUfunction) -> u32;
    let mut name = ptr::null();
    // SAFETY: the driver is loaded already, the signature is that of cuda.h, and the name lives as long as the module.
    unsafe {
        let driver = Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" }).ok()?;
        let status = driver.get::<GetName>("cuFuncGetName").ok()?(&mut name, function);
        (status == 0 && !name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into())
    }
}
