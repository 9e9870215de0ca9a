//! Runs the `purlin` binary as a user would.
#![allow(dead_code, reason = "no subcommand's tests use the helpers yet")]

mod dense;
mod lssc;
mod sandbox;
mod usage;
