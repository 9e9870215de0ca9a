//! How rows lie in memory. Ghost cells beside each hold what lies beyond its ends, so that no read has to test its column.

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use super::machine::VECTOR_BYTES;
use crate::axis::{Axis, Boundary};
use crate::cpu::Real;
use crate::program::graph::{Level, Offset};
use crate::program::state::{State, Storage};
use crate::program::system::System;

/// The most elements of a strip. Finding its operands then takes a few percent of its time.
pub(super) const STRIP_LEN: usize = 8192;

/// Consecutive elements of one plane: a part of a row, or whole rows with the gaps between them.
#[derive(Debug, Clone)]
pub(super) struct Strip {
    pub(super) shot: usize,
    pub(super) plane: usize,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

/// Where a kernel's strips end.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cuts {
    pub(super) most_rows: usize,
    /// So many rows at both ends of a plane are in no strip with the others.
    pub(super) edge_rows: usize,
}

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) sizes: [usize; 4],
    pub(super) storage: Storage,
    /// For each field, the columns beyond the ends that are read, and the ones that they repeat.
    ghosts: Vec<Vec<(isize, Option<usize>)>>,
}

/// An offset that finds the same values, and is no longer than the grid.
pub(super) fn shortened(system: &System, sizes: [usize; 4], level: Level, offset: Offset) -> Offset {
    [0, 1, 2].map(|axis| {
        let (size, offset) = (sizes[1 + axis] as isize, offset[axis]);
        let period = match system.fields[level.field].edges.modes[axis] {
            Boundary::Wrap => size,
            Boundary::Reflect => 2 * size,
            Boundary::Mirror => (2 * size - 2).max(1),
            _ => return offset.clamp(-size, size),
        };
        (offset + period / 2).rem_euclid(period) - period / 2
    })
}

/// # Safety
/// The elements exist, and nothing else uses them while the slice is.
#[inline(always)]
pub(super) unsafe fn elements<'a, T>(address: usize, len: usize) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address), len) }
}

/// Gives a block that has one value throughout another, unless that is the same.
#[inline(always)]
pub(super) fn make_even<T: Real>(block: &mut [T], value: T) {
    if block[0].to_f64().to_bits() != value.to_f64().to_bits() {
        block.fill(value);
    }
}

/// Fills `len` elements at each `pitch`, from `N` to twice as many. Two stores take far less time than a loop.
#[inline(always)]
fn fill_each<T: Real, const N: usize>(values: &mut [T], pitch: usize, len: usize, value: T) {
    for row in values.chunks_mut(pitch) {
        row[..N].fill(value);
        row[len - N..][..N].fill(value);
    }
}

impl Layout {
    pub(super) fn new(system: &System, sizes: [usize; 4]) -> Self {
        let mut reaches = vec![0; system.fields.len()];
        for (level, offset) in system.formulas().flat_map(|formula| formula.reads()) {
            reaches[level.field] = shortened(system, sizes, level, offset)[2].abs().max(reaches[level.field]);
        }
        let (size, reach) = (sizes[3], reaches.iter().fold(0, |most, &reach| most.max(reach as usize)));
        let ghosts = system.fields.iter().zip(reaches).map(|(field, reach)| {
            let axis = Axis { size, radius: 0, boundary: field.edges.modes[2] };
            (-reach..0).chain(size as isize..size as isize + reach).map(|at| (at, axis.source(0, at))).collect()
        });
        let (needed, line) = (size + 2 * reach, VECTOR_BYTES / system.dtype.size_bytes());
        let pitch = match needed.div_ceil(line) {
            // The gaps are computed too, which costs short rows more than straddling cache lines does.
            lines if 2 * lines * line > 3 * needed => needed,
            // Rows that lie a large power of two apart compete for the same sets of the cache.
            lines => (lines + usize::from(lines % 16 == 0)) * line,
        };
        Self {
            sizes,
            storage: Storage { margin: reach.next_multiple_of(line), pitch, depth: 1 },
            ghosts: ghosts.collect(),
        }
    }

    /// The elements from the first cell of a field to this one.
    #[inline(always)]
    pub(super) fn position(&self, [shot, plane, row, column]: [usize; 4]) -> usize {
        ((shot * self.sizes[1] + plane) * self.sizes[2] + row) * self.storage.pitch + column
    }

    #[inline(always)]
    pub(super) fn positions(&self, strip: &Strip) -> Range<usize> {
        let first = self.position([strip.shot, strip.plane, strip.rows.start, strip.columns.start]);
        first..first + (strip.rows.len() - 1) * self.storage.pitch + strip.columns.len()
    }

