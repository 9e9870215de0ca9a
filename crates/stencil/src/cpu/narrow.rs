//! Grids whose rows are too short to be pieces. A box of them is copied with its halo, where every tap is at a fixed
//! distance. So many rows are summed as one long row, and the sums that fall into the halo are dropped.

use std::array::from_fn;
use std::ops::Range;

use purlin_core::internal::vector::MAX_LANES;

use super::cuboid::{Cuboid, dense_strides};
use super::kernel::{self, Group, Pass, ROWS, Shape, Target, WIDTH};
use super::{Aligned, Piece, Real, Step, offset, update};
use crate::axis::{Axis, Boundary};
use crate::pass::Update;
use crate::problem::Problem;

/// Longer rows are faster as pieces, which are read in place. Those that see the boundary's cells are copied either way.
const MOST_COLUMNS: usize = 56;
const MOST_PADDED_COLUMNS: usize = 160;
/// The cells of a box with its halo.
const BOX_LEN: usize = 8 << 10;
/// A run of sums is made of whole tiles of the kernel, at every level.
const TILE_LEN: usize = ROWS * WIDTH * MAX_LANES;
const MOST_TAPS: usize = 384;
/// Each cell of a box may cost the copying of this many.
const MOST_HALO_SHARE: usize = 8;

type Buffer<T> = Aligned<T, { BOX_LEN + TILE_LEN }>;

/// How a narrow grid is cut.
#[derive(Debug, Clone, Copy)]
pub(super) struct Boxes {
    /// The most grids, planes, rows and columns of the output in one.
    sizes: [usize; 4],
    /// Those of its copy, which has whole rows of the input.
    strides: [usize; 4],
    /// The boundary's cells at each end of such a row.
    margin: usize,
}

impl Boxes {
    /// `None` if the rows are long enough to be pieces, or the window too large for a box.
    pub(super) fn of(problem: &Problem) -> Option<Self> {
        let (columns, [_, deep, high, wide]) = (&problem.axes[2], problem.tap_radii);
        let margin = if matches!(columns.boundary, Boundary::Keep | Boundary::Valid) { 0 } else { wide };
        let most = if margin > 0 { MOST_PADDED_COLUMNS } else { MOST_COLUMNS };
        if columns.size > most || problem.taps.len() > MOST_TAPS {
            return None;
        }
        let [grids, planes, rows, len] = problem.written_ranges().map(|range| range.len());
        let (pitch, lines) = (columns.size + 2 * margin, BOX_LEN / (columns.size + 2 * margin));
        let fit = |size: usize, radius: usize, room: usize| size.min(room.saturating_sub(2 * radius)).max(1);
        // The halo is least if the box has the window's proportions.
        let height = fit(rows, high, (lines * high).checked_div(deep).map_or(lines, usize::isqrt));
        let depth = fit(planes, deep, lines / (height + 2 * high));
        let height = fit(rows, high, lines / (depth + 2 * deep));
        let strides = dense_strides([1, depth + 2 * deep, height + 2 * high, pitch]);
        let sizes = [grids.min(BOX_LEN / strides[0]), depth, height, len];
        let is_cheap = strides[0] / pitch <= MOST_HALO_SHARE * depth * height || (depth, height) == (planes, rows);
        (sizes[0] > 0 && is_cheap).then_some(Self { sizes, strides, margin })
    }
}

/// Cuts the `len` cells from `radius` before `first` on into runs: where each starts, its length and its source.
fn runs(axis: &Axis, first: usize, radius: usize, len: usize) -> impl Iterator<Item = (usize, usize, Option<usize>)> {
    let inside = radius.saturating_sub(first)..len.min(axis.size + radius - first);
    let starts = (0..=inside.start).chain(inside.end..len);
    starts.map(move |at| {
        (at, if at == inside.start { inside.len() } else { 1 }, axis.source(first + at, -(radius as isize)))
    })
}

