//! The kernel for a few taps on narrow rows. It waits for memory and not for loads, and memory is fastest when it is
//! asked for in order and a little at a time.

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::prefetch;

use super::kernel::{Pass, Shape, Target, Tile, Vector};
use super::{LEAST_CUT_LEN, LINE_BYTES, Piece, Real};

const MOST_TAPS: usize = 7;
/// The vectors of a tile, which has one row.
const WIDTH: usize = 4;

/// Whether this kernel takes the piece: in a single pass, and in whole tiles at every level.
pub(super) fn takes<T>(pass: &Pass<'_, T>, piece: Piece) -> bool {
    let is_light = pass.groups.last().is_some_and(|last| last.tap + last.len <= MOST_TAPS);
    let fits = piece.len <= LEAST_CUT_LEN && (piece.len * size_of::<T>()).is_multiple_of(WIDTH * LINE_BYTES);
    is_light && fits && pass.is_last && !pass.continues
}

/// # Safety
/// It [`takes`] the piece. `pass` and `target` are for that, and as their types say.
#[inline(always)]
pub(super) unsafe fn sum_rows<S: Simd, T: Real>(simd: S, pass: &Pass<'_, T>, piece: Piece, target: &Target<T>) {
    let (mut taps, mut count) = ([(0, 0, T::default()); MOST_TAPS], 0);
    for group in pass.groups {
        for (nth, &(weight, column)) in pass.taps[group.tap..][..group.len].iter().enumerate() {
            let line = group.line + if group.shape == Shape::Column { nth } else { 0 };
            (taps[count], count) = ((line, pass.shift as isize + column, weight), count + 1);
        }
    }
    let (width, streams) = (WIDTH * Vector::<S, T>::LEN, target.streams_rows(piece.rows));
    let (summed, kept, kept_pitch) = target.kept.clone().unwrap_or((0..piece.len, std::ptr::null(), 0));
    for row in 0..piece.rows {
        let mut lines = [(std::ptr::null(), T::default()); MOST_TAPS];
        for (slot, &(line, column, weight)) in lines.iter_mut().zip(&taps[..count]) {
            *slot = (pass.lines[line + row].wrapping_offset(column), weight);
        }
        let [input, output] = target.ahead[usize::from(target.turn == 0)];
        let (input, output) =
            (input.0.wrapping_add(input.1.wrapping_mul(row)), output.0.wrapping_add(output.1.wrapping_mul(row)));
        let cells = target.cells.wrapping_add(row * target.pitch);
        for x in (0..piece.len / width).map(|tile| tile * width) {
            for at in (0..width).step_by(LINE_BYTES / size_of::<T>()) {
                prefetch(input.wrapping_add(x + at));
                if !streams {
                    prefetch(output.wrapping_add(x + at));
                }
            }
            let mut tile = Tile::<S, T, 1, WIDTH>::new(simd, x);
            // SAFETY: the caller's promise, since the tile is within the piece. Streamed rows start on cache lines.
            unsafe {
                for &(line, weight) in &lines[..count] {
                    tile.add_column::<1>(&[line], &[(weight, 0)]);
                }
                if x < summed.start || summed.end < x + width {
                    tile.keep(
                        summed.start.saturating_sub(x)..summed.end.saturating_sub(x),
                        kept.add(row * kept_pitch + x),
                        0,
                    );
                }
                tile.store((cells.add(x), 0), streams);
            }
        }
    }
}
