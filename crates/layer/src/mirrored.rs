//! The Rust twins of the kernels' parameters and constants.
#![allow(missing_docs, dead_code, reason = "the kernels' sources explain and use them")]

include!("../kernels/built/mirrored.rs");
