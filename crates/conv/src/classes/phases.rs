//! Strided transposed layers whose groups have few channels or few filters, and forward ones with few filters.

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, Work};
use crate::forms::Form;
use crate::geometry::{Layout, MAX_SIZE};
use crate::mirrored::phases::{CELLS, CellAxis, PHASES, PhasesParams, THREADS};
use crate::params;
use crate::problem::{Direction, Problem};
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "phases",
    fatbin: fatbin!("phases"),
    uses_tensor_cores: false,
    scope: Scope::EITHER_WAY,
    reads: &[Form::Master],
    offer,
};

/// The filters of a chunk and the channels of a step that the kernel is compiled for.
const FORMS: [[usize; 2]; 5] = [[1, 1], [1, 8], [3, 8], [4, 1], [4, 4]];
/// It keeps the kernel's sums of phases and taps far from wrapping around.
const MAX_STRIDE: usize = 1 << 12;
/// Of a forward layer's group. More fill the tensor cores well enough.
const MAX_FORWARD_FILTERS: usize = 4;
/// Each output is one running sum, whose rounding error must keep to accuracy rule 2.
const MAX_TERMS: usize = 4096;

/// The cells of an axis, which start `shift` outputs before the first. That is 0, or makes them start with a window.
fn cell_axis(problem: &Problem, index: usize, shift: usize) -> CellAxis {
    let (axis, route) = (problem.axes()[index], problem.routes()[index]);
    let [filter, stride, pad] = [axis.filter, axis.stride, axis.pad_before - shift].map(|size| size as isize);
    let (inputs, first_input, first_tap, tap_step) = if problem.direction == Direction::Transposed {
        let (back, ahead) = ((filter - 1 - pad).div_euclid(stride), (pad + stride - 1) / stride);
        (back + 1 + ahead, -back, pad + back * stride, -stride)
    } else {
        (filter, -pad, 0, 1)
    };
    CellAxis {
        cells: Divisor::new((route.outputs + shift).div_ceil(route.phases)),
        phases: Divisor::new(route.phases),
        shift: shift as u32,
        inputs: inputs as u32,
        first_input: first_input as u32,
        leap: route.leap as u32,
        step: route.step as u32,
        first_tap: first_tap as u32,
        tap_step: tap_step as u32,
    }
}

#[derive(Debug)]
struct Phases {
    filters: usize,
    step: usize,
    lanes: usize,
    /// Of the rows and the columns.
    shifts: [usize; 2],
}

impl Phases {
    fn axes(&self, problem: &Problem) -> [CellAxis; 2] {
        [cell_axis(problem, 1, self.shifts[0]), cell_axis(problem, 2, self.shifts[1])]
    }

    /// Of one group.
    fn chunks(&self, problem: &Problem) -> usize {
        problem.selected_layer().group_filters().div_ceil(self.filters)
    }

    /// Of the taps and of the slots in shared memory. They are odd numbers of vectors, which spreads them over the banks.
    fn pitches(&self, problem: &Problem) -> [usize; 2] {
        let spread = |floats: usize| (floats.div_ceil(4) | 1) * 4;
        let tap_pitch = spread(problem.selected_layer().group_channels() * self.filters);
        let taps = problem.routes()[0].taps * problem.rows.filter * problem.columns.filter;
        [tap_pitch, spread(taps * tap_pitch)]
    }

    /// Whether each two phases are adjacent outputs that start at an even column.
    fn has_pairs(&self, problem: &Problem) -> bool {
        let across = problem.routes()[2];
        self.shifts[1] == 0 && (across.phases | across.outputs).is_multiple_of(2)
    }

