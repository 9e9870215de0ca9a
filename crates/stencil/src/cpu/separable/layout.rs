//! The size of a task's box, and the parts of its room.

use super::kernel::BAND;
use super::window::Window;
use crate::cpu::{LINE_BYTES, PIECE_LEN, Real};
use crate::factors::Factor;
use crate::problem::Problem;
use crate::stencil::AXES;

/// What a ring of planes may take of a second-level cache.
const CACHED_BYTES: usize = 512 << 10;
/// A ring of planes that cannot stay there gets no larger than this for the sake of a smaller halo.
const MOST_RING_BYTES: usize = 16 << 20;
/// Memory is slow to deliver shorter pieces of rows.
const LEAST_STRIP_BYTES: usize = 512;
/// The most rows or planes of a task, each of which has an entry in a table.
const MOST_LINES: usize = 8192;
/// Enough multiply-adds for a thread to be worth waking.
const LEAST_TASK_TERMS: usize = 1 << 19;

#[derive(Debug)]
pub(super) struct Layout {
    /// The grids, planes, rows and columns of a task.
    pub(super) tile: [usize; 4],
    /// There is no ring of planes if they have only one tap.
    pub(super) planes: Option<Window>,
    pub(super) rows: Window,
    /// Between rows with their halos, between filtered rows, and between planes of those.
    pub(super) padded_pitch: usize,
    pub(super) pitch: usize,
    pub(super) plane_pitch: usize,
    cell_bytes: usize,
}

/// A task's working memory. Each part starts on a cache line.
pub(super) struct Room<'a, T> {
    /// For the planes and for the rows.
    pub(super) tables: [&'a mut [usize]; 2],
    /// A band of the input's rows.
    pub(super) padded: &'a mut [T],
    pub(super) rows: &'a mut [T],
    pub(super) planes: &'a mut [T],
    /// Two pieces for an update, and a band of sums that cannot go straight to the output.
    pub(super) results: &'a mut [T],
}

impl Layout {
    pub(super) fn new(problem: &Problem, factors: &[Factor; AXES], threads: usize) -> Self {
        let ([_, depth, height, width], cell_bytes) = (problem.tap_radii, problem.dtype.size_bytes());
        let planes = (factors[0].len() > 1).then(|| Window::new(problem.axes[0], depth));
        let tile = tile_sizes(problem, planes.as_ref(), threads);
        // An odd number of cache lines spreads the rows over the cache's sets.
        let line = LINE_BYTES / cell_bytes;
        let odd = |len: usize| (len.div_ceil(line) | 1) * line;
        let (pitch, padded_pitch) = (odd(tile[3]), odd(tile[3].next_multiple_of(line) + 2 * width));
        let rows = Window::new(problem.axes[1], height);
        Self { tile, planes, rows, padded_pitch, pitch, plane_pitch: odd(tile[2] * pitch), cell_bytes }
    }

    /// In the order of [`Room`]'s fields.
    fn part_bytes(&self) -> [usize; 6] {
        let table = |window: &Window, axis: usize| window.table_len(self.tile[axis]) * size_of::<usize>();
        let ring = |window: &Window, pitch: usize| (window.fill_slot() + 1) * pitch * self.cell_bytes;
        [
            self.planes.map_or(0, |planes| table(&planes, 1)),
            table(&self.rows, 2),
            BAND * self.padded_pitch * self.cell_bytes,
            ring(&self.rows, self.pitch),
            self.planes.map_or(0, |planes| ring(&planes, self.plane_pitch)),
            (2 + BAND) * PIECE_LEN * self.cell_bytes,
        ]
        .map(|bytes| bytes.next_multiple_of(LINE_BYTES))
    }

    pub(super) fn room_bytes(&self) -> usize {
        self.part_bytes().iter().sum()
    }

    /// `room` starts on a cache line, and has [`Self::room_bytes`].
    pub(super) fn cut<'a, T: Real>(&self, mut room: &'a mut [f32]) -> Room<'a, T> {
        let [plane_table, row_table, cells @ ..] = self.part_bytes().map(|bytes| {
            let part;
            (part, room) = std::mem::take(&mut room).split_at_mut(bytes / size_of::<f32>());
            part
        });
        // SAFETY: every bit pattern is valid for floats and for integers.
        let (tables, [padded, rows, planes, results]) = unsafe {
            ([plane_table, row_table].map(|part| part.align_to_mut().1), cells.map(|part| part.align_to_mut().1))
        };
        Room { tables, padded, rows, planes, results }
    }
}

fn tile_sizes(problem: &Problem, planes: Option<&Window>, threads: usize) -> [usize; 4] {
    let (sizes, cell_bytes) = (problem.written_ranges().map(|range| range.len()), problem.dtype.size_bytes());
    let units = [1, if planes.is_some() { BAND } else { 1 }, BAND, 4 * LINE_BYTES / cell_bytes];
    // The size of the fewest equal parts of an axis that have about `most` cells.
    let even = |axis: usize, most: usize| {
        let count = sizes[axis].div_ceil(most.max(1).next_multiple_of(units[axis]));
        sizes[axis].min(sizes[axis].div_ceil(count).next_multiple_of(units[axis]))
    };
    let mut tile = [1, even(1, MOST_LINES), even(2, MOST_LINES), even(3, PIECE_LEN)];
    if let Some(planes) = planes {
        // The rows of the halo are filtered by both neighbours, so a box is high before it is wide.
        let cells = |bytes: usize| bytes / cell_bytes / (planes.fill_slot() + 1);
        let (least_columns, good_rows) = (even(3, LEAST_STRIP_BYTES / cell_bytes), 8 * problem.tap_radii[2].max(2));
        tile[3] = even(3, (cells(CACHED_BYTES) / sizes[2].min(good_rows)).clamp(least_columns, PIECE_LEN));
        let width = tile[3].next_multiple_of(LINE_BYTES / cell_bytes) + LINE_BYTES / cell_bytes;
        let rows = (cells(CACHED_BYTES) / width).max(good_rows).min(cells(MOST_RING_BYTES) / width);
        tile[2] = even(2, rows.min(MOST_LINES));
    }
    let terms = |tile: [usize; 4]| tile.iter().fold(problem.factor_tap_count().unwrap_or(1), |terms, &len| terms * len);
    tile[0] = sizes[0].min(LEAST_TASK_TERMS.div_ceil(terms(tile)));
    // Threads want a few tasks each. The axis to halve is the one whose halo then counts least.
    let halos = [0, if planes.is_some() { problem.tap_radii[1] } else { 0 }, problem.tap_radii[2], units[3] / 2];
    loop {
        let count: usize = (0..4).map(|axis| sizes[axis].div_ceil(tile[axis])).product();
        let halvable = (1..4).filter(|&axis| even(axis, tile[axis] / 2) < tile[axis]);
        let Some(axis) = halvable.max_by_key(|&axis| (tile[axis] << 8) / (16 * halos[axis] + 1)) else { return tile };
        let is_enough = count >= 4 * threads || count.is_multiple_of(threads) && tile[axis] < 64 * halos[axis];
        if threads == 1 || is_enough || terms(tile) < 2 * LEAST_TASK_TERMS {
            return tile;
        }
        tile[axis] = even(axis, tile[axis] / 2);
    }
}
