//! The sum of a convolution layer of any rank.

use std::cell::Cell;

use candle_core::{Storage, Tensor};
use purlin_conv::{Layout, Packed, Padding, Plan, PlanOptions, WeightGradientOperands};
use purlin_core::ViewMut;

use crate::dense::Dense;
use crate::error::{Result, invalid, shown};
use crate::im2col;
use crate::layer::{Call, Operator, Parameters};
use crate::plans::{self, Plans, SHARED};
use crate::product::{Formula, Matrices};
use crate::site::{Custody, Site, purlin_dtype};

const LEAST_VALUES_A_LIGHT_WEIGHT: usize = 4;
const FEW_WEIGHTS: usize = 1 << 16;
/// Up to this size, making room anew in each call would take longer than the kernels.
const ALWAYS_KEPT_WEIGHTS: usize = 1 << 18;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Convolution<const RANK: usize, const AXES: usize> {
    pub(crate) padding: Padding,
    pub(crate) stride: [usize; RANK],
    pub(crate) dilation: [usize; RANK],
    pub(crate) groups: usize,
    pub(crate) transposed: bool,
    pub(crate) output_padding: [usize; RANK],
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    InputGradient,
}

/// A plan with room for the weights of whichever layer calls it.
struct Refillable<const AXES: usize> {
    _custody: Custody,
    packed: Packed<AXES>,
    plan: Plan<AXES>,
}

fn sizes<const AXES: usize>(name: &str, shape: &[usize]) -> Result<[usize; AXES]> {
    shape.try_into().map_err(|_| invalid(name, shown(shape), format_args!("one of {AXES} axes")))
}

/// The fast kernels need the innermost axis without gaps, which is worth a copy.
fn with_dense_lines(tensor: &Tensor) -> Result<Tensor> {
    let innermost = tensor.dims().iter().zip(tensor.stride()).rfind(|&(&size, _)| size > 1);
    Ok(if innermost.is_none_or(|(_, &stride)| stride == 1) { tensor.clone() } else { tensor.detach().contiguous()? })
}

/// Whether the weights are many, both in themselves and beside the call's input and output.
fn has_heavy_weights(weight: &Tensor, call: &Call) -> bool {
    let values = call.output_shape.iter().product::<usize>().saturating_add(call.x.elem_count());
    weight.elem_count() > FEW_WEIGHTS.max(values / LEAST_VALUES_A_LIGHT_WEIGHT)
}

fn run_plan<const AXES: usize>(plan: &mut Plan<AXES>, site: &Site<'_>, call: &Call) -> Result<Storage> {
    call.fill_output(site, plan.scratch_bytes(), with_dense_lines, |operands| plan.run_with(operands))
}

impl<const RANK: usize, const AXES: usize> Convolution<RANK, AXES> {
    fn describe(&self, parameters: &Parameters) -> Result<purlin_conv::Conv<RANK, AXES>> {
        let conv = purlin_conv::Conv::new(sizes("the weight's shape", parameters.weight.dims())?)
            .padding(self.padding)
            .stride(self.stride)
            .dilation(self.dilation)
            .groups(self.groups)
            .output_padding(self.output_padding)
            .layout(self.layout)
            .dtype(purlin_dtype(parameters.weight.dtype())?)
            .activation(parameters.activation.into())
            .precision(parameters.precision);
        Ok(if self.transposed { conv.transposed() } else { conv })
    }

    /// A layer whose packing would take much of the call runs as a product, on the weights where they lie.
    fn run_as_product(&self, parameters: &Parameters, call: &Call) -> Result<Option<Storage>> {
        let Parameters { weight, bias, activation, precision } = parameters;
        let images = &call.x.dims()[if self.moves_channels_last() { 1 } else { 2 }..][..RANK];
        let is_one_pixel = images == [1; RANK];
        let is_pointwise = weight.dims()[2..] == [1; RANK]
            && self.padding == Padding::all(0)
            && (self.stride == [1; RANK] || is_one_pixel);
        let is_worthwhile = match is_pointwise {
            true => is_one_pixel || has_heavy_weights(weight, call),
            false => has_heavy_weights(weight, call) && !self.moves_channels_last() && im2col::is_small(weight, call),
        };
        if !is_worthwhile || self.groups != 1 || self.transposed || call.adds_after_activation {
            return Ok(None);
        }
        let (filters, x) = (weight.detach().flatten_from(1)?, call.x.detach());
        if is_pointwise && (is_one_pixel || self.moves_channels_last()) {
            let call = Call { x: if is_one_pixel { x.flatten_from(1)? } else { x }, ..call.clone() };
            return Dense.run(&Parameters { weight: filters, ..parameters.clone() }, &call).map(Some);
        }
        // The filters are the product's rows, for which it has no bias.
        let addend = match (bias, &call.residual) {
            (None, residual) => residual.clone(),
            (Some(bias), None) if (bias.dtype(), bias.dims()) == (x.dtype(), &weight.dims()[..1]) => {
                let column = bias.detach().reshape([&weight.dims()[..1], &[1; RANK]].concat())?;
                Some(column.broadcast_as(&call.output_shape[..])?)
            }
            _ => return Ok(None),
        };
        let formula = Formula { precision: *precision, bias: None, addend: addend.as_ref(), activation: *activation };
        let windows = if is_pointwise { x.flatten_from(2)? } else { im2col::windows(self, weight, call)? };
        formula.apply(&Matrices::rows(&filters)?, &Matrices::batch(&windows, 1)?).map(Some)
    }

