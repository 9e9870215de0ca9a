//! Where a formula's reads find their values for a strip, also beyond the first and last rows and planes.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::ptr::with_exposed_provenance;

use super::layout::{Cuts, Layout, STRIP_LEN, Strip, elements, make_even};
use super::machine::{BLOCK_BYTES, Place};
use super::scene::Scene;
use crate::axis::Axis;
use crate::cpu::Real;
use crate::program::graph::{Level, Offset, Time};

/// About the most elements in all buffers of a formula's windows.
const GATHERED_LEN: usize = 64 * STRIP_LEN;
/// Gathering so much takes longer than giving the rows at an edge a strip of their own.
const WORTH_A_STRIP_BYTES: usize = 12 << 10;

/// One thread's memory for a window: a block for when it has one value throughout, and then its gathered rows.
#[derive(Debug)]
pub(super) struct Buffer {
    pub(super) address: usize,
    /// So many rows already repeat a profile that lies along them.
    pub(super) repeated_rows: usize,
}

/// Reads of nearby rows in one plane of a grid. They are read in place if they lie a pitch apart, and else gathered.
#[derive(Debug)]
pub(super) struct Window {
    level: Level,
    /// The offsets that it spans.
    plane: isize,
    rows: RangeInclusive<isize>,
    columns: RangeInclusive<isize>,
    /// Each read's place, and its bytes from the window's first row and column.
    taps: Vec<(usize, usize)>,
    /// The elements of its buffer.
    pub(super) gathered_len: usize,
}

/// The part of one row that a window reads.
enum Line<T> {
    At(usize),
    Even(T),
}

/// A window's rows for one strip.
struct Lines<T> {
    /// That of its first column in its plane's first row, unless the plane is beyond a constant edge.
    address: Option<usize>,
    strides: [usize; 4],
    rows: Axis,
    top: isize,
    fill: T,
}

impl<T: Real> Lines<T> {
    /// # Safety
    /// The address and the strides are a grid's.
    #[inline(always)]
    unsafe fn get(&self, index: usize) -> Line<T> {
        let (Some(address), Some(row)) = (self.address, self.rows.source(index, self.top)) else {
            return Line::Even(self.fill);
        };
        let address = address + row * self.strides[2] * size_of::<T>();
        // SAFETY: without a stride it is a cell of a profile, which no step writes.
        if self.strides[3] == 0 { Line::Even(unsafe { *with_exposed_provenance(address) }) } else { Line::At(address) }
    }

    /// Copies `len` elements of some lines to those that lie a pitch apart from `to` on. If they `come_whole`, one copy
    /// takes all that are within the grid, with their gaps.
    ///
    /// # Safety
    /// That of [`Self::get`]. The lines are so long, and nothing else uses their copies.
    #[inline(always)]
    unsafe fn gather(
        &self,
        Range { mut start, end }: Range<usize>,
        len: usize,
        come_whole: bool,
        to: usize,
        pitch: usize,
    ) {
        while start < end {
            let row = usize::try_from(self.top + start as isize).unwrap_or(usize::MAX);
            let count = if come_whole { self.rows.size.saturating_sub(row).clamp(1, end - start) } else { 1 };
            // SAFETY: the caller's promise.
            unsafe {
                let values = elements::<T>(to + start * pitch * size_of::<T>(), (count - 1) * pitch + len);
                match self.get(start) {
                    Line::At(from) => {
                        values.as_mut_ptr().copy_from_nonoverlapping(with_exposed_provenance(from), values.len())
                    }
                    Line::Even(value) => values.fill(value),
                }
            }
            start += count;
        }
    }
}

