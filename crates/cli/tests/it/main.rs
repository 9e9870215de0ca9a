//! Runs the `purlin` binary as a user would.

mod bench;
mod compare;
mod conv;
mod dense;
mod files;
mod lssc;
mod overwrite;
mod sandbox;
mod stencil;
mod usage;
mod values;
