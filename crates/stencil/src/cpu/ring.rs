//! Rows that lie a multiple of a large power of two apart fall into the same sets of a cache, and evict each other if the
//! window has more of them than the cache has ways. A task then goes down strips of columns, and reads each row once, into
//! a ring with a better pitch.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::vector::MAX_LANES;

use super::kernel::{ROWS, WIDTH, lanes};
use super::source::{RING_LEN, Source};
use super::{LINE_BYTES, PIECE_LEN, Piece, Real, offset};

/// The first-level cache of most cores without AVX-512.
const WAYS: usize = 8;
const WAY_BYTES: usize = 4096;
/// The columns of the kernel's widest tile.
const TILE_LEN: usize = WIDTH * MAX_LANES;
/// Narrower strips are read from memory too slowly.
const LEAST_STRIP_LEN: usize = 128;

/// The rows under a piece's window, with the boundary's cells. Row `y` has slot `(y + radius) % slots`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ring {
    slots: usize,
    pitch: usize,
    /// The cells before and after a piece in its slots.
    margin: usize,
    /// The piece that it was last filled for.
    piece: Option<Piece>,
}

impl Ring {
    /// `None` if the input's rows share a cache well, or too few columns of them fit.
    pub(super) fn new<T: Real>(source: &Source<'_, T>, level: Level) -> Option<Self> {
        let ([_, deep, high, wide], pitch_bytes) =
            (source.problem.tap_radii, source.strides[2].wrapping_mul(size_of::<T>()));
        let (slots, margin) = (ROWS + 2 * high, wide.max(1).next_multiple_of(MAX_LANES));
        let shares_set =
            |&row: &usize| row.wrapping_mul(pitch_bytes).wrapping_add(LINE_BYTES - 1) % WAY_BYTES < 2 * LINE_BYTES - 1;
        // A vector of a whole cache line leaves nothing in it to come back for, and a few far taps read few of the rows.
        let returns = lanes::<T>(level) * size_of::<T>() < LINE_BYTES && source.problem.taps.len() >= 2 * high;
        if deep > 0 || !returns || (0..slots).filter(shares_set).count() <= WAYS {
            return None;
        }
        let len = (RING_LEN / slots).checked_sub(2 * margin + MAX_LANES)?.min(PIECE_LEN) / TILE_LEN * TILE_LEN;
        // An odd number of vectors spreads the slots over the sets.
        (len >= LEAST_STRIP_LEN).then_some(Self { slots, pitch: len + 2 * margin + MAX_LANES, margin, piece: None })
    }

    /// The width of the next strip, of about equal ones that cover `left` columns in whole tiles.
    pub(super) fn strip_len(&self, left: usize) -> usize {
        let most = self.pitch - 2 * self.margin - MAX_LANES;
        left.div_ceil(left.div_ceil(most)).next_multiple_of(TILE_LEN).min(left)
    }

    /// Takes an offset in it to that of the cell `count` rows further down.
    pub(super) fn lowered(&self, count: usize) -> impl Fn(usize) -> usize {
        let (distance, len) = (count % self.slots * self.pitch, self.slots * self.pitch);
        move |at| if at + distance < len { at + distance } else { at + distance - len }
    }

    /// Where the piece's first column is in the row `dy` from row `y`.
    pub(super) fn line(&self, y: usize, dy: isize) -> usize {
        (y + (self.slots - ROWS) / 2).wrapping_add_signed(dy) % self.slots * self.pitch + self.margin
    }

    /// Copies those rows under the piece's window to `cells` that the piece before it has not left there.
    pub(super) fn fill<T: Real>(&mut self, source: &Source<'_, T>, piece: Piece, cells: &mut [T]) {
        let ([grid, z, y, x], [.., high, wide]) = (piece.first, source.problem.tap_radii);
        let is_above = |last: Piece| (last.first, last.len) == ([grid, z, y.wrapping_sub(last.rows), x], piece.len);
        let first = if self.piece.replace(piece).is_some_and(is_above) { high as isize } else { -(high as isize) };
        for dy in first..(piece.rows + high) as isize {
            let row = source.problem.axes[1].source(y, dy).map(|y| offset([grid, z, y, 0], source.strides));
            let slots = &mut cells[self.line(y, dy) - wide..][..piece.len + 2 * wide];
            source.copy_padded(row, x as isize - wide as isize, slots);
        }
    }
}
