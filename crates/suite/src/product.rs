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
}

impl Epilogue {
    /// The keys `bias`, `activation` and `residual`.
    pub(crate) fn parse(fields: &mut Fields<'_>) -> purlin_core::Result<Self> {
        let order =
            |word| if word == "before" { ResidualOrder::BeforeActivation } else { ResidualOrder::AfterActivation };
        Ok(Self {
            bias: fields.flag_or("bias", false)?,
            activation: fields.parse_or("activation", Activation::Identity)?,
            residual: fields
                .optional("residual")
                .map(|field| field.one_of(&["before", "after"]))
                .transpose()?
                .map(order),
        })
    }

    pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
        use Activation::*;
        let activations = [Relu, Relu6, LeakyRelu(0.1), Silu, Gelu, GeluTanh];
        let orders = [ResidualOrder::BeforeActivation, ResidualOrder::AfterActivation];
        Self {
            bias: rng.bool(),
            activation: activations.get(rng.usize(..12)).copied().unwrap_or_default(),
            residual: orders.get(rng.usize(..4)).copied(),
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
        let activated = match self.activation {
            Activation::Identity => sum,
            Activation::Relu => sum.relu()?,
            Activation::Relu6 => sum.clamp(0.0, 6.0)?,
            Activation::LeakyRelu(slope) => (sum.relu()? + (sum.minimum(0.0)? * f64::from(slope))?)?,
            Activation::Silu => sum.silu()?,
            Activation::Gelu => sum.gelu_erf()?,
            Activation::GeluTanh => sum.gelu()?,
            other => candle_core::bail!("candle has no {other}"),
        };
        add(activated, residual_if(ResidualOrder::AfterActivation))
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
