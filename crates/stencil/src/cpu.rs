//! One step on the CPU. A task walks a box of the grid whose neighbouring rows and planes stay in the cache, in pieces
//! of a few rows. Every cell sums its taps in their order, so its bits do not depend on how the grid is cut.

mod cuboid;
mod flux;
mod kernel;
mod light;
mod narrow;
mod ring;
mod separable;
mod source;
mod star;
mod update;

use std::ops::Range;

use purlin_core::internal::fearless_simd::{Level, SimdFloatElement};
use purlin_core::internal::vector::{MAX_LANES, finish_streams};
use purlin_core::internal::{SharedSlice, for_each_index, simd_level};
use purlin_core::{Cpu, DType, Float};

use crate::axis::Boundary;
use crate::pass::{Pass, Update};
use crate::problem::Problem;
use kernel::{ROWS, Target};
use narrow::Boxes;
use ring::Ring;
pub(crate) use separable::Separable;
use source::{Source, Stage};

/// The most columns in a piece.
const PIECE_LEN: usize = 1024;
/// Narrower rows are one piece, since cutting off their ends would cost more than it saves.
const LEAST_CUT_LEN: usize = 512;
/// Enough cells for a thread to be worth waking.
const LEAST_TASK_LEN: usize = 1 << 15;
/// So many cells that the halo, which neighbouring tasks read again, hardly counts.
const TASK_LEN: usize = 1 << 21;
/// What the rows or planes under the window may take of a second-level cache.
const WINDOW_BYTES: usize = 256 << 10;
/// An output of this size does not stay in any cache, so it is written past them.
const STREAMED_BYTES: usize = 32 << 20;
/// How many columns ahead of the sums memory is fetched.
const AHEAD_LEN: usize = 256;
const LINE_BYTES: usize = 64;

/// A row of a piece in either type.
static ZEROS: [f64; PIECE_LEN] = [0.0; PIECE_LEN];

pub(crate) trait Real: Float + SimdFloatElement {}
impl Real for f32 {}
impl Real for f64 {}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned<T, const LEN: usize>([T; LEN]);

/// Cells of one plane: one row or [`ROWS`] rows.
#[derive(Debug, Clone, Copy)]
struct Piece {
    first: [usize; 4],
    rows: usize,
    len: usize,
}

/// The places that are fetched while a piece's first column is summed: further along its rows, or in the next rows.
#[derive(Debug, Clone, Copy)]
struct Ahead {
    places: [[usize; 4]; 2],
    /// The piece's column from which the second counts.
    turn: usize,
}

impl Ahead {
    fn new([grid, z, y, x]: [usize; 4], columns: &Range<usize>, [next_grid, next_z, next_y]: [usize; 3]) -> Self {
        let x = x + AHEAD_LEN.min(columns.len());
        let places = [[grid, z, y, x], [next_grid, next_z, next_y, x.wrapping_sub(columns.len())]];
        Self { places, turn: columns.end.saturating_sub(x) }
    }
}

/// At least one cell is written.
pub(crate) fn run(cpu: &Cpu, problem: &Problem, pass: Pass<'_>) {
    match problem.dtype {
        DType::F64 => run_as::<f64>(cpu, problem, pass),
        _ => run_as::<f32>(cpu, problem, pass),
    }
}

fn run_as<T: Real>(cpu: &Cpu, problem: &Problem, mut pass: Pass<'_>) {
    let sizes = problem.written_ranges().map(|range| range.len());
    let tasks = Tasks::new(problem, tile_sizes(sizes, problem.tap_radii, size_of::<T>(), cpu.threads()));
    let step = Step::<T>::new(simd_level(cpu), problem, &mut pass);
    let boxes = Boxes::of(problem);
    for_each_index(cpu, tasks.count(), |task| {
        let ranges = tasks.ranges(task);
        // SAFETY: the tasks' boxes do not overlap.
        unsafe {
            match &boxes {
                Some(boxes) => step.sweep_boxes(boxes, ranges),
                None => step.sweep(ranges),
            }
        }
    });
}

/// The written cells, cut into boxes.
#[derive(Debug)]
struct Tasks {
    written: [Range<usize>; 4],
    tile: [usize; 4],
    counts: [usize; 4],
}

impl Tasks {
    fn new(problem: &Problem, tile: [usize; 4]) -> Self {
        let written = problem.written_ranges();
        Self { counts: std::array::from_fn(|axis| written[axis].len().div_ceil(tile[axis])), written, tile }
    }

    fn count(&self) -> usize {
        self.counts.iter().product()
    }

    fn ranges(&self, mut task: usize) -> [Range<usize>; 4] {
        let (Self { written, tile, counts }, mut ranges) = (self, self.written.clone());
        for axis in (0..4).rev() {
            let start = written[axis].start + task % counts[axis] * tile[axis];
            (ranges[axis], task) = (start..written[axis].end.min(start + tile[axis]), task / counts[axis]);
        }
        ranges
    }
}

