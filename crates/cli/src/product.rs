//! What `purlin dense` and `purlin conv` share.

use std::path::PathBuf;

use clap::Args;
use purlin_core::internal::{Dims, invalid};
use purlin_core::{DType, Device};
use purlin_dense::{Activation, Precision, Weights};
use purlin_io::Source;

use crate::failure::Result;
use crate::job::Job;
use crate::tensor::{Tensor, bytes};

/// The types that products work in. Others are converted to the first.
const TYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

#[derive(Debug, Args)]
pub struct ProductOptions {
    /// An array with one value for each output feature or channel
    #[arg(long, value_name = "B")]
    bias: Option<PathBuf>,
    /// relu, relu6, leaky-relu:SLOPE, silu, gelu, gelu-tanh, sigmoid, tanh, elu, elu:ALPHA or hard-swish
    #[arg(long, value_name = "A", default_value_t, hide_default_value = true)]
    pub activation: Activation,
    /// f32 keeps f32's accuracy, strict uses no tensor cores, and tf32 rounds the operands
    #[arg(long, value_name = "P", default_value_t)]
    pub precision: Precision,
}

impl ProductOptions {
    /// Chooses the working type, and notes a `--precision` that changes nothing for it.
    pub fn working_type(&self, job: &mut Job, x: &Source) -> Result<DType> {
        let dtype = job.working_type(x, &TYPES)?;
        if self.precision == Precision::Tf32 && (dtype != DType::F32 || job.device().as_gpu().is_none()) {
            job.note("--precision tf32 changes nothing, since it is for f32 on a GPU");
        }
        Ok(dtype)
    }

    /// Opens `--bias`. Apart from axes of size 1, its shape must be `shape` or flat.
    pub fn open_bias(&self, job: &mut Job, shape: &[usize]) -> Result<Bias> {
        let Some(source) = self.bias.as_ref().map(|name| job.open(name)).transpose()? else { return Ok(Bias(None)) };
        let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        let found = long_axes(source.shape());
        if found != long_axes(shape) && found != [shape.iter().product::<usize>()] {
            return Err(invalid("the shape of the bias", Dims(source.shape()), Dims(shape)).into());
        }
        Ok(Bias(Some(source)))
    }
}

/// The bias, if there is one. It is read as f32.
pub struct Bias(Option<Source>);

impl Bias {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |source| bytes(DType::F32, source.shape()))
    }

    pub fn load(self, job: &mut Job) -> Result<Option<Tensor>> {
        self.0.map(|source| job.load(source, DType::F32)).transpose()
    }
}

pub fn with_bias<'a>(weights: Weights<'a>, bias: Option<&'a Tensor>) -> Weights<'a> {
    bias.map_or(weights, |bias| weights.bias(bias.view()))
}
