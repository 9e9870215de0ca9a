//! Purlin's kernels as [candle](https://github.com/huggingface/candle) layers and operations.
//!
//! [`Linear`] and the kinds of [`Conv`] stand in for candle-nn's layers, in inference and in training; [`nn`] swaps them all
//! in one line. They see every change to their weights, and can fuse an activation and a residual. `freeze` packs the weights
//! once. [`GatedMlp`], [`matmul`], [`StencilLayer`] and [`Compressed`] bring gates, batched products, stencils and LSSC.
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

mod activation;
mod batch_norm;
mod conv;
mod convolution;
#[cfg(feature = "cuda")]
mod cuda;
mod dense;
mod error;
mod frozen;
mod gated;
mod graph;
mod im2col;
mod layer;
mod linear;
mod lssc;
mod matmul;
mod plans;
mod product;
mod site;
mod stencil;

pub use activation::Activation;
pub use batch_norm::{BatchNorm, batch_norm};
pub use conv::*;
pub use frozen::Frozen;
pub use gated::{GatedMlp, gated_mlp};
pub use layer::{Gradients, Residual};
pub use linear::*;
pub use lssc::Compressed;
pub use matmul::matmul;
pub use purlin_conv::Padding;
pub use purlin_dense::Precision;
pub use purlin_lssc::Quality;
pub use purlin_stencil::{Boundary, Stencil};
pub use stencil::StencilLayer;

/// All of candle-nn, with this crate's layers in the place of its own.
///
/// `use purlin_candle::nn as candle_nn;` at the top of a file converts the model in it.
pub mod nn {
    #[doc(no_inline)]
    pub use candle_nn::*;

    #[doc(no_inline)]
    pub use crate::{
        BatchNorm, Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d, Linear, conv_transpose1d,
        conv_transpose1d_no_bias, conv_transpose2d, conv_transpose2d_no_bias, conv1d, conv1d_no_bias, conv2d,
        conv2d_no_bias, linear_b, linear_no_bias,
    };
    // A plain `crate::linear` would bring the private module of that name along.
    #[doc(no_inline)]
    pub use crate::{batch_norm::batch_norm, linear::linear};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
