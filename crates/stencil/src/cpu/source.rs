//! Finds the lines of cells that a piece's taps see: in the input if they lie side by side there, and otherwise in a
//! copy that has the boundary's cells too.

use std::ops::Range;

use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::vector::{MAX_LANES, copy_short};

use super::kernel::{self, Group, MAX_COLUMN_TAPS, MAX_SHIFT, Pass, ROWS, Shape, Target};
use super::ring::Ring;
use super::{Aligned, LINE_BYTES, PIECE_LEN, Piece, Real, offset};
use crate::axis::Boundary;
use crate::problem::Problem;
use crate::stencil::Tap;

/// The most taps and lines in one pass over a piece.
const PASS_LEN: usize = 96;
/// How far apart the taps of a row may be that share a line.
const MAX_SPREAD: usize = 64;
/// Fewer taps in a row are faster with a load each than with shifts.
const LEAST_SHIFTED_TAPS: usize = 4;
/// Enough for the piece's own rows, and the lines of any one group.
const COPIES_LEN: usize = (2 * ROWS + MAX_COLUMN_TAPS - 1) * (PIECE_LEN + MAX_SPREAD);
/// A ring has the copies' room, but for the [buffers](Stage::buffers).
pub(super) const RING_LEN: usize = COPIES_LEN - 2 * PIECE_LEN;

/// A task's room for one pass.
pub(super) struct Stage<T> {
    copies: Aligned<T, COPIES_LEN>,
    lines: [*const T; PASS_LEN],
    taps: [(T, isize); PASS_LEN],
    groups: [Group; PASS_LEN],
    /// What the stage holds, if that is all taps and no copy but the ring. The same lines then serve later pieces of that height.
    held: Option<Held>,
    /// If there is one, all lines lie in it.
    ring: Option<Ring>,
}

#[derive(Clone, Copy)]
struct Held {
    piece: Piece,
    groups: usize,
    lines: usize,
}

impl<T: Real> Stage<T> {
    pub(super) fn new(ring: Option<Ring>) -> Self {
        Self {
            copies: Aligned([T::default(); COPIES_LEN]),
            lines: [std::ptr::null(); PASS_LEN],
            taps: [(T::default(), 0); PASS_LEN],
            groups: [Group { shape: Shape::Row, line: 0, tap: 0, len: 0 }; PASS_LEN],
            held: None,
            ring,
        }
    }

    /// Room for two rows of a piece, between passes.
    pub(super) fn buffers(&mut self) -> [&mut [T]; 2] {
        self.copies.0[RING_LEN..].split_at_mut(PIECE_LEN).into()
    }

    /// Moves the lines that it holds to a later piece. Returns their groups, and how far the piece lies past them.
    fn reuse(&mut self, piece: Piece, strides: [usize; 4]) -> Option<(usize, usize)> {
        let held = self.held.as_mut().filter(|held| held.piece.rows == piece.rows)?;
        let Some(ring) = &self.ring else {
            return Some((held.groups, offset(piece.first, strides).checked_sub(offset(held.piece.first, strides))?));
        };
        let (lowered, start) = (ring.lowered(piece.first[2].checked_sub(held.piece.first[2])?), self.copies.0.as_ptr());
        for line in &mut self.lines[..held.lines] {
            *line = start.wrapping_add(lowered((line.addr() - start.addr()) / size_of::<T>()));
        }
        held.piece = piece;
        Some((held.groups, 0))
    }
}

/// The input of a step.
pub(super) struct Source<'a, T> {
    pub(super) problem: &'a Problem,
    pub(super) cells: &'a [T],
    pub(super) strides: [usize; 4],
}