impl<T: Real> Step<'_, T> {
    /// # Safety
    /// No other thread writes these cells of the output, which are whole written rows. `boxes` are the problem's.
    #[inline(never)]
    pub(super) unsafe fn sweep_boxes(&self, boxes: &Boxes, ranges: [Range<usize>; 4]) {
        let (problem, mut taps) = (self.source.problem, [(T::default(), 0); MOST_TAPS]);
        for (slot, tap) in taps.iter_mut().zip(problem.taps.iter()) {
            let [dz, dy, dx] = tap.offset.map(isize::cast_unsigned);
            *slot = (T::from_f64(tap.weight), offset([0, dz, dy, dx], boxes.strides).cast_signed());
        }
        let mut buffers = [Aligned([T::default(); BOX_LEN + TILE_LEN]); 2];
        let parts = |axis: usize| {
            let (range, size) = (ranges[axis].clone(), boxes.sizes[axis]);
            range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
        };
        for grids in parts(0) {
            for planes in parts(1) {
                for rows in parts(2) {
                    let cells = [grids.clone(), planes.clone(), rows, ranges[3].clone()];
                    // SAFETY: the caller's promise.
                    unsafe { self.write_box(boxes, cells, &taps[..problem.taps.len()], &mut buffers) };
                }
            }
        }
    }

    /// # Safety
    /// As for [`Self::sweep_boxes`], and the cells are no more than one of `boxes`.
    unsafe fn write_box(
        &self,
        boxes: &Boxes,
        cells: [Range<usize>; 4],
        taps: &[(T, isize)],
        [padded, sums]: &mut [Buffer<T>; 2],
    ) {
        let (axes, zero) = (self.source.problem.batched_axes(), T::default());
        let (first, sizes) = (cells.each_ref().map(|range| range.start), cells.each_ref().map(Range::len));
        let centre: [usize; 4] = from_fn(|axis| first[axis] + self.origin[axis]);
        // The cells before those that get a sum, and how many do.
        let skipped: [usize; 4] = from_fn(|axis| axes[axis].summed().start.saturating_sub(centre[axis]));
        let summed = from_fn(|axis| {
            axes[axis].summed().end.saturating_sub(centre[axis]).min(sizes[axis]).saturating_sub(skipped[axis])
        });
        let input = Cuboid::of(self.source.cells.as_ptr(), self.source.strides);
        let output = Cuboid { cells: self.output.address(offset(first, self.strides)), strides: self.strides };
        let mut results = Cuboid::of(sums.0.as_ptr(), boxes.strides);
        // SAFETY: the operands were bound at the problem's sizes, and the buffers hold a box. The caller vouches for the output.
        unsafe {
            if !summed.contains(&0) {
                let own = self.pad(boxes, from_fn(|axis| centre[axis] + skipped[axis]), summed, padded);
                let ahead = [input.at(centre).cells.wrapping_add(sizes.iter().product()), output.cells];
                self.sum_box(boxes, summed, (own, taps), ahead, sums);
                results.cells = sums.0.as_mut_ptr();
                if let Some(update) = self.update {
                    let dense = Cuboid { cells: padded.0.as_mut_ptr(), strides: dense_strides(sizes) };
                    results.copy_to(dense.at(skipped), summed);
                    self.update_box(update, (first, sizes), &mut sums.0, &mut padded.0);
                    results = Cuboid::of(padded.0.as_ptr(), dense.strides).at(skipped);
                }
            }
            if summed != sizes {
                let kept = if self.clears_border { Cuboid::of(&zero, [0; 4]) } else { input.at(centre) };
                kept.copy_to(output, sizes);
            }
            results.copy_to(output.at(skipped), summed);
        }
    }

    /// Copies what the sums of a box of the input see, and returns where its first cell then is.
    ///
    /// # Safety
    /// The box lies in the input, is no larger than one of `boxes`, and all its cells get a sum.
    unsafe fn pad(&self, boxes: &Boxes, first: [usize; 4], sizes: [usize; 4], padded: &mut Buffer<T>) -> *const T {
        let Problem { axes: [planes, rows, columns], tap_radii: [_, deep, high, _], fill, .. } = *self.source.problem;
        let (input, fill) = (Cuboid::of(self.source.cells.as_ptr(), self.source.strides), T::from_f64(fill));
        let (fill, copy) = (Cuboid::of(&fill, [0; 4]), Cuboid { cells: padded.0.as_mut_ptr(), strides: boxes.strides });
        let (grids, depth, height, margin) = (sizes[0], sizes[1] + 2 * deep, sizes[2] + 2 * high, boxes.margin);
        // SAFETY: each run lies in the copy and its source in the input. The margins' sources are other columns.
        unsafe {
            for (z, depth, plane) in runs(&planes, first[1], deep, depth) {
                for (y, height, row) in runs(&rows, first[2], high, height) {
                    let from = plane.zip(row).map_or(fill, |(plane, row)| input.at([first[0], plane, row, 0]));
                    from.copy_to(copy.at([0, z, y, margin]), [grids, depth, height, columns.size]);
                }
            }
            for x in (0..margin).chain(margin + columns.size..boxes.strides[2]) {
                let from = columns.source(x, -(margin as isize)).map_or(fill, |x| copy.at([0, 0, 0, margin + x]));
                from.copy_to(copy.at([0, 0, 0, x]), [grids, depth, height, 1]);
            }
        }
        copy.at([0, deep, high, margin + first[3]]).cells
    }

    /// Leaves the sums at the start of `sums`, with the copy's strides. The input and output `ahead` are fetched meanwhile.
    ///
    /// # Safety
    /// `own` is what [`Self::pad`] returned for these sizes, and the taps have their distances in that copy.
    unsafe fn sum_box(
        &self,
        boxes: &Boxes,
        sizes: [usize; 4],
        (own, taps): (*const T, &[(T, isize)]),
        ahead: [*mut T; 2],
        sums: &mut Buffer<T>,
    ) {
        // A run is the whole box, a grid or a plane: whichever wastes the fewest sums.
        let cut = |outer: usize| {
            let last = from_fn(|axis| if axis < outer { 0 } else { sizes[axis] - 1 });
            (
                sizes[..outer].iter().product::<usize>(),
                (offset(last, boxes.strides) + 1).next_multiple_of(TILE_LEN),
                outer,
            )
        };
        let cheapest = [0, 1, 2].map(cut).into_iter().min_by_key(|&(count, len, _)| count * (len + TILE_LEN / 2));
        let (count, len, outer) = cheapest.expect("there are three");
        let (groups, is_flux) =
            (&[Group { shape: Shape::Row, line: 0, tap: 0, len: taps.len() }], self.source.problem.is_flux);
        for run in 0..count {
            let place = if outer == 2 { [run / sizes[1], run % sizes[1], 0, 0] } else { [run, 0, 0, 0] };
            let shift = offset(place, boxes.strides);
            let pass = Pass { groups, lines: &[own], shift, taps, is_flux, continues: false, is_last: true };
            let ahead = [ahead.map(|cells| (cells.wrapping_add(run * len).cast_const(), 0)); 2];
            let cells = sums.0[shift..shift + len].as_mut_ptr();
            let target = Target { cells, pitch: 0, streams: false, kept: None, ahead, turn: len };
            // SAFETY: the taps of the run's first and last sum lie in the copy, which has a tile to spare.
            unsafe { kernel::run(self.level, &pass, Piece { first: place, rows: 1, len }, &target) };
        }
    }

    /// Turns the sums of a box, which have no gaps, into results. Rows that join in all operands are taken together.
    ///
    /// # Safety
    /// No other thread writes this box of the output.
    unsafe fn update_box(
        &self,
        update: &Update<'_>,
        (first, sizes): ([usize; 4], [usize; 4]),
        room: &mut [T],
        sums: &mut [T],
    ) {
        let dense = dense_strides(sizes);
        let joins = |axis: usize| {
            let mut strides = update::field_strides(update).chain([self.strides, self.source.strides]);
            sizes[axis] == 1 || strides.all(|strides| strides[axis] == strides[3].wrapping_mul(dense[axis]))
        };
        let len = (0..3).rev().find(|&axis| !joins(axis)).map_or(sizes[0] * dense[0], |axis| dense[axis]);
        let ((factors, cells), mut position) = (room.split_at_mut(BOX_LEN / 2), [0; 4]);
        for sums in sums[..sizes[0] * dense[0]].chunks_mut(len) {
            for (x, sums) in (0..).step_by(BOX_LEN / 2).zip(sums.chunks_mut(BOX_LEN / 2)) {
                let mut place: [usize; 4] = from_fn(|axis| first[axis] + position[axis]);
                place[3] += x;
                let output = Cuboid::of(self.output.address(offset(place, self.strides)), self.strides);
                // SAFETY: the caller's promise, and there is a slot for each sum.
                let old = |slots: &mut [T]| unsafe {
                    output.copy_to(Cuboid { cells: slots.as_mut_ptr(), strides: [1; 4] }, [1, 1, 1, slots.len()])
                };
                let centre = from_fn(|axis| place[axis] + self.origin[axis]);
                update::apply(self.level, update, place, (&self.source, centre), &old, [factors, cells], sums);
            }
            for axis in (0..3).rev().filter(|&axis| dense[axis] >= len) {
                position[axis] += 1;
                if position[axis] < sizes[axis] {
                    break;
                }
                position[axis] = 0;
            }
        }
    }
}
