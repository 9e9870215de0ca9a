//! The CPU's matrix product, and the pieces of it that convolutions also use by themselves.
//!
//! Operands of any type and strides are read as [`Block`]s, and copied to f32 where the [`kernel`] cannot take them as
//! they are. [`Outputs`] applies the epilogue while a task's sums are still in the cache.
//! This changes without notice: use `purlin-dense` or `purlin-conv`.

#![allow(missing_docs, reason = "it serves two crates of this workspace alone")]

mod activation;
mod block;
mod copy;
pub mod kernel;
mod outputs;
mod panels;
mod parts;
mod product;
mod skinny;
mod upcoming;

pub use activation::Ramp;
pub use block::{Block, BlockMut, Tensor};
pub use copy::{copy, read};
pub use outputs::{Addend, Along, Finish, Outputs, Region};
pub use panels::Panels;
pub use parts::{Parts, carve, room_len, spread, threads_for};
pub use product::{Left, Matrices, Product, Right};
pub use skinny::Skinny;
pub use upcoming::Upcoming;
