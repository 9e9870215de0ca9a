//! Runs the `purlin` binary as a user would.

mod dense;
mod bench;
mod lssc;
mod sandbox;
mod usage;
