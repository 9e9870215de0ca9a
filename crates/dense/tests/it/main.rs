//! Dense layers and products on every instruction set and, where there is a GPU, on every variant.

mod accuracy;
mod cpu;
mod epilogue;
mod errors;
mod pitfalls;
mod plans;
mod properties;
mod runner;
mod schedules;
mod weights;
