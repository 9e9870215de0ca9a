//! The kernel for wide 2-D stars. It is the general one with the groups known beforehand, which saves a third of its
//! instructions, and gives the same bits.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};

use super::kernel::{Group, Pass, ROWS, Shape, Taps, Target, Tile, Vector, WIDTH};
use super::{LINE_BYTES, Piece, Real};

/// Three groups: a column, a row that may lack its centre, and a column.
struct Star<'a, S: Simd, T: Real, const RADIUS: usize> {
    lines: [&'a [*const T]; 3],
    taps: [&'a [(T, isize)]; 3],
    /// Where the last tile ended, and its last vectors. Loading those again would wait for that tile's stores, if the
    /// output's addresses end like the input's.
    last: (usize, [Vector<S, T>; ROWS]),
}

/// Returns how many columns whole tiles cover, or `None` if the pass is no such star.
///
/// # Safety
/// `pass` and `target` are for this piece, and as their types say.
pub(super) unsafe fn run<T: Real>(level: Level, pass: &Pass<'_, T>, piece: Piece, target: &Target<T>) -> Option<usize> {
    let [above, row, below] = pass.groups else { return None };
    let (radius, taps) = (above.len, &pass.taps[row.tap..][..row.len]);
    let is_column = |group: &Group| (group.shape, group.len) == (Shape::Column, radius);
    let is_row = row.shape != Shape::Column && row.len / 2 == radius && {
        let columns = [0, radius - 1, row.len - radius, row.len - 1].map(|tap| taps[tap].1);
        columns == [-(radius as isize), -1, 1, radius as isize]
    };
    if !(is_column(above) && is_row && is_column(below) && piece.rows == ROWS) {
        return None;
    }
    // SAFETY: the caller's promise, and the groups are such a star's.
    unsafe {
        match radius {
            3 => dispatch!(level, simd => sum::<_, T, 3>(simd, pass, piece, target)),
            4 => dispatch!(level, simd => sum::<_, T, 4>(simd, pass, piece, target)),
            5 => dispatch!(level, simd => sum::<_, T, 5>(simd, pass, piece, target)),
            6 => dispatch!(level, simd => sum::<_, T, 6>(simd, pass, piece, target)),
            7 => dispatch!(level, simd => sum::<_, T, 7>(simd, pass, piece, target)),
            8 => dispatch!(level, simd => sum::<_, T, 8>(simd, pass, piece, target)),
            _ => None,
        }
    }
}

/// # Safety
/// As for [`run`], and the groups are those of a star of this radius.
#[inline(always)]
unsafe fn sum<S: Simd, T: Real, const RADIUS: usize>(
    simd: S,
    pass: &Pass<'_, T>,
    piece: Piece,
    target: &Target<T>,
) -> Option<usize> {
    // With the narrowest vectors, the arithmetic outweighs what this saves.
    if const { S::u8s::LEN < LINE_BYTES / 2 } {
        return None;
    }
    let [above, row, below] = pass.groups else { return None };
    let column = |group: &Group| (&pass.lines[group.line..][..ROWS + RADIUS - 1], &pass.taps[group.tap..][..RADIUS]);
    let (above, below) = (column(above), column(below));
    let row = (&pass.lines[row.line..][..ROWS], &pass.taps[row.tap..][..2 * RADIUS + row.len % 2]);
    let last = (usize::MAX, [Vector::<S, T>::splat(simd, T::default()); ROWS]);
    let mut star = Star::<S, T, RADIUS> { last, lines: [above.0, row.0, below.0], taps: [above.1, row.1, below.1] };
    // SAFETY: the caller's promise.
    Some(unsafe { pass.sum_tiles::<S, ROWS, WIDTH>(simd, &mut star, piece.len, target) })
}

impl<S: Simd, T: Real, const RADIUS: usize> Taps<S, T, ROWS> for Star<'_, S, T, RADIUS> {
    #[inline(always)]
    unsafe fn add_to<const WIDTH: usize>(&mut self, tile: &mut Tile<S, T, ROWS, WIDTH>) {
        let ([above, row, below], taps) = (self.lines, self.taps[1]);
        let (centre, right) = (taps.len() > 2 * RADIUS, &taps[taps.len() - RADIUS..]);
        let weight = |column: isize| match column.unsigned_abs() {
            0 => centre.then(|| taps[RADIUS].0),
            distance if distance > RADIUS => None,
            distance => Some(if column < 0 { taps[RADIUS - distance].0 } else { right[distance - 1].0 }),
        };
        // SAFETY: the caller's promise. With vectors of a whole cache line, a row of so many taps is a shifted one.
        unsafe {
            tile.add_column::<RADIUS>(above, self.taps[0]);
            if const { Vector::<S, T>::LEN * size_of::<T>() == LINE_BYTES } {
                if tile.x != self.last.0 {
                    self.last.1 = tile.around(row)[0].map(|vectors| vectors[0]);
                }
                let mut around = tile.around(row);
                for row in 0..ROWS {
                    (around[0][row][0], self.last.1[row]) = (self.last.1[row], around[1][row][WIDTH - 1]);
                }
                self.last.0 = tile.x + WIDTH * Vector::<S, T>::LEN;
                tile.add_shifted(&around, weight);
            } else {
                for tap in 0..RADIUS {
                    tile.add_column::<1>(row, &[(taps[tap].0, tap as isize - RADIUS as isize)]);
                }
                if let Some(weight) = weight(0) {
                    tile.add_column::<1>(row, &[(weight, 0)]);
                }
                for tap in 0..RADIUS {
                    tile.add_column::<1>(row, &[(right[tap].0, tap as isize + 1)]);
                }
            }
            tile.add_column::<RADIUS>(below, self.taps[2]);
        }
    }
}