impl<T: Real> Source<'_, T> {
    /// Where the cell is, or would be, that the sum at `place` is the first to read.
    #[inline(always)]
    pub(super) fn newest_cell(&self, [grid, z, y, x]: [usize; 4]) -> *const T {
        let [dz, dy, _] = self.problem.taps.last().map_or([0; 3], |tap| tap.offset);
        let place = [grid, z.wrapping_add_signed(dz), y.wrapping_add_signed(dy), x];
        self.cells.as_ptr().wrapping_add(offset(place, self.strides))
    }

    /// Which of the `len` cells from this place on get a sum.
    #[inline(always)]
    pub(super) fn summed(&self, [_, z, y, x]: [usize; 4], len: usize) -> Range<usize> {
        let [planes, rows, columns] = &self.problem.axes;
        let is_summed = planes.summed().contains(&z) && rows.summed().contains(&y);
        part_within(x as isize, len, if is_summed { columns.summed() } else { 0..0 })
    }

    /// Fills `slots` with the cells of a row from `skipped` after `place` on.
    #[inline(always)]
    pub(super) fn copy(&self, place: [usize; 4], skipped: usize, slots: &mut [T]) {
        if !slots.is_empty() {
            copy_strided(
                &self.cells[offset(place, self.strides) + skipped * self.strides[3]..],
                self.strides[3],
                slots,
            );
        }
    }

    /// Writes the sums for a piece of the input, and returns how many columns whole tiles cover.
    ///
    /// # Safety
    /// As [`Target`] says.
    pub(super) unsafe fn sum(&self, level: Level, piece: Piece, stage: &mut Stage<T>, target: &Target<T>) -> usize {
        if let Some(ring) = &mut stage.ring {
            ring.fill(self, piece, &mut stage.copies.0[..RING_LEN]);
        }
        let (all, is_interior, mut done) = (&self.problem.taps[..], stage.ring.is_some() || self.is_interior(piece), 0);
        let reused = is_interior.then(|| stage.reuse(piece, self.strides)).flatten();
        let reused = reused.map(|(groups, shift)| (groups, all.len(), shift));
        loop {
            let (groups, taken, shift) = reused.unwrap_or_else(|| {
                let (groups, taken, lines) = self.prepare(piece, kernel::lanes::<T>(level), &all[done..], stage);
                stage.held = (is_interior && taken == all.len()).then_some(Held { piece, groups, lines });
                (groups, taken, 0)
            });
            let (continues, is_last) = (done > 0, done + taken == all.len());
            let pass = Pass {
                groups: &stage.groups[..groups],
                lines: &stage.lines,
                shift,
                taps: &stage.taps,
                is_flux: self.problem.is_flux,
                continues,
                is_last,
            };
            // SAFETY: the lines were found for this piece and these vectors, or for an interior piece of its height, whose
            // lines all lie in the input or the ring as this one's do. The caller vouches for the target.
            let covered = unsafe { kernel::run(level, &pass, piece, target) };
            if is_last {
                return covered;
            }
            done += taken;
        }
    }

    /// Whether no tap of the piece needs a boundary's cell, and whatever its lines load lies within the input.
    fn is_interior(&self, Piece { first, rows, len }: Piece) -> bool {
        let (axes, radii) = (&self.problem.axes, self.problem.tap_radii);
        let fits = |axis: usize, len: usize| {
            radii[axis] <= first[axis] && first[axis] + len + radii[axis] <= axes[axis - 1].size
        };
        let is_inside =
            self.strides[3] == 1 && fits(1, 1) && fits(2, rows) && (fits(3, len) || axes[2].boundary == Boundary::Keep);
        is_inside && {
            let (start, reach) = (offset(first, self.strides), offset(radii, self.strides) + MAX_LANES);
            reach <= start && start + (rows - 1) * self.strides[2] + len + MAX_LANES + reach <= self.cells.len()
        }
    }

    /// Puts as many of `taps` on the stage as fit, and returns the number of groups, taps and lines.
    fn prepare(&self, piece: Piece, lanes: usize, taps: &[Tap], stage: &mut Stage<T>) -> (usize, usize, usize) {
        let (mut free, taps) = (&mut stage.copies.0[..], &taps[..taps.len().min(PASS_LEN)]);
        let (mut groups, mut taken, mut lines, mut last_row) = (0, 0, 0, None);
        while self.problem.is_flux && lines < piece.rows {
            let own = self.line(piece, lanes, [0, lines as isize], [[0; 2]; 2], (&stage.ring, &mut free));
            (stage.lines[lines], lines) = (own.expect("the stage has room for these"), lines + 1);
        }
        while let Some(&Tap { offset: [dz, dy, dx], .. }) = taps.get(taken) {
            let (shape, len) = next_group(&taps[taken..], lanes * size_of::<T>() == LINE_BYTES);
            let seen = [dx, taps[taken + len - 1].offset[2]];
            let loaded = if let Shape::Shifted(_) = shape { [-(lanes as isize), lanes as isize] } else { seen };
            let count = piece.rows + if shape == Shape::Column { len - 1 } else { 0 };
            // The rows of a box see all but one of the lines that the row above them sees.
            let shared =
                if shape != Shape::Column && last_row == Some((dz, dy - 1, seen, loaded)) { count - 1 } else { 0 };
            last_row = (shape != Shape::Column).then_some((dz, dy, seen, loaded));
            let line = lines - shared;
            let Some(slots) = stage.lines.get_mut(lines..line + count) else { break };
            for (dy, slot) in (dy + shared as isize..).zip(slots) {
                let Some(cells) = self.line(piece, lanes, [dz, dy], [seen, loaded], (&stage.ring, &mut free)) else {
                    return (groups, taken, lines);
                };
                *slot = cells;
            }
            for (slot, tap) in stage.taps[taken..].iter_mut().zip(&taps[taken..][..len]) {
                *slot = (T::from_f64(tap.weight), tap.offset[2]);
            }
            stage.groups[groups] = Group { shape, line, tap: taken, len };
            (groups, taken, lines) = (groups + 1, taken + len, line + count);
        }
        (groups, taken, lines)
    }

    /// Where the piece's first column is in the row at `[dz, dy]` from its first. `None` if `free` is too short.
    ///
    /// Shifted by anything within `seen`, the piece has the right cells there, and within `loaded`, whole vectors.
    #[inline(always)]
    fn line(
        &self,
        piece: Piece,
        lanes: usize,
        [dz, dy]: [isize; 2],
        [seen, loaded]: [[isize; 2]; 2],
        (ring, free): (&Option<Ring>, &mut &mut [T]),
    ) -> Option<*const T> {
        if let Some(ring) = ring {
            // It starts the copies, of which no other is then made.
            return Some(free.as_ptr().wrapping_add(ring.line(piece.first[2], dy)));
        }
        let ([planes, rows, columns], [grid, z, y, x]) = (&self.problem.axes, piece.first);
        let row = planes.source(z, dz).zip(rows.source(y, dy)).map(|(z, y)| offset([grid, z, y, 0], self.strides));
        let (first, seen_len) = (x as isize + seen[0], (seen[1] - seen[0]) as usize + piece.len);
        let loaded_len = (loaded[1] - loaded[0]) as usize + ((piece.len + lanes - 1) & !(lanes - 1));
        // Only the sums of kept cells reach past a row that keeps its ends, so they may read whatever is there.
        let is_inside = first >= 0 && first as usize + seen_len <= columns.size || columns.boundary == Boundary::Keep;
        let start =
            row.filter(|_| is_inside && self.strides[3] == 1).and_then(|row| (row + x).checked_add_signed(loaded[0]));
        let cells = match start.and_then(|start| self.cells.get(start..start + loaded_len)) {
            Some(cells) => cells,
            None => {
                let copy;
                (copy, *free) = std::mem::take(free).split_at_mut_checked(loaded_len.next_multiple_of(MAX_LANES))?;
                self.copy_padded(row, first, &mut copy[(seen[0] - loaded[0]) as usize..][..seen_len]);
                copy
            }
        };
        Some(cells.as_ptr().wrapping_offset(-loaded[0]))
    }

    /// Fills `slots` with the cells of the row at this offset from column `first` on. `None` is a row of the fill value.
    #[inline(never)]
    pub(super) fn copy_padded(&self, row: Option<usize>, first: isize, slots: &mut [T]) {
        let (columns, fill, step) = (&self.problem.axes[2], T::from_f64(self.problem.fill), self.strides[3]);
        let Some(row) = row.map(|row| &self.cells[row..]) else { return slots.fill(fill) };
        let inside = part_within(first, slots.len(), 0..columns.size);
        for index in (0..inside.start).chain(inside.end..slots.len()) {
            slots[index] = columns.source(index, first).map_or(fill, |x| row[x * step]);
        }
        if !inside.is_empty() {
            copy_strided(&row[inside.start.wrapping_add_signed(first) * step..], step, &mut slots[inside]);
        }
    }
}

