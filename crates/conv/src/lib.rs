//! 1-D, 2-D and 3-D convolutions for NVIDIA GPUs and the CPU: plain or transposed, with a fused bias, activation and
//! residual, and with their gradients.
//!
//! Describe a layer with [`Conv`], pack its weights once, make a [`Plan`] for each input shape, and run it. The
//! gradients have plans too: [`Packed::plan_input_gradient`] and [`Conv::plan_weight_gradient`].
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

mod axis;
mod batch_norm;
mod bundles;
mod class;
mod classes;
mod conv;
mod convert;
mod cpu;
mod forms;
mod geometry;
mod launchers;
mod layer;
mod lowering;
mod master;
mod mirrored;
mod operands;
mod packed;
mod packer;
mod padding;
mod params;
mod plan;
mod planner;
mod problem;
mod product;
mod reference;
mod route;
mod selection;
mod shells;
mod storage;
mod tune;
mod views;
mod weight_gradient;
mod weights;

pub use batch_norm::BatchNorm;
pub use conv::{Conv, Conv1d, Conv2d, Conv3d};
pub use convert::LayoutConversion;
pub use geometry::Layout;
pub use padding::Padding;
pub use purlin_core::{
    AnyDevice, Architecture, Buffer, Cpu, DType, Device, Element, Error, Float, Gpu, GpuInfo, Isa, PlanOptions, Result,
    Tuning, View, ViewMut, bf16, cudarc_0_19, f16,
};
pub use purlin_layer::{Activation, Operands, Precision, Weights};
pub use shells::{Packed, Plan};
pub use weight_gradient::{Update, WeightGradientOperands, WeightGradientPlan};

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::axis::Axis;
    pub use crate::class::committed_costs;
    pub use crate::geometry::{Shape, index_of, parse_sizes, position_of, reorder_from_nchw, reorder_to_nchw};
    pub use crate::layer::Layer;
    pub use crate::packed::AnyPacked;
    pub use crate::plan::{AnyPlan, host_bytes};
    pub use crate::planner::{Schedule, ranked, schedule, uses_only_fma, variant_names};
    pub use crate::problem::{Direction, Pass, Problem};
    pub use crate::reference::{Exact, Reference};
    pub use purlin_layer::internal::ResidualOrder;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
