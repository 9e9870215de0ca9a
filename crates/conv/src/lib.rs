//! 2-D convolutions for NVIDIA GPUs and the CPU, with a fused bias, activation and residual. Forward only.
//!
//! Describe a layer with [`Conv2d`], pack its weights once, make a [`Plan`] for each input shape, and run it.
//!
//! ```
//! use purlin_conv::{Activation, AnyDevice, Conv2d, Device, Padding, Weights};
//!
//! let device = AnyDevice::auto();
//! let (weights, bias) = (device.upload(&[1.0f32; 9])?, device.upload(&[-7.0f32])?);
//! let layer = Conv2d::new([1, 1, 3, 3]).padding(Padding::Same).activation(Activation::Relu);
//! let packed = layer.pack(&device, Weights::new(&weights).bias(&bias))?;
//!
//! let mut plan = packed.plan([1, 1, 1, 4])?;
//! let x = device.upload(&[1.0f32, 2.0, 5.0, 6.0])?;
//! let mut y = device.zeros::<f32>(plan.output_shape().iter().product())?;
//! plan.run(&x, &mut y)?;
//! assert_eq!(y.to_vec()?, [0.0, 1.0, 6.0, 4.0]);
//! # Ok::<(), purlin_conv::Error>(())
//! ```

mod batch_norm;
mod bundles;
mod class;
mod classes;
mod convert;
mod cpu;
mod forms;
mod geometry;
mod launchers;
mod mirrored;
mod operands;
mod plan;
mod planner;
mod problem;
mod product;
mod reference;
mod storage;
mod views;
mod weights;

pub use batch_norm::BatchNorm;
pub use convert::LayoutConversion;
pub use geometry::{Layout, Padding};
pub use plan::{Packed, Plan};
pub use problem::Conv2d;
pub use purlin_core::{
    AnyDevice, Architecture, Buffer, Cpu, DType, Device, Element, Error, Float, Gpu, GpuInfo, Isa, PlanOptions, Result,
    Tuning, View, ViewMut, bf16, cudarc_0_19, f16,
};
pub use purlin_layer::{Activation, Operands, Precision, Weights};

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::class::committed_costs;
    pub use crate::geometry::{Axis, index_of, parse_pair, position_of, reorder_from_nchw, reorder_to_nchw};
    pub use crate::plan::host_bytes;
    pub use crate::planner::{Schedule, ranked, schedule, uses_only_fma, variant_names};
    pub use crate::problem::Problem;
    pub use crate::reference::{Exact, Reference};
    pub use purlin_layer::internal::ResidualOrder;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
