//! Reads and writes array files: NumPy's `.npy` and `.npz`, `.safetensors`, raw values, pictures and tables.
//!
//! Opening a [`Source`] checks its header. Values are converted as they are read, so an array is held once, in the
//! type that was asked for. A [`Target`] replaces its file whole or not at all.
//!
//! ```
//! use purlin_io::{Source, StoredType, Target};
//!
//! # let folder = tempfile::tempdir()?;
//! let path = folder.path().join("x.npy");
//! Target::new(&path)?.write(&[2, 2], &[1.0f64, 2.0, 3.0, 4.0])?;
//!
//! let source = Source::open(&path)?;
//! assert_eq!((source.shape(), source.stored_type()), (&[2, 2][..], StoredType::F64));
//! assert_eq!(source.read::<f32>()?.values, [1.0, 2.0, 3.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod contents;
mod decode;
mod destination;
mod error;
mod format;
mod name;
mod npy;
mod npz;
mod picture;
mod raw;
mod remarks;
mod safetensors;
mod source;
mod stored;
mod target;
mod text;

pub use decode::Changed;
pub use error::{Error, Result};
pub use source::{Loaded, Source};
pub use stored::StoredType;
pub use target::{Target, Written};

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::contents::Contents;
    pub use crate::destination::Destination;
    pub use crate::name::list_names;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
