//! The inner loops of skinny products, which read both factors with their own strides.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::slice::{from_raw_parts, from_raw_parts_mut};

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, prefetch_near, store};
use purlin_core::{DType, Float, bf16, f16};

use crate::block::{BlockMut, Tensor};
use crate::kernel::{LINE_BYTES, MAX_DEPTH};

/// The most rows of a tile. With six vectors across it takes 31 of 32 registers, and with three all of 16.
const STRIP: usize = 4;
/// Where terms are this far apart, each is a stream of its own, and a pass over the columns takes only a few.
const LONG_ROW: usize = 256;
/// How far a lone strip fetches ahead: in each of those streams, and in a single one.
const AHEAD_BYTES: usize = 512;
const LONE_AHEAD_BYTES: usize = 8 << 10;

/// `sums[matrix, row, column] += sum over term of few[matrix, 0, row, term] * many[matrix, 0, column, term]`.
pub(super) struct Tiles<'a> {
    /// It is f32.
    pub few: Tensor<'a>,
    pub many: Tensor<'a>,
    /// The matrices, rows, columns and terms.
    pub sizes: [usize; 4],
    /// The lanes hold terms, which are adjacent in both factors. Otherwise they hold columns, which are adjacent too.
    pub dots: bool,
    /// Whether the sums hold anything yet.
    pub adds: bool,
}

