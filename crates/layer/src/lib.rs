//! What Purlin's dense and convolution layers share: weights, operands, precision and the epilogue.
//!
//! `purlin-dense` and `purlin-conv` re-export the public types, so there is no need to depend on this crate.
//!
//! ```
//! let activation: purlin_layer::Activation = "leaky-relu:0.25".parse()?;
//! assert_eq!(activation.apply(-2.0), -0.5);
//! # Ok::<(), purlin_core::Error>(())
//! ```

mod activation;
mod epilogue;
mod mirrored;
mod operands;
mod precision;
mod refillable;

pub use activation::Activation;
pub use operands::{Operands, Weights};
pub use precision::Precision;

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::epilogue::ResidualOrder;
    pub use crate::mirrored::epilogue::Epilogue;
    pub use crate::operands::{OperandParts, WeightParts, check_same_bias};
    pub use crate::precision::check_types;
    pub use crate::refillable::Refillable;
}
