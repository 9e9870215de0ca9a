//! Copies between boxes of cells whose rows are short.

use std::slice;

use purlin_core::internal::vector::copy_short;

use super::{Real, offset};

/// The grids, planes, rows and columns from one cell on.
#[derive(Clone, Copy)]
pub(super) struct Cuboid<T> {
    pub(super) cells: *mut T,
    pub(super) strides: [usize; 4],
}

impl<T: Real> Cuboid<T> {
    /// One that is only read.
    pub(super) fn of(cells: *const T, strides: [usize; 4]) -> Self {
        Self { cells: cells.cast_mut(), strides }
    }

    /// The one that starts at `place` of this.
    pub(super) fn at(self, place: [usize; 4]) -> Self {
        Self { cells: self.cells.wrapping_add(offset(place, self.strides)), ..self }
    }

    /// # Safety
    /// At these sizes this can be read and `to` written, and they share no cell.
    pub(super) unsafe fn copy_to(self, to: Self, sizes: [usize; 4]) {
        if sizes.contains(&0) {
            return;
        }
        let ([grids, planes, rows, len], [from_strides, to_strides]) = merged(sizes, [self.strides, to.strides]);
        let ([.., from_pitch, from_step], [.., to_pitch, to_step]) = (from_strides, to_strides);
        for grid in 0..grids {
            for z in 0..planes {
                let from = self.cells.wrapping_add(offset([grid, z, 0, 0], from_strides));
                let to = to.cells.wrapping_add(offset([grid, z, 0, 0], to_strides));
                let lines = (0..rows).map(|y| (from.wrapping_add(y * from_pitch), to.wrapping_add(y * to_pitch)));
                // SAFETY: the caller's promise, since merged axes hold the same cells.
                unsafe {
                    match (from_step, to_step) {
                        (1, 1) => lines.for_each(|(from, to)| {
                            copy_short(slice::from_raw_parts(from, len), slice::from_raw_parts_mut(to, len))
                        }),
                        (0, 1) => lines.for_each(|(from, to)| slice::from_raw_parts_mut(to, len).fill(*from)),
                        _ => lines.for_each(|(from, to)| {
                            (0..len).for_each(|x| *to.add(x * to_step) = *from.add(x * from_step))
                        }),
                    }
                }
            }
        }
    }
}

/// The strides of a box without gaps.
pub(super) fn dense_strides([_, planes, rows, columns]: [usize; 4]) -> [usize; 4] {
    [planes * rows * columns, rows * columns, columns, 1]
}

/// The same cells in the same order, along the fewest axes. Those that are left over have size 1, and come first.
fn merged(sizes: [usize; 4], strides: [[usize; 4]; 2]) -> ([usize; 4], [[usize; 4]; 2]) {
    let (mut new_sizes, mut new_strides, mut inner) = ([1; 4], [[0usize; 4]; 2], 4);
    for axis in (0..4).rev().filter(|&axis| sizes[axis] > 1) {
        let goes_on = |side: usize| strides[side][axis] == new_strides[side][inner].wrapping_mul(new_sizes[inner]);
        if inner == 4 || !goes_on(0) || !goes_on(1) {
            inner -= 1;
            (new_strides[0][inner], new_strides[1][inner]) = (strides[0][axis], strides[1][axis]);
        }
        new_sizes[inner] *= sizes[axis];
    }
    (new_sizes, new_strides)
}
