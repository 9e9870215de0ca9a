//! How an array's values lie in a file, whatever its format.

use std::fmt;

use purlin_core::DType;
use purlin_core::internal::{Dims, element_count, free_host_bytes};

use crate::error::{Fault, unexpected};

/// NumPy's limit.
pub(crate) const MAX_RANK: usize = 64;
/// No deflated data grows more than this.
pub(crate) const MAX_DEFLATE_RATIO: u64 = 1032;

/// An element type that a file may hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are Rust's own")]
pub enum StoredType {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    Bool,
}

impl StoredType {
    pub(crate) const ALL: [Self; 13] = {
        use StoredType::*;
        [F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
    };

    /// The same type as Purlin's buffers know it, if they do.
    pub fn dtype(self) -> Option<DType> {
        self.to_string().parse().ok()
    }

    pub(crate) fn size_bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::I64 | Self::U64 => 8,
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|stored| stored.to_string().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for StoredType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What a format's header says about the values that follow it.
#[derive(Debug)]
pub(crate) struct Encoding {
    pub(crate) stored: StoredType,
    pub(crate) big_endian: bool,
    pub(crate) column_major: bool,
    /// Whether the values were parsed from text.
    pub(crate) was_decimal: bool,
    shape: Vec<usize>,
}

impl Encoding {
    /// Little-endian and row-major. No size that follows from the shape can overflow afterwards.
    pub(crate) fn new(stored: StoredType, shape: Vec<usize>) -> Result<Self, Fault> {
        if shape.len() > MAX_RANK {
            return Err(unexpected(format_args!("{} axes", shape.len()), format_args!("at most {MAX_RANK}")));
        }
        if element_count("the shape", &shape).is_err() {
            return Err(unexpected(format_args!("the shape {}", Dims(&shape)), "one that memory can hold"));
        }
        Ok(Self { stored, big_endian: false, column_major: false, was_decimal: false, shape })
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The same values, in the same order, under a shape of as many.
    pub(crate) fn reshape(&mut self, shape: &[usize]) {
        self.shape = shape.into();
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn bytes(&self) -> u64 {
        (self.len() * self.stored.size_bytes()) as u64
    }

    pub(crate) fn wrong_size(&self, found_bytes: u64) -> Fault {
        let expected = format_args!("{} for {} of {}", self.bytes(), Dims(&self.shape), self.stored);
        unexpected(format_args!("{found_bytes} bytes of values"), expected)
    }
}

/// Refuses to hold `bytes` of `what` if the host has no room for them.
pub(crate) fn check_memory(what: impl fmt::Display, bytes: usize) -> Result<(), Fault> {
    match free_host_bytes() {
        free if bytes <= free => Ok(()),
        free => Err(unexpected(
            format_args!("{what}, which takes {bytes} bytes"),
            format_args!("at most the {free} bytes of memory that are free"),
        )),
    }
}
