//! The GPU's matrix product `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`, where X may be the windows of an image.
//!
//! A [`Problem`] is costed into a [`Schedule`], which a [`Launcher`] runs. This changes without notice: use
//! `purlin-dense` or `purlin-conv`.

mod add_slices;
mod launcher;
mod packed;
mod params;
mod planner;
mod problem;
mod split_weights;
mod variants;
mod window;

pub use launcher::{Addresses, Launcher};
pub use packed::PackedWeights;

pub use planner::{Schedule, cheapest, correction, fallback, ranked};
pub use problem::{MAX_AXIS, Problem, Storage};
pub use variants::{Arithmetic, VARIANTS, Variant};
pub use window::Window;
