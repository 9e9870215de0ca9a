//! Purlin's kernels as [candle](https://github.com/huggingface/candle) layers and operations.
//!
//! [`Linear`] and [`Conv2d`] stand in for candle-nn's, and can fuse an activation and a residual. They see every change
//! to their weights; for inference, `freeze` them, which packs the weights once. [`matmul`], [`StencilLayer`] and
//! [`Compressed`] bring the general product, stencils and LSSC. Tensors are read where they lie, whatever their strides.
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use purlin_candle::{Activation, Linear, Residual};
//!
//! let device = Device::cuda_if_available(0)?;
//! let weight = Tensor::new(&[[1f32, 2.0], [-3.0, -4.0]], &device)?;
//! let layer = Linear::new(weight, None).activation(Activation::Relu).freeze()?;
//!
//! let x = Tensor::new(&[[1f32, 1.0]], &device)?;
//! let y = layer.forward_with(&x, Residual::AfterActivation(&x))?;
//! assert_eq!(y.to_vec2::<f32>()?, [[4.0, 1.0]]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! The `cuda` feature adds candle's CUDA tensors, on candle's own stream. Metal is not supported.
//! This crate stays on candle 0.11, whose types are in its API.

mod conv;
#[cfg(feature = "cuda")]
mod cuda;
mod engine;
mod epilogue;
mod error;
mod frozen;
mod graph;
mod linear;
mod lssc;
mod matmul;
mod site;
mod stencil;

pub use conv::{Conv2d, conv2d, conv2d_no_bias};
pub use epilogue::Residual;
pub use frozen::Frozen;
pub use linear::{Linear, linear, linear_b, linear_no_bias};
pub use lssc::Compressed;
pub use matmul::matmul;
pub use purlin_dense::{Activation, Precision};
pub use purlin_lssc::Quality;
pub use purlin_stencil::{Boundary, Stencil};
pub use stencil::StencilLayer;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
