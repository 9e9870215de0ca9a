//! The inner loop of every product: a tile of sums in registers, to which each term adds a column of the left factor
//! times a line of the right one.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::ops::Range;

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, prefetch, store, stream};

use super::block::{Block, BlockMut};
use super::outputs::Finish;

/// The vectors across a tile. With 8 rows that takes 28 of 32 registers, and with 4 rows all of 16.
const VECTORS: usize = 3;
/// The most rows of a tile at any level.
pub const STRIP: usize = 8;
/// The most terms that are summed in registers before they join the total. It bounds the rounding error of long sums.
pub const MAX_DEPTH: usize = 384;
const LINE_BYTES: usize = 64;

/// The f32 lanes of a vector at `level`.
pub fn lanes(level: Level) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        S::f32s::LEN
    }
    dispatch!(level, simd => of(simd))
}

/// The columns of a whole tile at `level`.
pub fn panel_width(level: Level) -> usize {
    VECTORS * lanes(level)
}

/// The right factor. Its lines can be read in whole vectors.
#[derive(Debug, Clone, Copy)]
pub struct Lines<'a> {
    pub values: &'a [f32],
    /// Where each term's line starts.
    pub starts: &'a [u32],
    pub layout: Layout,
}

/// How a line goes on after the columns of one tile.
#[derive(Debug, Clone, Copy)]
pub enum Layout {
    /// It just goes on. The lines are in the cache, so each strip of rows passes over all of them.
    Straight,
    /// It goes on this much further. A panel comes from memory, so it serves all rows while the next is fetched.
    Panels { step: usize },
}

/// What the products are added to.
#[derive(Debug, Clone, Copy)]
pub enum Start<'a> {
    Zero,
    /// What the sums hold.
    Sums,
    RowBias(&'a [f32]),
    ColumnBias(&'a [f32]),
}

impl Start<'_> {
    /// The start and the finish of one of several parts of the terms, given those of all terms.
    pub fn of_part(self, finish: Finish, part: &Range<usize>, terms: usize) -> (Self, Finish) {
        (if part.start == 0 { self } else { Self::Sums }, if part.end == terms { finish } else { Finish::default() })
    }
}

/// `sums = finish(start + left * right)`. Both blocks have f32 rows. Each sum takes its terms in order, whatever its place.
pub fn multiply(
    level: Level,
    left: Block<'_>,
    right: Lines<'_>,
    (start, mut finish): (Start<'_>, Finish),
    sums: BlockMut<'_>,
) {
    let sums = sums.as_block();
    assert!(left.has_f32_rows() && sums.has_f32_rows() && left.sizes() == [sums.sizes()[0], right.starts.len()]);
    // Streaming pays only for whole cache lines that were not just written, and an AVX2 tile ends within a line.
    let row_starts = sums.address::<u8>([0, 0]).addr() | sums.address::<u8>([1, 0]).addr();
    finish.streams &=
        row_starts.is_multiple_of(LINE_BYTES) && !matches!(start, Start::Sums) && lanes(level) == MAX_LANES;
    if !sums.sizes().contains(&0) {
        dispatch!(level, simd => Factors { left, right, start, finish, sums }.multiply(simd));
    }
}

/// The arguments of [`multiply`], after its checks. `sums` may be written.
struct Factors<'a> {
    left: Block<'a>,
    right: Lines<'a>,
    start: Start<'a>,
    finish: Finish,
    sums: Block<'a>,
}

/// One tile's place.
#[derive(Clone, Copy)]
struct Tile {
    row: usize,
    column: usize,
    /// What the starts of its lines count from.
    lines: *const f32,
    /// Memory to fetch meanwhile, and by how many bytes that moves on with each term.
    ahead: (*const u8, usize),
}

