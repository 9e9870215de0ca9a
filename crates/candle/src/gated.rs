//! The gated MLP of Llama and its kin.

use std::any::Any;
use std::sync::Arc;

use candle_core::{DType, Module, Tensor};
use candle_nn::VarBuilder;

use crate::dense::Dense;
use crate::error::{Result, invalid, shown};
use crate::frozen::{FrozenLayer, Shared};
use crate::layer::{Operator, Parameters};
use crate::site::{Site, check_type};
use crate::{Activation, Frozen, Linear, Precision, Residual, linear_no_bias};

/// `y = down(activation(gate(x)) * up(x))`: SwiGLU with [`Activation::Silu`], and GeGLU with [`Activation::Gelu`].
///
/// Once it is [frozen](Self::freeze), one kernel does all but `down`.
#[derive(Debug, Clone)]
pub struct GatedMlp {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl GatedMlp {
    /// `gate` and `up` have the same shape. `activation` replaces the gate's own, and `up` loses its own.
    pub fn new(gate: Linear, up: Linear, down: Linear, activation: Activation) -> Self {
        Self { gate: gate.activation(activation), up: up.activation(Activation::Identity), down }
    }

    /// How the f32 products of all three layers may be computed.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        let [gate, up, down] = [self.gate, self.up, self.down].map(|layer| layer.precision(precision));
        Self { gate, up, down }
    }

    /// Like `forward`, and `down` adds a residual.
    pub fn forward_with(&self, x: &Tensor, residual: Residual<'_>) -> candle_core::Result<Tensor> {
        self.down.forward_with(&gated(&self.gate, &self.up, x)?, residual)
    }

    /// This MLP with a packed copy of its weights as they are now. `up` gets the gate's precision.
    pub fn freeze(&self) -> candle_core::Result<Frozen> {
        Ok(Frozen(Arc::new(FrozenMlp::new(self)?)))
    }
}

impl Module for GatedMlp {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        gated(&self.gate, &self.up, x)?.apply(&self.down)
    }
}

/// Loads or initialises `gate_proj`, `up_proj` and `down_proj` without biases, as Llama's checkpoints have them.
pub fn gated_mlp(
    width: usize,
    inner_width: usize,
    activation: Activation,
    variables: VarBuilder<'_>,
) -> candle_core::Result<GatedMlp> {
    let widening = |name| linear_no_bias(width, inner_width, variables.pp(name));
    let (gate, up) = (widening("gate_proj")?, widening("up_proj")?);
    Ok(GatedMlp::new(gate, up, linear_no_bias(inner_width, width, variables.pp("down_proj"))?, activation))
}

fn gated(gate: &Linear, up: &Linear, x: &Tensor) -> candle_core::Result<Tensor> {
    check_alike(gate, up)?;
    x.apply(gate)? * x.apply(up)?
}

fn check_alike(gate: &Linear, up: &Linear) -> Result<()> {
    let (expected, found) = (gate.weight().dims(), up.weight().dims());
    if found != expected {
        return Err(invalid("the shape of up's weight", shown(found), format_args!("the gate's, {}", shown(expected))));
    }
    check_type("up's weight", up.weight(), gate.weight().dtype())
}

#[derive(Debug)]
struct FrozenMlp {
    shared: Shared<Dense>,
    /// The halves of the private copy, from which gradients are computed.
    gate: Linear,
    up: Linear,
    down: Frozen,
}

impl FrozenMlp {
    fn new(GatedMlp { gate, up, down }: &GatedMlp) -> Result<Self> {
        check_alike(gate, up)?;
        let (site, (outputs, _)) = (Site::of(gate.weight())?, gate.weight().dims2()?);
        Dense.output_shape(&down.layer.parameters, &[outputs])?;
        check_type("down's weight", down.weight(), gate.weight().dtype())?;
        let bias_of = |layer: &Linear| match layer.bias() {
            Some(bias) => bias.detach().reshape(outputs)?.to_dtype(DType::F32),
            None => Tensor::zeros(outputs, DType::F32, layer.weight().device()),
        };
        let bias = gate.bias().or(up.bias()).map(|_| Tensor::cat(&[bias_of(gate)?, bias_of(up)?], 0)).transpose()?;
        let weight = Tensor::cat(&[gate.weight().detach(), up.weight().detach()], 0)?;
        let both = Parameters { weight, bias, ..gate.layer.parameters };
        let half = |first| {
            let bias = both.bias.as_ref().map(|bias| bias.narrow(0, first, outputs)).transpose()?;
            Result::Ok(Linear::new(both.weight.narrow(0, first, outputs)?, bias).precision(both.precision))
        };
        let shared = Shared::new(&site, Dense::pack_with(&both, &site, true)?)?;
        Ok(Self { shared, gate: half(0)?.activation(both.activation), up: half(outputs)?, down: down.freeze()? })
    }
}

impl FrozenLayer for FrozenMlp {
    fn forward(&self, x: &Tensor, residual: Option<Residual<'_>>) -> Result<Tensor> {
        if x.track_op() {
            return self.down.0.forward(&gated(&self.gate, &self.up, x)?, residual);
        }
        let site = Site::of(self.gate.weight())?;
        let inner = self.gate.layer.forward(x, None, Some(&|call| self.shared.run(&site, call)))?;
        self.down.0.forward(&inner, residual)
    }

    fn parameters(&self) -> &Parameters {
        self.down.0.parameters()
    }

    fn config(&self) -> &dyn Any {
        &()
    }
}