/// The first sum, and the steps between matrices, rows and columns.
type Sums = (*mut f32, [usize; 3]);
type Kernel<S> = unsafe fn(&Tiles<'_>, S, [usize; 2], Sums);

impl Tiles<'_> {
    /// The matrices of `sums` are f32 rows, one below the other, and each may be `transposed`.
    pub(super) fn multiply(&self, level: Level, sums: BlockMut<'_>, transposed: bool) {
        let ([matrices, rows, columns, terms], sums) = (self.sizes, sums.as_block());
        let last = |factor: &Tensor<'_>, len| factor.matrix([matrices - 1, 0, 0, 0], [len, terms]).steps();
        let ([_, few_step], [gap, many_step]) = (last(&self.few, rows), last(&self.many, columns));
        let has_lanes = if self.dots { few_step == 1 && many_step == 1 } else { gap == 1 || columns == 1 };
        let ([height, width], pitch) = (if transposed { [columns, rows] } else { [rows, columns] }, sums.steps()[0]);
        assert!(has_lanes && self.few.dtype() == DType::F32 && !self.sizes.contains(&0));
        assert!(sums.has_f32_rows() && sums.sizes() == [matrices * height, width]);
        let steps = if transposed { [height * pitch, 1, pitch] } else { [height * pitch, pitch, 1] };
        let sums = (sums.address([0, 0]), steps);
        // SAFETY: the last matrix of each factor lies within its memory, and the sums are lent exclusively.
        dispatch!(level, simd => unsafe {
            match self.many.dtype() {
                DType::F16 => self.all::<_, f16>(simd, sums),
                DType::BF16 => self.all::<_, bf16>(simd, sums),
                _ => self.all::<_, f32>(simd, sums),
            }
        });
    }

    /// # Safety
    /// The checks of [`Self::multiply`] hold, and `many` has the type `T`.
    #[inline(always)]
    unsafe fn all<S: Simd, T: Float>(&self, simd: S, sums: Sums) {
        let ([_, rows, columns, _], unit, mut column) = (self.sizes, if self.dots { 1 } else { S::f32s::LEN }, 0);
        while column < columns {
            let (width, kernel) = match (columns - column) / unit {
                // A lone strip waits for memory, which is faster with fewer streams.
                6.. if const { S::f32s::LEN == MAX_LANES } && rows > STRIP => (6, self.kernel::<S, T, 6>()),
                4.. if const { S::f32s::LEN == MAX_LANES } || rows <= 2 => (4, self.kernel::<S, T, 4>()),
                3.. => (3, self.kernel::<S, T, 3>()),
                2 => (2, self.kernel::<S, T, 2>()),
                _ => (1, self.kernel::<S, T, 1>()),
            };
            let count = ((columns - column) / unit / width).max(1);
            // SAFETY: the caller's promise, and only a lone vector can go past the last column.
            unsafe { kernel(self, simd, [column, count], sums) };
            column += count * width * unit;
        }
    }

    #[inline(always)]
    fn kernel<S: Simd, T: Float, const WIDTH: usize>(&self) -> Kernel<S> {
        // Each shape is a function of its own, so that its loop has all registers to itself.
        unsafe fn apart<S: Simd, T: Float, const ROWS: usize, const WIDTH: usize, const DOTS: bool>(
            tiles: &Tiles<'_>,
            simd: S,
            columns: [usize; 2],
            sums: Sums,
        ) {
            simd.vectorize(
                #[inline(always)]
                // SAFETY: the caller's promise.
                || unsafe { tiles.of_shape::<S, T, ROWS, WIDTH, DOTS>(simd, columns, sums) },
            )
        }
        match (self.sizes[1], self.dots) {
            (1, true) => apart::<S, T, 1, WIDTH, true>,
            (2, true) => apart::<S, T, 2, WIDTH, true>,
            (_, true) => apart::<S, T, STRIP, WIDTH, true>,
            (1, false) => apart::<S, T, 1, WIDTH, false>,
            (2, false) => apart::<S, T, 2, WIDTH, false>,
            (_, false) => apart::<S, T, STRIP, WIDTH, false>,
        }
    }

    /// Computes `count` tiles across from `first` on, in all rows and matrices. Rows past the last repeat it, unwritten.
    ///
    /// # Safety
    /// As for [`Self::all`]. The columns exist, but for some lanes of a lone vector.
    #[inline(always)]
    unsafe fn of_shape<S: Simd, T: Float, const ROWS: usize, const WIDTH: usize, const DOTS: bool>(
        &self,
        simd: S,
        [first, count]: [usize; 2],
        (sums, steps): Sums,
    ) {
        let &Self { few, many, sizes: [matrices, rows, columns, terms], .. } = self;
        let (lanes, rows) = (S::f32s::LEN, if ROWS < STRIP { ROWS } else { rows });
        // A round takes a vector of terms, or one term.
        let (rounds, rest) = if DOTS { (terms / lanes, terms % lanes) } else { (terms, 0) };
        let [few_step, many_step] = if DOTS { [lanes; 2] } else { [few.strides[3], many.strides[3]] };
        // A tile's dot products are far apart, so that each goes on in memory where that of the last tile ended.
        let [across, apart, pitch] = if DOTS { [1, count, many.strides[2]] } else { [WIDTH * lanes, lanes, 1] };
        let len = if DOTS || WIDTH > 1 { lanes } else { lanes.min(columns - first) };
        // The strips of the same columns take turns to fetch what comes after them.
        let (strips, turns) = (rows.div_ceil(ROWS), 1usize << rows.div_ceil(ROWS).ilog2());
        let (depth, ahead) = match many_step {
            _ if DOTS => (terms, pitch),
            ..LONG_ROW if strips == 1 => (MAX_DEPTH, LONE_AHEAD_BYTES / size_of::<T>()),
            ..LONG_ROW => (MAX_DEPTH, many_step * terms.min(MAX_DEPTH)),
            _ if strips == 1 => (8, AHEAD_BYTES / size_of::<T>()),
            _ => (16, many_step.wrapping_mul(16)),
        };
        let (ahead, gap) = (if matrices > 1 { many.strides[0] } else { ahead }, pitch.wrapping_mul(apart));
        let (left, right) = (few.address([0; 4]).cast::<f32>(), many.address([0; 4]).cast::<T>());
        for done in (0..terms).step_by(depth) {
            let (adds, rounds) = (self.adds || done > 0, done..rounds.min(done + depth));
            for matrix in 0..matrices {
                for column in (0..count).map(|nth| first + nth * across) {
                    let right = right.wrapping_add(matrix * many.strides[0] + column * pitch);
                    for strip in 0..strips {
                        let (row, height) = (strip * ROWS, ROWS.min(rows - strip * ROWS));
                        let offset = |at: usize| matrix * few.strides[0] + (row + at.min(height - 1)) * few.strides[2];
                        let lefts = std::array::from_fn(|at| left.wrapping_add(offset(at)));
                        let mut tile = Tile::<S, ROWS, WIDTH, DOTS>([[S::f32s::splat(simd, 0.0); WIDTH]; ROWS]);
                        for round in rounds.clone() {
                            let right = right.wrapping_add(round * many_step);
                            if (!DOTS || turns > 1) && round & (turns - 1) == strip {
                                let lines = (0..WIDTH)
                                    .filter(|at| DOTS || (at * lanes * size_of::<T>()).is_multiple_of(LINE_BYTES));
                                lines.for_each(|at| prefetch_near(right.wrapping_add(ahead).wrapping_add(at * gap)));
                            }
                            // SAFETY: the caller's promise, and these terms exist.
                            unsafe { tile.add(simd, (lefts, round * few_step), (right, gap), len) };
                        }
                        // SAFETY: as above, and so do the rows that are written.
                        unsafe {
                            if rest > 0 {
                                tile.add(simd, (lefts, terms - rest), (right.add(terms - rest), gap), rest);
                            }
                            let sums = sums.add(matrix * steps[0] + row * steps[1] + column * steps[2]);
                            tile.write(simd, (sums, [steps[1], apart * steps[2], steps[2]]), [height, len], adds);
                        }
                    }
                }
            }
        }
    }
}

