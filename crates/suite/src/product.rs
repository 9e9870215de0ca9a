//! What the dense and convolution workloads share: the epilogue, and what follows from type and precision.
#![forbid(unsafe_code)]

use candle_core::Tensor;
use purlin_core::DType;
use purlin_dense::internal::ResidualOrder;
use purlin_dense::{Activation, Operands, Precision, View};
use purlin_harness::Arithmetic;

use crate::fields::Fields;

/// What is fused after the sum.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub(crate) struct Epilogue {
    pub(crate) bias: bool,
    pub(crate) activation: Activation,
    pub(crate) residual: Option<ResidualOrder>,
    /// The second half of the sums multiplies the activation of the first.
    pub(crate) gated: bool,
}

impl Epilogue {
    /// The keys `bias`, `activation`, `residual` and `gated`.
    pub(crate) fn parse(fields: &mut Fields<'_>) -> purlin_core::Result<Self> {
        Ok(Self {
            bias: fields.flag_or("bias", false)?,
            activation: fields.parse_or("activation", Activation::Identity)?,
            residual: parse_residual(fields)?,
            gated: fields.flag_or("gated", false)?,
        })
    }

    pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
        let orders = [ResidualOrder::BeforeActivation, ResidualOrder::AfterActivation];
        Self {
            bias: rng.bool(),
            activation: random_activation(rng),
            residual: orders.get(rng.usize(..4)).copied(),
            gated: false,
        }
    }

    /// `operands` with `residual`, if this epilogue has one.
    pub(crate) fn add_residual<'a>(&self, operands: Operands<'a>, residual: Option<View<'a>>) -> Operands<'a> {
        match self.residual.zip(residual) {
            Some((ResidualOrder::BeforeActivation, residual)) => operands.residual(residual),
            Some((ResidualOrder::AfterActivation, residual)) => operands.residual_after_activation(residual),
            None => operands,
        }
    }

    /// The same in candle's operations. `bias` must broadcast to the shape of `sum`.
    pub(crate) fn in_candle(
        &self,
        sum: Tensor,
        bias: Option<&Tensor>,
        residual: Option<&Tensor>,
    ) -> candle_core::Result<Tensor> {
        let add = |sum: Tensor, term: Option<&Tensor>| term.map_or(Ok(sum.clone()), |term| sum.broadcast_add(term));
        let residual_if = |order| residual.filter(|_| self.residual == Some(order));
        let sum = add(add(sum, bias)?, residual_if(ResidualOrder::BeforeActivation))?;
        let activated = if self.gated {
            let halves = sum.chunk(2, candle_core::D::Minus1)?;
            (activate_in_candle(halves[0].clone(), self.activation)? * &halves[1])?
        } else {
            activate_in_candle(sum, self.activation)?
        };
        add(activated, residual_if(ResidualOrder::AfterActivation))
    }
}

/// The key `residual`.
pub(crate) fn parse_residual(fields: &mut Fields<'_>) -> purlin_core::Result<Option<ResidualOrder>> {
    let order = |word| if word == "before" { ResidualOrder::BeforeActivation } else { ResidualOrder::AfterActivation };
    Ok(fields.optional("residual").map(|field| field.one_of(&["before", "after"])).transpose()?.map(order))
}

/// In half of all draws it is the identity.
pub(crate) fn random_activation(rng: &mut fastrand::Rng) -> Activation {
    use Activation::*;
    let activations = [Relu, Relu6, LeakyRelu(0.1), Silu, Gelu, GeluTanh, Sigmoid, Tanh, Elu(1.5), HardSwish];
    activations.get(rng.usize(..2 * activations.len())).copied().unwrap_or_default()
}

fn activate_in_candle(x: Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    match activation {
        Activation::Identity => Ok(x),
        Activation::Relu => x.relu(),
        Activation::Relu6 => x.clamp(0.0, 6.0),
        Activation::LeakyRelu(slope) => x.relu()? + x.minimum(0.0)? * f64::from(slope),
        Activation::Silu => x.silu(),
        Activation::Gelu => x.gelu_erf(),
        Activation::GeluTanh => x.gelu(),
        Activation::Sigmoid => (x.neg()?.exp()? + 1.0)?.recip(),
        Activation::Tanh => x.tanh(),
        // candle's own `elu` cancels near 0. This is the same function.
        Activation::Elu(alpha) => {
            let half = (x.minimum(0.0)? * 0.5)?.tanh()?;
            x.relu()? + ((&half * f64::from(2.0 * alpha))? / (1.0 - &half)?)?
        }
        Activation::HardSwish => &x * ((&x + 3.0)?.clamp(0.0, 6.0)? / 6.0)?,
        other => candle_core::bail!("candle has no {other}"),
    }
}

/// The fastest units that may multiply `dtype` at `precision`.
pub(crate) fn arithmetic(dtype: DType, precision: Precision) -> Arithmetic {
    match (dtype, precision) {
        (_, Precision::Strict) => Arithmetic::F32,
        (DType::F32, Precision::Tf32) => Arithmetic::TensorTf32,
        (DType::F32, _) => Arithmetic::TensorF32,
        _ => Arithmetic::TensorF16,
    }
}

/// The largest relative L2 error of `outputs` sums of `terms` uniform random terms, before any activation.
///
/// The bound on each output grows with the square of `terms`, so in long sums only this one shows a lost term.
pub(crate) fn rel_error_limit(types: [DType; 2], precision: Precision, terms: usize, outputs: usize) -> f64 {
    match types {
        _ if outputs < 1000 || !(8..=8192).contains(&terms) => f64::INFINITY,
        [DType::F32, _] if precision == Precision::Tf32 => 2e-3,
        // What the accuracy promise allows variants that use FMA alone.
        [DType::F32, _] => 2e-6,
        // Half a unit in the output's last place.
        [_, DType::BF16] => 4e-3,
        [_, DType::F16] => 5e-4,
        // The tensor cores truncate their sums.
        _ => 1e-4,
    }
}
