//! Transposed layers with a stride of 2 across, which write a few planes from each group: all phases in one pass.
//!
//! Run one by one, each phase would read all of y again and write every second cell of x. Here a task adds shifted
//! planes, one for each tap, and interleaves the even and the odd columns in registers. In a depthwise layer those planes
//! are y itself. Otherwise they are a matrix product with a row for each tap, so that few channels still fill its tiles.

mod zip;

use std::ops::Range;

use purlin_core::internal::Workers;
use purlin_core::internal::vector::MAX_LANES;
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::kernel::{Factor, Layout, Lines, MAX_DEPTH, Start, multiply};
use purlin_gemm_cpu::{Along, BlockMut, Finish, Parts, Region, Upcoming, carve, room_len, spread, threads_for};

use super::patches::plane_pitch;
use super::pixels::list;
use super::source::Walk;
use super::weights::widened_len;
use super::{LEAST_LANE_FILTERS, Run};
use crate::axis::Axis;
use crate::geometry;
use crate::problem::Problem;
use zip::{LINES, Planes, Tap, zip};

/// The f32 values of a task's planes, which stay in a second-level cache, or for a depthwise layer in the first.
const PRODUCT_LEN: usize = 160 << 10;
const DEPTHWISE_LEN: usize = 8 << 10;
const MOST_PLANES_LEN: usize = 1 << 20;
const TILE_COLUMNS: usize = 512;
const MOST_ROW_PHASES: usize = 4;
/// The weights of planes that were multiplied already.
static ONES: [f32; MAX_DEPTH] = [1.0; MAX_DEPTH];

/// The windows that lie on some positions of x along one axis.
#[derive(Debug)]
struct Halo {
    axis: Axis,
    /// Those on the first position of any phase.
    windows: Range<isize>,
}

impl Halo {
    /// The taps on a phase, with their windows on its first position.
    fn taps(axis: &Axis, phase: usize) -> impl Iterator<Item = (usize, isize)> {
        (0..axis.filter).filter_map(move |tap| Some((tap, axis.window_over(phase, tap)?)))
    }

    fn new(axis: &Axis) -> Option<Self> {
        let windows = || (0..axis.stride).flat_map(|phase| Self::taps(axis, phase)).map(|(_, window)| window);
        Some(Self { axis: *axis, windows: windows().min()?..windows().max()? + 1 })
    }

    /// The windows on `len` positions from a multiple of the stride on.
    fn len(&self, len: usize) -> usize {
        len.div_ceil(self.axis.stride) + self.windows.len() - 1
    }

    fn walk(&self, positions: &Range<usize>) -> Walk {
        let start = (positions.start / self.axis.stride) as isize + self.windows.start;
        let y = Axis { input: self.axis.output, pad_before: (-start).max(0) as usize, ..self.axis };
        Walk::new(&y, start.max(0) as usize, 1, self.len(positions.len()))
    }
}

#[derive(Debug)]
pub(super) struct Interleaved {
    workers: Workers,
    is_depthwise: bool,
    halos: [Halo; 2],
    /// The groups, rows and columns of a task.
    parts: [Parts; 3],
    /// The f32 values from one row and one plane to the next.
    pitches: [usize; 2],
    /// For each phase of the rows, the taps of the even and of the odd columns.
    taps: Vec<[Vec<Tap>; 2]>,
    /// For planes of y, the product's planes, the sums and widened weights.
    buffer_lens: [usize; 4],
}

impl Interleaved {
    /// `None` for other layers, and where the planes would be too large.
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let Problem { layer, rows, columns, .. } = problem;
        let (filters, window) = (layer.group_filters(), layer.window());
        let is_depthwise = (filters, layer.group_channels()) == (1, 1);
        let has_planes = layer.layout == geometry::Layout::Nchw || layer.channels() < LEAST_LANE_FILTERS;
        let has_phases = columns.stride == 2 && rows.stride <= MOST_ROW_PHASES && rows.input >= LINES * rows.stride;
        let is_small =
            layer.group_channels() < LEAST_LANE_FILTERS && window <= MAX_DEPTH && (1..=MAX_DEPTH).contains(&filters);
        if !(has_planes && has_phases && is_small && problem.is_flat()) || problem.output_shape().contains(&0) {
            return None;
        }
        let halos = [Halo::new(rows)?, Halo::new(columns)?];
        let across = Parts::new(columns.input, 2 * MAX_LANES, TILE_COLUMNS);
        // Rows that start on cache lines load faster, but a product would spend lanes on their gaps.
        let (alignment, products) = if is_depthwise { (MAX_LANES, 0) } else { (1, window) };
        let pitch = halos[1].len(across.longest()).next_multiple_of(alignment);
        let cells = if is_depthwise { DEPTHWISE_LEN } else { PRODUCT_LEN / (filters + products) };
        let mut down = Parts::new(rows.input, LINES * rows.stride, cells / pitch * rows.stride);
        let plane_len = |down: &Parts| halos[0].len(down.longest()).checked_mul(pitch);
        // One thread's tiles decide, so that the method and its bits are the same for any number.
        let most_len = plane_len(&down).filter(|&len| len <= MOST_PLANES_LEN / (filters + products))?;
        let mut groups = Parts::new(layer.groups, 1, if is_depthwise { cells / most_len } else { 1 });
        let threads = threads_for(cpu, &[problem.pixels(), layer.filters(), layer.taps()]);
        let tasks = spread(threads, 4, problem.batch * across.count(), &mut [(&mut groups, 1), (&mut down, 4 * LINES)]);

