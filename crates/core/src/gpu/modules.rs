//! Fatbins that are loaded into a context, each on its first use.

use std::collections::hash_map::{Entry, HashMap};
use std::ffi::{CString, c_int};
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{CudaContext, sys};

use super::driver::{Driver, check, failed_to, refused_image, releasing};
use super::generated::Cache;
use super::info::Architecture;
use super::kernel::Fatbin;
use crate::error::{Result, invalid};

const SHARED_BYTES: sys::CUfunction_attribute =
    sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

struct Module {
    handle: sys::CUmodule,
    functions: HashMap<String, Function>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}

pub(super) struct Modules {
    context: Arc<CudaContext>,
    driver: &'static Driver,
    loaded: Mutex<HashMap<&'static str, Module>>,
    pub(super) generated: Cache,
}

/// A kernel's handle, valid while its [`Modules`] live.
#[derive(Debug, Clone, Copy)]
pub(super) struct Function {
    pub(super) handle: sys::CUfunction,
    pub(super) architecture: Architecture,
    /// The size of its first parameter, if the driver tells it.
    pub(super) parameter_bytes: Option<usize>,
    /// The limit on its dynamic shared memory, which is never lowered, since plans share the function.
    shared_bytes: u32,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

impl Function {
    /// Allows launches with up to `shared_bytes`. The context is current.
    pub(super) fn reserve(&mut self, shared_bytes: u32) -> Result<()> {
        if shared_bytes > self.shared_bytes {
            // SAFETY: the handle is valid.
            let status = unsafe { sys::cuFuncSetAttribute(self.handle, SHARED_BYTES, shared_bytes as c_int) };
            check("reserve shared memory", status)?;
            self.shared_bytes = shared_bytes;
        }
        Ok(())
    }
}

impl Modules {
    pub(super) fn new(context: Arc<CudaContext>, driver: &'static Driver) -> Self {
        Self { context, driver, loaded: Mutex::default(), generated: Cache::default() }
    }

    pub(super) fn context(&self) -> &CudaContext {
        &self.context
    }

    /// The kernel `entry`, for launches with up to `shared_bytes`. Only its first use calls the driver.
    pub(super) fn function(&self, fatbin: &Fatbin, entry: &str, shared_bytes: u32) -> Result<Function> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let known = loaded.get(fatbin.name).and_then(|module| module.functions.get(entry)).copied();
        if let Some(function) = known.filter(|function| function.shared_bytes >= shared_bytes) {
            return Ok(function);
        }
        self.context.bind_to_thread().map_err(failed_to("enter the context"))?;
        let module = match loaded.entry(fatbin.name) {
            Entry::Occupied(module) => module.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.load(fatbin)?),
        };
        let mut function = known.map_or_else(|| self.look_up(module.handle, fatbin.name, entry), Ok)?;
        function.reserve(shared_bytes)?;
        module.functions.insert(entry.into(), function);
        Ok(function)
    }

    pub(super) fn look_up(&self, module: sys::CUmodule, owner: &str, entry: &str) -> Result<Function> {
        let missing = || invalid("the kernel", entry, format_args!("one that {owner} holds"));
        let (name, mut handle) = (CString::new(entry).map_err(|_| missing())?, std::ptr::null_mut());
        // SAFETY: the module is loaded in the current context, and the name ends in NUL.
        match unsafe { sys::cuModuleGetFunction(&mut handle, module, name.as_ptr()) } {
            sys::CUresult::CUDA_ERROR_NOT_FOUND => return Err(missing()),
            status => check("load a kernel", status)?,
        }
        let is_hoppers = attribute(handle, sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION)? >= 90;
        Ok(Function {
            handle,
            architecture: if is_hoppers { Architecture::Sm90a } else { Architecture::Sm80 },
            parameter_bytes: self.parameter_bytes(handle),
            shared_bytes: attribute(handle, SHARED_BYTES)?,
        })
    }

    fn load(&self, fatbin: &Fatbin) -> Result<Module> {
        let mut module = std::ptr::null_mut();
        // SAFETY: the image is a whole, aligned fatbin that lives for ever, as lazy loading needs.
        let status = unsafe { sys::cuModuleLoadData(&mut module, fatbin.image.bytes.as_ptr().cast()) };
        match refused_image(status, self.driver.cuda_version) {
            Some(error) => Err(error),
            None => check("load kernels", status).map(|()| Module { handle: module, functions: HashMap::new() }),
        }
    }

    /// The call is newer than cudarc's oldest bindings, so it is looked up here.
    fn parameter_bytes(&self, function: sys::CUfunction) -> Option<usize> {
        type GetParamInfo = unsafe extern "C" fn(sys::CUfunction, usize, *mut usize, *mut usize) -> c_int;
        let (mut offset, mut bytes) = (0, 0);
        // SAFETY: the signature is that of cuda.h, and the handle and pointers are valid.
        let status = unsafe {
            self.driver.library.get::<GetParamInfo>(b"cuFuncGetParamInfo").ok()?(function, 0, &mut offset, &mut bytes)
        };
        (status == 0).then_some(bytes)
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        self.generated.clear(self);
        let loaded = self.loaded.get_mut().unwrap_or_else(PoisonError::into_inner);
        releasing(&self.context, || {
            // Kernels may still be queued. If waiting fails, the context is lost and its modules with it.
            self.context.synchronize()?;
            // SAFETY: the context is current and idle, and every `Kernel` keeps these modules alive.
            loaded.values().try_for_each(|module| unsafe { sys::cuModuleUnload(module.handle) }.result())
        });
    }
}

pub(super) fn attribute(function: sys::CUfunction, attribute: sys::CUfunction_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the handle and the pointer are valid.
    check("read a kernel's attribute", unsafe { sys::cuFuncGetAttribute(&mut value, attribute, function) })?;
    Ok(value as u32)
}
