//! Tests of the drivers and of each family's workloads.

mod costs;
mod drivers;
mod names;
mod programs;
mod runs;
mod streams;
mod tuning;
