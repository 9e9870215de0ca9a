//! LSSC, a lossy codec for the activations that training keeps for its backward pass.
//!
//! Each 4x4 block of a plane becomes 8 bytes: its least and greatest value, and sixteen 2-bit indices of four
//! evenly spaced levels. The CPU and every GPU give the same bits as the CPU codec of
//! [ccv](https://github.com/liuliu/ccv). [`Quality::Refit`] is more accurate, [`Lssc::dtype`] takes bf16 and f32 as
//! well as f16, and [`Compressed`] owns a stashed tensor. [`Operands::keep_signs`] keeps a ReLU's mask exact, and
//! [`Lssc::full_range`] the range of f32.
//!
//! ```
//! use purlin_lssc::{AnyDevice, Device, Lssc, Operands, f16};
//!
//! let device = AnyDevice::auto();
//! let codec = Lssc::new(&[2, 3])?;
//! let x = device.upload(&[1.0, -1.0, 0.25, 0.5, 0.0, -0.5].map(f16::from_f32))?;
//!
//! let mut packed = device.zeros::<u16>(codec.packed_len())?;
//! let mut non_finite = device.zeros::<u64>(1)?;
//! codec.plan_encode(&device)?.run_with(Operands::new(&x, &mut packed).count_non_finite(&mut non_finite))?;
//! assert_eq!(packed.to_vec()?, [0xbc00, 0x3c00, 0xd6e3, 0xffff]);
//! assert_eq!(non_finite.to_vec()?, [0]);
//!
//! let mut y = device.zeros::<f16>(6)?;
//! codec.plan_decode(&device)?.run(&packed, &mut y)?;
//! assert_eq!(y.to_vec()?[..3], [1.0, -1.0, 0.3333].map(f16::from_f32));
//! # Ok::<(), purlin_lssc::Error>(())
//! ```
//!
//! The default quality's words and all decoded bits are promised. Refitted words are the same on every device, but may
//! improve in a later release. The choice of variant and the text of errors are not promised.

mod compressed;
mod cpu;
mod format;
mod gpu;
mod metadata;
mod plan;
mod planner;
mod problem;
mod reference;
mod variants;

pub use compressed::Compressed;
pub use plan::{DecodePlan, EncodePlan, Operands};
pub use problem::{Lssc, Quality, Rounding};
pub use purlin_core::{
    AnyDevice, Architecture, Buffer, Cpu, DType, Device, Element, Error, Float, Gpu, GpuInfo, Isa, PlanOptions, Result,
    View, ViewMut, bf16, cudarc_0_19, f16,
};

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::planner::{Schedule, schedule};
    pub use crate::problem::Direction;
    pub use crate::variants::variant_names;

    /// The plain codec that the others are checked against.
    pub mod reference {
        pub use crate::reference::{Encoded, decode, decode_with_signs, encode};
    }
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