/// Sums in registers.
struct Tile<S: Simd, const ROWS: usize, const WIDTH: usize, const DOTS: bool>([[S::f32s; WIDTH]; ROWS]);

impl<S: Simd, const ROWS: usize, const WIDTH: usize, const DOTS: bool> Tile<S, ROWS, WIDTH, DOTS> {
    /// # Safety
    /// `WIDTH` runs of `len` values can be read on the right, `gap` apart. Each left has such a run at `offset`, or a value.
    #[inline(always)]
    unsafe fn add<T: Float>(
        &mut self,
        simd: S,
        (lefts, offset): ([*const f32; ROWS], usize),
        (right, gap): (*const T, usize),
        len: usize,
    ) {
        let mut vectors = [S::f32s::splat(simd, 0.0); WIDTH];
        // SAFETY: the caller's promise.
        unsafe {
            for at in 0..WIDTH {
                vectors[at] = load(simd, from_raw_parts(right.add(at * gap), len));
            }
            for row in 0..ROWS {
                let left = lefts[row].add(offset);
                let factor = if DOTS { load(simd, from_raw_parts(left, len)) } else { S::f32s::splat(simd, *left) };
                for at in 0..WIDTH {
                    self.0[row][at] = vectors[at].mul_add(factor, self.0[row][at]);
                }
            }
        }
    }

    /// # Safety
    /// `height` rows can be written, with `len` lanes or one total for each vector. `steps` are those of rows, vectors and lanes.
    #[inline(always)]
    unsafe fn write(self, simd: S, (sums, steps): Sums, [height, len]: [usize; 2], adds: bool) {
        let lanes = S::f32s::LEN;
        if DOTS || steps[2] != 1 {
            let (values, unit, len) = if DOTS { (self.totals(), 1, 1) } else { (self.0, lanes, len) };
            for row in 0..height {
                for at in 0..WIDTH * len {
                    let (nth, offset) =
                        (row * WIDTH * unit + at, row * steps[0] + at * steps[if DOTS { 1 } else { 2 }]);
                    let value = values.as_flattened()[nth / lanes].as_slice()[nth % lanes];
                    // SAFETY: the caller's promise.
                    unsafe { *sums.add(offset) = if adds { *sums.add(offset) + value } else { value } };
                }
            }
            return;
        }
        for row in 0..ROWS {
            for at in 0..if row < height { WIDTH } else { 0 } {
                // SAFETY: the caller's promise.
                let slots = unsafe { from_raw_parts_mut(sums.add(row * steps[0] + at * lanes), len) };
                store(simd, if adds { self.0[row][at] + load(simd, slots) } else { self.0[row][at] }, slots);
            }
        }
    }

    /// The sum of each vector's lanes, in the first lanes. They are added pairwise, in the same order wherever the vector is.
    #[inline(always)]
    fn totals(mut self) -> [[S::f32s; WIDTH]; ROWS] {
        #[inline(always)]
        fn halve<S: Simd>(vectors: &mut [S::f32s]) -> &mut [S::f32s] {
            let len = vectors.len();
            for pair in 0..len.div_ceil(2) {
                let (even, odd) = vectors[2 * pair].deinterleave(vectors[(2 * pair + 1).min(len - 1)]);
                vectors[pair] = even + odd;
            }
            &mut vectors[..len.div_ceil(2)]
        }
        let twice = halve::<S>(halve::<S>(self.0.as_flattened_mut()));
        match S::f32s::LEN {
            16 => halve::<S>(halve::<S>(twice)),
            8 => halve::<S>(twice),
            _ => twice,
        };
        self.0
    }
}
