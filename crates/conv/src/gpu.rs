//! Launches what the planner chose.

use purlin_core::internal::Kernel;
use purlin_core::{DType, Gpu, Result};
use purlin_matmul::internal::Epilogue;

use crate::geometry::{Axis, reorder_to_nchw};
use crate::plan::Bound;
use crate::planner::{Schedule, for_spaced_columns};
use crate::problem::Problem;
use crate::variants::Variant;
use crate::weights::Storage;

/// `Params` in `params.cuh`. A valid problem's sizes all fit 32 bits.
#[derive(Debug)]
#[repr(C)]
struct Params {
    input: u64,
    output: u64,
    panels: u64,
    epilogue: Epilogue,
    /// Of the input, the output and the residual, in NCHW order.
    strides: [[u64; 4]; 3],
    /// The rows and the columns.
    axes: [[u32; 6]; 2],
    batch: u32,
    groups: u32,
    group_channels: u32,
    group_filters: u32,
    input_type: DType,
    output_type: DType,
    block_filters: u32,
    padding: u32,
}

const _: () = assert!(size_of::<Params>() == 232);

fn axis_params(axis: Axis) -> [u32; 6] {
    [axis.input, axis.output, axis.filter, axis.stride, axis.dilation, axis.pad_before].map(|size| size as u32)
}

#[derive(Debug)]
struct Loaded {
    schedule: Schedule,
    kernel: Kernel<Params>,
}

/// All that a plan may launch.
#[derive(Debug)]
pub(crate) struct Kernels {
    chosen: Loaded,
    for_spaced_columns: Option<Loaded>,
}

impl Kernels {
    pub(crate) fn load(gpu: &Gpu, problem: &Problem, schedule: Schedule) -> Result<Self> {
        let load = |schedule: Schedule| {
            let kernel = Kernel::load(gpu, schedule.variant.fatbin, &schedule.entry, schedule.launch.shared_bytes);
            kernel.map(|kernel| Loaded { schedule, kernel })
        };
        let for_spaced_columns = for_spaced_columns(&schedule, problem, gpu.info()).map(load).transpose()?;
        Ok(Self { chosen: load(schedule)?, for_spaced_columns })
    }

    pub(crate) fn variant(&self) -> &'static Variant {
        self.chosen.schedule.variant
    }

    /// `problem` is the one that was scheduled, and `storage` and `bound` were made for it.
    pub(crate) fn run(&self, problem: &Problem, storage: &Storage, bound: &Bound<'_>) -> Result<()> {
        let (layer, Bound { input, output, residual }) = (&problem.layer, bound);
        let strides = [input.strides(), output.strides(), residual.map_or([1; 4], |(values, _)| values.strides())];
        let strides = strides.map(|strides| reorder_to_nchw(layer.layout, strides).map(|stride| stride as u64));
        let spaced = strides.iter().any(|&[.., column]| column != 1);
        let Loaded { schedule, kernel } = self.for_spaced_columns.as_ref().filter(|_| spaced).unwrap_or(&self.chosen);
        let residual = residual.map(|(values, order)| (values.address(), order));
        let params = Params {
            input: input.address(),
            output: output.address(),
            panels: storage.panels.address(),
            epilogue: Epilogue::new(Some(storage.bias.address()), layer.activation, residual),
            strides,
            axes: [problem.rows, problem.columns].map(axis_params),
            batch: problem.batch as u32,
            groups: layer.groups as u32,
            group_channels: layer.group_channels() as u32,
            group_filters: layer.group_filters() as u32,
            input_type: layer.dtype,
            output_type: layer.output_type(),
            block_filters: schedule.block_filters as u32,
            padding: 0,
        };
        // SAFETY: the views are on this stream and have the problem's shapes and types, the kernel stays within them,
        // and before it waits it reads only the storage, whose packing ended with a fence.
        unsafe { kernel.launch(&schedule.launch, &params) }
    }
}
