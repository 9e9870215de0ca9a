//! Sums taps for a tile of a few rows and vectors in registers. Loads are what limits it, so taps above each other share
//! theirs, and with AVX-512, where every shifted load would straddle two cache lines, taps side by side do too.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::ops::Range;
use std::slice;

use purlin_core::internal::fearless_simd::{Level, SimdFloatElement, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, copy_short, prefetch, stream};

use super::flux::Flux;
use super::{LINE_BYTES, Piece, Real, light, star};

/// The rows of a whole tile.
pub(super) const ROWS: usize = 4;
/// Eight vectors of sums hide the latency of the multiply-adds. More would ask for memory in bursts, which is slower.
pub(super) const WIDTH: usize = 2;
pub(super) const MAX_COLUMN_TAPS: usize = 8;
/// The f64 lanes of a cache line.
pub(super) const MAX_SHIFT: isize = 8;

pub(super) type Vector<S, T> = <T as SimdFloatElement>::Native<S>;

pub(super) type Vectors<S, T, const HEIGHT: usize, const WIDTH: usize> = [[Vector<S, T>; WIDTH]; HEIGHT];

pub(super) fn lanes<T: Real>(level: Level) -> usize {
    fn of<S: Simd, T: Real>(_: S) -> usize {
        Vector::<S, T>::LEN
    }
    dispatch!(level, simd => of::<_, T>(simd))
}

/// How the taps of a group lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// Each is right below the one before, and so needs one more line.
    Column,
    /// In one row.
    Row,
    /// In one row, with a bit for each from `-MAX_SHIFT` on. The lines have a vector to spare at both ends.
    Shifted(u32),
}

/// Taps that follow each other, and share a line for each row of the piece.
#[derive(Debug, Clone, Copy)]
pub(super) struct Group {
    pub(super) shape: Shape,
    /// Its first line and its first tap in the pass.
    pub(super) line: usize,
    pub(super) tap: usize,
    pub(super) len: usize,
}

/// Some of a stencil's taps, for one piece.
pub(super) struct Pass<'a, T> {
    pub(super) groups: &'a [Group],
    /// Each can be read for the piece's length in whole vectors, at the column of each of its taps.
    pub(super) lines: &'a [*const T],
    /// How far the piece lies past the start of every line.
    pub(super) shift: usize,
    /// Weights and columns.
    pub(super) taps: &'a [(T, isize)],
    /// Whether the taps are summed in flux form. The first lines are then the piece's own rows.
    pub(super) is_flux: bool,
    /// Whether the target holds the sums of earlier taps.
    pub(super) continues: bool,
    pub(super) is_last: bool,
}

/// Rows of a piece's size that this thread may write.
pub(super) struct Target<T> {
    pub(super) cells: *mut T,
    pub(super) pitch: usize,
    /// Whether whole tiles may be written past the caches. The thread finishes its streams before anything touches them.
    pub(super) streams: bool,
    /// The columns that get a sum, and the rows of the piece's size which whole tiles copy to the others.
    pub(super) kept: Option<(Range<usize>, *const T, usize)>,
    /// What to fetch meanwhile in the input and in the output, for columns before `turn` and for the others.
    pub(super) ahead: [[Rows<T>; 2]; 2],
    pub(super) turn: usize,
}

impl<T> Target<T> {
    /// Whether this many rows may be streamed, and all start on cache lines.
    #[inline(always)]
    pub(super) fn streams_rows(&self, rows: usize) -> bool {
        let pitch_bytes = if rows > 1 { self.pitch * size_of::<T>() } else { 0 };
        self.streams && (self.cells.addr() | pitch_bytes).is_multiple_of(LINE_BYTES)
    }
}

/// An address that need not be valid, and a pitch.
pub(super) type Rows<T> = (*const T, usize);

/// Returns how many columns whole tiles cover.
///
/// # Safety
/// `pass` and `target` are for this piece, and as their types say.
pub(super) unsafe fn run<T: Real>(level: Level, pass: &Pass<'_, T>, piece: Piece, target: &Target<T>) -> usize {
    if pass.is_flux {
        let taps = &mut Flux(pass);
        // SAFETY: the caller's promise.
        return unsafe {
            if piece.rows == ROWS {
                dispatch!(level, simd => pass.sum_rows::<_, ROWS, WIDTH>(simd, taps, None, piece.len, target))
            } else {
                dispatch!(level, simd => pass.sum_rows::<_, 1, { ROWS * WIDTH }>(simd, taps, None, piece.len, target))
            }
        };
    }
    if light::takes(pass, piece) {
        // SAFETY: the caller's promise.
        dispatch!(level, simd => unsafe { light::sum_rows(simd, pass, piece, target) });
        return piece.len;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let (covered, taps) = (star::run(level, pass, piece, target), &mut { pass });
        if piece.rows == ROWS {
            dispatch!(level, simd => pass.sum_rows::<_, ROWS, WIDTH>(simd, taps, covered, piece.len, target))
        } else {
            dispatch!(level, simd => pass.sum_rows::<_, 1, { ROWS * WIDTH }>(simd, taps, None, piece.len, target))
        }
    }
}