    fn with_launch(self, problem: &Problem, gpu: &GpuInfo) -> Option<(Self, Launch, Work)> {
        let slots = problem.layer.groups * self.chunks(problem);
        let [down, across] = self.axes(problem);
        let listed_taps = down.inputs as usize * across.inputs as usize * PHASES;
        let shared_bytes = (listed_taps + self.lanes * self.pitches(problem)[1]) * size_of::<f32>();
        let cells = problem.batch * down.cells.value as usize * across.cells.value as usize;
        let tiles = cells.div_ceil(THREADS / self.lanes * CELLS);
        let blocks = (tiles * problem.routes()[0].outputs).checked_mul(slots / self.lanes * phase_sets(problem))?;
        let fits = slots.is_multiple_of(self.lanes)
            && shared_bytes <= gpu.shared_bytes_per_block as usize
            && cells <= MAX_SIZE - THREADS * CELLS
            && blocks <= MAX_GRID_X as usize;
        let launch = Launch { shared_bytes: shared_bytes as u32, ..Launch::linear(blocks as u32, THREADS as u32) };
        let work = fits.then(|| self.work(problem, gpu, blocks, shared_bytes))?;
        Some((self, launch, work))
    }

    fn work(&self, problem: &Problem, gpu: &GpuInfo, blocks: usize, shared_bytes: usize) -> Work {
        // Cycles of one scheduler.
        const SETUP_CYCLES: f64 = 1100.0;
        const COPY_CYCLES: f64 = 50.0;
        const WINDOW_CYCLES: f64 = 60.0;
        const LOAD_CYCLES: f64 = 2.5;
        const PRODUCT_CYCLES: f64 = 1.1;
        const OUTPUT_CYCLES: f64 = 5.0;
        /// A warp's wait for its inputs, which the other warps of its scheduler hide.
        const LATENCY_CYCLES: f64 = 300.0;
        /// Cycles of an SM for each output that is stored on its own, into a part of a sector.
        const SINGLE_CYCLES: f64 = 0.15;
        /// As the kernel's registers allow.
        const BLOCKS_AN_SM: usize = 4;

        let (layer, [down, across]) = (&problem.selected_layer(), self.axes(problem));
        let (channels, element_bytes) = (layer.group_channels(), layer.dtype.size_bytes());
        let [weights, planes] = [layer.taps() * self.filters, problem.depth.filter]
            .map(|count| count as f64 / problem.routes()[0].phases as f64);
        let windows = planes * f64::from(down.inputs * across.inputs) * (channels / self.step) as f64;
        let (loads, lines, stores_runs) = if layer.layout == Layout::Nchw {
            (self.step, 1 + across.leap.min(31) as usize, self.has_pairs(problem) || across.phases.value == 1)
        } else {
            // Lanes at different pixels read different cache lines, or the same banks.
            let pixels = (32 / self.lanes).min((32 / self.lanes * layer.channels() * element_bytes).div_ceil(128));
            let lines = pixels * (self.lanes.div_ceil(self.chunks(problem)) * channels * element_bytes).div_ceil(128);
            let is_whole = self.filters == 4 && layer.group_filters().is_multiple_of(4);
            ((self.step * element_bytes).div_ceil(16), lines.min(32), is_whole && self.lanes * 4 * element_bytes >= 32)
        };
        let issue_cycles = SETUP_CYCLES
            + COPY_CYCLES * weights * self.lanes as f64 / THREADS as f64
            + windows * (WINDOW_CYCLES + LOAD_CYCLES * (CELLS * loads) as f64)
            + PRODUCT_CYCLES * weights * CELLS as f64 / phase_sets(problem) as f64
            + OUTPUT_CYCLES * (CELLS * PHASES * self.filters) as f64;
        let l1_cycles = windows * (THREADS / 32 * CELLS * loads * lines) as f64;
        let resident = (gpu.shared_bytes_per_block as usize / shared_bytes).min(BLOCKS_AN_SM);
        let alone_cycles = 1.5 * issue_cycles + windows * LATENCY_CYCLES;
        let cycles = issue_cycles.hypot(l1_cycles);
        let cycles = cycles.max(alone_cycles / resident.min(blocks.div_ceil(gpu.sms as usize)) as f64);
        let singles = if stores_runs { 0 } else { problem.operand_sizes()[1].iter().product() };
        let waiting_us = SINGLE_CYCLES * singles as f64 / f64::from(gpu.sms) / f64::from(gpu.sm_clock_mhz);
        Work { waiting_us, ..Work::new(problem, gpu, blocks, cycles) }
    }
}

