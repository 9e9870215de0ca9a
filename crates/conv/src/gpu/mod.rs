//! Launches what the planner chose.

mod packed;
mod params;
mod views;

use purlin_core::internal::{Fatbin, Kernel, fatbin};
use purlin_core::{Gpu, Result};
use purlin_matmul::engine;

pub(crate) use packed::GpuForms;
use params::{ColumnsParams, LinesParams, Params, PatchParams, PixelsParams, PointwiseParams, RowsParams};
use views::Views;

use crate::plan::Bound;
use crate::planner::{
    self, ColumnsTiling, LinesTiling, OwnSchedule, PIXEL_RUN, PatchTiling, PixelsTiling, RowsTiling, Schedule, Tiling,
};
use crate::problem::Problem;
use crate::weights::Storage;

static GENERAL: Fatbin = fatbin!("general");
static DIRECT: Fatbin = fatbin!("direct");
static PATCH: Fatbin = fatbin!("patch");
static POINTWISE: Fatbin = fatbin!("pointwise");
static COLUMNS: Fatbin = fatbin!("depthwise_columns");
static LINES: Fatbin = fatbin!("depthwise_lines");
static ROWS: Fatbin = fatbin!("depthwise_rows");
static PIXELS: Fatbin = fatbin!("depthwise_pixels");

#[derive(Debug)]
enum OwnKernel {
    General(Kernel<Params>),
    Direct(Kernel<Params>, usize),
    Patch(Kernel<PatchParams>, PatchTiling),
    Pointwise(Kernel<PointwiseParams>, usize),
    Columns(Kernel<ColumnsParams>, ColumnsTiling),
    Lines(Kernel<LinesParams>, LinesTiling),
    Rows(Kernel<RowsParams>, RowsTiling),
    Pixels(Kernel<PixelsParams>, PixelsTiling),
}

#[derive(Debug)]
enum Loaded {
    Own(OwnKernel, OwnSchedule),
    Product(engine::Launcher),
}

impl Loaded {
    fn new(gpu: &Gpu, schedule: Schedule) -> Result<Self> {
        let schedule = match schedule {
            Schedule::Product(schedule) => return engine::Launcher::new(gpu, schedule).map(Self::Product),
            Schedule::Own(schedule) => schedule,
        };
        let (entry, bytes) = (&schedule.entry, schedule.launch.shared_bytes);
        let kernel = match schedule.tiling {
            Tiling::General => OwnKernel::General(Kernel::load(gpu, &GENERAL, entry, bytes)?),
            Tiling::Direct(filters) => OwnKernel::Direct(Kernel::load(gpu, &DIRECT, entry, bytes)?, filters),
            Tiling::Patch(tiling) => OwnKernel::Patch(Kernel::load(gpu, &PATCH, entry, bytes)?, tiling),
            Tiling::Pointwise(tiles) => OwnKernel::Pointwise(Kernel::load(gpu, &POINTWISE, entry, bytes)?, tiles),
            Tiling::Columns(tiling) => OwnKernel::Columns(Kernel::load(gpu, &COLUMNS, entry, bytes)?, tiling),
            Tiling::Lines(tiling) => OwnKernel::Lines(Kernel::load(gpu, &LINES, entry, bytes)?, tiling),
            Tiling::Rows(tiling) => OwnKernel::Rows(Kernel::load(gpu, &ROWS, entry, bytes)?, tiling),
            Tiling::Pixels(tiling) => OwnKernel::Pixels(Kernel::load(gpu, &PIXELS, entry, bytes)?, tiling),
        };
        Ok(Self::Own(kernel, schedule))
    }

