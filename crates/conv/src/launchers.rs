//! Launches what the planner chose.

use purlin_core::internal::{Input, UntypedKernel};
use purlin_core::{Gpu, Result};

use crate::class::Run;
use crate::forms::Request;
use crate::lowering::Part;
use crate::operands::Bound;
use crate::params::params;
use crate::planner::{OwnSchedule, Schedule};
use crate::problem::Problem;
use crate::product::ProductLauncher;
use crate::storage::{Forms, Storage};
use crate::views::{Tensor, Views};

#[derive(Debug)]
enum Loaded {
    Own(UntypedKernel, Box<OwnSchedule>),
    Product(Box<ProductLauncher>),
}

/// All that a plan may launch: the chosen kernel, and then those for views that it cannot take.
#[derive(Debug)]
pub(crate) struct Launchers {
    /// What was scheduled: the plan's problem, lowered.
    part: Part,
    pub(crate) schedules: Vec<Schedule>,
    loaded: Vec<Loaded>,
}

impl Launchers {
    pub(crate) fn load(gpu: &Gpu, problem: &Problem, schedules: Vec<Schedule>) -> Result<Self> {
        let part = problem.lowered();
        let load = |schedule: &Schedule| match schedule {
            Schedule::Product(schedule) => {
                ProductLauncher::load(gpu, &part, schedule).map(Box::new).map(Loaded::Product)
            }
            Schedule::Own(own @ OwnSchedule { class, offer, .. }) => {
                let entry = offer.tiling.entry(&part.problem);
                let kernel = UntypedKernel::load(gpu, &class.fatbin, &entry, offer.launch.shared_bytes);
                kernel.map(|kernel| Loaded::Own(kernel, Box::new(own.clone())))
            }
        };
        Ok(Self { loaded: schedules.iter().map(load).collect::<Result<_>>()?, schedules, part })
    }

    /// The forms of the weights that any of the kernels reads.
    pub(crate) fn requests(&self) -> Vec<Request> {
        let mut requests = Vec::new();
        for loaded in &self.loaded {
            match loaded {
                Loaded::Own(_, own) => requests
                    .extend(own.class.reads.iter().map(|&form| Request { selection: self.part.selection, form })),
                Loaded::Product(launcher) => requests.extend(launcher.requests()),
            }
        }
        requests
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.schedules.iter().map(Schedule::scratch_bytes).max().unwrap_or(0)
    }

    /// The first that takes these views, and its schedule.
    fn taker(&self, forms: Forms<'_>, views: &Views) -> (&Loaded, &Schedule) {
        let takes = |loaded: &Loaded| match loaded {
            Loaded::Own(_, own) => own.offer.tiling.takes(views),
            Loaded::Product(launcher) => launcher.takes(forms, views),
        };
        self.loaded.iter().zip(&self.schedules).find(|(loaded, _)| takes(loaded)).expect("the last takes any views")
    }

    /// A lowered problem writes the whole output, but may read only a window of the input.
    fn read_part_of(&self, input: &Input<'_, 5>) -> Tensor {
        Tensor::of_input(self.part.problem.layer.layout, &input.window(self.part.windows()[0]))
    }

    fn views(&self, Bound { input, output, residual }: &Bound<'_>) -> Views {
        let layout = self.part.problem.layer.layout;
        Views {
            input: self.read_part_of(input),
            output: Tensor::of_output(layout, output),
            residual: residual.map(|(values, order)| (Tensor::of_input(layout, &values), order)),
        }
    }

    pub(crate) fn variant_for(&self, storage: &Storage, bound: &Bound<'_>) -> &'static str {
        self.taker(storage.forms(self.part.selection), &self.views(bound)).1.variant()
    }

    /// `storage`, `bound` and the scratch at `scratch` were made for the plan's problem.
    pub(crate) fn run(&self, storage: &Storage, bound: &Bound<'_>, scratch: u64) -> Result<()> {
        self.launch(storage.forms(self.part.selection), &self.views(bound), scratch).map(drop)
    }

    /// Leaves the partial sums of the weights' gradient at `scratch`, as the schedule that it returns has them.
    ///
    /// `x`, `y` and the scratch were made for the plan's problem.
    pub(crate) fn sum_weights(&self, [x, y]: [&Input<'_, 5>; 2], scratch: u64) -> Result<&Schedule> {
        let output = Tensor::of_input(self.part.problem.layer.layout, y);
        self.launch(Forms::NONE, &Views { input: self.read_part_of(x), output, residual: None }, scratch)
    }

    fn launch(&self, forms: Forms<'_>, views: &Views, scratch: u64) -> Result<&Schedule> {
        let (problem, (taker, schedule)) = (&self.part.problem, self.taker(forms, views));
        // SAFETY: the views are on this stream and have the problem's shapes and types, and the kernel takes their
        // strides. It stays within them and the scratch, and before it waits it reads only the storage, whose packing
        // ended with a fence that this stream is ordered after.
        let launched = unsafe {
            match taker {
                Loaded::Product(launcher) => launcher.launch(forms, views, scratch),
                Loaded::Own(kernel, own) => {
                    let offer = &own.offer;
                    let base = params(problem, forms, views);
                    offer.tiling.launch(&Run { kernel, launch: &offer.launch, problem, views, forms, base, scratch })
                }
            }
        };
        launched.map(|()| schedule)
    }
}
