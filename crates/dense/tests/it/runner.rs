//! The ways in which a layer or a product can run, and a test for each.

use purlin_dense::internal::{Reference, variant_names};
use purlin_dense::{
    AnyDevice, Cpu, DType, Dense, Device, Error, Gpu, Isa, PlanOptions, Precision, Product, ProductPlan, Weights,
};
use purlin_gemm_cuda::{Arithmetic, variants};
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

/// Makes a CPU test and a GPU test of each `fn(&Runner)`.
macro_rules! on_every_runner {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::runner::Runner;

            #[test]
            fn cpu() {
                Runner::cpus().inspect(|runner| println!("{runner:?}")).for_each(|runner| super::$test(&runner));
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                Runner::gpus().inspect(|runner| println!("{runner:?}")).for_each(|runner| super::$test(&runner));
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
    /// A type and a precision that the variant takes.
    pub dtype: DType,
    pub precision: Precision,
}

/// A layer on one input.
pub struct Sums {
    pub layer: Dense,
    pub shape: [usize; 2],
    pub x: Values,
    pub w: Values,
}

impl Sums {
    /// `x(row, k)` and `w(column, k)` give the operands.
    pub fn new(
        dtype: DType,
        [m, n, k]: [usize; 3],
        x: impl Fn(usize, usize) -> f64 + Sync,
        w: impl Fn(usize, usize) -> f64 + Sync,
    ) -> Self {
        let x = Values::from_fn(dtype, m * k, |at| x(at / k, at % k)).unwrap();
        let w = Values::from_fn(dtype, k * n, |at| w(at % n, at / n)).unwrap();
        Self { layer: Dense::channels([1, 1, k, n]).dtype(dtype), shape: [m, n], x, w }
    }

    pub fn precision(self, precision: Precision) -> Self {
        Self { layer: self.layer.precision(precision), ..self }
    }

    pub fn reference(&self) -> Reference {
        Reference::layer(&self.layer, Weights::new(self.w.view()), self.shape[0], self.x.view(), None).unwrap()
    }
}

/// A seeded number in [0, 1) for each pair of indices.
pub fn uniform(seed: usize, row: usize, k: usize) -> f64 {
    let mut bits = ((seed as u64) << 48 ^ (row as u64) << 24 ^ k as u64).wrapping_add(1);
    for _ in 0..3 {
        bits = (bits ^ bits >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

pub fn signed(seed: usize, row: usize, k: usize) -> f64 {
    2.0 * uniform(seed, row, k) - 1.0
}

impl Runner {
    fn new(device: AnyDevice, variant: &'static str) -> Self {
        let arithmetic = variants().find(|(_, row)| row.name == variant).map(|(_, row)| row.takes[0]);
        let (dtype, precision) = match arithmetic {
            None | Some(Arithmetic::Split) => (DType::F32, Precision::F32),
            Some(Arithmetic::Tf32) => (DType::F32, Precision::Tf32),
            Some(_) => (DType::F16, Precision::F32),
        };
        Self { device, variant, dtype, precision }
    }

    pub fn cpus() -> impl Iterator<Item = Self> {
        Isa::available().map(|isa| Self::new(Cpu::new().with_isa(isa).unwrap().to_any(), "cpu"))
    }

    pub fn gpus() -> impl Iterator<Item = Self> {
        let gpu = Gpu::new(0).unwrap();
        variant_names().map(move |variant| Self::new(gpu.to_any(), variant))
    }

    /// `None` if this is a special variant, and not for this problem.
    pub fn planned<T>(&self, plan: impl FnOnce(&PlanOptions) -> Result<T, Error>) -> Option<T> {
        match plan(&PlanOptions::new().variant(self.variant)) {
            Err(Error::UnsuitableVariant { .. }) if self.variant != "fma-64x64" => None,
            plan => Some(plan.unwrap()),
        }
    }

    pub fn product(&self, product: Product) -> Option<ProductPlan> {
        self.planned(|options| product.dtype(self.dtype).precision(self.precision).plan_with(&self.device, options))
    }

    pub fn guarded(&self, values: &Values, placement: &Placement) -> Guarded {
        Guarded::input(&self.device, values, placement).unwrap()
    }

    pub fn filled(&self, value: f64, shape: &[usize]) -> Guarded {
        self.guarded(&Values::from_fn(self.dtype, shape.iter().product(), |_| value).unwrap(), &Placement::new(shape))
    }

    pub fn run(&self, sums: &Sums) -> Option<Values> {
        let packed = sums.layer.pack(&self.device, Weights::new(sums.w.upload(&self.device).unwrap().view())).unwrap();
        let mut plan = self.planned(|options| packed.plan_with(sums.shape[0], options))?;
        let mut output = Guarded::output(&self.device, sums.x.dtype(), &Placement::new(&sums.shape)).unwrap();
        plan.run(sums.x.upload(&self.device).unwrap().view(), output.view_mut()).unwrap();
        Some(output.read().unwrap())
    }

    /// Holds every output to the accuracy promise, and returns their relative error.
    #[track_caller]
    pub fn verify(&self, sums: &Sums) -> Option<f64> {
        let (found, reference) = (self.run(sums)?, sums.reference());
        let expected = |index| {
            let exact = reference.at(index);
            assert!(!exact.overflows);
            Expected::within(exact.value, exact.tolerance).rounded_to(found.dtype())
        };
        Some(compare(&found, &sums.shape, expected).unwrap())
    }
}
