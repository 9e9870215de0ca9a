//! Launches what the planner chose.

use purlin_core::internal::UntypedKernel;
use purlin_core::{Gpu, Result};
use purlin_gemm_cuda::{self as engine, Addresses};
use purlin_layer::internal::Epilogue;

use crate::class::Run;
use crate::forms::GpuForms;
use crate::geometry;
use crate::mirrored::params::{Axis, Params};
use crate::operands::Bound;
use crate::planner::{OwnSchedule, Schedule};
use crate::problem::Problem;
use crate::storage::Storage;
use crate::views::Views;

#[derive(Debug)]
enum Loaded {
    Own(UntypedKernel, OwnSchedule),
    Product(engine::Launcher),
}

/// A kernel that takes the views of one run.
enum Taker<'a> {
    Own(&'a UntypedKernel, &'a OwnSchedule),
    Product(&'a engine::Launcher, Addresses),
}

/// All that a plan may launch: the chosen kernel, and then those for views that it cannot take.
#[derive(Debug)]
pub(crate) struct Launchers {
    pub(crate) schedules: Vec<Schedule>,
    loaded: Vec<Loaded>,
}

impl Launchers {
    pub(crate) fn load(gpu: &Gpu, problem: &Problem, schedules: Vec<Schedule>) -> Result<Self> {
        let load = |schedule: &Schedule| match schedule {
            Schedule::Product(schedule) => engine::Launcher::new(gpu, schedule.clone()).map(Loaded::Product),
            Schedule::Own(own @ OwnSchedule { class, offer, .. }) => {
                let kernel =
                    UntypedKernel::load(gpu, &class.fatbin, &offer.tiling.entry(problem), offer.launch.shared_bytes);
                kernel.map(|kernel| Loaded::Own(kernel, own.clone()))
            }
        };
        Ok(Self { loaded: schedules.iter().map(load).collect::<Result<_>>()?, schedules })
    }

    fn taker(&self, problem: &Problem, forms: &GpuForms, views: &Views) -> Taker<'_> {
        let taker = self.loaded.iter().find_map(|loaded| match loaded {
            Loaded::Own(kernel, own) => own.offer.tiling.takes(views).then_some(Taker::Own(kernel, own)),
            Loaded::Product(launcher) => {
                let operands = views.as_matrices(&problem.layer, &launcher.schedule().problem(), forms.product())?;
                launcher.takes(&operands).then_some(Taker::Product(launcher, operands))
            }
        });
        taker.expect("the last kernel takes any views")
    }

    pub(crate) fn variant_for(&self, problem: &Problem, storage: &Storage, bound: &Bound<'_>) -> &'static str {
        match self.taker(problem, storage.gpu_forms(), &Views::new(problem, bound)) {
            Taker::Own(_, own) => own.class.name,
            Taker::Product(launcher, _) => launcher.schedule().variant(),
        }
    }

    /// `problem` is the one that was scheduled; `storage`, `bound` and the scratch at `scratch` were made for it.
    pub(crate) fn run(&self, problem: &Problem, storage: &Storage, bound: &Bound<'_>, scratch: u64) -> Result<()> {
        let (forms, views) = (storage.gpu_forms(), &Views::new(problem, bound));
        // SAFETY: the views are on this stream and have the problem's shapes and types, and the kernel takes their
        // strides. It stays within them, and before it waits it reads only the storage, whose packing ended with a fence
        // that this stream is ordered after.
        unsafe {
            match self.taker(problem, forms, views) {
                Taker::Product(launcher, operands) => launcher.run(operands, scratch),
                Taker::Own(kernel, OwnSchedule { offer, .. }) => {
                    let base = params(problem, storage, views);
                    offer.tiling.launch(&Run { kernel, launch: &offer.launch, problem, views, forms, base })
                }
            }
        }
    }
}

/// A valid problem's sizes all fit 32 bits.
fn params(problem: &Problem, storage: &Storage, views: &Views) -> Params {
    let axis = |axis: geometry::Axis| Axis {
        input: axis.input as u32,
        output: axis.output as u32,
        filter: axis.filter as u32,
        stride: axis.stride as u32,
        dilation: axis.dilation as u32,
        pad_before: axis.pad_before as u32,
    };
    let (layer, residual) = (&problem.layer, views.residual.map(|(view, order)| (view.address, order)));
    Params {
        input: views.input.address,
        output: views.output.address,
        panels: storage.panels.address(),
        epilogue: Epilogue::new(Some(storage.bias.address()), layer.activation, residual),
        input_strides: views.input.strides.into(),
        output_strides: views.output.strides.into(),
        residual_strides: views.residual.map_or(views.output, |(view, _)| view).strides.into(),
        rows: axis(problem.rows),
        columns: axis(problem.columns),
        batch: problem.batch as u32,
        groups: layer.groups as u32,
        group_channels: layer.group_channels() as u32,
        group_filters: layer.group_filters() as u32,
        input_type: layer.dtype,
        output_type: layer.output_type(),
        block_filters: 0,
    }
}
