//! Purlin's workloads and checks, beside cuBLASLt, cuDNN and candle.
//!
//! Each family of kernels has a folder here that defines one [`Family`], and a row in [`FAMILIES`]. The drivers know
//! nothing else of it. This crate serves the `purlin` command, and its interface changes without notice.
//!
//! ```
//! let (family, _workload) = purlin_suite::parse("dense:m=200,n=640,k=640")?;
//! assert!(family.kinds.contains(&"dense"));
//! # Ok::<(), purlin_harness::Error>(())
//! ```

mod bench;
mod check;
mod conv;
mod dense;
mod family;
mod fields;
pub mod fit;
mod lssc;
mod mirrored;
pub mod peers;
mod product;
mod program;
mod stencil;
mod survey;
mod workloads;

pub use bench::{Bench, Blocks, Selection, Setback};
pub use check::{Check, Tally};
pub use family::{Case, Family, Modelled, Planned, Planner, Setup, Workload};
pub use fields::{Field, Fields};
pub use survey::Survey;
pub use workloads::{expand, parse, workloads_in};

/// Every family, in the order of reports.
pub static FAMILIES: &[&Family] = &[
    // One row for each family.
    &dense::FAMILY,
    &conv::FAMILY,
    &lssc::FAMILY,
    &stencil::FAMILY,
    &program::FAMILY,
];
