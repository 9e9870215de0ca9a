//! The stencil crate, through its public interface.

mod backend;
mod errors;
mod fixtures;
mod pitfalls;
mod plans;
mod presets;
mod properties;
