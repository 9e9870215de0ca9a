//! One stencil program on slabs of one grid, with a process for each slab.
//!
//! The processes form a [`Group`], on NCCL between GPUs or on MPI. Planning a [`Program`](purlin_stencil::Program) on
//! it gives each its [`Slab`] of the grid's first axis, whose calls are those of a [`Run`](purlin_stencil::Run). Fields
//! and records have the bits of a single run on the same kind of device.
//!
//! ```no_run
//! use purlin_stencil::Program;
//! use purlin_stencil_ranks::{Group, Result};
//!
//! fn diffuse(group: &Group) -> Result<f64> {
//!     let mut program = Program::new(2);
//!     let u = program.field("u");
//!     program.update(u, u + 0.2 * u.laplacian(2));
//!     let heat = program.sum(u);
//!
//!     let mut slab = group.plan(&program, [4096, 4096])?;
//!     slab.write(u, &vec![1.0f32; slab.planes().len() * 4096])?;
//!     slab.advance(1000)?;
//!     Ok(slab.reduce(heat)?[0])
//! }
//! ```

mod error;
mod group;
mod halos;
mod layout;
#[cfg(feature = "mpi")]
mod mpi;
mod nccl;
mod points;
mod saved;
mod slab;

pub use error::{Error, Result};
pub use group::Group;
pub use slab::Slab;
