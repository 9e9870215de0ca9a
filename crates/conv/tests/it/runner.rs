//! The ways in which a layer can run, and a test for each.

use purlin_conv::internal::{Problem, Reference, variant_names};
use purlin_conv::{AnyDevice, Conv2d, Cpu, DType, Device, Error, Gpu, Isa, Packed, Plan, PlanOptions, Weights};
use purlin_harness::{Expected, Guarded, Placement, Values, compare_at, sample_indices};

/// Makes a CPU test and a GPU test of each `fn(&Runner)`.
macro_rules! on_every_runner {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::runner::Runner;

            #[test]
            fn cpu() {
                Runner::cpus().for_each(|runner| super::$test(runner.announced()));
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                Runner::gpus().for_each(|runner| super::$test(runner.announced()));
            }
        }
    )*};
}
pub(crate) use on_every_runner;

/// A device, and the variant that is forced on it.
#[derive(Debug)]
pub struct Runner {
    pub device: AnyDevice,
    pub variant: &'static str,
}

pub fn iota(start: usize, len: usize) -> Vec<f64> {
    (start..start + len).map(|value| value as f64).collect()
}

pub fn f32s(values: &[f64]) -> Values {
    Values::from_f64(DType::F32, values).unwrap()
}

impl Runner {
    pub fn cpus() -> impl Iterator<Item = Self> {
        Isa::available().map(|isa| Self { device: Cpu::new().with_isa(isa).unwrap().to_any(), variant: "cpu" })
    }

    pub fn gpus() -> impl Iterator<Item = Self> {
        Self::on(&Gpu::new(0).unwrap())
    }

    pub fn on(gpu: &Gpu) -> impl Iterator<Item = Self> + use<> {
        let device = gpu.to_any();
        variant_names().into_iter().map(move |variant| Self { device: device.clone(), variant })
    }

    /// Says which runner a failure's output belongs to.
    pub fn announced(&self) -> &Self {
        println!("{self:?}");
        self
    }

    pub fn pack(&self, layer: Conv2d, weights: &Values) -> Packed {
        layer.pack(&self.device, Weights::new(weights.upload(&self.device).unwrap().view())).unwrap()
    }

    /// `None` if this is a special variant, and not for this problem.
    pub fn plan(&self, packed: &Packed, shape: [usize; 4]) -> Option<Plan> {
        match packed.plan_with(shape, &PlanOptions::new().variant(self.variant)) {
            Err(Error::UnsuitableVariant { .. }) if self.variant != "general" => None,
            plan => Some(plan.unwrap()),
        }
    }

    /// Runs `plan` into a poisoned output.
    pub fn output(&self, plan: &mut Plan, input: &Guarded, dtype: DType) -> Values {
        let mut output = Guarded::output(&self.device, dtype, &Placement::new(&plan.output_shape())).unwrap();
        plan.run(input.view(), output.view_mut()).unwrap();
        output.read().unwrap()
    }

    pub fn guarded(&self, values: &Values, placement: &Placement) -> Guarded {
        Guarded::input(&self.device, values, placement).unwrap()
    }

    pub fn run(&self, layer: Conv2d, shape: [usize; 4], input: &Values, weights: &Values) -> Option<Values> {
        self.run_into(input.dtype(), layer, shape, input, weights)
    }

    pub fn run_into(
        &self,
        dtype: DType,
        layer: Conv2d,
        shape: [usize; 4],
        input: &Values,
        weights: &Values,
    ) -> Option<Values> {
        let mut plan = self.plan(&self.pack(layer, weights), shape)?;
        Some(self.output(&mut plan, &self.guarded(input, &Placement::new(&shape)), dtype))
    }

    /// Checks a sample of the outputs against the reference, and returns their relative error.
    #[track_caller]
    pub fn verify(&self, layer: Conv2d, shape: [usize; 4], input: &Values, weights: &Values) -> Option<f64> {
        let (found, problem) = (self.run(layer, shape, input, weights)?, Problem::new(&layer, shape).unwrap());
        let expected = |index| {
            let (input, weights) = (&|at| input.get(at), &|at| weights.get(at));
            let exact = Reference { problem: &problem, input, weights, bias: &|_| 0.0, residual: None }.at(index);
            Expected::within(exact.value, exact.tolerance).rounded_to(found.dtype())
        };
        let shape = problem.output_shape();
        Some(compare_at(&found, &shape, &sample_indices(&shape, 2000, 0), expected).unwrap())
    }
}
