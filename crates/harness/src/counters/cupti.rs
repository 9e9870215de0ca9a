//! The few calls of CUPTI that are used. It is opened here, so that nothing depends on cudarc's bindings for it.

use std::env;
use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::path::PathBuf;
use std::sync::OnceLock;

use libloading::Library;

use crate::error::{Error, Result};

const FILE_NAMES: [&str; 3] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"];
const PATH_VARIABLE: &str = "PURLIN_CUPTI";
const INSTALL: &str = "install CUPTI 12.6 or later (with the CUDA toolkit, or pip's nvidia-cuda-cupti), and put it on the \
                       library path or name the file in PURLIN_CUPTI";

pub(super) const AUTO_RANGE: u32 = 1;
pub(super) const USER_REPLAY: u32 = 3;

/// A pointer, whose provenance is exposed.
pub(super) type Address = usize;

/// The fields of a call's parameter, after the two with which all of them start.
pub(super) trait Call: Copy {
    const SYMBOL: &'static str;
    /// CUPTI tells versions of a parameter apart by where their last field ends.
    const END: usize;
}

macro_rules! calls {
    ($($name:ident = $symbol:literal { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub(super) struct $name { $(pub(super) $field: $type),* }

        impl Call for $name {
            const SYMBOL: &'static str = $symbol;
            const END: usize = {
                let ends = [0, $(offset_of!($name, $field) + size_of::<$type>()),*];
                ends[ends.len() - 1]
            };
        }
    )*};
}

calls! {
    Initialize = "cuptiProfilerInitialize" {}
    ChipName = "cuptiDeviceGetChipName" { device: usize, name: Address }
    Availability = "cuptiProfilerGetCounterAvailability" { context: Address, bytes: usize, image: Address }
    OpenHost = "cuptiProfilerHostInitialize" { kind: u32, chip: Address, availability: Address, host: Address }
    CloseHost = "cuptiProfilerHostDeinitialize" { host: Address }
    AddMetrics = "cuptiProfilerHostConfigAddMetrics" { host: Address, names: Address, count: usize }
    ConfigSize = "cuptiProfilerHostGetConfigImageSize" { host: Address, bytes: usize }
    Config = "cuptiProfilerHostGetConfigImage" { host: Address, bytes: usize, image: Address }
    Evaluate = "cuptiProfilerHostEvaluateToGpuValues" {
        host: Address, data: Address, bytes: usize, range: usize, names: Address, count: usize, values: Address
    }
    Enable = "cuptiRangeProfilerEnable" { context: Address, profiler: Address }
    Disable = "cuptiRangeProfilerDisable" { profiler: Address }
    DataSize = "cuptiRangeProfilerGetCounterDataSize" {
        profiler: Address, names: Address, count: usize, ranges: usize, nodes: u32, bytes: usize
    }
    ClearData = "cuptiRangeProfilerCounterDataImageInitialize" { profiler: Address, bytes: usize, data: Address }
    Configure = "cuptiRangeProfilerSetConfig" {
        profiler: Address, config_bytes: usize, config: Address, data_bytes: usize, data: Address, range: u32,
        replay: u32, ranges: usize, levels: u16, least_level: u16, pass: usize, level: u16
    }
    Start = "cuptiRangeProfilerStart" { profiler: Address }
    Stop = "cuptiRangeProfilerStop" { profiler: Address, pass: usize, level: usize, is_done: u8 }
    Decode = "cuptiRangeProfilerDecodeData" { profiler: Address, dropped: usize }
    RangeCount = "cuptiRangeProfilerGetCounterDataInfo" { data: Address, bytes: usize, ranges: usize }
}

#[repr(C)]
struct Parameter<Fields> {
    size: usize,
    private: Address,
    fields: Fields,
}

/// The library. It hooks into the driver, so it is never unloaded.
pub(super) struct Cupti(Library);

impl Cupti {
    pub(super) fn get() -> Result<&'static Self> {
        static CUPTI: OnceLock<Result<Cupti>> = OnceLock::new();
        let load = || {
            // SAFETY: loading NVIDIA's library runs only its own initialisers.
            let library = candidates().into_iter().find_map(|path| unsafe { Library::new(path) }.ok());
            library.map(Self).ok_or_else(|| Error::foreign(format_args!("CUPTI was not found; {INSTALL}")))
        };
        CUPTI.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// Makes the call, and returns its fields with the outputs filled in.
    ///
    /// # Safety
    /// Each address among the inputs is what CUPTI's header asks for, and stays valid for as long as it says.
    pub(super) unsafe fn call<C: Call>(&self, fields: C) -> Result<C> {
        let size = offset_of!(Parameter<C>, fields) + C::END;
        let mut parameter = Parameter { size, private: 0, fields };
        // SAFETY: every call in the table takes a pointer to its parameter, and returns a status.
        let function = unsafe { self.0.get::<unsafe extern "C" fn(*mut Parameter<C>) -> u32>(C::SYMBOL) };
        let function = function.map_err(|_| Error::foreign(format_args!("CUPTI lacks {}; {INSTALL}", C::SYMBOL)))?;
        // SAFETY: the caller's promise.
        match unsafe { function(&mut parameter) } {
            0 => Ok(parameter.fields),
            status => Err(refusal(C::SYMBOL, status, &self.status_name(status))),
        }
    }

    fn status_name(&self, status: u32) -> String {
        let mut name: *const c_char = std::ptr::null();
        // SAFETY: the signature is that of cupti_result.h, and the name is a static string.
        unsafe {
            if let Ok(get) = self.0.get::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>("cuptiGetResultString")
            {
                get(status, &mut name);
            }
            if name.is_null() { format!("status {status}") } else { CStr::from_ptr(name).to_string_lossy().into() }
        }
    }
}

/// The file that the user named, or else the library path and then the toolkit's folders.
fn candidates() -> Vec<PathBuf> {
    if let Some(path) = env::var_os(PATH_VARIABLE) {
        return vec![path.into()];
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).chain(["/usr/local/cuda".into()]);
    let folders =
        toolkits.flat_map(|toolkit| ["extras/CUPTI/lib64", "lib64"].map(|lib| PathBuf::from(&toolkit).join(lib)));
    [PathBuf::new()].into_iter().chain(folders).flat_map(|folder| FILE_NAMES.map(|name| folder.join(name))).collect()
}

fn refusal(symbol: &str, status: u32, name: &str) -> Error {
    let remedy = match status {
        35 | 40 => {
            "counters need permission: run as root (in a container, with CAP_SYS_ADMIN), or load the driver with \
             NVreg_RestrictProfilingToAdminUsers=0"
        }
        26 | 39 => "another profiler holds the counters: stop ncu, nsys or DCGM",
        _ => {
            "check that no other profiler is running, and that CUPTI is as new as the card and no newer than the driver"
        }
    };
    Error::foreign(format_args!("{symbol} answered {name}; {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_end_where_the_headers_say() {
        assert_eq!([Initialize::END, Stop::END, DataSize::END, Configure::END].map(|end| end + 16), [16, 41, 64, 90]);
        assert_eq!(offset_of!(Parameter<Initialize>, fields), 16);
    }

    #[test]
    fn a_refusal_gives_the_remedy() {
        assert!(refusal("call", 35, "no").to_string().contains("NVreg_RestrictProfilingToAdminUsers=0"));
    }
}