    /// The cuts for a box with these columns. Only whole rows share a strip.
    #[inline(always)]
    pub(super) fn cuts_for(&self, cuts: Cuts, columns: &Range<usize>) -> Cuts {
        if columns.len() == self.sizes[3] { cuts } else { Cuts { most_rows: 1, ..cuts } }
    }

    /// The most rows of any strip.
    pub(super) fn most_rows(&self) -> usize {
        (STRIP_LEN / self.storage.pitch).clamp(1, self.sizes[2])
    }

    /// Cuts a box of cells into strips.
    #[inline(always)]
    pub(super) fn strips(
        &self,
        Cuts { most_rows, edge_rows }: Cuts,
        shot: usize,
        [planes, rows, columns]: [Range<usize>; 3],
    ) -> impl Iterator<Item = Strip> {
        let (mut plane, mut row, mut column) = (planes.start, rows.start, columns.start);
        let (ends, is_empty) = ([edge_rows, self.sizes[2] - edge_rows], rows.is_empty() || columns.is_empty());
        std::iter::from_fn(move || {
            let end = ends.into_iter().find(|&end| row < end).map_or(rows.end, |end| end.min(rows.end));
            let (bottom, right) = (end.min(row + most_rows), columns.end.min(column + STRIP_LEN));
            let strip = Strip { shot, plane, rows: row..bottom, columns: column..right };
            (plane, row, column) = match () {
                _ if right < columns.end => (plane, row, right),
                _ if bottom < rows.end => (plane, bottom, columns.start),
                _ => (plane + 1, rows.start, columns.start),
            };
            (strip.plane < planes.end && !is_empty).then_some(strip)
        })
    }

    /// Overwrites what lies between the rows of a strip's values.
    #[inline(always)]
    pub(super) fn fill_gaps<T: Real>(&self, values: &mut [T], strip: &Strip, value: T) {
        let (columns, pitch) = (self.sizes[3], self.storage.pitch);
        let Some(gaps) = values.get_mut(columns..(strip.rows.len() - 1) * pitch) else { return };
        match pitch - columns {
            0 => {}
            1 => fill_each::<T, 1>(gaps, pitch, 1, value),
            len @ 2..4 => fill_each::<T, 2>(gaps, pitch, len, value),
            len @ 4..8 => fill_each::<T, 4>(gaps, pitch, len, value),
            len @ 8..=16 => fill_each::<T, 8>(gaps, pitch, len, value),
            len @ 17..=32 => fill_each::<T, 16>(gaps, pitch, len, value),
            len => gaps.chunks_mut(pitch).for_each(|row| row[..len].fill(value)),
        }
    }

    /// Renews the ghosts that repeat these columns, in `rows` rows from the one at `address` on.
    ///
    /// # Safety
    /// The rows are of this field, and nothing else writes those columns or uses their ghosts.
    #[inline(always)]
    pub(super) unsafe fn repeat_ends<T: Real>(
        &self,
        field: usize,
        address: usize,
        rows: usize,
        columns: &Range<usize>,
    ) {
        for &(ghost, source) in &self.ghosts[field] {
            let Some(source) = source else { return };
            for row in 0..if columns.contains(&source) { rows } else { 0 } {
                // SAFETY: the pitch and the margin have room for the ghosts, and the caller vouches for the rest.
                unsafe {
                    let row = with_exposed_provenance_mut::<T>(address).add(row * self.storage.pitch);
                    *row.offset(ghost) = *row.add(source);
                }
            }
        }
    }

    /// Sets the ghosts of the fields that the user has written. Steps keep them right from then on.
    pub(super) fn set_ghosts<T: Real>(&self, state: &mut State) {
        for (field, ghosts) in self.ghosts.iter().enumerate() {
            // Profiles along other axes have none. Fill values have stayed since the first step.
            if !state.is_written[field] || ghosts.iter().all(|(_, source)| source.is_none() && state.step > 0) {
                continue;
            }
            let (([rows, _], pitch), fill) = (state.rows(field), T::from_f64(state.system.fields[field].edges.fill));
            for values in state.grids[field].iter_mut().map(|grid| grid.host_mut::<T>()) {
                for first in (0..rows).map(|row| self.storage.margin + row * pitch) {
                    for &(ghost, source) in ghosts {
                        values[first.wrapping_add_signed(ghost)] = source.map_or(fill, |source| values[first + source]);
                    }
                }
            }
        }
    }
}