fn phase_sets(problem: &Problem) -> usize {
    let [_, down, across] = problem.routes();
    (down.phases * across.phases).div_ceil(PHASES)
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    let (layer, routes, axes) = (&problem.selected_layer(), problem.routes(), [problem.rows, problem.columns]);
    if problem.direction == Direction::Forward {
        if layer.group_filters() > MAX_FORWARD_FILTERS || layer.group_channels() == 1 {
            return Err("it takes forward layers with several channels and at most 4 filters a group");
        }
    } else if axes.iter().any(|axis| axis.reach(1) > axis.filter || axis.stride > MAX_STRIDE) {
        return Err("it takes transposed rows and columns without dilation, at strides of up to 4096");
    }
    let terms = layer.group_channels() * routes.iter().map(|route| route.taps).product::<usize>();
    if terms > MAX_TERMS || layer.filters() * layer.taps() > MAX_SIZE {
        return Err("it takes at most 4096 terms an output, and fewer than 2^31 weights");
    }
    let forms = FORMS.into_iter().filter(|&[_, step]| layer.group_channels().is_multiple_of(step));
    let lanes: &[usize] = if layer.layout == Layout::Nhwc { &[1, 2, 4, 8, 16] } else { &[1] };
    let [down, across] = [0, 1].map(|axis| axes[axis].pad_before % routes[1 + axis].phases);
    let shifts = [[0, 0], [down, 0], [0, across], [down, across]];
    let tilings = forms.flat_map(|[filters, step]| {
        lanes.iter().flat_map(move |&lanes| shifts.map(|shifts| Phases { filters, step, lanes, shifts }))
    });
    Offer::best_of(tilings.filter_map(|tiling| tiling.with_launch(problem, gpu)))
        .ok_or("it takes fewer than 2^31 cells, and filters that fit shared memory")
}

impl Tiling for Phases {
    fn entry(&self, _problem: &Problem) -> String {
        format!("phases_f{}_c{}", self.filters, self.step)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.has_short_steps())
    }

    fn is_tolerant(&self) -> bool {
        true
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let Run { problem, views, .. } = run;
        let (layer, [down, across]) = (problem.selected_layer(), self.axes(problem));
        let [tap_pitch, slot_pitch] = self.pitches(problem).map(|pitch| pitch as u32);
        let step_bytes =
            |axis: usize, cells: u32| (views.input.strides[axis] * layer.dtype.size_bytes()) as u64 * u64::from(cells);
        let params = PhasesParams {
            p: run.base,
            depth: params::depth(problem, views),
            weights: run.forms.located(),
            input_steps: [step_bytes(1, 1), step_bytes(2, down.step), step_bytes(3, across.step)],
            down,
            across,
            deep: problem.routes()[0].into(),
            lanes: Divisor::new(self.lanes),
            chunks: Divisor::new(self.chunks(problem)),
            sets: Divisor::new(layer.groups * self.chunks(problem) / self.lanes),
            phase_sets: Divisor::new(phase_sets(problem)),
            planes: Divisor::new(problem.routes()[0].outputs),
            plane_taps: Divisor::new(problem.rows.filter * problem.columns.filter),
            filter_width: Divisor::new(problem.columns.filter),
            channels: Divisor::new(layer.group_channels()),
            tap_pitch,
            slot_pitch,
            has_vectors: views.input.has_runs_of_channels(self.step).into(),
            has_runs: (layer.group_filters().is_multiple_of(4) && views.output.has_runs_of_channels(4)).into(),
            has_pairs: (self.has_pairs(problem) && views.output.has_runs_of_columns(2)).into(),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
