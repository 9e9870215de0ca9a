//! The `conv:` workload.
#![forbid(unsafe_code)]

use purlin_conv::Weights;
use purlin_conv::internal::{AnyPacked, Schedule, ranked, schedule, uses_only_fma};
use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, DType, GpuInfo, PlanOptions};
use purlin_gemm_cuda::cost::Table;
use purlin_harness::{Arithmetic, Cost, OperandSet, Reference, Result, Values};

use super::spec::{BIAS, INPUT, RESIDUAL, Spec, WEIGHTS};
use super::{candle, cudnn};
use crate::peers::Entrant;
use crate::product::arithmetic;
use crate::{Modelled, Planned, Planner, Setup, Workload};

/// The most terms that the reference sums. The gradient of one weight can have millions.
const REFERENCE_TERMS: usize = 1 << 28;
/// But it takes at least twice this many outputs, for their relative error.
const LEAST_SAMPLES: usize = 16;

impl Modelled for Schedule {
    fn cost_under(&self, table: &Table, card: &GpuInfo) -> f64 {
        Self::cost_under(self, table, card)
    }
}

impl Spec {
    fn weights_of<'a>(&self, set: &'a OperandSet) -> Weights<'a> {
        self.weights(set.inputs[WEIGHTS].view(), set.inputs[BIAS].view())
    }

    fn planned_on(self, packed: &AnyPacked, options: &PlanOptions) -> Result<Planned> {
        let mut plan = self.plan_on(packed, options)?;
        Ok(Planned::new(plan.variant().to_owned(), move |OperandSet { inputs, output, .. }| {
            plan.run_with(self.operands(inputs[INPUT].view(), inputs[RESIDUAL].view(), output.view_mut()))
        }))
    }

    fn planned_weight_gradient(&self, device: &AnyDevice, options: &PlanOptions) -> Result<Planned> {
        let mut plan = self.plan_weight_gradient(device, options)?;
        Ok(Planned::new(plan.variant().to_owned(), move |OperandSet { inputs, output, .. }| {
            plan.run(inputs[INPUT].view(), inputs[WEIGHTS].view(), output.view_mut())
        }))
    }
}

impl Workload for Spec {
    fn cost(&self) -> Cost {
        let bytes = |(dtype, shape): (DType, Vec<usize>)| dtype.size_bytes() * shape.iter().product::<usize>();
        let output_bytes = self.output_len() * self.settings.output_dtype.size_bytes();
        Cost::bytes(self.input_kinds().map(bytes).into_iter().fold(output_bytes, usize::saturating_add))
            .flops(2.0 * self.terms(), arithmetic(self.settings.dtype, self.settings.precision))
    }

    fn variant_cost(&self, variant: &str) -> Cost {
        if uses_only_fma(variant) { self.cost().flops(2.0 * self.terms(), Arithmetic::F32) } else { self.cost() }
    }

    fn choice(&self, card: &GpuInfo) -> Option<Box<dyn Modelled>> {
        Some(Box::new(schedule(&self.problem, card, &PlanOptions::new()).ok()?))
    }

    fn schedules(&self, card: &GpuInfo) -> Vec<Box<dyn Modelled>> {
        ranked(&self.problem, card).into_iter().map(|schedule| Box::new(schedule) as _).collect()
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        self.random_inputs(1)
    }

    fn output(&self) -> (DType, usize) {
        (self.settings.output_dtype, self.output_len())
    }

    fn plan(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planned> {
        if self.is_of_weights() {
            return self.planned_weight_gradient(setup.device(), setup.options());
        }
        let packed = self.problem.layer.pack(setup.device(), self.weights_of(set))?;
        let planned = self.planned_on(&packed, setup.options())?;
        // Only now do the weights have the forms that the plan reads.
        setup.pack(|_| packed.refill(self.weights_of(set))).map(|()| planned)
    }

    fn planner(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planner> {
        let (spec, device) = (*self, setup.device().clone());
        if self.is_of_weights() {
            return Ok(Box::new(move |options| spec.planned_weight_gradient(&device, options)));
        }
        let packed = self.problem.layer.pack(&device, self.weights_of(set))?;
        Ok(Box::new(move |options| spec.planned_on(&packed, options)))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        let samples = samples.min((self.outputs_of(REFERENCE_TERMS) / 2).max(LEAST_SAMPLES));
        let reference = Reference::sampled(&self.problem.output_shape(), samples, |index| self.expected(inputs, index));
        Ok(reference.rel_error_limit(self.rel_error_limit()))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        candle::reference(self, inputs)?.iter().try_for_each(|theirs| theirs.verify(output).map(drop))
    }

    fn peers(&self, device: &AnyDevice, inputs: &[Values], sets: &[OperandSet]) -> Vec<Entrant> {
        match device.kind() {
            Kind::Cpu(cpu) => vec![candle::peer(self, cpu, inputs)],
            Kind::Gpu(gpu) => cudnn::peers(self, gpu, inputs, sets.len()),
        }
    }
}