/// The taps of a pass, in a form that a kernel has code for.
pub(super) trait Taps<S: Simd, T: Real, const HEIGHT: usize> {
    /// # Safety
    /// The tile ends within the last vector of the pass's lines, and has the rows of its piece.
    unsafe fn add_to<const WIDTH: usize>(&mut self, tile: &mut Tile<S, T, HEIGHT, WIDTH>);
}

impl<S: Simd, T: Real, const HEIGHT: usize> Taps<S, T, HEIGHT> for &Pass<'_, T> {
    #[inline(always)]
    unsafe fn add_to<const WIDTH: usize>(&mut self, tile: &mut Tile<S, T, HEIGHT, WIDTH>) {
        // SAFETY: the caller's promise, and each group has the lines that its shape needs.
        unsafe {
            for group in self.groups {
                let (lines, taps) = (&self.lines[group.line..], &self.taps[group.tap..][..group.len]);
                match (group.shape, group.len) {
                    (Shape::Column, 2) if HEIGHT > 1 => tile.add_column::<2>(lines, taps),
                    (Shape::Column, 3) if HEIGHT > 1 => tile.add_column::<3>(lines, taps),
                    (Shape::Column, 4) if HEIGHT > 1 => tile.add_column::<4>(lines, taps),
                    (Shape::Column, 5) if HEIGHT > 1 => tile.add_column::<5>(lines, taps),
                    (Shape::Column, 6) if HEIGHT > 1 => tile.add_column::<6>(lines, taps),
                    (Shape::Column, 7) if HEIGHT > 1 => tile.add_column::<7>(lines, taps),
                    (Shape::Column, 8) if HEIGHT > 1 => tile.add_column::<8>(lines, taps),
                    (Shape::Shifted(bits), _)
                        if const { Vector::<S, T>::LEN * size_of::<T>() == LINE_BYTES && WIDTH > 1 } =>
                    {
                        let (mut weights, around) = (taps.iter().map(|tap| tap.0), tile.around(lines));
                        let has = |column: isize| bits >> (column + MAX_SHIFT) & 1 == 1;
                        tile.add_shifted(&around, |column| has(column).then(|| weights.next()).flatten())
                    }
                    (shape, _) => {
                        for tap in 0..taps.len() {
                            tile.add_column::<1>(&lines[if shape == Shape::Column { tap } else { 0 }..], &taps[tap..]);
                        }
                    }
                }
            }
        }
    }
}

