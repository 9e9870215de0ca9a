//! The inner loop of every product: a tile of sums in registers, to which each term adds a column of the left factor
//! times a line of the right one.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::ops::Range;

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, prefetch, stream};

use crate::block::{Block, BlockMut};
use crate::copy::copy_row;
use crate::outputs::Finish;
use crate::parts::Parts;
use crate::upcoming::{Fetcher, Upcoming};

/// The vectors across a tile. With 8 rows that takes 28 of 32 registers, and with 4 rows all of 16.
const VECTORS: usize = 3;
/// The most rows of a tile at any level.
pub const STRIP: usize = 8;
/// The most terms that are summed in registers before they join the total. It bounds the rounding error of long sums.
pub const MAX_DEPTH: usize = 384;
pub(super) const LINE_BYTES: usize = 64;
const AHEAD_BYTES: usize = 4096;
/// With fewer terms, writing the sums in long rows matters more than where the lines come from.
const LEAST_SHARED_DEPTH: usize = 64;

/// The rows of a whole tile.
const fn strip_rows<S: Simd>() -> usize {
    match S::f32s::LEN {
        _ if cfg!(target_arch = "aarch64") => STRIP,
        // Without a fused multiply-add, products need registers too.
        lanes => lanes / 2,
    }
}

#[inline(always)]
fn tile_count<S: Simd>(_: S, [rows, columns]: [usize; 2]) -> usize {
    rows.div_ceil(strip_rows::<S>()) * columns.div_ceil(VECTORS * S::f32s::LEN)
}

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

/// The left factor.
#[derive(Debug, Clone, Copy)]
pub enum Factor<'a> {
    /// It has f32 rows.
    Block(Block<'a>),
    /// A row's term is at the sum of their offsets.
    Listed { values: &'a [f32], rows: &'a [u32], terms: &'a [u32] },
}

impl Factor<'_> {
    fn is_whole(&self, sizes: [usize; 2]) -> bool {
        let farthest = |offsets: &[u32]| offsets.iter().fold(0, |most, &offset| offset.max(most)) as usize;
        match *self {
            Self::Block(block) => block.has_f32_rows() && block.sizes() == sizes,
            Self::Listed { values, rows, terms } => {
                [rows.len(), terms.len()] == sizes && farthest(rows) + farthest(terms) < values.len()
            }
        }
    }

    /// If it has no gaps, the memory that is likely read a little later, as when it is a part of a tall matrix.
    #[inline(always)]
    fn sequel(&self, [rows, depth]: [usize; 2]) -> Option<*const f32> {
        match *self {
            // With more terms, they may be one of several parts.
            Self::Block(block) if block.steps()[0] == depth && depth <= MAX_DEPTH / 2 => {
                Some(block.address::<f32>([4 * STRIP, 0]))
            }
            Self::Listed { values, .. } if values.len() == rows * depth => Some(values.as_ptr_range().end),
            _ => None,
        }
    }
}

/// The parts in which sums with panels on the right take their terms. Other parts would give other bits.
pub fn parts_of_terms(terms: usize) -> Parts {
    Parts::new(terms, MAX_LANES, MAX_DEPTH)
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
    /// It just goes on, and is in the cache. What the next lines are made from is fetched meanwhile.
    Straight { next: Upcoming },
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
    /// It can be read in whole vectors.
    ColumnBias(&'a [f32]),
}

impl Start<'_> {
    /// The start and the finish of one of several parts of the terms, given those of all terms.
    pub fn of_part(self, finish: Finish, part: &Range<usize>, terms: usize) -> (Self, Finish) {
        (if part.start == 0 { self } else { Self::Sums }, if part.end == terms { finish } else { Finish::default() })
    }
}

