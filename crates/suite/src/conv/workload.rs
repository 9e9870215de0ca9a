//! The `conv:` workload.
#![forbid(unsafe_code)]

use purlin_conv::Precision;
use purlin_conv::internal::{Schedule, ranked, schedule, uses_only_fma};
use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, DType, GpuInfo, PlanOptions};
use purlin_gemm_cuda::cost::Table;
use purlin_harness::{Arithmetic, Cost, OperandSet, Reference, Result, Values};

use super::spec::{BIAS, INPUT, RESIDUAL, Spec, WEIGHTS};
use super::{candle, cudnn};
use crate::peers::Entrant;
use crate::product::arithmetic;
use crate::{Modelled, Planned, Planner, Setup, Workload};

/// Fewer outputs than this are too few for a limit on their relative error to mean much.
const LEAST_OUTPUTS_FOR_LIMIT: usize = 1000;

impl Modelled for Schedule {
    fn cost_under(&self, table: &Table, card: &GpuInfo) -> f64 {
        Self::cost_under(self, table, card)
    }
}

impl Spec {
    fn terms(&self) -> f64 {
        self.output_len() as f64 * self.taps() as f64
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
        self.planner(setup, set)?(setup.options())
    }

    fn planner(&self, setup: &mut Setup, set: &OperandSet) -> Result<Planner> {
        let (spec, weights) = (*self, self.weights(set.inputs[WEIGHTS].view(), set.inputs[BIAS].view()));
        let packed = setup.pack(|device| self.problem.layer.pack(device, weights))?;
        Ok(Box::new(move |options| {
            let mut plan = packed.plan(&spec.problem.input_shape(), options)?;
            Ok(Planned::new(plan.variant().to_owned(), move |OperandSet { inputs, output, .. }| {
                plan.run_with(spec.operands(inputs[INPUT].view(), inputs[RESIDUAL].view(), output.view_mut()))
            }))
        }))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        let limit = match (self.settings.output_dtype, self.settings.precision) {
            _ if self.output_len() < LEAST_OUTPUTS_FOR_LIMIT => f64::INFINITY,
            (DType::BF16, _) => 5e-3,
            (DType::F16, _) | (_, Precision::Tf32) => 1e-3,
            _ => 2e-6,
        };
        let expected = |index| self.expected(self.exact(inputs, index));
        Ok(Reference::sampled(&self.problem.output_shape(), samples, expected).rel_error_limit(limit))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        candle::cross_check(self, inputs, output)
    }

    fn peers(&self, device: &AnyDevice, inputs: &[Values], sets: &[OperandSet]) -> Vec<Entrant> {
        match device.kind() {
            Kind::Cpu(cpu) => vec![candle::peer(self, cpu, inputs)],
            Kind::Gpu(gpu) => cudnn::peers(self, gpu, inputs, sets.len()),
        }
    }
}