/// The windows of these reads, each of which has a place, in the order of their grids. Also the strips that suit them.
pub(super) fn windows(
    layout: &Layout,
    element_bytes: usize,
    reads: Vec<(Level, Offset, usize)>,
) -> (Vec<Window>, Cuts) {
    let (mut planes, pitch) = (BTreeMap::new(), layout.storage.pitch);
    for (level, [plane, row, column], place) in reads {
        let time = if let Time::Before(steps) = level.time { Some(steps) } else { None };
        planes.entry((level.field, time, plane)).or_insert((level, Vec::new())).1.push((row, column, place));
    }
    planes.values_mut().for_each(|(_, reads)| reads.sort_unstable());
    let lines: usize = planes.values().map(|(_, reads)| reads.chunk_by(|a, b| a.0 == b.0).count()).sum();
    let strip_rows = (GATHERED_LEN / lines.max(1) / pitch).clamp(1, layout.most_rows());

    let mut windows = Vec::new();
    for ((.., plane), (level, reads)) in planes {
        // Rows share a window if their strips overlap.
        for reads in reads.chunk_by(|a, b| b.0 - a.0 < strip_rows as isize) {
            let (top, bottom) = (reads[0].0, reads[reads.len() - 1].0);
            let columns = reads.iter().map(|read| read.1);
            let (left, right) = (columns.clone().fold(isize::MAX, isize::min), columns.fold(isize::MIN, isize::max));
            let bytes = |row: isize, column: isize| (row.abs_diff(top) * pitch + column.abs_diff(left)) * element_bytes;
            let taps = reads.iter().map(|&(row, column, place)| (place, bytes(row, column))).collect();
            let gathered_len = if strip_rows > 1 { (strip_rows + top.abs_diff(bottom)) * pitch } else { 0 };
            windows.push(Window { level, plane, rows: top..=bottom, columns: left..=right, taps, gathered_len });
        }
    }
    let reaches = windows.iter().map(|window| window.rows.start().unsigned_abs().max(window.rows.end().unsigned_abs()));
    let reach = reaches.max().unwrap_or(0);
    let inner_rows = layout.sizes[2].saturating_sub(2 * reach).min(strip_rows);
    let edge_rows = if inner_rows * pitch * element_bytes >= WORTH_A_STRIP_BYTES { reach } else { 0 };
    (windows, Cuts { most_rows: strip_rows, edge_rows })
}

/// For each grid, the place that is the first to meet its cells.
pub(super) fn leading_places(windows: &[Window]) -> Vec<usize> {
    windows.chunk_by(|a, b| a.level == b.level).filter_map(|windows| Some(windows.last()?.taps.last()?.0)).collect()
}

impl Window {
    /// Points its places at the strip's operands.
    ///
    /// # Safety
    /// The buffer is this window's. The strip has no more rows than the window was made for, and what it reads of them
    /// is within their ghosts.
    /// Nothing else writes the cells that it reads, or their ghosts.
    #[inline(always)]
    pub(super) unsafe fn locate<T: Real>(
        &self,
        scene: &Scene<'_>,
        buffer: &mut Buffer,
        places: &mut [Place],
        strip: &Strip,
    ) {
        let (sizes, pitch, size) = (scene.layout.sizes, scene.layout.storage.pitch, size_of::<T>());
        let (edges, strides) =
            (&scene.state.system.fields[self.level.field].edges, scene.state.strides(self.level.field));
        let axis = |axis: usize| Axis { size: sizes[1 + axis], radius: 0, boundary: edges.modes[axis] };
        let plane = axis(0).source(strip.plane, self.plane);
        let column = strip.columns.start.wrapping_add_signed(*self.columns.start());
        let start = plane
            .map(|plane| (strip.shot * strides[0] + plane * strides[1]).wrapping_add(column.wrapping_mul(strides[3])));
        let lines = Lines {
            address: start.map(|start| scene.address::<T>(self.level).wrapping_add(start.wrapping_mul(size))),
            strides,
            rows: axis(1),
            top: strip.rows.start as isize + self.rows.start(),
            fill: T::from_f64(edges.fill),
        };
        let height = strip.rows.len() + self.rows.start().abs_diff(*self.rows.end());
        let is_inside = lines.top >= 0 && lines.top as usize + height <= sizes[2];
        let is_regular =
            height == 1 || plane.is_none() || strides[2..] == [0, 0] || is_inside && strides[2..] == [pitch, 1];

        let block = buffer.address;
        // SAFETY: the address and the strides are the level's.
        let first = match unsafe { lines.get(0) } {
            Line::At(address) if is_regular => address,
            Line::Even(value) if is_regular => {
                // SAFETY: the block is this window's.
                make_even(unsafe { elements(block, BLOCK_BYTES / size) }, value);
                return self.taps.iter().for_each(|&(place, _)| places[place] = Place::block(block));
            }
            _ => {
                let len = strip.columns.len() + self.columns.start().abs_diff(*self.columns.end());
                let known = buffer.repeated_rows;
                if strides[2..] == [0, 1] {
                    buffer.repeated_rows = known.max(height);
                }
                let come_whole = strip.rows.len() > 1 && strides[2..] == [pitch, 1];
                // SAFETY: several rows come only with a buffer for them. A line ends within its row's ghosts.
                unsafe { lines.gather(known..height, len, come_whole, block + BLOCK_BYTES, pitch) };
                block + BLOCK_BYTES
            }
        };
        self.taps.iter().for_each(|&(place, bytes)| places[place] = Place::cells(first + bytes));
    }
}
