//! Verifies and times kernels on the CPU or a GPU, anyone's, and says why they are as fast as they are.
//!
//! A [`Session`] runs a kernel on a [`Problem`]: it checks the result and the memory around it, times it on cold
//! operands, reads NVML and the hardware counters, and holds it against the device's ceilings. The [`report::Report`]
//! prints as a table, is saved as JSON, CSV, Markdown or HTML, and can be compared with an earlier one.
//! `examples/own_kernel.rs` does this for a PTX kernel that cudarc launches.
//!
//! The parts can be used alone.
//! [`Values`] are host data of a type that is chosen at run time. A [`Guarded`] operand puts them on a device among
//! guard zones, and [`compare`], [`compare_at`] and [`compare_bits`] judge what comes back.
//!
//! ```
//! use purlin_harness::{AnyDevice, DType, Expected, Guarded, Placement, Values, compare};
//! # use purlin_core::internal::copy as your_copy;
//!
//! let device = AnyDevice::auto();
//! let values = Values::random(DType::F32, 6, -1.0..1.0, 7)?;
//! let x = Guarded::input(&device, &values, &Placement::new(&[2, 3]).misaligned(1))?;
//! let mut y = Guarded::output(&device, DType::F32, &Placement::new(&[2, 3]))?;
//! your_copy(&device, x.view(), y.view_mut())?;
//! x.check_untouched()?;
//! let rel_error = compare(&y.read()?, &[2, 3], |index| Expected::within(values.get(index), 1e-7))?;
//! assert_eq!(rel_error, 0.0);
//! # Ok::<(), purlin_harness::Error>(())
//! ```
//!
//! A [`Timer`] times calls on rotating [`OperandSet`]s, beside [`copy_timing`] and the device's [`Ceilings`]. A
//! [`Monitor`] reads NVML meanwhile.

mod ceilings;
mod compare;
mod cost;
mod counters;
mod draw;
mod error;
mod fixtures;
mod guarded;
mod launches;
mod monitor;
mod operands;
mod overlap;
mod reference;
pub mod report;
mod room;
mod session;
mod timing;
mod values;

pub use ceilings::{Bound, Ceilings, copy_timing};
pub use compare::{Expected, compare, compare_at, compare_bits, coordinates, relative_error, sample_indices};
pub use cost::{Arithmetic, Cost};
pub use counters::Counters;
pub use draw::Draw;
pub use error::{Error, Result};
#[doc(hidden)]
pub use fixtures::{fixtures_dir, kernel_rows};
pub use guarded::{Guarded, Placement};
pub use launches::KernelInfo;
pub use monitor::{Monitor, Readings};
pub use operands::OperandSet;
#[doc(hidden)]
pub use overlap::overlap_jobs;
pub use purlin_core::{AnyDevice, Cpu, DType, Gpu, cudarc_0_19};
pub use reference::Reference;
#[doc(hidden)]
pub use room::check_room;
pub use session::{Problem, Session};
#[doc(hidden)]
pub use timing::Calls;
pub use timing::{Effort, Timer, Timing};
pub use values::{DeviceValues, Values};
