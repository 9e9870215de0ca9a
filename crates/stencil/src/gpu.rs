//! The kernels' parameters, and their launch.

use std::sync::Arc;

use purlin_core::internal::{Fatbin, Kernel, Memory, fatbin};
use purlin_core::{DType, Float, Gpu, Result};

use crate::axis::{Axis, Boundary};
use crate::operands::Step;
use crate::planner::{STAR_MAX_RADIUS, Schedule, StarSchedule};
use crate::problem::Problem;
use crate::stencil::{Stencil, Tap};

static GENERAL: Fatbin = fatbin!("general");
static STAR2D_F32: Fatbin = fatbin!("star2d_f32");
static STAR2D_F64: Fatbin = fatbin!("star2d_f64");

/// A number as kernels of `dtype` read it from an 8-byte slot.
fn slot(value: f64, dtype: DType) -> u64 {
    if dtype == DType::F64 { value.to_bits() } else { (value as f32).to_bits().into() }
}

/// The table of `general.cu`'s `Tap`s. The upload has finished on return, and kernels read it only after their wait.
pub(crate) fn pack_taps(gpu: &Gpu, stencil: &Stencil) -> Result<Memory> {
    const _: () = assert!(Stencil::MAX_RADIUS <= i16::MAX as usize);
    let words = |&Tap { offset, weight }: &Tap| {
        [offset.iter().rfold(0, |word, &along| word << 16 | u64::from(along as u16)), slot(weight, stencil.dtype)]
    };
    Memory::from_slice(gpu, &stencil.taps.iter().flat_map(words).collect::<Vec<u64>>())
}

#[derive(Debug)]
#[repr(C)]
struct AxisParams {
    input_size: usize,
    output_size: usize,
    origin: usize,
    input_stride: usize,
    output_stride: usize,
    radius: usize,
    boundary: Boundary,
}

#[derive(Debug)]
#[repr(C)]
struct Grids {
    input: u64,
    output: u64,
    axes: [AxisParams; 4],
    fill: u64,
}

impl Grids {
    fn new(problem: &Problem, Step { input, output }: &Step<'_>) -> Self {
        let batch = Axis { size: input.shape()[0], radius: 0, boundary: Boundary::Keep };
        let [planes, rows, columns] = problem.axes;
        let axes = std::array::from_fn(|index| {
            let axis = [batch, planes, rows, columns][index];
            AxisParams {
                input_size: axis.size,
                output_size: axis.output_size(),
                origin: axis.origin(),
                input_stride: input.strides()[index],
                output_stride: output.strides()[index],
                radius: axis.radius,
                boundary: axis.boundary,
            }
        });
        Self { input: input.address(), output: output.address(), axes, fill: slot(problem.fill, problem.dtype) }
    }
}

#[derive(Debug)]
#[repr(C)]
struct GeneralParams {
    grids: Grids,
    taps: u64,
    tap_count: usize,
}
const _: () = assert!(size_of::<GeneralParams>() == 264);

#[derive(Debug)]
#[repr(C)]
struct StarParams<T> {
    grids: Grids,
    tiles_down: u32,
    tiles_across: u32,
    down: [T; 2 * STAR_MAX_RADIUS + 1],
    across: [T; 2 * STAR_MAX_RADIUS + 1],
}
const _: () = assert!(size_of::<StarParams<f32>>() == 392 && size_of::<StarParams<f64>>() == 528);

#[derive(Debug)]
enum StarKernel {
    F32(Kernel<StarParams<f32>>),
    F64(Kernel<StarParams<f64>>),
}

/// The loaded kernels of a schedule.
#[derive(Debug)]
pub(crate) struct GpuStep {
    schedule: Schedule,
    taps: Arc<Memory>,
    general: Kernel<GeneralParams>,
    star: Option<StarKernel>,
}

impl GpuStep {
    /// `taps` come from [`pack_taps`], for the stencil of the problem that `schedule` was made for.
    pub(crate) fn load(gpu: &Gpu, dtype: DType, schedule: Schedule, taps: Arc<Memory>) -> Result<Self> {
        let load_star = |entry: String| match dtype {
            DType::F64 => Kernel::load(gpu, &STAR2D_F64, &entry, 0).map(StarKernel::F64),
            _ => Kernel::load(gpu, &STAR2D_F32, &entry, 0).map(StarKernel::F32),
        };
        let star = schedule.star.map(|star| load_star(format!("star2d_{dtype}_r{}", star.radius))).transpose()?;
        Ok(Self { general: Kernel::load(gpu, &GENERAL, &format!("general_{dtype}"), 0)?, star, schedule, taps })
    }

    pub(crate) fn variant(&self) -> &str {
        self.schedule.variant()
    }

    /// `problem` is the one that the schedule was made for, and `step` was bound to it.
    pub(crate) fn run(&self, problem: &Problem, step: &Step<'_>) -> Result<()> {
        let grids = Grids::new(problem, step);
        let columns_are_neighbours = step.input.strides()[3] == 1 && step.output.strides()[3] == 1;
        match (&self.star, &self.schedule.star) {
            (Some(StarKernel::F32(kernel)), Some(star)) if columns_are_neighbours => {
                run_star(kernel, star, problem, grids)
            }
            (Some(StarKernel::F64(kernel)), Some(star)) if columns_are_neighbours => {
                run_star(kernel, star, problem, grids)
            }
            _ => {
                let params = GeneralParams { grids, taps: self.taps.address(), tap_count: problem.taps.len() };
                // SAFETY: the layouts agree. The kernel waits, then touches only the table, whose offsets lie within
                // the axes' radii, and cells within the sizes and strides of the two bound operands.
                unsafe { self.general.launch(&self.schedule.general, &params) }
            }
        }
    }
}

fn run_star<T: Float>(
    kernel: &Kernel<StarParams<T>>,
    star: &StarSchedule,
    problem: &Problem,
    grids: Grids,
) -> Result<()> {
    let (&StarSchedule { tiles_down, tiles_across, .. }, zeros) = (star, [T::default(); 2 * STAR_MAX_RADIUS + 1]);
    let mut params = StarParams { grids, tiles_down, tiles_across, down: zeros, across: zeros };
    for &Tap { offset: [_, down, across], weight } in problem.taps.iter() {
        let (arm, offset) = if down == 0 { (&mut params.across, across) } else { (&mut params.down, down) };
        arm[STAR_MAX_RADIUS.wrapping_add_signed(offset)] = T::from_f64(weight);
    }
    // SAFETY: the layouts agree, and the planner has checked the kernel's limits. The kernel waits, then touches only
    // cells within the sizes and strides of the two bound operands, whose columns the caller found to be neighbours.
    unsafe { kernel.launch(&star.launch, &params) }
}
