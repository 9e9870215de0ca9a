//! The workloads `dense:` and `dense-layer:`.
#![forbid(unsafe_code)]

use purlin_core::internal::{Kind, element_count, invalid};
use purlin_core::{AnyDevice, Cpu, DType, GpuInfo, PlanOptions};
use purlin_dense::Precision;
use purlin_dense::internal::{ResidualOrder, Schedule, uses_only_fma};
use purlin_gemm_cuda::cost::Table;
use purlin_harness::{Arithmetic, Cost, DeviceValues, Expected, OperandSet, Reference, Result, Values};

use super::excerpt::Excerpt;
use super::problem::{Form, General, Layout, Problem};
use super::teaching::loads_a_term;
use super::{candle, cublaslt};
use crate::family::{Modelled, Planned, Planner, Setup, Workload};
use crate::fields::Fields;
use crate::peers::Entrant;
use crate::product::{Epilogue, arithmetic};

/// Each output of an f32 channel layer is also this near the reference, in sums as long as the accuracy promise's.
const LAYER_TOLERANCE: f64 = 1e-4;
const LAYER_MAX_TERMS: usize = 8192;
/// A channel layer has all of its outputs checked, as far as this many terms go.
const LAYER_CHECKED_TERMS: usize = 1 << 31;
/// The relative error is limited only over this many outputs.
const MIN_SAMPLES: usize = 1000;

pub(super) fn parse(kind: &str, fields: &mut Fields<'_>) -> Result<Box<dyn Workload>> {
    let ([m, n, k], layout, general) =
        if kind == "dense-layer" { parse_channels(fields)? } else { parse_plain(fields)? };
    let (dtype, precision) = (fields.parse_or("dtype", DType::F32)?, fields.parse_or("precision", Precision::F32)?);
    let form = match (general, Epilogue::parse(fields)?) {
        (None, Epilogue { gated: true, residual: Some(ResidualOrder::BeforeActivation), .. }) => {
            return Err(invalid("a gated layer's residual", "before", "after").into());
        }
        (None, Epilogue { gated: true, .. }) if kind == "dense-layer" => {
            return Err(invalid("gated", "yes", "no for the channel layer").into());
        }
        (None, epilogue) => Form::Layer(epilogue),
        (Some(general), Epilogue { bias, activation, residual: None, gated: false }) => {
            Form::Product(General { bias, activation, ..general })
        }
        _ => return Err(invalid("a gate or a residual", "given", "left out unless W is packed").into()),
    };
    let problem = Problem { m, n, k, dtype, output: dtype, precision, layout, form };
    // A plan for the CPU allocates nothing, and a layer has a product's limits.
    problem.product().plan(&Cpu::new())?;
    if problem.outputs() == 0 || k == 0 {
        return Err(invalid("a size", 0, "at least 1").into());
    }
    Ok(Box::new(problem))
}

/// M, N and K, the layout of W, and what makes it a general product.
type Shape = ([usize; 3], Layout, Option<General>);

fn parse_channels(fields: &mut Fields<'_>) -> Result<Shape> {
    let [batch, in_channels, in_neurons] = fields.required("shape")?.dims()?;
    let [out_neurons, out_channels] = fields.required("out")?.dims()?;
    let (n, k) =
        (element_count("out", &[out_neurons, out_channels])?, element_count("shape", &[in_channels, in_neurons])?);
    Ok(([batch, n, k], Layout::Channels([out_channels, in_channels, in_neurons, out_neurons]), None))
}

/// X is `[m, k]` and W `[n, k]`, unless they are transposed. Only a general product has batches or a transposed X.
fn parse_plain(fields: &mut Fields<'_>) -> Result<Shape> {
    let sizes = [fields.required("m")?.number()?, fields.required("n")?.number()?, fields.required("k")?.number()?];
    let transpose = fields.optional("transpose").map(|field| field.one_of(&["x", "w", "both"])).transpose()?;
    let layout = if matches!(transpose, Some("w" | "both")) { Layout::Kn } else { Layout::Nk };
    let (batch, transpose_x) = (fields.number_or("batch", 1)?, matches!(transpose, Some("x" | "both")));
    let general = General { batch, transpose_x, ..General::PLAIN };
    match fields.flag_or("packed", general == General::PLAIN)? {
        true if general != General::PLAIN => Err(invalid("packed", "yes", "no with a batch or a transposed x").into()),
        packed => Ok((sizes, layout, (!packed).then_some(general))),
    }
}

