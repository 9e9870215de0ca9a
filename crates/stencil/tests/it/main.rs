//! The stencil crate, through its public interface.

mod backend;
mod conservation;
mod cpu;
mod errors;
mod fixtures;
mod large;
mod parts;
mod pitfalls;
mod plans;
mod presets;
mod program_accuracy;
mod program_cpu;
mod program_errors;
mod program_plans;
mod program_runs;
mod program_splits;
mod properties;
mod separable;
mod shots;
mod updates;
