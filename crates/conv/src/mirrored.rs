//! The Rust twins of the kernels' parameters and constants.
#![allow(missing_docs, dead_code, reason = "the kernels' sources explain and use them")]

use purlin_core::DType;
use purlin_core::internal::Divisor;
use purlin_gemm_cuda::SplitWeightsParams;
use purlin_layer::internal::Epilogue;

include!("../kernels/built/mirrored.rs");
