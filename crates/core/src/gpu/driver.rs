//! Finding the CUDA driver, and turning its failures into errors.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use cudarc::driver::{CudaContext, sys};
use libloading::Library;

use crate::error::{Error, Result};

/// The kernels are built by CUDA 13.0, which driver 580 was the first to run.
const OLDEST_CUDA_VERSION: c_int = 13_000;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

pub(super) struct Driver {
    pub(super) library: Library,
    pub(super) cuda_version: c_int,
}

/// The initialised driver. cudarc panics without one, so this comes before any call of cudarc's.
pub(super) fn driver() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    DRIVER.get_or_init(load).as_ref().map_err(Error::clone)
}

pub(super) fn no_gpu(reason: impl std::fmt::Display) -> Error {
    Error::Unavailable { reason: format!("no GPU: {reason}") }
}

fn load() -> Result<Driver> {
    let missing = |_| no_gpu(format_args!("cannot load {LIBRARY}; install NVIDIA driver 580 or newer"));
    // SAFETY: loading NVIDIA's driver runs only its own initialisers.
    let library = unsafe { Library::new(LIBRARY) }.map_err(missing)?;
    let mut cuda_version = 0;
    // SAFETY: the signature is that of cuda.h, and the pointer is valid.
    unsafe {
        library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDriverGetVersion").map_err(missing)?(
            &mut cuda_version,
        )
    };
    check_version(cuda_version)?;
    // SAFETY: the driver is present, and the flags must be 0.
    let status = unsafe { sys::cuInit(0) };
    if status != sys::CUresult::CUDA_SUCCESS {
        return Err(no_gpu(format_args!("the NVIDIA driver says: {}", message(status))));
    }
    Ok(Driver { library, cuda_version })
}

fn check_version(version: c_int) -> Result<()> {
    if version < OLDEST_CUDA_VERSION { Err(too_old(version)) } else { Ok(()) }
}

fn too_old(version: c_int) -> Error {
    let (major, minor) = (version / 1000, version % 1000 / 10);
    no_gpu(format_args!(
        "the NVIDIA driver runs CUDA {major}.{minor}, but the kernels need 13.0; install NVIDIA driver 580 or newer"
    ))
}

/// The error for a loader's answer that it cannot read our kernels.
pub(super) fn refused_image(status: sys::CUresult, cuda_version: c_int) -> Option<Error> {
    use sys::CUresult::{CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION};
    matches!(status, CUDA_ERROR_INVALID_IMAGE | CUDA_ERROR_NO_BINARY_FOR_GPU | CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        .then(|| too_old(cuda_version))
}

fn message(status: sys::CUresult) -> String {
    let mut text = std::ptr::null();
    // SAFETY: a status comes from a loaded driver, which sets `text` to a static string or to null.
    unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
    }
}

/// Turns the status of a driver call into an error that reads "the CUDA driver failed to `action`".
pub fn check(action: &'static str, status: sys::CUresult) -> Result<()> {
    if status == sys::CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(action, status)) }
}

fn failure(action: &'static str, status: sys::CUresult) -> Error {
    Error::Driver { action, code: status as u32, message: message(status) }
}

/// For `map_err` on cudarc's own calls.
pub fn failed_to(action: &'static str) -> impl Fn(cudarc::driver::DriverError) -> Error {
    move |error| failure(action, error.0)
}

/// Runs `release` for a `Drop`, which cannot return an error.
///
/// cudarc keeps such errors in the context, and fails the next call with them. One that is there already must neither
/// stop the release nor be lost in it.
pub fn releasing(context: &CudaContext, release: impl FnOnce() -> Result<(), cudarc::driver::DriverError>) {
    let earlier = context.check_err();
    context.record_err(earlier.and(context.bind_to_thread().and_then(|()| release())));
}

#[cfg(test)]
mod tests {
    use super::*;

    const REMEDY: &str =
        "no GPU: the NVIDIA driver runs CUDA 12.4, but the kernels need 13.0; install NVIDIA driver 580 or newer";

    #[test]
    fn an_old_driver_is_told_both_versions_and_the_remedy() {
        assert_eq!(check_version(12_040).unwrap_err().to_string(), REMEDY);
        assert_eq!(check_version(13_000), Ok(()));
    }

    #[test]
    fn a_refused_image_is_told_as_an_old_driver() {
        let refused = refused_image(sys::CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 12_040);
        assert_eq!(refused.unwrap().to_string(), REMEDY);
        assert_eq!(refused_image(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY, 12_040), None);
    }
}
