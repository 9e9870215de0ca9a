//! Stencils on 1-, 2- and 3-D grids of `f32` or `f64`, on NVIDIA GPUs and the CPU.
//!
//! Describe a [`Stencil`], pack it for a device, plan it for a grid, and run the [`Plan`] as often as you like.
//!
//! ```
//! use purlin_stencil::{AnyDevice, Boundary, Device, Stencil, Sweep};
//!
//! let device = AnyDevice::auto();
//! let diffusion = Stencil::heat(0.25, &[1.0])?.boundary(Boundary::Wrap).pack(&device)?;
//! let mut plan = diffusion.plan(Sweep::new(&[5]).steps(2))?;
//!
//! let x = device.upload(&[16.0f32, 0.0, 0.0, 0.0, 0.0])?;
//! let mut y = device.zeros::<f32>(5)?;
//! plan.run(&x, &mut y)?;
//! assert_eq!(y.to_vec()?, [6.0, 4.0, 1.0, 1.0, 4.0]);
//! # Ok::<(), purlin_stencil::Error>(())
//! ```
//!
//! Each output is within `(taps + 16) * epsilon / 2 * sum(|term|)` of the exact sum, for each step. The same input on
//! the same device and plan gives the same bits. Which variant a plan holds, its scratch size, the text of errors and
//! the bits of results may change between releases.

mod axis;
mod by_axis;
mod channels;
mod conservation;
mod cpu;
mod factors;
mod generator;
mod gpu;
mod operands;
mod pass;
mod plan;
mod planner;
mod presets;
mod problem;
mod program;
mod reference;
mod stencil;
mod variants;

pub use axis::Boundary;
pub use operands::{Coefficient, Operands};
pub use plan::{Packed, Plan};
pub use problem::Sweep;
pub use program::{Domain, Expr, Field, Parameter, Program, Receivers, Reduction, Run, Sources};
pub use purlin_core::{
    AnyDevice, Architecture, Buffer, Cpu, DType, Device, Element, Error, Float, Gpu, GpuInfo, Isa, PlanOptions, Result,
    Tuning, View, ViewMut, cudarc_0_19,
};
pub use stencil::Stencil;

/// What Purlin's own crates and tests use. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::axis::Axis;
    pub use crate::factors::Factor;
    pub use crate::planner::{Schedule, schedule};
    pub use crate::problem::Problem;
    pub use crate::program::gpu::{Schedule as ProgramSchedule, variant_names as program_variant_names};
    pub use crate::program::inspect::{Outline, Read};
    pub use crate::program::reference::Interpreter;
    pub use crate::reference::{Estimate, Lattice, UpdateValues, reference};
    pub use crate::stencil::Tap;
    pub use crate::variants::{tuned_entries, variant_names};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