    /// Queues the kernel, unless it cannot take these views.
    fn run(&self, problem: &Problem, storage: &Storage, views: &Views, scratch: u64) -> Option<Result<()>> {
        let (base, forms) = (Params::new(problem, storage, views), storage.gpu_forms.as_ref()?);
        // SAFETY: the views are on this stream and have the problem's shapes and types, and the kernel can take their
        // strides. It stays within them, and before it waits it reads only the storage, whose packing ended with a fence.
        Some(unsafe {
            match self {
                Self::Product(launcher) => launcher.run(
                    views.as_matrices(&problem.layer, &launcher.schedule().asked(), forms.product.as_ref()?)?,
                    scratch,
                ),
                Self::Own(kernel, OwnSchedule { launch, .. }) => match kernel {
                    OwnKernel::General(kernel) => kernel.launch(launch, &base),
                    OwnKernel::Direct(..) if views.all().any(|view| view.strides[3] != 1) => return None,
                    OwnKernel::Direct(kernel, filters) => kernel.launch(launch, &base.with_block_filters(*filters)),
                    _ if !views.all().all(|view| view.has_short_steps()) => return None,
                    OwnKernel::Patch(kernel, tiling) => {
                        kernel.launch(launch, &PatchParams::new(base, problem, views, tiling, forms.bundles()?))
                    }
                    OwnKernel::Pointwise(..) if !views.all().all(|view| view.has_runs_of_pixels(PIXEL_RUN)) => {
                        return None;
                    }
                    OwnKernel::Pointwise(kernel, tiles) => kernel
                        .launch(launch, &PointwiseParams::new(base, problem, *tiles, forms.product.as_ref()?.exact())),
                    OwnKernel::Columns(_, tiling) if !views.all().all(|view| view.suits_columns(tiling)) => {
                        return None;
                    }
                    OwnKernel::Columns(kernel, tiling) => {
                        kernel.launch(launch, &ColumnsParams::new(base, problem, tiling, forms.depthwise()?))
                    }
                    OwnKernel::Lines(..) if !views.all().all(|view| view.has_runs_of_columns(1)) => return None,
                    OwnKernel::Lines(kernel, tiling) => {
                        kernel.launch(launch, &LinesParams::new(base, problem, tiling, forms.depthwise()?))
                    }
                    OwnKernel::Rows(_, tiling) if !views.all().all(|view| view.has_runs_of_columns(tiling.width)) => {
                        return None;
                    }
                    OwnKernel::Rows(kernel, tiling) => {
                        kernel.launch(launch, &RowsParams::new(base, problem, tiling, forms.depthwise()?))
                    }
                    OwnKernel::Pixels(..) if !views.all().all(|view| view.has_runs_of_channels(2)) => return None,
                    OwnKernel::Pixels(kernel, tiling) => {
                        kernel.launch(launch, &PixelsParams::new(base, views, tiling, forms.depthwise()?))
                    }
                },
            }
        })
    }
}

/// All that a plan may launch: the chosen kernel, and then those for views that it cannot take.
#[derive(Debug)]
pub(crate) struct Kernels {
    variant: &'static str,
    in_order: Vec<Loaded>,
}

impl Kernels {
    pub(crate) fn load(gpu: &Gpu, problem: &Problem, schedule: Schedule) -> Result<Self> {
        let (variant, fallbacks) = (schedule.variant(), planner::fallbacks(&schedule, problem, gpu.info()));
        let in_order = [schedule].into_iter().chain(fallbacks).map(|schedule| Loaded::new(gpu, schedule));
        Ok(Self { variant, in_order: in_order.collect::<Result<_>>()? })
    }

    pub(crate) fn variant(&self) -> &'static str {
        self.variant
    }

    /// `problem` is the one that was scheduled; `storage`, `bound` and the scratch at `scratch` were made for it.
    pub(crate) fn run(&self, problem: &Problem, storage: &Storage, bound: &Bound<'_>, scratch: u64) -> Result<()> {
        let views = Views::new(problem, bound);
        let result = self.in_order.iter().find_map(|kernel| kernel.run(problem, storage, &views, scratch));
        result.expect("the last kernel takes any views, and the layer was packed for it")
    }
}
