//! The order in which a pass of several steps visits the cells, so that they stay in the cache and threads do not meet.
//!
//! A stage is one update of one step. Along each axis it lags behind the earlier ones by at least the distance between
//! any two of their cells of which one is read by, or overwrites what is read by, the other. A tile moves back by each
//! stage's lag, so all steps can work in the grids themselves, and no cell is computed twice.
//!
//! For threads an axis is cut into parts that shrink by the lag at both ends. The seams between them grow by as much, and
//! are done in a later phase. Where an axis wraps and is not cut, its cells start at the lag and go round.
#![forbid(unsafe_code)]

use std::array::from_fn;
use std::ops::Range;

use super::layout::{Layout, STRIP_LEN, shortened};
use super::machine::{BLOCK_BYTES, VECTOR_BYTES};
use crate::axis::Boundary;
use crate::program::graph::Time;
use crate::program::system::{Extent, System};

/// Those of one pass.
pub(super) const MOST_STEPS: usize = 32;
/// What a tile may take of a second-level cache, and of its share of the third.
const NEAR_BYTES: usize = 512 << 10;
const FAR_BYTES: usize = 4 << 20;
/// With fewer steps in the nearer cache, more in the farther one are faster.
const ENOUGH_STEPS: usize = 12;
/// Grids of this size come from memory in each pass.
const UNCACHED_BYTES: usize = 32 << 20;
/// Narrower tiles and parts make strips too short.
const LEAST_COLUMNS: usize = 1024;
/// So many updates of a cell are worth waking a thread for.
const LEAST_TASK_LEN: usize = 1 << 17;

#[derive(Debug)]
pub(super) struct Tiling {
    shots: usize,
    sizes: [usize; 3],
    wraps: [bool; 3],
    /// How far evolving fields are read.
    reach: [usize; 3],
    /// Each update's lag within its step, and that from step to step.
    lags: Vec<[usize; 3]>,
    step_lag: [usize; 3],
    pitch: usize,
    element_bytes: usize,
    /// Those of a cell in all grids.
    cell_bytes: usize,
}

/// Some positions along one axis, to which a pass of one step can be confined.
#[derive(Debug, Clone)]
pub(super) struct Slab {
    axis: usize,
    range: Range<usize>,
}

impl Slab {
    /// The inner positions, and the outer ones before and after them.
    pub(super) fn split(axis: usize, inner: Range<usize>, outer: Range<usize>) -> [Self; 3] {
        [inner.clone(), outer.start..inner.start, inner.end..outer.end].map(|range| Self { axis, range })
    }
}

/// How one pass is cut.
#[derive(Debug)]
pub(super) struct Pass<'a> {
    tiling: &'a Tiling,
    pub(super) steps: usize,
    tile: [usize; 3],
    parts: [usize; 3],
    slab: Option<Slab>,
    /// The cells that its parts share evenly. The outermost ones also reach to the grid's ends.
    cells: [Range<usize>; 3],
    /// How many are worth waking.
    pub(super) threads: usize,
}

/// A task's first and last position along an axis, each with the direction in which the lag moves it.
type Span = [(isize, isize); 2];

/// The positions within `size` of a range that may go round, which makes two of it.
fn round(Range { start, end }: Range<isize>, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let len = (end - start).clamp(0, size as isize) as usize;
    let start = if (0..size as isize).contains(&start) { start } else { start.rem_euclid(size as isize) } as usize;
    [start..size.min(start + len), 0..(start + len).saturating_sub(size)].into_iter().filter(|range| !range.is_empty())
}

