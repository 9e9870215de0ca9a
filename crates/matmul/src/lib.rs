//! What Purlin's dense and convolution crates share: epilogues and matrix main loops.
//!
//! `purlin-dense` and `purlin-conv` re-export the public types, so there is no need to depend on this crate.
//!
//! ```
//! let activation: purlin_matmul::Activation = "leaky-relu:0.25".parse()?;
//! assert_eq!(activation.apply(-2.0), -0.5);
//! # Ok::<(), purlin_core::Error>(())
//! ```

mod activation;
#[doc(hidden)]
pub mod cpu;
#[doc(hidden)]
pub mod engine;
mod epilogue;
mod matrix;
mod operands;
mod precision;
mod rearrange;
mod refillable;

pub use activation::Activation;
pub use operands::{Operands, Weights};
pub use precision::Precision;

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::epilogue::{Epilogue, ResidualOrder};
    pub use crate::matrix::{Destination, Matrix};
    pub use crate::operands::{OperandParts, WeightParts, check_same_bias};
    pub use crate::precision::check_types;
    pub use crate::rearrange::{Rearrange, Side};
    pub use crate::refillable::Refillable;
}