impl<T: Real> Pass<'_, T> {
    /// # Safety
    /// As for [`run`], with a piece of `HEIGHT` rows. Its whole tiles may be `covered` already.
    #[inline(always)]
    unsafe fn sum_rows<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        taps: &mut impl Taps<S, T, HEIGHT>,
        covered: Option<usize>,
        len: usize,
        target: &Target<T>,
    ) -> usize {
        let (lanes, mut ragged) = (Vector::<S, T>::LEN, [[T::default(); MAX_LANES]; HEIGHT]);
        // SAFETY: each tile ends within the piece's last vector, and a ragged one is summed in `ragged`.
        unsafe {
            let covered = match covered {
                Some(covered) => covered,
                None => self.sum_tiles::<S, HEIGHT, WIDTH>(simd, taps, len, target),
            };
            let mut x = covered;
            while x < len {
                let row = |row: usize| slice::from_raw_parts_mut(target.cells.add(row * target.pitch + x), len - x);
                let is_ragged = len - x < lanes;
                if is_ragged && self.continues {
                    (0..HEIGHT).for_each(|at| copy_short(row(at), &mut ragged[at][..len - x]));
                }
                let cells = if is_ragged {
                    (ragged.as_mut_ptr().cast(), MAX_LANES)
                } else {
                    (target.cells.add(x), target.pitch)
                };
                self.sum_tile::<S, HEIGHT, 1>(simd, taps, x, cells).store(cells, false);
                if is_ragged {
                    (0..HEIGHT).for_each(|at| copy_short(&ragged[at][..len - x], row(at)));
                }
                x += lanes;
            }
            covered
        }
    }

    /// Sums as many whole tiles as fit, and returns where they end.
    ///
    /// # Safety
    /// As for [`Self::sum_rows`].
    #[inline(always)]
    pub(super) unsafe fn sum_tiles<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        taps: &mut impl Taps<S, T, HEIGHT>,
        len: usize,
        target: &Target<T>,
    ) -> usize {
        let (width, mut x) = (WIDTH * Vector::<S, T>::LEN, 0);
        let streams = self.is_last && target.streams_rows(HEIGHT);
        // In a single pass, a last tile may overlap the one before it, unless that has been streamed.
        let overlaps = !self.continues && self.is_last && len >= width && !len.is_multiple_of(width);
        let end = if overlaps { len } else { len / width * width };
        while x < end {
            x = x.min(end - width);
            let streams = streams && !(overlaps && x + 2 * width > len);
            let [input, output] = target.ahead[usize::from(x >= target.turn)];
            for row in 0..HEIGHT {
                for at in (0..width).step_by(LINE_BYTES / size_of::<T>()) {
                    prefetch(input.0.wrapping_add(input.1.wrapping_mul(row)).wrapping_add(x + at));
                    if !streams {
                        prefetch(output.0.wrapping_add(output.1.wrapping_mul(row)).wrapping_add(x + at));
                    }
                }
            }
            // SAFETY: the caller's promise, since the tile is within the piece. Streamed rows start on cache lines.
            unsafe {
                let cells = (target.cells.add(x), target.pitch);
                let mut tile = self.sum_tile::<S, HEIGHT, WIDTH>(simd, taps, x, cells);
                if let Some((summed, input, pitch)) = &target.kept
                    && (x < summed.start || summed.end < x + width)
                {
                    tile.keep(summed.start.saturating_sub(x)..summed.end.saturating_sub(x), input.add(x), *pitch);
                }
                tile.store(cells, streams);
            }
            x += width;
        }
        x
    }

    /// # Safety
    /// The tile at column `x` ends within the lines' last vector, and `cells` has its size.
    #[inline(always)]
    unsafe fn sum_tile<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        simd: S,
        taps: &mut impl Taps<S, T, HEIGHT>,
        x: usize,
        (cells, pitch): (*mut T, usize),
    ) -> Tile<S, T, HEIGHT, WIDTH> {
        let lanes = Vector::<S, T>::LEN;
        let mut tile = Tile::<S, T, HEIGHT, WIDTH>::new(simd, self.shift + x);
        // SAFETY: the caller's promise.
        unsafe {
            if self.continues {
                for row in 0..HEIGHT {
                    for vector in 0..WIDTH {
                        tile.sums[row][vector] = load(simd, cells.add(row * pitch), (vector * lanes) as isize);
                    }
                }
            }
            taps.add_to(&mut tile);
        }
        tile
    }
}

/// # Safety
/// A vector can be read there.
#[inline(always)]
pub(super) unsafe fn load<S: Simd, T: Real>(simd: S, line: *const T, column: isize) -> Vector<S, T> {
    // SAFETY: the caller's promise.
    Vector::<S, T>::from_slice(simd, unsafe {
        slice::from_raw_parts(line.wrapping_offset(column), Vector::<S, T>::LEN)
    })
}

/// Sums in registers, for the columns from `x` on.
pub(super) struct Tile<S: Simd, T: Real, const HEIGHT: usize, const WIDTH: usize> {
    simd: S,
    pub(super) x: usize,
    sums: Vectors<S, T, HEIGHT, WIDTH>,
}

impl<S: Simd, T: Real, const HEIGHT: usize, const WIDTH: usize> Tile<S, T, HEIGHT, WIDTH> {
    const LANES: usize = Vector::<S, T>::LEN;

    #[inline(always)]
    pub(super) fn new(simd: S, x: usize) -> Self {
        Self { simd, x, sums: [[Vector::<S, T>::splat(simd, T::default()); WIDTH]; HEIGHT] }
    }

    /// Replaces the sums of all but the `summed` columns with the cells of `input`.
    ///
    /// # Safety
    /// `input` has the tile's size.
    #[inline(always)]
    pub(super) unsafe fn keep(&mut self, summed: Range<usize>, input: *const T, pitch: usize) {
        for vector in 0..WIDTH {
            let below = |column: usize| (1 << column.saturating_sub(vector * Self::LANES).min(Self::LANES)) - 1;
            let is_summed =
                <Vector<S, T> as SimdBase<S>>::Mask::from_bitmask(self.simd, below(summed.end) & !below(summed.start));
            for row in 0..HEIGHT {
                // SAFETY: the caller's promise.
                let cells = unsafe { load::<S, T>(self.simd, input.add(row * pitch), (vector * Self::LANES) as isize) };
                self.sums[row][vector] = is_summed.select(self.sums[row][vector], cells);
            }
        }
    }