impl Modelled for Schedule {
    fn cost_under(&self, table: &Table, card: &GpuInfo) -> f64 {
        Self::cost_under(self, table, card)
    }
}

impl Problem {
    fn terms(&self) -> f64 {
        [self.general().batch, self.m, self.w_rows(), self.k].map(|size| size as f64).iter().product()
    }
}

impl Workload for Problem {
    fn cost(&self) -> Cost {
        let operands = self.input_shapes().into_list().into_iter().chain([(self.output, self.output_shape().into())]);
        let sizes = operands.map(|(dtype, shape)| shape.iter().product::<usize>() * dtype.size_bytes());
        let flops = 2.0 * self.terms();
        Cost::bytes(sizes.fold(0, usize::saturating_add)).flops(flops, arithmetic(self.dtype, self.precision))
    }

    fn variant_cost(&self, variant: &str) -> Cost {
        let (outputs, terms) = (self.outputs() as f64, self.terms());
        let on_fma_units = self.cost().flops(2.0 * terms, Arithmetic::F32);
        match loads_a_term(variant) {
            Some(loads) => on_fma_units.accesses(loads * terms + outputs),
            None if uses_only_fma(variant) => on_fma_units,
            None => self.cost(),
        }
    }

    fn has_free_launch(&self, variant: &str) -> bool {
        loads_a_term(variant).is_some()
    }

    fn choice(&self, card: &GpuInfo) -> Option<Box<dyn Modelled>> {
        Some(Box::new(self.schedule(card, &PlanOptions::new()).ok()?))
    }

    fn schedules(&self, card: &GpuInfo) -> Vec<Box<dyn Modelled>> {
        self.ranked(card).into_iter().flatten().map(|schedule| Box::new(schedule) as _).collect()
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        let ranges =
            if matches!(self.layout, Layout::Channels(_)) { [0.0..1.0, -0.5..0.5] } else { [-1.0..1.0, -1.0..1.0] };
        let inputs = self.input_shapes().into_list().into_iter().zip(ranges.into_iter().chain([-1.0..1.0, -1.0..1.0]));
        let draw = |(((dtype, shape), range), seed): (((DType, Vec<usize>), _), _)| {
            Values::random(dtype, shape.iter().product(), range, seed)
        };
        inputs.zip(1..).map(draw).collect()
    }

    fn output(&self) -> (DType, usize) {
        (self.output, self.outputs())
    }

    fn plan(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planned> {
        self.planner(setup, set)?(setup.options())
    }

    fn planner(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planner> {
        let (problem, device) = (*self, setup.device().clone());
        let packed = match self.form {
            Form::Layer(_) => {
                setup.pack(|device| self.pack(device, &self.named(&set.inputs).map(DeviceValues::view)))?
            }
            Form::Product(_) => None,
        };
        Ok(Box::new(move |options| {
            let mut plan = problem.plan_packed(&device, packed.clone(), options)?;
            Ok(Planned::new(plan.variant().to_owned(), move |set| {
                plan.run(problem.named(&set.inputs).map(DeviceValues::view), set.output.view_mut(), None)
            }))
        }))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        let is_held_to_layer_tolerance = matches!(self.layout, Layout::Channels(_))
            && self.dtype == DType::F32
            && self.precision != Precision::Tf32
            && self.k <= LAYER_MAX_TERMS;
        let samples = if is_held_to_layer_tolerance { LAYER_CHECKED_TERMS / self.k } else { samples.max(MIN_SAMPLES) };
        let excerpt = Excerpt::new(self, self.named(inputs), samples)?;
        let expected = excerpt.problem.expected(excerpt.inputs.as_ref())?;
        let reference =
            Reference::at(&self.output_shape(), &excerpt.indices, |index| match expected(excerpt.position(index)) {
                (value, tolerance) if is_held_to_layer_tolerance && tolerance >= LAYER_TOLERANCE => {
                    Expected::within(value, LAYER_TOLERANCE)
                }
                exact => self.rounded(exact),
            });
        Ok(reference.rel_error_limit(self.rel_error_limit()))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        candle::cross_check(self, self.named(inputs), output)
    }

    fn peers(&self, device: &AnyDevice, inputs: &[Values], sets: &[OperandSet]) -> Vec<Entrant> {
        match device.kind() {
            Kind::Cpu(cpu) => vec![candle::peer(cpu, self, self.named(inputs))],
            Kind::Gpu(gpu) => cublaslt::peers(gpu, self, self.named(inputs).w, sets),
        }
    }
}
