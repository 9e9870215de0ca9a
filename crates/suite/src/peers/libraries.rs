//! Finding NVIDIA's libraries, without which cudarc would panic.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::sync::OnceLock;

use cudarc::driver::sys::CUDA_VERSION;
use purlin_harness::{Error, Result};

/// A library that is loaded at run time, if it is installed.
#[derive(Debug)]
pub struct Library {
    name: &'static str,
    stem: &'static str,
    version_symbol: &'static str,
    oldest_major: usize,
    found: OnceLock<Result<(libloading::Library, String)>>,
}

impl Library {
    const fn new(name: &'static str, stem: &'static str, version_symbol: &'static str, oldest_major: usize) -> Self {
        Self { name, stem, version_symbol, oldest_major, found: OnceLock::new() }
    }

    /// cuBLASLt.
    pub fn cublaslt() -> &'static Self {
        static LIBRARY: Library = Library::new("cuBLASLt", "cublasLt", "cublasLtGetVersion", 12);
        &LIBRARY
    }

    /// cuDNN.
    pub fn cudnn() -> &'static Self {
        static LIBRARY: Library = Library::new("cuDNN", "cudnn", "cudnnGetVersion", 9);
        &LIBRARY
    }

    /// Its maker's name for it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its version, or why it cannot be used. This must succeed before any of cudarc's calls into it.
    pub fn version(&self) -> Result<&str> {
        self.found.get_or_init(|| self.load()).as_ref().map(|(_, version)| version.as_str()).map_err(Error::clone)
    }

    /// Its version, if [`Self::version`] has loaded it already.
    pub fn version_if_loaded(&self) -> Option<&str> {
        self.found.get().and_then(|_| self.version().ok())
    }

    /// The names that cudarc tries and that NVIDIA ships, in cudarc's order, so that both find the same file.
    fn file_names(&self) -> impl Iterator<Item = String> {
        let versioned = |major| match cfg!(windows) {
            true => format!("{}64_{major}{DLL_SUFFIX}", self.stem),
            false => format!("{DLL_PREFIX}{}{DLL_SUFFIX}.{major}", self.stem),
        };
        let plain = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", self.stem);
        [plain].into_iter().chain([CUDA_VERSION / 1000, 12, 11, 10, 9].map(versioned))
    }

    fn load(&self) -> Result<(libloading::Library, String)> {
        let (name, oldest) = (self.name, self.oldest_major);
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        let library = self.file_names().find_map(|file| unsafe { libloading::Library::new(file) }.ok());
        let library = library.ok_or_else(|| Error::foreign(format_args!("{name} is not on the library path")))?;
        // SAFETY: both libraries declare this symbol as `size_t (void)`, and it needs no handle.
        let number = unsafe { library.get::<unsafe extern "C" fn() -> usize>(self.version_symbol).map(|get| get()) };
        let number = number.map_err(|_| Error::foreign(format_args!("{name} does not tell its version")))?;
        if number / 10_000 < oldest {
            return Err(Error::foreign(format_args!("{name} has version {number}, but {oldest}.0 or later is needed")));
        }
        Ok((library, format!("{}.{}.{}", number / 10_000, number / 100 % 100, number % 100)))
    }
}