    /// # Safety
    /// `cells` has the tile's size. If it `streams`, they are aligned and as [`Target::streams`] says.
    #[inline(always)]
    pub(super) unsafe fn store(&self, (cells, pitch): (*mut T, usize), streams: bool) {
        for row in 0..HEIGHT {
            for vector in 0..WIDTH {
                // SAFETY: the caller's promise.
                unsafe {
                    let (sum, to) = (self.sums[row][vector], cells.add(row * pitch + vector * Self::LANES));
                    if streams {
                        stream(self.simd, sum.to_bytes().as_slice(), to.cast());
                    } else {
                        sum.store_slice(slice::from_raw_parts_mut(to, Self::LANES));
                    }
                }
            }
        }
    }

    /// # Safety
    /// The lines can be read under the tile, at the taps' column.
    #[inline(always)]
    pub(super) unsafe fn add_column<const TAPS: usize>(&mut self, lines: &[*const T], taps: &[(T, isize)]) {
        let (lines, taps) = (&lines[..HEIGHT + TAPS - 1], &taps[..TAPS]);
        for vector in 0..WIDTH {
            let column = (self.x + vector * Self::LANES) as isize + taps[0].1;
            for tap in 0..TAPS {
                for row in 0..HEIGHT {
                    // SAFETY: the caller's promise. The compiler loads each of these vectors only once.
                    let cells = unsafe { load::<S, T>(self.simd, lines[row + tap], column) };
                    self.sums[row][vector] = cells.mul_add(taps[tap].0, self.sums[row][vector]);
                }
            }
        }
    }

    /// The cells that lie `column` to the right of the tile's.
    ///
    /// # Safety
    /// The lines can be read there.
    #[inline(always)]
    pub(super) unsafe fn cells(&self, lines: &[*const T], column: isize) -> Vectors<S, T, HEIGHT, WIDTH> {
        let (lines, mut vectors) = (&lines[..HEIGHT], self.sums);
        for row in 0..HEIGHT {
            for vector in 0..WIDTH {
                let column = (self.x + vector * Self::LANES) as isize + column;
                // SAFETY: the caller's promise. The compiler loads each vector only once, however often it is asked for.
                vectors[row][vector] = unsafe { load::<S, T>(self.simd, lines[row], column) };
            }
        }
        vectors
    }

    #[inline(always)]
    pub(super) fn start_from(&mut self, cells: Vectors<S, T, HEIGHT, WIDTH>) {
        self.sums = cells;
    }

    #[inline(always)]
    pub(super) fn add_fluxes(
        &mut self,
        cells: &Vectors<S, T, HEIGHT, WIDTH>,
        centres: &Vectors<S, T, HEIGHT, WIDTH>,
        weight: T,
    ) {
        for row in 0..HEIGHT {
            for vector in 0..WIDTH {
                let rise = cells[row][vector] - centres[row][vector];
                self.sums[row][vector] = rise.mul_add(weight, self.sums[row][vector]);
            }
        }
    }

    /// The vectors before, at and after each of the tile's.
    ///
    /// # Safety
    /// The lines can be read under the tile, and for a vector to either side.
    #[inline(always)]
    pub(super) unsafe fn around(&self, lines: &[*const T]) -> [Vectors<S, T, HEIGHT, WIDTH>; 3] {
        let lanes = Self::LANES as isize;
        // SAFETY: the caller's promise.
        unsafe { [self.cells(lines, -lanes), self.cells(lines, 0), self.cells(lines, lanes)] }
    }

    /// Adds the taps of one row of the stencil. It asks for each column's weight in turn.
    #[inline(always)]
    pub(super) fn add_shifted(
        &mut self,
        [left, middle, right]: &[Vectors<S, T, HEIGHT, WIDTH>; 3],
        mut weight_at: impl FnMut(isize) -> Option<T>,
    ) {
        // A shift is part of the instruction, so each has its own code: for f32 and for f64 lanes.
        macro_rules! add {
            ($front:ident, $back:ident: $($column:literal => $narrow:literal $wide:literal),*) => {$(
                if let Some(weight) = weight_at($column) {
                    for row in 0..HEIGHT {
                        for vector in 0..WIDTH {
                            let (front, back) = ($front[row][vector], $back[row][vector]);
                            let cells = if Self::LANES == 16 { front.slide::<$narrow>(back) } else { front.slide::<$wide>(back) };
                            self.sums[row][vector] = cells.mul_add(weight, self.sums[row][vector]);
                        }
                    }
                }
            )*};
        }
        add!(left, middle: -8 => 8 0, -7 => 9 1, -6 => 10 2, -5 => 11 3, -4 => 12 4, -3 => 13 5, -2 => 14 6, -1 => 15 7);
        add!(middle, right: 0 => 0 0, 1 => 1 1, 2 => 2 2, 3 => 3 3, 4 => 4 4, 5 => 5 5, 6 => 6 6, 7 => 7 7, 8 => 8 8);
    }
}