/// The grids, planes, rows and columns of a task.
fn tile_sizes(sizes: [usize; 4], [_, depth, height, _]: [usize; 4], cell_bytes: usize, threads: usize) -> [usize; 4] {
    let cells = (sizes.iter().product::<usize>() / (4 * threads)).clamp(LEAST_TASK_LEN, TASK_LEN);
    let window_cells = WINDOW_BYTES / cell_bytes / (2 * depth + 1);
    let least_rows = sizes[2].min(if depth > 0 { 4 * ROWS } else { ROWS });
    let columns = (window_cells / (least_rows + 2 * height)).min(cells / least_rows).max(PIECE_LEN);
    let columns = sizes[3].div_ceil(sizes[3].div_ceil(columns)).next_multiple_of(MAX_LANES);
    let mut tile = [1, 1, least_rows, sizes[3].min(columns)];
    // Rows come before planes, but only as many as leave the planes under the window in the cache.
    let most_rows =
        if depth > 0 { (window_cells / tile[3]).saturating_sub(2 * height) / ROWS * ROWS } else { usize::MAX };
    for (axis, most) in [(2, most_rows.max(least_rows)), (1, usize::MAX), (0, usize::MAX)] {
        let times = (cells / tile.iter().product::<usize>()).max(1);
        tile[axis] = sizes[axis].min(tile[axis] * times).min(most);
    }
    tile
}

#[inline(always)]
fn offset(place: [usize; 4], strides: [usize; 4]) -> usize {
    (0..4).fold(0, |sum, axis| sum.wrapping_add(place[axis].wrapping_mul(strides[axis])))
}

/// What the tasks of one step share.
struct Step<'a, T> {
    level: Level,
    source: Source<'a, T>,
    output: SharedSlice<'a, T>,
    strides: [usize; 4],
    /// The place in the input of the output's first cell.
    origin: [usize; 4],
    streams: bool,
    update: Option<&'a Update<'a>>,
    clears_border: bool,
}

impl<'a, T: Real> Step<'a, T> {
    fn new(level: Level, problem: &'a Problem, pass: &'a mut Pass<'_>) -> Self {
        Self {
            level,
            source: Source { problem, cells: pass.input.host(), strides: pass.input.strides() },
            strides: pass.output.strides(),
            output: SharedSlice::new(pass.output.host_mut()),
            origin: problem.batched_axes().map(|axis| axis.origin()),
            streams: problem.written_len() * size_of::<T>() >= STREAMED_BYTES,
            update: pass.update.as_ref(),
            clears_border: pass.clears_border,
        }
    }

    /// # Safety
    /// No other thread writes this box of the output.
    #[inline(never)]
    unsafe fn sweep(&self, [grids, planes, rows, columns]: [Range<usize>; 4]) {
        let ring = Ring::new(&self.source, self.level);
        let (mut stage, mut room) = (Stage::new(ring), Aligned([T::default(); ROWS * PIECE_LEN]));
        for (grid, z) in grids.flat_map(|grid| planes.clone().map(move |z| (grid, z))) {
            // SAFETY: the caller's promise, since each piece lies in the box.
            let mut write = |piece, ahead| unsafe { self.write(piece, ahead, &mut stage, &mut room.0) };
            if let Some(ring) = ring {
                let mut x = columns.start;
                while x < columns.end {
                    let (misfit, left) = (self.misfit([grid, z, rows.start, x]), columns.end - x);
                    let len = if misfit > 0 { misfit.min(left) } else { ring.strip_len(left) };
                    for (y, count) in self.bands(&rows) {
                        let below = [grid, z, y + count, x + self.source.problem.tap_radii[3]];
                        write(
                            Piece { first: [grid, z, y, x], rows: count, len },
                            Ahead { places: [below; 2], turn: len },
                        );
                    }
                    x += len;
                }
                continue;
            }
            for (y, count) in self.bands(&rows) {
                let below = if y + count < rows.end { [grid, z, y + count] } else { [grid, z + 1, rows.start] };
                let mut x = columns.start;
                while x < columns.end {
                    let first = [grid, z, y, x];
                    let piece = Piece { first, rows: count, len: self.piece_len(first, &columns) };
                    write(piece, Ahead::new(first, &columns, below));
                    x += piece.len;
                }
            }
        }
        finish_streams();
    }

    /// The first row and the height of the pieces in these rows.
    fn bands(&self, rows: &Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let (summed, origin, end) = (self.source.problem.axes[1].summed(), self.origin[2], rows.end);
        let band = move |y: usize| {
            let is_whole = y + ROWS <= end && summed.start <= y + origin && y + origin + ROWS <= summed.end;
            (y < end).then_some((y, if is_whole { ROWS } else { 1 }))
        };
        std::iter::successors(band(rows.start), move |&(y, count)| band(y + count))
    }

    /// The cells from this one of the output to the start of a cache line.
    fn misfit(&self, place: [usize; 4]) -> usize {
        let address = self.output.address(offset(place, self.strides)).addr();
        if self.strides[3] == 1 { address.wrapping_neg() % LINE_BYTES / size_of::<T>() } else { 0 }
    }

