//! Kernels whose PTX is written at run time.

use std::collections::VecDeque;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys;

use super::driver::{check, failed_to, releasing};
use super::modules::{Function, Modules};
use crate::error::{Result, invalid};

/// So many modules stay loaded though no plan has them, since planning the same again is common.
const MOST_IDLE: usize = 32;

/// One module, whose kernel is called `run`.
#[derive(Debug)]
pub(super) struct Generated {
    ptx: CString,
    handle: sys::CUmodule,
    pub(super) function: Function,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Generated {}
// SAFETY: as above.
unsafe impl Sync for Generated {}

/// Those of one context, from the least recently used on. Only this unloads them, so dropping a plan never waits.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<Arc<Generated>>>);

impl Cache {
    /// `shared_bytes` is the most that any launch on the card can have.
    pub(super) fn compile(&self, modules: &Modules, ptx: &str, shared_bytes: u32) -> Result<Arc<Generated>> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = {
            let mut cache = lock();
            let place = cache.iter().position(|module| module.ptx.as_bytes() == ptx.as_bytes());
            place.and_then(|place| cache.remove(place))
        };
        let module = known.map_or_else(|| load(modules, ptx, shared_bytes).map(Arc::new), Ok)?;
        lock().push_back(module.clone());
        Ok(module)
    }

    /// Unloads the oldest of the modules that no kernel holds, down to `most`. It waits for the card if there are any.
    fn keep(&self, modules: &Modules, most: usize) {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_idle = |module: &Arc<Generated>| Arc::strong_count(module) == 1;
        for _ in most..cache.iter().filter(|module| is_idle(module)).count() {
            let Some(module) = cache.iter().position(is_idle).and_then(|place| cache.remove(place)) else { return };
            releasing(modules.context(), || {
                modules.context().synchronize()?;
                // SAFETY: the context is current and idle, and no kernel holds the module.
                unsafe { sys::cuModuleUnload(module.handle) }.result()
            });
        }
    }

    pub(super) fn trim(&self, modules: &Modules) {
        self.keep(modules, MOST_IDLE);
    }

    pub(super) fn clear(&self, modules: &Modules) {
        self.keep(modules, 0);
    }
}

fn load(modules: &Modules, ptx: &str, shared_bytes: u32) -> Result<Generated> {
    let ptx = CString::new(ptx).map_err(|_| invalid("the PTX", "text with a NUL", "without one"))?;
    modules.context().bind_to_thread().map_err(failed_to("enter the context"))?;
    let mut handle = std::ptr::null_mut();
    // SAFETY: the text ends in NUL, and stays where it is for as long as the module.
    check("compile a kernel", unsafe { sys::cuModuleLoadData(&mut handle, ptx.as_ptr().cast()) })?;
    let mut function = modules.look_up(handle, "the PTX", "run")?;
    function.reserve(shared_bytes)?;
    Ok(Generated { ptx, handle, function })
}