impl Tiling {
    pub(super) fn new(system: &System, layout: &Layout) -> Self {
        let ([shots, sizes @ ..], element_bytes) = (layout.sizes, system.dtype.size_bytes());
        let (mut reads, mut wraps) = (Vec::new(), [false; 3]);
        for (reader, update) in system.updates.iter().enumerate() {
            for (level, offset) in update.value.reads() {
                let Some(writer) = system.updates.iter().position(|other| other.field == level.field) else { continue };
                let mut distance = shortened(system, layout.sizes, level, offset).map(isize::unsigned_abs);
                // Tiles then start on cache lines at every stage.
                distance[2] = distance[2].next_multiple_of(VECTOR_BYTES / element_bytes);
                let modes = system.fields[level.field].edges.modes;
                wraps = from_fn(|axis| wraps[axis] || distance[axis] > 0 && modes[axis] == Boundary::Wrap);
                reads.push((reader, writer, level.time, distance));
            }
        }
        let (mut lags, mut step_lag, mut reach) = (vec![[0usize; 3]; system.updates.len()], [0; 3], [0; 3]);
        for &(reader, writer, _, distance) in reads.iter().filter(|read| read.2 == Time::Next) {
            lags[reader] = from_fn(|axis| lags[reader][axis].max(lags[writer][axis] + distance[axis]));
        }
        for (reader, writer, time, distance) in reads {
            // A next level outlasts the following step.
            let steps = if time == Time::Next { 2 } else { 1 };
            let needed =
                |axis: usize| (distance[axis] + lags[reader][axis].abs_diff(lags[writer][axis])).div_ceil(steps);
            step_lag = from_fn(|axis| step_lag[axis].max(needed(axis)));
            reach = from_fn(|axis| reach[axis].max(distance[axis]));
        }
        let grids = system.fields.iter().enumerate().filter(|(_, info)| !matches!(info.extent, Extent::Line(_)));
        let grids: usize = grids.map(|(field, info)| info.levels + usize::from(system.evolves(field))).sum();
        let (pitch, cell_bytes) = (layout.storage.pitch, grids.max(1) * element_bytes);
        Self { shots, sizes, wraps, reach, lags, step_lag, pitch, element_bytes, cell_bytes }
    }

    /// The greatest of so many steps.
    fn most_lag(&self, steps: usize, axis: usize) -> usize {
        (steps - 1) * self.step_lag[axis] + self.lags.iter().map(|lag| lag[axis]).max().unwrap_or(0)
    }

    pub(super) fn is_uncached(&self) -> bool {
        self.count(self.sizes).saturating_mul(self.cell_bytes) >= UNCACHED_BYTES
    }

    /// The cells of a box in all shots.
    fn count(&self, sizes: [usize; 3]) -> usize {
        sizes.iter().product::<usize>() * self.shots
    }

    /// A tile, and the most steps for which what it touches stays in a cache.
    fn tile(&self, wanted_steps: usize) -> ([usize; 3], usize) {
        let ([planes, rows, columns], reach) = (self.sizes, self.reach);
        let [near, far] = [NEAR_BYTES, FAR_BYTES].map(|bytes| bytes / self.cell_bytes);
        if planes * rows * self.pitch <= near {
            return (self.sizes, MOST_STEPS);
        }
        // Tiles sweep along the outermost axis. The planes or rows under one stage's window must fit the nearer cache.
        let sweep = self.sizes.iter().position(|&size| size > 1).unwrap_or(2);
        let (layer, least_rows) = (near / (2 * reach[sweep] + 2), 4 * reach[1] + 4);
        let even = |size: usize, most: usize| size.div_ceil(size.div_ceil(most));
        let widest = [layer / least_rows.min(rows), layer, STRIP_LEN][sweep].max(LEAST_COLUMNS);
        let width = even(columns, widest).next_multiple_of(BLOCK_BYTES / self.element_bytes).min(columns);
        let pitch = if width == columns { self.pitch } else { width + 2 * reach[2] };
        let height = if sweep == 0 { even(rows, (layer / pitch).max(least_rows)) } else { (STRIP_LEN / pitch).max(1) };
        let mut tile = [(STRIP_LEN / (rows * pitch)).max(1), height, width];

        // They leave a trail as long as the lag.
        let across = [(height + 2 * reach[1]).min(rows) * pitch, pitch, 1][sweep];
        let steps_within = |cells: usize, thickness: usize| {
            let trail = (cells / across).saturating_sub(thickness + 2 * reach[sweep] + self.most_lag(1, sweep));
            (trail / self.step_lag[sweep].max(1) + 1).min(MOST_STEPS)
        };
        let steps = steps_within(near, tile[sweep]);
        if steps >= wanted_steps.min(ENOUGH_STEPS) {
            return (tile, steps);
        }
        // A thicker tile fetches its window from the farther cache less often.
        tile[sweep] = tile[sweep].max(4 * reach[sweep]);
        (tile, steps_within(far, tile[sweep]))
    }