    /// Wide rows are cut where the output's cache lines start, and so that only short pieces see the boundary.
    fn piece_len(&self, first: [usize; 4], columns: &Range<usize>) -> usize {
        let left = columns.end - first[3];
        if columns.len() <= LEAST_CUT_LEN {
            return left;
        }
        let misfit = self.misfit(first);
        let (axis, x) = (&self.source.problem.axes[2], first[3] + self.origin[3]);
        let margin = if axis.boundary == Boundary::Keep { 0 } else { self.source.problem.tap_radii[3] };
        let inside = (axis.size.saturating_sub(x + margin)) / MAX_LANES * MAX_LANES;
        let len = match () {
            () if misfit > 0 => misfit,
            () if x < margin => (margin - x).next_multiple_of(MAX_LANES),
            () if margin > 0 && inside > 0 => inside,
            () => left,
        };
        len.min(left).min(PIECE_LEN)
    }

    /// Writes a piece of the output.
    ///
    /// # Safety
    /// No other thread writes the piece's cells.
    unsafe fn write(&self, piece: Piece, ahead: Ahead, stage: &mut Stage<T>, room: &mut [T]) {
        let (Piece { first, len, .. }, [.., pitch, step]) = (piece, self.strides);
        let (start, in_input) = (offset(first, self.strides), |place: [usize; 4]| {
            std::array::from_fn(|axis| place[axis].wrapping_add(self.origin[axis]))
        });
        let centre = in_input(first);
        let (summed, in_place) = (self.source.summed(centre, len), step == 1 && self.update.is_none());
        let mut finished = 0;
        if !summed.is_empty() {
            let (strides, keeps) = (self.source.strides, in_place && self.source.strides[3] == 1);
            let kept = keeps.then(|| match self.clears_border {
                true => (summed.clone(), ZEROS.as_ptr().cast(), 0),
                false => (summed.clone(), self.source.cells[offset(centre, strides)..].as_ptr(), strides[2]),
            });
            let (cells, pitch) =
                if in_place { (self.output.address(start), pitch) } else { (room.as_mut_ptr(), PIECE_LEN) };
            let target = Target {
                cells,
                pitch,
                streams: keeps && self.streams,
                kept,
                ahead: ahead.places.map(|place| {
                    let output = self.output.address(offset(place, self.strides)).cast_const();
                    [(self.source.newest_cell(in_input(place)), strides[2]), (output, self.strides[2])]
                }),
                turn: ahead.turn,
            };
            // SAFETY: the target is the room or the piece's cells. Streamed ones are finished, and not touched below.
            let covered = unsafe { self.source.sum(self.level, Piece { first: centre, ..piece }, stage, &target) };
            finished = if keeps { covered } else { 0 };
        }
        // SAFETY: the caller's promise.
        unsafe { self.finish(piece, summed, in_place.then_some(finished), stage.buffers(), room) };
    }

    /// Gives a piece its kept cells and its update. Its sums lie in `room`, or else in the output, where this many
    /// columns are `finished`. `buffers` are two rows of a piece.
    ///
    /// # Safety
    /// No other thread writes the piece's cells.
    #[inline(always)]
    unsafe fn finish(
        &self,
        Piece { first, rows, len }: Piece,
        summed: Range<usize>,
        finished: Option<usize>,
        mut buffers: [&mut [T]; 2],
        room: &mut [T],
    ) {
        let (start, [.., pitch, step]) = (offset(first, self.strides), self.strides);
        let centre: [usize; 4] = std::array::from_fn(|axis| first[axis] + self.origin[axis]);
        let (in_place, finished) = (finished.is_some(), finished.unwrap_or(0));
        let kept = [finished..summed.start.max(finished), summed.end.max(finished)..len];
        if in_place && kept.iter().all(Range::is_empty) {
            return;
        }
        for row in 0..rows {
            // SAFETY: only cells of this piece are asked for, no cell occurs twice in an output, and each use of them
            // ends before the next begins.
            let cells = |columns: Range<usize>| unsafe {
                let at = start + row * pitch + columns.start * step;
                self.output.slice_mut(at..at + columns.len())
            };
            let [place, centre] = [first, centre].map(|[grid, z, y, x]| [grid, z, y + row, x]);
            let kept = kept.clone().into_iter().filter(|kept| !kept.is_empty());
            let keep = |first: usize, slots: &mut [T]| match self.clears_border {
                true => slots.fill(T::default()),
                false => self.source.copy(centre, first, slots),
            };
            if in_place {
                kept.for_each(|kept| keep(kept.start, cells(kept)));
                continue;
            }
            let results = &mut room[row * PIECE_LEN..][..len];
            let runs =
                || (0..len).step_by(if step == 1 { len } else { 1 }).map(|x| x..if step == 1 { len } else { x + 1 });
            if let Some(update) = self.update.filter(|_| !summed.is_empty()) {
                let old = |slots: &mut [T]| runs().for_each(|run| slots[run.clone()].copy_from_slice(cells(run)));
                let buffers = buffers.each_mut().map(|buffer| &mut **buffer);
                update::apply(self.level, update, place, (&self.source, centre), &old, buffers, results);
            }
            kept.for_each(|kept| keep(kept.start, &mut results[kept]));
            runs().for_each(|run| cells(run.clone()).copy_from_slice(&results[run]));
        }
    }
}
