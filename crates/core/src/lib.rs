//! Devices, buffers, views and errors shared by Purlin's kernel crates.
//!
//! Work runs on a [`Device`]: the [`Cpu`], or one stream of a [`Gpu`]. Operands are [`View`]s and [`ViewMut`]s, made
//! from Rust slices, from [`Buffer`]s, from cudarc's buffers through [`cudarc_0_19`], or from raw pointers.
//!
//! ```
//! use purlin_core::{AnyDevice, Device, View};
//!
//! let device = AnyDevice::auto();
//! let buffer = device.upload(&[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0])?;
//! let right_columns = View::from(&buffer).strided(1, &[2, 2], &[3, 1])?;
//! assert_eq!(right_columns.shape(), [2, 2]);
//! # Ok::<(), purlin_core::Error>(())
//! ```

mod buffer;
mod cpu;
pub mod cudarc_0_19;
mod device;
mod element;
mod error;
mod gpu;
mod host;
mod layout;
mod memory;
mod mirrored;
mod operand;
mod options;
mod scratch;
mod tuning;
mod view;

pub use buffer::Buffer;
pub use cpu::{Cpu, Isa};
pub use device::{AnyDevice, Device};
pub use element::{DType, Element, Float};
pub use error::{Error, Result};
pub use gpu::{Gpu, info::Architecture, info::GpuInfo};
pub use half::{bf16, f16};
pub use options::PlanOptions;
pub use tuning::Tuning;
pub use view::{View, ViewMut};

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::cpu::volunteers::for_each_chunk_while_locked;
    pub use crate::cpu::workers::Workers;
    pub use crate::cpu::{SharedSlice, for_each_chunk, for_each_index, install, simd_level, vector};
    pub use crate::device::Kind;
    pub use crate::error::{invalid, parse_name, too_large};
    pub use crate::gpu::driver::{check as check_driver, failed_to, releasing};
    pub use crate::gpu::guests::{Guests, Stay, check_same_card};
    pub use crate::gpu::info::cards;
    pub use crate::gpu::kernel::{Fatbin, Kernel, Launch, MAX_GRID_X, MAX_GRID_YZ, UntypedKernel, fence, pause};
    pub use crate::gpu::occupancy::{blocks_that_fit, shared_bytes_that_limit_to};
    pub use crate::gpu::stopwatch::{fastest, time_calls};
    pub use crate::gpu::tensor_map::{MapSource, Swizzle, TensorMap, WindowWalk};
    pub use crate::host::free_host_bytes;
    pub use crate::layout::{Dims, element_count};
    pub use crate::memory::{Memory, copy, copy_rows, fill_bytes};
    pub use crate::mirrored::{Int2, divisor::Divisor};
    pub use crate::operand::{Input, Output, Span};
    pub use crate::options::{
        CPU_VARIANT, FreeLaunch, Variant, check_cpu_variant, choose_listed, choose_variant, forced_schedule,
        forced_variant, no_variant, remember, unsuitable, with_rank,
    };
    pub use crate::scratch::{Scratch, split};
    pub use crate::{fatbin, with_float};
    pub use {crc32fast, fearless_simd, half};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