/// `sums = finish(start + left * right)`. The sums are f32 rows. Each sum takes its terms in order, whatever its place.
pub fn multiply(
    level: Level,
    left: Factor<'_>,
    right: Lines<'_>,
    (start, mut finish): (Start<'_>, Finish),
    sums: BlockMut<'_>,
) {
    let sums = sums.as_block();
    assert!(sums.has_f32_rows() && left.is_whole([sums.sizes()[0], right.starts.len()]));
    // Streaming pays only for whole cache lines that were not just written, and an AVX2 tile ends within a line.
    let row_starts = sums.address::<u8>([0, 0]).addr() | sums.address::<u8>([1, 0]).addr();
    finish.streams &=
        row_starts.is_multiple_of(LINE_BYTES) && !matches!(start, Start::Sums) && lanes(level) == MAX_LANES;
    if !sums.sizes().contains(&0) {
        let next = if let Layout::Straight { next } = right.layout { next } else { Upcoming::default() };
        dispatch!(level, simd => {
            let fetcher = Fetcher::new(next, tile_count(simd, sums.sizes()));
            Factors { left, right, start, finish, sums, fetcher }.multiply(simd)
        });
    }
}

/// The arguments of [`multiply`], after its checks. `sums` may be written.
struct Factors<'a> {
    left: Factor<'a>,
    right: Lines<'a>,
    start: Start<'a>,
    finish: Finish,
    sums: Block<'a>,
    fetcher: Fetcher,
}

/// Tiles of one shape, each below the one before or beside it.
#[derive(Clone, Copy)]
struct Tile {
    count: usize,
    goes_down: bool,
    row: usize,
    column: usize,
    /// Where its sums go, and the pitch of their rows.
    target: (*mut f32, usize),
    streams: bool,
    /// What the starts of its lines count from.
    lines: *const f32,
    /// Memory to fetch meanwhile, and by how many bytes that moves on with each term.
    ahead: (*const u8, usize),
}

