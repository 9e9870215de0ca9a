//! The GPU's matrix product `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`, where X may be the windows of an image.
//!
//! Each [class](CLASSES) of kernel offers [`Schedule`]s for a [`Problem`], the [cost model](cost) ranks them, and a
//! [`Launcher`] runs one. This changes without notice: use `purlin-dense` or `purlin-conv`.

#![allow(missing_docs, reason = "it serves the crates of this workspace alone")]

mod add_slices;
mod aligned;
mod class;
mod classes;
pub mod cost;
mod cut;
mod launcher;
mod matrix;
mod mirrored;
mod packed;
mod planner;
mod problem;
mod schedule;
mod search;
mod split_chunks;
mod split_weights;
mod spread;
mod window;

pub use class::{Class, Variant};
pub use classes::{CLASSES, variants};
pub use launcher::Launcher;
pub use matrix::{Addresses, MAX_TILE_COLUMNS};
pub use mirrored::product::{Destination, Matrix};
pub use mirrored::split_rows::SplitWeightsParams;
pub use packed::PackedWeights;
pub use planner::{cheapest, cheapest_of, fallback, ranked, tolerant};
pub use problem::{Arithmetic, MAX_AXIS, Problem, Storage, Writes};
pub use schedule::{Schedule, SliceSums};
pub use spread::{Cells, MOST_PHASES, Spread};
pub use window::Window;