impl Factors<'_> {
    #[inline(always)]
    fn multiply<S: Simd>(&self, simd: S) {
        let (lanes, [rows, columns], depth) = (S::f32s::LEN, self.sums.sizes(), self.right.starts.len());
        let (width, strip) = (VECTORS * lanes, if lanes == 16 || cfg!(target_arch = "aarch64") { STRIP } else { 4 });
        let (panels, strips) = (columns.div_ceil(width), rows.div_ceil(strip));
        let step = if let Layout::Panels { step } = self.right.layout { step } else { width };
        if let Some(&farthest) = self.right.starts.iter().max() {
            let last_width = columns.next_multiple_of(lanes) - (panels - 1) * width;
            let end = (panels - 1).saturating_mul(step).saturating_add(farthest as usize + last_width);
            assert!(step >= width.min(columns) && end <= self.right.values.len());
        }
        let values = self.right.values.as_ptr();
        let by_panels = matches!(self.right.layout, Layout::Panels { .. });
        let ahead_step = if by_panels && strips > 1 { (4 * width).div_ceil(strips).min(LINE_BYTES) } else { 0 };
        let (outer_count, inner_count) = if by_panels { (panels, strips) } else { (strips, panels) };
        for outer in 0..outer_count {
            // After the last panel come the first one's next terms.
            let next = values.wrapping_add(if outer + 1 < panels { (outer + 1) * step } else { depth * width });
            for inner in 0..inner_count {
                let (panel, mut row) = if by_panels { (outer, inner * strip) } else { (inner, outer * strip) };
                let ahead = (next.cast::<u8>().wrapping_add(inner * depth * ahead_step), ahead_step);
                let end = rows.min(row + strip);
                while row < end {
                    let tile = Tile { row, column: panel * width, lines: values.wrapping_add(panel * step), ahead };
                    // SAFETY: the tile's rows exist, and the assertion above covers the lines of every panel.
                    row += unsafe {
                        match end - row {
                            STRIP.. if strip == STRIP => self.strip::<S, STRIP>(simd, tile),
                            4.. => self.strip::<S, 4>(simd, tile),
                            2.. => self.strip::<S, 2>(simd, tile),
                            _ => self.strip::<S, 1>(simd, tile),
                        }
                    };
                }
            }
        }
    }

    /// Computes a tile with as few vectors as cover its columns, and returns `ROWS`.
    ///
    /// # Safety
    /// As for [`Self::tile`].
    #[inline(always)]
    unsafe fn strip<S: Simd, const ROWS: usize>(&self, simd: S, tile: Tile) -> usize {
        // Each shape is a function of its own, so that its loop has all registers to itself.
        #[inline(never)]
        unsafe fn apart<S: Simd, const ROWS: usize, const WIDTH: usize>(simd: S, factors: &Factors<'_>, tile: Tile) {
            simd.vectorize(
                #[inline(always)]
                // SAFETY: the caller's promise.
                || unsafe { factors.tile::<S, ROWS, WIDTH>(simd, tile) },
            )
        }
        // SAFETY: the caller's promise.
        unsafe {
            match (self.sums.sizes()[1] - tile.column).div_ceil(S::f32s::LEN) {
                1 => apart::<S, ROWS, 1>(simd, self, tile),
                2 => apart::<S, ROWS, 2>(simd, self, tile),
                _ => apart::<S, ROWS, VECTORS>(simd, self, tile),
            }
        }
        ROWS
    }

    /// # Safety
    /// The tile's rows exist, each of its vectors has a column that exists, and its lines can be read that far.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const WIDTH: usize>(&self, simd: S, tile: Tile) {
        let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
        let (target, target_pitch) = (self.sums.address::<f32>([tile.row, tile.column]), self.sums.steps()[0]);
        let mut sums = [[zero; WIDTH]; ROWS];
        let columns = self.sums.sizes()[1] - tile.column;
        let streams = lanes == MAX_LANES && self.finish.streams && columns >= WIDTH * lanes;
        for row in 0..if streams { 0 } else { ROWS } {
            for line in 0..(WIDTH * lanes).div_ceil(MAX_LANES) {
                prefetch(target.wrapping_add(row * target_pitch + (line + 1) * MAX_LANES - 1));
            }
        }
        if let Start::RowBias(bias) = self.start {
            let bias = &bias[tile.row..][..ROWS];
            for row in 0..ROWS {
                sums[row] = [S::f32s::splat(simd, bias[row]); WIDTH];
            }
        } else if let Start::ColumnBias(bias) = self.start {
            for vector in 0..WIDTH {
                sums[0][vector] = load(simd, &bias[tile.column + vector * lanes..]);
            }
            sums = [sums[0]; ROWS];
        }

        let (left, left_pitch) = (self.left.address::<f32>([tile.row, 0]), self.left.steps()[0]);
        for (term, &start) in self.right.starts.iter().enumerate() {
            prefetch(tile.ahead.0.wrapping_add(term * tile.ahead.1));
            // SAFETY: the caller's promise.
            let line = unsafe { std::slice::from_raw_parts(tile.lines.add(start as usize), WIDTH * lanes) };
            let mut vectors = [zero; WIDTH];
            for vector in 0..WIDTH {
                vectors[vector] = S::f32s::from_slice(simd, &line[vector * lanes..][..lanes]);
            }
            for row in 0..ROWS {
                // SAFETY: `left` has the sums' rows, with one adjacent f32 for each term.
                let factor = S::f32s::splat(simd, unsafe { *left.add(row * left_pitch + term) });
                for vector in 0..WIDTH {
                    sums[row][vector] = vectors[vector].mul_add(factor, sums[row][vector]);
                }
            }
        }

        let target = (target, target_pitch);
        // SAFETY: these rows and columns are among the sums, which the caller of `multiply` lent exclusively. It checked
        // that streamed rows start on cache lines.
        unsafe {
            if columns >= WIDTH * lanes {
                self.write(simd, sums, target, WIDTH * lanes, streams);
            } else {
                self.write(simd, sums, target, columns, false);
            }
        }
    }

    /// Finishes and stores the first `columns` of a tile.
    ///
    /// # Safety
    /// The rows at `target` can be written that far, which is into the last vector. If it `streams`, vectors are whole
    /// and aligned.
    #[inline(always)]
    unsafe fn write<S: Simd, const ROWS: usize, const WIDTH: usize>(
        &self,
        simd: S,
        mut sums: [[S::f32s; WIDTH]; ROWS],
        (target, pitch): (*mut f32, usize),
        columns: usize,
        streams: bool,
    ) {
        let lanes = S::f32s::LEN;
        let slots = |row: usize, vector: usize| {
            let len = if vector + 1 < WIDTH { lanes } else { columns - vector * lanes };
            // SAFETY: the caller's promise. Each use ends before the next begins.
            unsafe { std::slice::from_raw_parts_mut(target.add(row * pitch + vector * lanes), len) }
        };
        if let Start::Sums = self.start {
            for row in 0..ROWS {
                for vector in 0..WIDTH {
                    sums[row][vector] += load(simd, slots(row, vector));
                }
            }
        }
        if let Some(ramp) = self.finish.ramp {
            for row in 0..ROWS {
                for vector in 0..WIDTH {
                    sums[row][vector] = ramp.apply(simd, sums[row][vector]);
                }
            }
        }
        for row in 0..ROWS {
            for vector in 0..WIDTH {
                if streams {
                    // SAFETY: the caller's promise, and that of `Finish::streams`.
                    unsafe {
                        stream(simd, sums[row][vector].to_bytes().as_slice(), slots(row, vector).as_mut_ptr().cast())
                    };
                } else {
                    store(simd, sums[row][vector], slots(row, vector));
                }
            }
        }
    }
}