impl Factors<'_> {
    #[inline(always)]
    fn multiply<S: Simd>(&self, simd: S) {
        let (lanes, [rows, columns], depth) = (S::f32s::LEN, self.sums.sizes(), self.right.starts.len());
        let (width, strip) = (VECTORS * lanes, strip_rows::<S>());
        let (panels, strips) = (columns.div_ceil(width), rows.div_ceil(strip));
        let step = if let Layout::Panels { step } = self.right.layout { step } else { width };
        if let Some(&farthest) = self.right.starts.iter().max() {
            let last_width = columns.next_multiple_of(lanes) - (panels - 1) * width;
            let end = (panels - 1).saturating_mul(step).saturating_add(farthest as usize + last_width);
            assert!(step >= width.min(columns) && end <= self.right.values.len());
        }
        let (values, line_bytes) = (self.right.values.as_ptr(), width * size_of::<f32>());
        let by_panels = matches!(self.right.layout, Layout::Panels { .. });
        let ahead_step = if by_panels && strips > 1 { line_bytes.div_ceil(strips).min(LINE_BYTES) } else { 0 };
        // A lone panel stays in the cache, and the left factor is what comes from memory.
        let sequel = self.left.sequel([rows, depth]).filter(|_| by_panels && panels == 1);
        // Short strips use each line too briefly to wait for the second-level cache, so they share a panel in the first.
        let goes_down = by_panels || strip < STRIP && depth >= LEAST_SHARED_DEPTH;
        let (mut ragged, mut row, mut panel) = ([[0.0; VECTORS * MAX_LANES]; STRIP], 0, 0);
        while row < rows && panel < panels {
            let (column, target) = (panel * width, (self.sums.address([row, panel * width]), self.sums.steps()[0]));
            let sizes = [1 << strip.min(rows - row).ilog2(), width.min(columns - column)];
            let count = match goes_down {
                _ if !sizes[1].is_multiple_of(lanes) => 1,
                true => (rows - row) / sizes[0],
                false => (columns - column) / sizes[1],
            };
            // After the last panel come the first one's next terms.
            let next = values.wrapping_add(if panel + 1 < panels { (panel + 1) * step } else { depth * width });
            let ahead = (next.cast::<u8>().wrapping_add(row / strip * depth * ahead_step), ahead_step);
            let ahead = sequel.map_or(ahead, |left| (left.wrapping_add(row * depth).cast(), strip * size_of::<f32>()));
            let (lines, streams) = (values.wrapping_add(panel * step), self.finish.streams);
            let tile = Tile { count, goes_down, row, column, target, streams, lines, ahead };
            // SAFETY: the tiles' rows and columns exist, and the assertion above covers every panel's lines.
            unsafe { self.any_tile(simd, tile, sizes, &mut ragged) };
            (row, panel) = match goes_down {
                true if row + count * sizes[0] == rows => (0, panel + 1),
                true => (row + count * sizes[0], panel),
                false if panel + count == panels => (row + sizes[0], 0),
                false => (row, panel + count),
            };
        }
    }

    /// Computes tiles whose rows are a power of two. One that ends within a vector comes alone, and is summed in `ragged`.
    ///
    /// # Safety
    /// The tile's rows and columns exist, and its lines can be read in whole vectors.
    #[inline(always)]
    unsafe fn any_tile<S: Simd>(
        &self,
        simd: S,
        mut tile: Tile,
        [rows, columns]: [usize; 2],
        ragged: &mut [[f32; VECTORS * MAX_LANES]; STRIP],
    ) {
        let (is_ragged, (target, pitch)) = (!columns.is_multiple_of(S::f32s::LEN), tile.target);
        // SAFETY: these are some of the sums, which the caller of `multiply` lent exclusively.
        let slots = |row: usize| unsafe { std::slice::from_raw_parts_mut(target.add(row * pitch), columns) };
        if is_ragged {
            for row in 0..if let Start::Sums = self.start { rows } else { 0 } {
                copy_row::<S, f32, f32>(simd, slots(row), &mut ragged[row][..columns]);
            }
            (tile.target, tile.streams) = ((ragged.as_mut_ptr().cast(), VECTORS * MAX_LANES), false);
        }
        let vectors = columns.div_ceil(S::f32s::LEN);
        // SAFETY: the caller's promise, and the target now has whole vectors.
        unsafe {
            match rows {
                STRIP if const { strip_rows::<S>() == STRIP } => self.tile_of_rows::<S, STRIP>(simd, tile, vectors),
                4 if const { strip_rows::<S>() >= 4 } => self.tile_of_rows::<S, 4>(simd, tile, vectors),
                2 => self.tile_of_rows::<S, 2>(simd, tile, vectors),
                _ => self.tile_of_rows::<S, 1>(simd, tile, vectors),
            }
        }
        for row in 0..if is_ragged { rows } else { 0 } {
            copy_row::<S, f32, f32>(simd, &ragged[row][..columns], slots(row));
        }
    }

    /// # Safety
    /// As for [`Self::tile`], for each of the tiles, which have this many vectors.
    #[inline(always)]
    unsafe fn tile_of_rows<S: Simd, const ROWS: usize>(&self, simd: S, tile: Tile, vectors: usize) {
        // Each shape is a function of its own, so that its loop has all registers to itself.
        #[inline(never)]
        unsafe fn apart<S: Simd, const ROWS: usize, const WIDTH: usize, const LISTED: bool>(
            simd: S,
            factors: &Factors<'_>,
            tile: &Tile,
        ) {
            simd.vectorize(
                #[inline(always)]
                || {
                    let (mut tile, width) = (*tile, WIDTH * S::f32s::LEN);
                    let [rows, columns] = if tile.goes_down { [ROWS, 0] } else { [0, width] };
                    for _ in 0..tile.count {
                        factors.fetcher.step();
                        // SAFETY: the caller's promise.
                        unsafe { factors.tile::<S, ROWS, WIDTH, LISTED>(simd, tile) };
                        (tile.row, tile.column) = (tile.row + rows, tile.column + columns);
                        tile.target.0 = tile.target.0.wrapping_add(rows * tile.target.1 + columns);
                        tile.lines = tile.lines.wrapping_add(columns);
                        tile.ahead.0 = tile.ahead.0.wrapping_add(factors.right.starts.len() * tile.ahead.1);
                    }
                },
            )
        }
        // SAFETY: the caller's promise.
        unsafe {
            match (vectors, self.left) {
                (1, Factor::Block(_)) => apart::<S, ROWS, 1, false>(simd, self, &tile),
                (2, Factor::Block(_)) => apart::<S, ROWS, 2, false>(simd, self, &tile),
                (_, Factor::Block(_)) => apart::<S, ROWS, VECTORS, false>(simd, self, &tile),
                (1, Factor::Listed { .. }) => apart::<S, ROWS, 1, true>(simd, self, &tile),
                (2, Factor::Listed { .. }) => apart::<S, ROWS, 2, true>(simd, self, &tile),
                (_, Factor::Listed { .. }) => apart::<S, ROWS, VECTORS, true>(simd, self, &tile),
            }
        }
    }

    /// # Safety
    /// The tile's rows exist. Its lines can be read, and its target written, for `WIDTH` vectors. If it streams, they
    /// are aligned and as [`Finish::streams`] says. `LISTED` says which kind the left factor is.
    #[inline(always)]
    unsafe fn tile<S: Simd, const ROWS: usize, const WIDTH: usize, const LISTED: bool>(&self, simd: S, tile: Tile) {
        let (lanes, zero, (target, pitch)) = (S::f32s::LEN, S::f32s::splat(simd, 0.0), tile.target);
        let (cache_lines, mut sums) = ((WIDTH * lanes).div_ceil(MAX_LANES), [[zero; WIDTH]; ROWS]);
        if !tile.streams {
            for row in 0..ROWS {
                for line in 1..=cache_lines {
                    prefetch(target.wrapping_add(row * pitch + line * MAX_LANES - 1));
                }
            }
        }
        if let Start::RowBias(bias) = self.start {
            let bias = &bias[tile.row..][..ROWS];
            for row in 0..ROWS {
                sums[row] = [S::f32s::splat(simd, bias[row]); WIDTH];
            }
        } else if let Start::ColumnBias(bias) = self.start {
            let bias = &bias[tile.column..][..WIDTH * lanes];
            for vector in 0..WIDTH {
                sums[0][vector] = S::f32s::from_slice(simd, &bias[vector * lanes..][..lanes]);
            }
            sums = [sums[0]; ROWS];
        }

        let (lefts, terms): ([*const f32; ROWS], &[u32]) = match self.left {
            Factor::Listed { values, rows, terms } if LISTED => {
                let rows = &rows[tile.row..][..ROWS];
                (
                    std::array::from_fn(|row| values.as_ptr().wrapping_add(rows[row] as usize)),
                    &terms[..self.right.starts.len()],
                )
            }
            Factor::Block(block) if !LISTED => {
                let (first, pitch) = (block.address::<f32>([tile.row, 0]).cast_const(), block.steps()[0]);
                (std::array::from_fn(|row| first.wrapping_add(row * pitch)), &[])
            }
            _ => unreachable!("the caller says which kind it is"),
        };
        for (term, &start) in self.right.starts.iter().enumerate() {
            // SAFETY: the caller's promise.
            let line = unsafe { std::slice::from_raw_parts(tile.lines.add(start as usize), WIDTH * lanes) };
            if ROWS < strip_rows::<S>() {
                // So few rows wait for memory, and have the time to ask for all of what they read next.
                for at in 0..cache_lines {
                    prefetch(line.as_ptr().wrapping_byte_add(AHEAD_BYTES + at * LINE_BYTES));
                }
            } else {
                prefetch(tile.ahead.0.wrapping_add(term * tile.ahead.1));
            }
            let mut vectors = [zero; WIDTH];
            for vector in 0..WIDTH {
                vectors[vector] = S::f32s::from_slice(simd, &line[vector * lanes..][..lanes]);
            }
            let offset = if LISTED { terms[term] as usize } else { term };
            for row in 0..ROWS {
                // SAFETY: `multiply` checked that the left factor has each term for each row of the sums.
                let factor = S::f32s::splat(simd, unsafe { *lefts[row].add(offset) });
                for vector in 0..WIDTH {
                    sums[row][vector] = vectors[vector].mul_add(factor, sums[row][vector]);
                }
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.write(simd, sums, tile) };
    }

    /// # Safety
    /// As for [`Self::tile`].
    #[inline(always)]
    unsafe fn write<S: Simd, const ROWS: usize, const WIDTH: usize>(
        &self,
        simd: S,
        mut sums: [[S::f32s; WIDTH]; ROWS],
        tile: Tile,
    ) {
        let (lanes, (target, pitch)) = (S::f32s::LEN, tile.target);
        // SAFETY: the caller's promise. Each use ends before the next begins.
        let slots = |row: usize, vector: usize| unsafe {
            std::slice::from_raw_parts_mut(target.add(row * pitch + vector * lanes), lanes)
        };
        if let Start::Sums = self.start {
            for row in 0..ROWS {
                for vector in 0..WIDTH {
                    sums[row][vector] += S::f32s::from_slice(simd, slots(row, vector));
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
                if lanes == MAX_LANES && tile.streams {
                    // SAFETY: the caller's promise.
                    unsafe {
                        stream(simd, sums[row][vector].to_bytes().as_slice(), slots(row, vector).as_mut_ptr().cast())
                    };
                } else {
                    sums[row][vector].store_slice(slots(row, vector));
                }
            }
        }
    }
}
