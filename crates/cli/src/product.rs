//! What `purlin dense` and `purlin conv` share.

use std::path::PathBuf;

use clap::Args;
use purlin_core::DType;
use purlin_core::internal::{Dims, invalid};
use purlin_io::Source;
use purlin_matmul::{Activation, Precision, Weights};

use crate::failure::Result;
use crate::job::Job;
use crate::tensor::Tensor;

/// The types that products work in. Others are converted to the first.
pub const TYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

#[derive(Debug, Args)]
pub struct ProductOptions {
    /// An array with one value for each output feature or channel
    #[arg(long, value_name = "B")]
    bias: Option<PathBuf>,
    /// relu, relu6, leaky-relu:SLOPE, silu, gelu or gelu-tanh
    #[arg(long, value_name = "A", default_value_t, hide_default_value = true)]
    pub activation: Activation,
    /// f32 keeps f32's accuracy, strict uses no tensor cores, and tf32 rounds the operands
    #[arg(long, value_name = "P", default_value_t)]
    pub precision: Precision,
}

impl ProductOptions {
    /// Reads `--bias` as f32. Apart from axes of size 1, its shape must be `shape` or flat.
    pub fn load_bias(&self, job: &mut Job, shape: &[usize]) -> Result<Option<Tensor>> {
        let Some(source) = self.bias.as_ref().map(Source::open).transpose()? else { return Ok(None) };
        let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        let found = long_axes(source.shape());
        if found != long_axes(shape) && found != [shape.iter().product::<usize>()] {
            return Err(invalid("the shape of the bias", Dims(source.shape()), Dims(shape)).into());
        }
        job.load(source, DType::F32).map(Some)
    }
}

pub fn with_bias<'a>(weights: Weights<'a>, bias: Option<&'a Tensor>) -> Weights<'a> {
    bias.map_or(weights, |bias| weights.bias(bias.view()))
}
