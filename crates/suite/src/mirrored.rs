//! The Rust twins of the kernels' parameters and constants.
#![allow(missing_docs, dead_code, reason = "the kernels' sources explain and use them")]

use purlin_gemm_cuda::Destination;

include!("../kernels/built/mirrored.rs");
