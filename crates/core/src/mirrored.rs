//! The Rust twins of the kernels' parameters and constants.
#![allow(missing_docs, dead_code, reason = "the kernels' sources explain and use them")]

include!("../kernels/built/mirrored.rs");

/// CUDA's `int2`, for values that are not negative.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(8))]
pub struct Int2 {
    pub x: u32,
    pub y: u32,
}
