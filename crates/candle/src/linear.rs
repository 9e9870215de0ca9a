//! The stand-in for candle-nn's `Linear`.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;
use purlin_core::internal::{Dims, invalid};
use purlin_dense::{Activation, Dense, Packed, Plan, Precision};

use crate::engine::Pool;
use crate::epilogue::{Parameters, Residual, check_operands, fill_output};
use crate::error::Result;
use crate::frozen::Frozen;
use crate::site::{Site, merge_leading, purlin_dtype};
use crate::{graph, matmul};

/// `y = activation(x W^T + bias)` for `x [..., inputs]`, in f32, f16 or bf16.
///
/// Each call packs the weights anew, so it sees every change to them; [`freeze`](Self::freeze) avoids that. If a
/// gradient may be asked for, the products are Purlin's in both passes, and the rest is candle's.
#[derive(Debug, Clone)]
pub struct Linear {
    parameters: Parameters,
    engines: Pool<Dense, Packed, Plan>,
}

impl Linear {
    /// A layer whose weight is `[outputs, inputs]`, with one bias for each output.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { parameters: Parameters::new(weight, bias), engines: Pool::default() }
    }

    /// What is applied to each output, after the bias.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        Self { parameters: Parameters { activation, ..self.parameters }, engines: Pool::default() }
    }

    /// How f32 products may be computed. The default keeps f32's accuracy.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { parameters: Parameters { precision, ..self.parameters }, engines: Pool::default() }
    }

    /// The weight that the layer was given.
    pub fn weight(&self) -> &Tensor {
        &self.parameters.weight
    }

    /// The bias that the layer was given.
    pub fn bias(&self) -> Option<&Tensor> {
        self.parameters.bias.as_ref()
    }

    /// This layer with a copy of its weights as they are now, which is packed only once.
    pub fn freeze(&self) -> candle_core::Result<Frozen> {
        Ok(Frozen::linear(Self { parameters: self.parameters.private_copy()?, engines: Pool::default() }))
    }

    /// Like `forward`, and adds a residual.
    pub fn forward_with(&self, x: &Tensor, residual: Residual<'_>) -> candle_core::Result<Tensor> {
        Ok(self.run(x, Some(residual))?)
    }

    fn run(&self, x: &Tensor, residual: Option<Residual<'_>>) -> Result<Tensor> {
        let (parameters, (outputs, inputs)) = (&self.parameters, self.weight().dims2()?);
        let Some(batch) = x.dims().strip_suffix(&[inputs]) else {
            return Err(invalid("the input's shape", Dims(x.dims()), format_args!("one that ends in {inputs}")).into());
        };
        let (rows, shape) = (batch.iter().product(), [batch, &[outputs]].concat());
        check_operands(self.weight(), x, residual, &shape)?;
        if parameters.is_tracked(x, residual) {
            let sum = matmul::product(&x.reshape((rows, inputs))?, &self.weight().t()?, parameters.precision)?;
            return parameters.finish_unfused(sum.reshape(shape)?, &[outputs], residual);
        }

        let site = Site::of(self.weight())?;
        let layer = Dense::new(outputs, inputs).dtype(purlin_dtype(self.weight().dtype())?);
        let layer = layer.activation(parameters.activation).precision(parameters.precision);
        let x = merge_leading(x, batch.len())?;
        let added = residual.map(|residual| merge_leading(residual.tensor(), batch.len())).transpose()?;
        let pack = || parameters.with_weights(&site, |weights| layer.pack(&site.device, weights));
        let y = self.engines.with(layer, &site.device, pack, |engine, is_new| {
            if !is_new && !parameters.are_private {
                parameters.with_weights(&site, |weights| engine.packed.refill(weights))?;
            }
            let plan = engine.plan(&[rows], |packed| packed.plan(rows))?;
            fill_output(&site, &x, added.as_ref(), residual, &shape, |operands| plan.run_with(operands))
        })?;
        Ok(graph::untracked(y, &shape))
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        Ok(self.run(x, None)?)
    }
}

/// The two layers share their weights.
impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

/// Loads or initialises `weight` and `bias`, as [`candle_nn::linear()`] does.
pub fn linear(inputs: usize, outputs: usize, variables: VarBuilder<'_>) -> candle_core::Result<Linear> {
    linear_b(inputs, outputs, true, variables)
}

/// Like [`linear`], without a bias.
pub fn linear_no_bias(inputs: usize, outputs: usize, variables: VarBuilder<'_>) -> candle_core::Result<Linear> {
    linear_b(inputs, outputs, false, variables)
}

/// Like [`linear`], with or without a bias.
pub fn linear_b(
    inputs: usize,
    outputs: usize,
    has_bias: bool,
    variables: VarBuilder<'_>,
) -> candle_core::Result<Linear> {
    candle_nn::linear_b(inputs, outputs, has_bias, variables).map(Linear::from)
}