    pub(crate) fn run_on_packed_copy(&self, parameters: &Parameters, call: &Call) -> Result<Storage> {
        self.run_pass(Pass::Forward, parameters, call.x.dims(), call)
    }

    /// Packs the weights as they are now, and runs a pass of the layer whose input has `input_shape`.
    fn run_pass(&self, pass: Pass, parameters: &Parameters, input_shape: &[usize], call: &Call) -> Result<Storage> {
        let (site, weight) = (Site::of(&parameters.weight)?, &parameters.weight);
        let (conv, shape) = (self.describe(parameters)?, sizes::<AXES>("the input's shape", input_shape)?);
        let (key, owner) = ((site.key, conv, shape, pass, parameters.bias.is_some()), site.stream_owner());
        let prepare = |options: &PlanOptions| {
            let packed = self.pack(parameters, &site)?;
            let plan = match pass {
                Pass::Forward => packed.plan_with(shape, options),
                Pass::InputGradient => packed.plan_input_gradient_with(shape, options),
            }?;
            Result::Ok(Refillable { _custody: site.custody(owner), packed, plan })
        };

        if weight.elem_count() > ALWAYS_KEPT_WEIGHTS && has_heavy_weights(weight, call) {
            // Only the planner's choice is kept, which spares it most of its search.
            return SHARED.with(
                key,
                || Ok(plans::options()),
                |options| {
                    let mut prepared = prepare(options)?;
                    *options = plans::options().variant(prepared.plan.variant());
                    run_plan(&mut prepared.plan, &site, call)
                },
            );
        }
        let (is_stale, bytes) = (Cell::new(true), weight.elem_count() * weight.dtype().size_in_bytes());
        let make = || prepare(&plans::options()).inspect(|_| is_stale.set(false));
        SHARED.with_weights((key, owner), bytes, make, |kept| {
            if is_stale.get() {
                parameters.with_weights(&site, |weights| kept.packed.refill(weights))?;
            }
            run_plan(&mut kept.plan, &site, call)
        })
    }
}

impl<const RANK: usize, const AXES: usize> Operator for Convolution<RANK, AXES> {
    const SPATIAL_AXES: usize = RANK;
    const ADDS_AFTER_ACTIVATION: bool = true;
    type Packed = Packed<AXES>;

    fn moves_channels_last(&self) -> bool {
        self.layout == Layout::Nhwc
    }

    fn output_shape(&self, parameters: &Parameters, input_shape: &[usize]) -> Result<Vec<usize>> {
        let conv = self.describe(parameters)?.layout(Layout::Nchw);
        Ok(conv.output_shape(sizes("the input's shape", input_shape)?)?.to_vec())
    }

    fn run(&self, parameters: &Parameters, call: &Call) -> Result<Storage> {
        match self.run_as_product(parameters, call)? {
            Some(y) => Ok(y),
            None => self.run_on_packed_copy(parameters, call),
        }
    }

    fn pack(&self, parameters: &Parameters, site: &Site<'_>) -> Result<Packed<AXES>> {
        let conv = self.describe(parameters)?;
        parameters.with_weights(site, |weights| conv.pack(&site.device, weights))
    }

    fn run_packed(packed: &Packed<AXES>, plans: &Plans, site: &Site<'_>, call: &Call) -> Result<Storage> {
        let shape = sizes::<AXES>("the input's shape", call.x.dims())?;
        let make = || {
            let plan = packed.plan_with(shape, &plans::options())?;
            // This thread or another may just have queued the packing of a form that the plan reads.
            site.order_threads().map(|()| plan)
        };
        plans.with((site.key, shape), make, |plan| run_plan(plan, site, call))
    }

    fn input_gradient(&self, parameters: &Parameters, input_shape: &[usize], gradient: &Tensor) -> Result<Storage> {
        self.run_pass(Pass::InputGradient, parameters, input_shape, &Call::new(gradient, input_shape.to_vec()))
    }

    fn parameter_gradients(
        &self,
        parameters: &Parameters,
        x: &Tensor,
        gradient: &Tensor,
        [wants_weight, wants_bias]: [bool; 2],
    ) -> Result<[Option<Storage>; 2]> {
        if !(wants_weight || wants_bias) {
            return Ok([None, None]);
        }
        let (site, x, gradient) = (Site::of(x)?, with_dense_lines(x)?, with_dense_lines(gradient)?);
        let (conv, shape) = (self.describe(parameters)?, sizes::<AXES>("the input's shape", x.dims())?);
        let channels = gradient.dims()[if self.moves_channels_last() { AXES - 1 } else { 1 }];
        let make = || Ok(conv.plan_weight_gradient_with(&site.device, shape, &plans::options())?);
        let (of_weight, of_bias) = SHARED.with((site.key, conv, shape), make, |plan| {
            let mut run = |dw: ViewMut<'_>, db: Option<ViewMut<'_>>| {
                site.scratch(plan.scratch_bytes(), |scratch| {
                    site.read(&x, |x| {
                        site.read(&gradient, |dy| {
                            let operands = WeightGradientOperands::new(x, dy, dw).scratch(scratch);
                            Ok(plan.run_with(if let Some(db) = db { operands.bias_gradient(db) } else { operands })?)
                        })
                    })
                })
            };
            site.write_and(x.dtype(), parameters.weight.dims(), |dw| match wants_bias {
                true => site.write(x.dtype(), &[channels], |db| run(dw, Some(db))).map(Some),
                false => run(dw, None).map(|()| None),
            })
        })?;
        Ok([wants_weight.then_some(of_weight), of_bias])
    }
}