    /// How many parts each axis has, and whether they are as many as `wanted` in all.
    fn parts(&self, sizes: [usize; 3], steps: usize, mut wanted: usize) -> ([usize; 3], bool) {
        // Twice the lag keeps seams out of each other's reach. More keeps them a small share, since they are one fewer.
        let lags = if steps == 1 { 2 } else { 6 };
        let parts = from_fn(|axis| {
            let least = lags * self.most_lag(steps, axis) + self.reach[axis] + [0, 0, LEAST_COLUMNS][axis];
            let most = (sizes[axis] / least.max(1)).max(1);
            let parts = match wanted {
                1 => 1,
                // Several for each thread even out those that start late.
                _ if most >= wanted => wanted * (most / wanted / 4).clamp(1, 4),
                _ => wanted.div_ceil(wanted.div_ceil(most)),
            };
            wanted = wanted.div_ceil(parts);
            parts
        });
        (parts, wanted == 1)
    }

    /// The next pass, when so many steps are left and it may make `most_steps`.
    pub(super) fn pass(&self, left: usize, most_steps: usize, threads: usize, slab: Option<Slab>) -> Pass<'_> {
        let mut cells = self.sizes.map(|size| 0..size);
        slab.iter().for_each(|slab| cells[slab.axis] = slab.range.clone());
        let sizes = cells.each_ref().map(Range::len);
        let (tile, cached_steps) = self.tile(left.min(most_steps));
        let mut most_steps = most_steps.min(cached_steps);
        loop {
            let steps = left.div_ceil(left.div_ceil(most_steps));
            let threads =
                threads.min(self.count(sizes).saturating_mul(steps * self.lags.len()) / LEAST_TASK_LEN).max(1);
            // A batch needs no cuts if its shots keep all threads about equally busy.
            let is_balanced = self.shots.is_multiple_of(threads) || self.shots >= 4 * threads;
            let (parts, are_enough) = self.parts(sizes, steps, if is_balanced { 1 } else { threads });
            if are_enough || steps == 1 {
                return Pass { tiling: self, steps, tile, parts, slab, cells, threads };
            }
            most_steps = steps - 1;
        }
    }
}