        let pitches = [pitch, plane_pitch(plane_len(&down)?)];
        let taps_of = |row_phase, column_phase| {
            let mut taps = Vec::new();
            for (row, below) in Halo::taps(rows, row_phase) {
                for (column, beside) in Halo::taps(columns, column_phase) {
                    let [down, across] = [below - halos[0].windows.start, beside - halos[1].windows.start];
                    let number = row * columns.filter + column;
                    let plane = if is_depthwise { 0 } else { number * pitches[1] };
                    taps.push(Tap { number, offset: plane + down as usize * pitch + across as usize });
                }
            }
            taps
        };
        let taps = (0..rows.stride).map(|phase| [taps_of(phase, 0), taps_of(phase, 1)]).collect();
        let planes_len = |planes: usize| planes * pitches[1] + LINES * pitch + MAX_LANES;
        let buffer_lens = [
            planes_len(groups.longest() * filters),
            planes_len(products),
            down.longest() * across.longest(),
            widened_len(layer, filters * window),
        ];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        Some(Self { workers, is_depthwise, halos, parts: [groups, down, across], pitches, taps, buffer_lens })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(super) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (source, [pitch, plane_pitch]) = (&run.source, self.pitches);
        let Problem { layer, rows: Axis { input: height, .. }, columns: Axis { input: width, .. }, .. } =
            source.problem;
        self.workers.run(scratch, &|task, room| {
            let (image, [groups, rows, columns]) = Parts::of_task(task, self.parts.each_ref());
            let [y, products, sums_room, widened] = carve(room, self.buffer_lens);
            let (down, across) = (self.halos[0].walk(&rows), self.halos[1].walk(&columns));
            let filters = groups.start * layer.group_filters()..groups.end * layer.group_filters();
            y.fill(0.0);
            source.cuboid(source.images.offset_of(image, 0), [&down, &across], filters, (y, [pitch, 1, plane_pitch]));
            for feature in groups.start * layer.group_channels()..groups.end * layer.group_channels() {
                let (weights, _) =
                    run.weights.rows(feature..feature + 1, 0..layer.group_filters() * layer.window(), widened);
                let (cells, weights) = if self.is_depthwise {
                    (&y[(feature - groups.start) * plane_pitch..], weights)
                } else {
                    self.multiply(
                        run,
                        weights,
                        y,
                        BlockMut::new(
                            products,
                            [layer.window(), (down.len * pitch).next_multiple_of(MAX_LANES)],
                            plane_pitch,
                        ),
                    );
                    (&*products, &ONES[..])
                };
                // In a depthwise layer, the next task has that plane.
                let ahead = source.images.address([image, down.first, across.first, feature + groups.len()]);
                let planes = Planes { cells, pitch, taps: &self.taps, weights, bias: run.bias[feature], ahead };
                let (pixel, sizes) =
                    ((image * height + rows.start) * width + columns.start, [rows.len(), columns.len()]);
                let region = Region { pixel, feature, axes: [Along::Rows, Along::Pixels], sizes };
                // SAFETY: tasks differ in their image, groups, rows or columns, all of which are the problem's.
                unsafe {
                    run.outputs.produce(region, sums_room, |sums, finish| zip(source.level, &planes, finish.ramp, sums))
                };
            }
        })
    }

    /// Gives each tap of one channel's `weights` a row of `products`: its sum over a group's planes of `y`.
    fn multiply(&self, run: &Run<'_>, weights: &[f32], y: &[f32], products: BlockMut<'_>) {
        let (layer, [mut rows, mut terms, mut starts]) = (&run.source.problem.layer, [[0; MAX_DEPTH]; 3]);
        let every = |step: usize| (0..layer.group_filters()).map(move |filter| filter * step);
        let (rows, terms) = (list(0..layer.window(), &mut rows), list(every(layer.window()), &mut terms));
        let layout = Layout::Straight { next: Upcoming::default() };
        let lines = Lines { values: y, starts: list(every(self.pitches[1]), &mut starts), layout };
        let left = Factor::Listed { values: weights, rows, terms };
        multiply(run.source.level, left, lines, (Start::Zero, Finish::default()), products);
    }
}
