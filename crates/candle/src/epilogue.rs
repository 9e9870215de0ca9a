//! What dense and convolution layers share: weights, and the bias, residual and activation after the sum.

use candle_core::{Storage, Tensor};
use purlin_core::internal::{Dims, invalid};
use purlin_dense::{Activation, Operands, Precision, Weights};

use crate::error::Result;
use crate::site::{Site, check_type};

/// A tensor of the output's shape and type that a layer adds to its result.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Residual<'a> {
    /// `activation(sum + residual)`, as in ResNet.
    BeforeActivation(&'a Tensor),
    /// `activation(sum) + residual`.
    AfterActivation(&'a Tensor),
}

impl<'a> Residual<'a> {
    pub(crate) fn tensor(self) -> &'a Tensor {
        let (Self::BeforeActivation(tensor) | Self::AfterActivation(tensor)) = self;
        tensor
    }
}

pub(crate) fn check_operands(
    weight: &Tensor,
    x: &Tensor,
    residual: Option<Residual<'_>>,
    output_shape: &[usize],
) -> Result<()> {
    check_type("the input", x, weight.dtype())?;
    residual.map_or(Ok(()), |residual| check_type("the residual", residual.tensor(), weight.dtype()))?;
    match residual.map(|residual| residual.tensor().dims()).filter(|&shape| shape != output_shape) {
        Some(shape) => Err(invalid("the residual's shape", Dims(shape), Dims(output_shape)).into()),
        None => Ok(()),
    }
}

/// Has `run` compute a new output from `x`. `added` is the tensor of `residual`, arranged as the kernel takes it.
pub(crate) fn fill_output(
    site: &Site<'_>,
    x: &Tensor,
    added: Option<&Tensor>,
    residual: Option<Residual<'_>>,
    shape: &[usize],
    run: impl FnOnce(Operands<'_>) -> purlin_core::Result<()>,
) -> Result<Storage> {
    site.write(x.dtype(), shape, |y| {
        site.read(x, |x| {
            site.read_optional(added, |added| {
                let operands = Operands::new(x, y);
                Ok(run(match residual.zip(added) {
                    None => operands,
                    Some((Residual::BeforeActivation(_), added)) => operands.residual(added),
                    Some((Residual::AfterActivation(_), added)) => operands.residual_after_activation(added),
                })?)
            })
        })
    })
}

#[derive(Debug, Clone)]
pub(crate) struct Parameters {
    pub(crate) weight: Tensor,
    pub(crate) bias: Option<Tensor>,
    pub(crate) activation: Activation,
    pub(crate) precision: Precision,
    /// candle does not tell when a tensor is overwritten, so only copies that nobody else holds can stay packed.
    pub(crate) are_private: bool,
}

impl Parameters {
    pub(crate) fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, bias, activation: Activation::Identity, precision: Precision::F32, are_private: false }
    }

    pub(crate) fn private_copy(&self) -> Result<Self> {
        let copy = |tensor: &Tensor| tensor.detach().force_contiguous();
        Ok(Self {
            weight: copy(&self.weight)?,
            bias: self.bias.as_ref().map(copy).transpose()?,
            are_private: true,
            ..*self
        })
    }

    pub(crate) fn with_weights<R>(
        &self,
        site: &Site<'_>,
        body: impl FnOnce(Weights<'_>) -> purlin_core::Result<R>,
    ) -> Result<R> {
        site.read(&self.weight, |weight| {
            let weights = Weights::new(weight);
            site.read_optional(self.bias.as_ref(), |bias| Ok(body(bias.map_or(weights, |bias| weights.bias(bias)))?))
        })
    }

    /// Whether a gradient may be asked of the result.
    pub(crate) fn is_tracked(&self, x: &Tensor, residual: Option<Residual<'_>>) -> bool {
        [x, &self.weight].into_iter().chain(&self.bias).chain(residual.map(Residual::tensor)).any(Tensor::track_op)
    }

    /// The epilogue in candle's own operations, which have gradients. `channels` is the shape that the bias takes.
    pub(crate) fn finish_unfused(
        &self,
        sum: Tensor,
        channels: &[usize],
        residual: Option<Residual<'_>>,
    ) -> Result<Tensor> {
        let sum = match &self.bias {
            Some(bias) => sum.broadcast_add(&bias.reshape(channels)?.to_dtype(sum.dtype())?)?,
            None => sum,
        };
        Ok(match residual {
            None => self.activate(sum)?,
            Some(Residual::BeforeActivation(residual)) => self.activate(sum.add(residual)?)?,
            Some(Residual::AfterActivation(residual)) => self.activate(sum)?.add(residual)?,
        })
    }

    fn activate(&self, x: Tensor) -> Result<Tensor> {
        Ok(match self.activation {
            Activation::Identity => x,
            Activation::Relu => x.relu()?,
            Activation::Relu6 => x.clamp(0.0, 6.0)?,
            Activation::LeakyRelu(slope) => x.lt(0.0)?.where_cond(&(&x * f64::from(slope))?, &x)?,
            Activation::Silu => x.silu()?,
            Activation::Gelu => x.gelu_erf()?,
            Activation::GeluTanh => x.gelu()?,
            Activation::Sigmoid => candle_nn::ops::sigmoid(&x)?,
            Activation::Tanh => x.tanh()?,
            Activation::Elu(alpha) => x.elu(alpha.into())?,
            Activation::HardSwish => (&x * ((&x + 3.0)?.clamp(0.0, 6.0)? / 6.0)?)?,
            other => return Err(invalid("the activation", other, "one that candle has a gradient for").into()),
        })
    }
}
