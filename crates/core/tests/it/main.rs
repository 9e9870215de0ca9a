//! Tests of the core through its public and internal interfaces.

mod cpu;
mod elements;
mod gpu;
mod memory;
mod messages;
mod vectors;
mod views;