impl Pass<'_> {
    /// For each phase in turn, the axes along which its tasks are seams. Its tasks may run at once.
    pub(super) fn phases(&self) -> impl Iterator<Item = [bool; 3]> {
        let count = if self.cells.iter().any(Range::is_empty) { 0 } else { 8 };
        (0..count).map(|bits| from_fn(|axis| bits >> axis & 1 == 1)).filter(|&seams| self.tasks(seams) > 0)
    }

    fn spans(&self, axis: usize, is_seam: bool) -> usize {
        match self.parts[axis] {
            parts if !is_seam => parts,
            parts if parts == 1 || self.tiling.most_lag(self.steps, axis) == 0 => 0,
            parts => parts - usize::from(!self.tiling.wraps[axis]),
        }
    }

    pub(super) fn tasks(&self, seams: [bool; 3]) -> usize {
        (0..3).map(|axis| self.spans(axis, seams[axis])).product::<usize>() * self.tiling.shots
    }

    fn span(&self, axis: usize, is_seam: bool, index: usize) -> Span {
        let (size, parts, wraps) = (self.tiling.sizes[axis], self.parts[axis], self.tiling.wraps[axis]);
        let unit = [1, 1, VECTOR_BYTES / self.tiling.element_bytes][axis];
        let cut = |index: usize| match index {
            0 => 0,
            _ if index == parts => size,
            _ => (self.cells[axis].start + self.cells[axis].len() * index / parts) / unit * unit,
        } as isize;
        let (start, end) = (cut(index), cut(index + 1));
        match () {
            _ if is_seam => [(end, -1), (end, 1)],
            _ if parts == 1 => [start, end].map(|at| (at, isize::from(wraps && self.tile[axis] < size))),
            _ => [(start, isize::from(wraps || index > 0)), (end, -isize::from(wraps || index + 1 < parts))],
        }
    }

    /// Passes on what the slab needs of a box. That reaches further for an update whose next level later ones read.
    fn confine(&self, update: usize, cells: [Range<usize>; 3], mut visit: impl FnMut([Range<usize>; 3])) {
        let Some(Slab { axis, ref range }) = self.slab else { return visit(cells) };
        let Tiling { sizes, wraps, lags, .. } = self.tiling;
        let margin = (self.tiling.most_lag(1, axis) - lags[update][axis]) as isize;
        let (start, end) = (range.start as isize - margin, range.end as isize + margin);
        let needed = if wraps[axis] { start..end } else { start.max(0)..end.min(sizes[axis] as isize) };
        for needed in round(needed, sizes[axis]) {
            let mut part = cells.clone();
            part[axis] = needed.start.max(cells[axis].start)..needed.end.min(cells[axis].end);
            if !part[axis].is_empty() {
                visit(part);
            }
        }
    }

    /// Calls `stage` with the step, the update, the shot and the cells of each box of a task, in their order.
    pub(super) fn walk(
        &self,
        seams: [bool; 3],
        mut task: usize,
        stage: &mut dyn FnMut(usize, usize, usize, [Range<usize>; 3]),
    ) {
        let Tiling { sizes, lags, step_lag, .. } = self.tiling;
        let spans: [Span; 3] = from_fn(|axis| {
            let count = self.spans(axis, seams[axis]);
            let index = task % count;
            task /= count;
            self.span(axis, seams[axis], index)
        });
        // The tiles along an axis, before they are moved back.
        let tiles = |axis: usize| {
            let [(start, _), (end, direction)] = spans[axis];
            let end = end + (direction + 1) * self.tiling.most_lag(self.steps, axis) as isize;
            let len = if self.tile[axis] < sizes[axis] { self.tile[axis] as isize } else { (end - start).max(1) };
            (start..end).step_by(len as usize).map(move |first| first..first + len)
        };
        let cells = |axis: usize, tile: &Range<isize>, lag: usize| {
            let [start, end] = spans[axis].map(|(at, direction)| at + direction * lag as isize);
            round(start.max(tile.start - lag as isize)..end.min(tile.end - lag as isize), sizes[axis])
        };
        let pillars = tiles(2).flat_map(|columns| tiles(1).map(move |rows| (rows, columns.clone())));
        for tile in
            pillars.flat_map(|(rows, columns)| tiles(0).map(move |planes| [planes, rows.clone(), columns.clone()]))
        {
            for step in 0..self.steps {
                for (update, lag) in lags.iter().enumerate() {
                    let [planes, rows, columns] =
                        from_fn(|axis| cells(axis, &tile[axis], step * step_lag[axis] + lag[axis]));
                    for planes in planes {
                        for rows in rows.clone() {
                            for columns in columns.clone() {
                                let cells = [planes.clone(), rows.clone(), columns];
                                self.confine(update, cells, |cells| stage(step, update, task, cells));
                            }
                        }
                    }
                }
            }
        }
    }
}
