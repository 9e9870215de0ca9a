//! Runs a test's body on every variant of a device.

use fastrand::Rng;
use purlin_core::internal::forced_variant;
use purlin_harness::{Guarded, Placement, Values, coordinates};
use purlin_stencil::internal::{Problem, program_variant_names, variant_names};
use purlin_stencil::{
    AnyDevice, Cpu, Device, Domain, Error, Gpu, Isa, Plan, PlanOptions, Program, Run, Stencil, Sweep,
};

/// Makes the tests `$body::on_cpu` and `$body::on_gpu` of functions that take all of a device's backends.
///
/// The list may start with the function of [`Backend`] that gives the GPU's, as in `of_gpu_programs:`.
macro_rules! on_each_device {
    ($($body:ident),* $(,)?) => {
        on_each_device!(of_gpu: $($body),*);
    };
    ($of_gpu:ident: $($body:ident),* $(,)?) => {$(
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
        Self::forcing(variant_names().into_iter().filter(|&name| name != "axis-by-axis"))
    }

    /// One for each variant.
    pub fn of_gpu_with_factors() -> Vec<Self> {
        Self::forcing(variant_names())
    }

    /// One for each variant that runs programs.
    pub fn of_gpu_programs() -> Vec<Self> {
        Self::forcing(program_variant_names())
    }

    fn forcing(names: impl IntoIterator<Item = &'static str>) -> Vec<Self> {
        let device = Gpu::new(0).unwrap().to_any();
        let with = |name| Self { device: device.clone(), options: PlanOptions::new().variant(name) };
        names.into_iter().map(with).collect()
    }

    pub fn is_for_lines(&self) -> bool {
        forced_variant(&self.options) == Some("fused-1d")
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

/// Calls `test` for each backend, with grids of rank 2 and 3 and 1 and 2 steps. Each must take at least one of them,
/// but that for 1-D grids.
pub fn for_ranks_and_steps(backends: &[Backend], test: impl Fn(&Backend, usize, usize) -> Option<()>) {
    for backend in backends.iter().filter(|backend| !backend.is_for_lines()) {
        let taken = [(2, 1), (2, 2), (3, 1), (3, 2)].into_iter().filter_map(|(rank, steps)| test(backend, rank, steps));
        assert!(taken.count() > 0, "{backend:?} took nothing");
    }
}

/// Calls `test` with a run of `program` on each backend that can take it. One at least must.
pub fn for_each_run(
    backends: &[Backend],
    program: &Program,
    domain: impl Into<Domain>,
    mut test: impl FnMut(&mut Run) -> purlin_harness::Result<()>,
) {
    let (domain, mut taken) = (domain.into(), 0);
    for backend in backends {
        match program.plan_with(&backend.device, domain.clone(), &backend.options) {
            Err(Error::UnsuitableVariant { .. }) => continue,
            run => {
                // A test's output is shown only if it fails.
                println!("{backend:?}");
                test(&mut run.unwrap()).unwrap();
            }
        }
        taken += 1;
    }
    assert!(taken > 0, "no backend took the program");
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
