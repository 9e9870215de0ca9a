//! Runs the `purlin` binary as a user would.

mod dense;
mod bench;
mod conv;
mod lssc;
mod sandbox;
mod stencil;
mod usage;
