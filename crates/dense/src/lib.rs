//! Dense layers and matrix products, with f32 accuracy on tensor cores.
//!
//! A [`Dense`] layer packs its weights once and fuses bias, activation and residual. A [`Product`] packs nothing, and
//! has transposes, batches, `alpha` and `beta`. Both run on the CPU or on an NVIDIA GPU, which needs only its driver.
//!
//! ```
//! use purlin_dense::{Activation, AnyDevice, Dense, Device, Weights};
//!
//! let device = AnyDevice::auto();
//! let weights = device.upload(&[1.0f32, 2.0, 3.0, -1.0, -2.0, -3.0])?; // 2 outputs of 3 inputs
//! let bias = device.upload(&[0.5f32, 0.5])?;
//! let packed = Dense::new(2, 3).activation(Activation::Relu).pack(&device, Weights::new(&weights).bias(&bias))?;
//!
//! let mut plan = packed.plan(1)?; // a batch of one row
//! let (x, mut y) = (device.upload(&[1.0f32, 1.0, 1.0])?, device.zeros::<f32>(2)?);
//! plan.run(&x, &mut y)?;
//! assert_eq!(y.to_vec()?, [6.5, 0.0]);
//! # Ok::<(), purlin_dense::Error>(())
//! ```

mod call;
mod cpu;
mod gpu;
mod layer;
mod packed;
mod plan;
mod planner;
mod product;
mod reference;
mod runner;
mod stored;

pub use layer::{Dense, WeightsLayout};
pub use packed::Packed;
pub use plan::Plan;
pub use product::{Product, ProductOperands, ProductPlan};
pub use purlin_core::{
    AnyDevice, Architecture, Buffer, Cpu, DType, Device, Element, Error, Float, Gpu, GpuInfo, Isa, PlanOptions, Result,
    Tuning, View, ViewMut, bf16, cudarc_0_19, f16,
};
pub use purlin_layer::{Activation, Operands, Precision, Weights};

/// What Purlin's own crates share. It changes without notice: do not use it from other crates.
#[doc(hidden)]
pub mod internal {
    pub use crate::packed::host_bytes;
    pub use crate::plan::{layer_schedule, layer_schedules};
    pub use crate::planner::{uses_only_fma, variant_names};
    pub use crate::product::{product_schedule, product_schedules};
    pub use crate::reference::{Exact, Reference};
    pub use purlin_gemm_cuda::Schedule;
    pub use purlin_layer::internal::ResidualOrder;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
