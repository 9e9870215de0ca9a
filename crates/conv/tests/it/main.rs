//! Convolutions through the public API, on the CPU and on every GPU variant.

mod accuracy;
mod case;
mod cpu;
mod errors;
mod forms;
mod gradients;
mod helpers;
mod large;
mod lines;
mod passes;
mod pitfalls;
mod planes;
mod plans;
mod properties;
mod runner;
mod small;
mod teams;
mod weights;
