//! Runs a test's body on every variant of a device.

use fastrand::Rng;
use purlin_harness::{Guarded, Placement, Values, coordinates};
use purlin_stencil::internal::{Problem, variant_names};
use purlin_stencil::{AnyDevice, Cpu, Device, Error, Gpu, Isa, Plan, PlanOptions, Stencil, Sweep};

/// Makes the tests `$body::on_cpu` and `$body::on_gpu` of functions that take all of a device's backends.
///
/// Variants that take only separable weights are left out, unless the list starts with `with_factors:`.
macro_rules! on_each_device {
    (with_factors: $($body:ident),* $(,)?) => { on_each_device!(@of_gpu_with_factors $($body)*); };
    ($($body:ident),* $(,)?) => { on_each_device!(@of_gpu $($body)*); };
    (@$of_gpu:ident $($body:ident)*) => {$(
        mod $body {
            #[test]
            fn on_cpu() {
                super::$body(&$crate::backend::Backend::of_cpu());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn on_gpu() {
                super::$body(&$crate::backend::Backend::$of_gpu());
            }
        }
    )*};
}
pub(crate) use on_each_device;

#[derive(Debug)]
pub struct Backend {
    pub device: AnyDevice,
    pub options: PlanOptions,
}

impl Backend {
    /// One for each instruction set, the best first.
    pub fn of_cpu() -> Vec<Self> {
        let with = |isa| Self { device: Cpu::new().with_isa(isa).unwrap().to_any(), options: PlanOptions::new() };
        Isa::available().collect::<Vec<_>>().into_iter().rev().map(with).collect()
    }

    /// One for each variant that sums plain taps.
    pub fn of_gpu() -> Vec<Self> {
        Self::of_variants(variant_names().into_iter().filter(|&name| name != "axis-by-axis"))
    }

    /// One for each variant.
    pub fn of_gpu_with_factors() -> Vec<Self> {
        Self::of_variants(variant_names().into_iter())
    }

    fn of_variants(names: impl Iterator<Item = &'static str>) -> Vec<Self> {
        let device = Gpu::new(0).unwrap().to_any();
        let with = |name| Self { device: device.clone(), options: PlanOptions::new().variant(name) };
        names.map(with).collect()
    }

    /// `None` if this variant is not for the problem.
    pub fn plan(&self, stencil: &Stencil, sweep: &Sweep) -> Option<Plan> {
        match stencil.pack(&self.device).unwrap().plan_with(sweep.clone(), &self.options) {
            Err(Error::UnsuitableVariant { .. }) => None,
            plan => Some(plan.unwrap()),
        }
    }

    /// The result for guarded operands, which `place` lays out.
    pub fn run_placed(
        &self,
        stencil: &Stencil,
        sweep: &Sweep,
        x: &Values,
        mut place: impl FnMut(&[usize]) -> Placement,
    ) -> Option<Values> {
        let mut plan = self.plan(stencil, sweep)?;
        let shape = Problem::new(stencil, sweep).unwrap().input_shape();
        let input = Guarded::input(&self.device, x, &place(&shape)).unwrap();
        let mut output = Guarded::output(&self.device, x.dtype(), &place(plan.output_shape())).unwrap();
        plan.run(input.view(), output.view_mut()).unwrap();
        input.check_untouched().unwrap();
        Some(output.read().unwrap())
    }

    pub fn run(&self, stencil: &Stencil, sweep: &Sweep, x: &Values) -> Option<Values> {
        self.run_placed(stencil, sweep, x, Placement::new)
    }

    /// The result of an f32 problem.
    pub fn apply(&self, stencil: &Stencil, sweep: impl Into<Sweep>, x: &[f32]) -> Option<Vec<f32>> {
        Some(self.run(stencil, &sweep.into(), &Values::from_slice(x))?.as_slice().to_vec())
    }
}

/// Calls `test` for each backend, with grids of rank 2 and 3 and 1 and 2 steps. Each must take at least one of them.
pub fn for_ranks_and_steps(backends: &[Backend], test: impl Fn(&Backend, usize, usize) -> Option<()>) {
    for backend in backends {
        let taken = [(2, 1), (2, 2), (3, 1), (3, 2)].into_iter().filter_map(|(rank, steps)| test(backend, rank, steps));
        assert!(taken.count() > 0, "{backend:?} took nothing");
    }
}

/// A star or box with seeded weights whose magnitudes sum to at most 1.
pub fn seeded(rank: usize, radius: usize, is_box: bool, rng: &mut Rng) -> Stencil {
    let window = vec![2 * radius + 1; rank];
    let is_tap = |index| is_box || coordinates(index, &window).iter().filter(|&&at| at != radius).count() <= 1;
    let places = 0..window.iter().product();
    let scale = 2.0 / places.clone().filter(|&index| is_tap(index)).count() as f64;
    let weights: Vec<f64> = places.map(|index| if is_tap(index) { scale * (rng.f64() - 0.5) } else { 0.0 }).collect();
    Stencil::from_array(&window, &weights).unwrap().fill(0.75)
}
