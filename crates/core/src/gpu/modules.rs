//! Fatbins that are loaded into a context, each on its first use.

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaStream, sys};

use super::driver::{Driver, check, failed_to, refused_image, releasing};
use super::kernel::Fatbin;
use crate::error::{Result, invalid};

struct Module(sys::CUmodule);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}

pub(super) struct Modules {
    stream: Arc<CudaStream>,
    driver: &'static Driver,
    loaded: Mutex<HashMap<&'static str, Module>>,
}

/// A kernel's handle, valid while its [`Modules`] live.
#[derive(Debug, Clone, Copy)]
pub(super) struct Function(pub(super) sys::CUfunction);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Modules {
    pub(super) fn new(stream: Arc<CudaStream>, driver: &'static Driver) -> Self {
        Self { stream, driver, loaded: Mutex::default() }
    }

    pub(super) fn function(&self, fatbin: &Fatbin, entry: &str) -> Result<Function> {
        self.stream.context().bind_to_thread().map_err(failed_to("enter the context"))?;
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if !loaded.contains_key(fatbin.name) {
            loaded.insert(fatbin.name, self.load(fatbin)?);
        }
        let missing = || invalid("the kernel", entry, format_args!("one that {} holds", fatbin.name));
        let (name, mut function) = (CString::new(entry).map_err(|_| missing())?, std::ptr::null_mut());
        // SAFETY: the module is loaded in the current context, and the name ends in NUL.
        match unsafe { sys::cuModuleGetFunction(&mut function, loaded[fatbin.name].0, name.as_ptr()) } {
            sys::CUresult::CUDA_ERROR_NOT_FOUND => Err(missing()),
            status => check("load a kernel", status).map(|()| Function(function)),
        }
    }

    fn load(&self, fatbin: &Fatbin) -> Result<Module> {
        let mut module = std::ptr::null_mut();
        // SAFETY: the image is a whole, aligned fatbin that lives for ever, as lazy loading needs.
        let status = unsafe { sys::cuModuleLoadData(&mut module, fatbin.image.bytes.as_ptr().cast()) };
        match refused_image(status, self.driver.cuda_version) {
            Some(error) => Err(error),
            None => check("load kernels", status).map(|()| Module(module)),
        }
    }

    /// The size of a kernel's first parameter. The call is newer than cudarc's oldest bindings, so it is looked up here.
    pub(super) fn parameter_bytes(&self, function: Function) -> Option<usize> {
        type GetParamInfo = unsafe extern "C" fn(sys::CUfunction, usize, *mut usize, *mut usize) -> c_int;
        let (mut offset, mut bytes) = (0, 0);
        // SAFETY: the signature is that of cuda.h, and the handle and pointers are valid.
        let status = unsafe {
            self.driver.library.get::<GetParamInfo>(b"cuFuncGetParamInfo").ok()?(function.0, 0, &mut offset, &mut bytes)
        };
        (status == 0).then_some(bytes)
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        let loaded = self.loaded.get_mut().unwrap_or_else(PoisonError::into_inner);
        releasing(self.stream.context(), || {
            // Kernels may still be queued. If waiting fails, the context is lost and its modules with it.
            self.stream.synchronize()?;
            // SAFETY: the context is current, the stream is idle, and every `Kernel` keeps these modules alive.
            loaded.values().try_for_each(|module| unsafe { sys::cuModuleUnload(module.0) }.result())
        });
    }
}

impl Function {
    pub(super) fn attribute(self, attribute: sys::CUfunction_attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the handle and the pointer are valid.
        check("read a kernel's attribute", unsafe { sys::cuFuncGetAttribute(&mut value, attribute, self.0) })?;
        Ok(value as u32)
    }

    /// Whether this is Hopper machine code. Other cards, and Hopper under `CUDA_FORCE_PTX_JIT`, run compute_80 code.
    pub(super) fn is_sm90a(self) -> Result<bool> {
        Ok(self.attribute(sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION)? >= 90)
    }

    pub(super) fn largest_block(self) -> Result<u32> {
        self.attribute(sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    }

    /// Raises the limit on dynamic shared memory. It is never lowered, since other plans share the function.
    pub(super) fn allow_shared_bytes(self, bytes: u32) -> Result<()> {
        static CHANGING: Mutex<()> = Mutex::new(());
        let _alone = CHANGING.lock().unwrap_or_else(PoisonError::into_inner);
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        if bytes <= self.attribute(limit)? {
            return Ok(());
        }
        // SAFETY: the handle is valid.
        check("reserve shared memory", unsafe { sys::cuFuncSetAttribute(self.0, limit, bytes as c_int) })
    }
}
