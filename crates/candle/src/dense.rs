//! The sum of a dense layer.

use candle_core::{DType, Storage, Tensor};
use purlin_dense::Packed;

use crate::error::{Result, invalid, shown};
use crate::layer::{Call, Operator, Parameters};
use crate::plans::{self, Plans};
use crate::product::{Formula, Matrices};
use crate::site::{Site, merge_leading, purlin_dtype};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Dense;

impl Dense {
    /// A `gated` layer's weights are the gate's, and then as many again.
    pub(crate) fn pack_with(parameters: &Parameters, site: &Site<'_>, gated: bool) -> Result<Packed> {
        let (rows, inputs) = parameters.weight.dims2()?;
        let layer = purlin_dense::Dense::new(if gated { rows / 2 } else { rows }, inputs)
            .dtype(purlin_dtype(parameters.weight.dtype())?)
            .activation(parameters.activation.into())
            .precision(parameters.precision)
            .gated(gated);
        parameters.with_weights(site, |weights| layer.pack(&site.device, weights))
    }
}

fn bare(parameters: &Parameters) -> Formula<'static> {
    Formula { precision: parameters.precision, ..Formula::default() }
}

impl Operator for Dense {
    const SPATIAL_AXES: usize = 0;
    const ADDS_AFTER_ACTIVATION: bool = false;
    type Packed = Packed;

    fn output_shape(&self, parameters: &Parameters, input_shape: &[usize]) -> Result<Vec<usize>> {
        let (outputs, inputs) = parameters.weight.dims2()?;
        match input_shape.strip_suffix(&[inputs]) {
            Some(batch) => Ok([batch, &[outputs]].concat()),
            None => Err(invalid("the input's shape", shown(input_shape), format_args!("one that ends in {inputs}"))),
        }
    }

    fn run(&self, parameters: &Parameters, call: &Call) -> Result<Storage> {
        let Parameters { weight, bias, activation, precision } = parameters;
        // Packing takes an f64 bias, but a product does not.
        let narrowed = bias.iter().find(|bias| bias.dtype() == DType::F64).map(|bias| bias.to_dtype(DType::F32));
        let narrowed = narrowed.transpose()?;
        let (bias, addend) = (narrowed.as_ref().or(bias.as_ref()), call.residual.as_ref());
        Formula { precision: *precision, bias, addend, activation: *activation }
            .apply(&Matrices::rows(&call.x)?, &Matrices::rows(weight)?.transposed())
    }

    fn pack(&self, parameters: &Parameters, site: &Site<'_>) -> Result<Packed> {
        Self::pack_with(parameters, site, false)
    }

    fn run_packed(packed: &Packed, plans: &Plans, site: &Site<'_>, call: &Call) -> Result<Storage> {
        let batch = &call.x.dims()[..call.x.rank() - 1];
        let rows: usize = batch.iter().product();
        let (make, arrange) =
            (|| Ok(packed.plan_with(rows, &plans::options())?), |tensor: &Tensor| merge_leading(tensor, batch.len()));
        plans.with((site.key, rows), make, |plan| {
            call.fill_output(site, plan.scratch_bytes(), arrange, |operands| plan.run_with(operands))
        })
    }

    fn input_gradient(&self, parameters: &Parameters, _: &[usize], gradient: &Tensor) -> Result<Storage> {
        bare(parameters).apply(&Matrices::rows(gradient)?, &Matrices::rows(&parameters.weight)?)
    }

    fn parameter_gradients(
        &self,
        parameters: &Parameters,
        x: &Tensor,
        gradient: &Tensor,
        [wants_weight, wants_bias]: [bool; 2],
    ) -> Result<[Option<Storage>; 2]> {
        let of_weight = || bare(parameters).apply(&Matrices::rows(gradient)?.transposed(), &Matrices::rows(x)?);
        // Unlike candle's `sum`, a product adds 16-bit values in f32.
        let of_bias = || {
            let ones = Tensor::ones(x.dims()[..x.rank() - 1].iter().product::<usize>(), x.dtype(), x.device())?;
            Formula::default().apply(&Matrices::rows(&ones)?, &Matrices::rows(gradient)?)
        };
        Ok([wants_weight.then(of_weight).transpose()?, wants_bias.then(of_bias).transpose()?])
    }
}