/// How the first of `taps` lie, and how many lie that way. Vectors of a whole cache line are best `shifted`.
fn next_group(taps: &[Tap], shifted: bool) -> (Shape, usize) {
    let [dz, dy, dx] = taps[0].offset;
    let is_beside = |tap: &&Tap| tap.offset[..2] == [dz, dy] && (tap.offset[2] - dx) as usize <= MAX_SPREAD;
    let row = &taps[..taps.iter().take_while(is_beside).count()];
    if row.len() == 1 {
        let is_below = |&(tap, down): &(&Tap, isize)| tap.offset == [dz, dy + down, dx];
        return (Shape::Column, taps.iter().zip(0..MAX_COLUMN_TAPS as isize).take_while(is_below).count());
    }
    if shifted && row.len() >= LEAST_SHIFTED_TAPS && dx >= -MAX_SHIFT && row[row.len() - 1].offset[2] <= MAX_SHIFT {
        return (Shape::Shifted(row.iter().fold(0, |bits, tap| bits | 1 << (tap.offset[2] + MAX_SHIFT))), row.len());
    }
    (Shape::Row, row.len())
}

/// Fills `slots` with cells that are `step` apart.
#[inline(always)]
pub(super) fn copy_strided<T: Real>(cells: &[T], step: usize, slots: &mut [T]) {
    match step {
        1 => copy_short(&cells[..slots.len()], slots),
        _ => slots.iter_mut().enumerate().for_each(|(index, slot)| *slot = cells[index * step]),
    }
}

/// Which of the `len` places from `first` on lie in `bounds`, counted from `first`.
#[inline(always)]
pub(super) fn part_within(first: isize, len: usize, bounds: Range<usize>) -> Range<usize> {
    let [start, end] = [bounds.start, bounds.end].map(|bound| (bound as isize - first).clamp(0, len as isize) as usize);
    start..end.max(start)
}
