//! Tests of the drivers and of each family's workloads.

mod drivers;
mod names;
mod runs;
