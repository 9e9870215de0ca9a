//! Sums one factor for a band of rows, in tiles that stay in registers. A cell's taps come in the same order in any tile.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::slice;

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::prefetch;

use crate::cpu::kernel::{Vector, Vectors, load};
use crate::cpu::{LINE_BYTES, Real};

/// The rows of a tile.
pub(super) const BAND: usize = 4;

/// Up to a band of rows to write, of at least a cache line each.
pub(super) struct Target<'a, T> {
    rows: [*mut T; BAND],
    count: usize,
    len: usize,
    /// Rows of that length that are fetched meanwhile. They need not be valid.
    pub(super) ahead: [*const T; BAND],
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> Target<'a, T> {
    /// What lies `next` cells after each row is fetched.
    ///
    /// # Safety
    /// The rows have `len` cells, which nothing else touches while the target lives.
    #[inline(always)]
    pub(super) unsafe fn new(starts: impl Iterator<Item = *mut T>, len: usize, next: usize) -> Self {
        let (mut rows, mut count) = ([std::ptr::null_mut(); BAND], 0);
        starts.for_each(|start| (rows[count], count) = (start, count + 1));
        assert!(len * size_of::<T>() >= LINE_BYTES);
        let ahead = std::array::from_fn(|row| rows[if row < count { row } else { 0 }].wrapping_add(next).cast_const());
        Self { rows, count, len, ahead, borrow: PhantomData }
    }

    #[inline(always)]
    pub(super) fn within(cells: &'a mut [T], starts: impl Iterator<Item = usize>, len: usize) -> Self {
        let (first, room) = (cells.as_mut_ptr(), cells.len());
        let starts = starts.inspect(|start| assert!(start + len <= room)).map(|start| first.wrapping_add(start));
        // SAFETY: the rows lie in `cells`, which the target borrows.
        unsafe { Self::new(starts, len, 0) }
    }
}

/// Taps from row to row, or from plane to plane. A line is loaded once for all rows of a tile that see it.
#[derive(Debug)]
pub(super) struct Across<T> {
    /// The weights between zeros, each run with its place in the window.
    runs: Vec<(usize, Vec<T>)>,
    window_len: usize,
}

impl<T: Real> Across<T> {
    pub(super) fn new(factor: &[(isize, f64)], reach: usize) -> Self {
        let run = |taps: &[(isize, f64)]| {
            (reach.wrapping_add_signed(taps[0].0), taps.iter().map(|tap| T::from_f64(tap.1)).collect())
        };
        Self { runs: factor.chunk_by(|a, b| a.0 + 1 == b.0).map(run).collect(), window_len: 2 * reach + 1 }
    }

    /// `table` has the start in `ring` of each line under the band's windows.
    pub(super) fn sum(&self, level: Level, ring: &[T], table: &[usize], target: &Target<T>) {
        let table = &table[..self.window_len + BAND - 1];
        dispatch!(level, simd => {
            assert!(table.iter().fold(0, |last, &start| start.max(last)) + target.len <= ring.len());
            // SAFETY: each line has the target's length.
            unsafe { sum_tiles(simd, &Lines { taps: self, ring: ring.as_ptr(), table }, target) }
        });
    }
}

/// Taps along a row. Their loads straddle cache lines, so two that lie a line apart share theirs.
#[derive(Debug)]
pub(super) struct Along<T> {
    /// Each with its place in the window.
    pairs: Vec<(usize, [T; 2])>,
    singles: Vec<(usize, T)>,
    window_len: usize,
}

impl<T: Real> Along<T> {
    /// Unless it `may_pair` them, it sums the taps in ascending order, as [`Across`] does.
    pub(super) fn new(factor: &[(isize, f64)], reach: usize, may_pair: bool) -> Self {
        let mut left: BTreeMap<usize, T> =
            factor.iter().map(|&(offset, weight)| (reach.wrapping_add_signed(offset), T::from_f64(weight))).collect();
        let (mut pairs, mut singles) = (Vec::new(), Vec::new());
        while let Some((place, weight)) = left.pop_first() {
            match may_pair.then(|| left.remove(&(place + LINE_BYTES / size_of::<T>()))).flatten() {
                Some(second) => pairs.push((place, [weight, second])),
                None => singles.push((place, weight)),
            }
        }
        Self { pairs, singles, window_len: 2 * reach + 1 }
    }

    /// `padded` has a band of rows with their halos, `pitch` apart.
    pub(super) fn sum(&self, level: Level, padded: &[T], pitch: usize, target: &Target<T>) {
        assert!((BAND - 1) * pitch + target.len + self.window_len - 1 <= padded.len());
        // SAFETY: each row has the target's length and the halo.
        dispatch!(level, simd => unsafe { sum_tiles(simd, &Rows { taps: self, first: padded.as_ptr(), pitch }, target) });
    }
}

/// A factor with the cells that it reads.
trait Terms<T: Real> {
    /// # Safety
    /// The cells can be read under the windows of the tile at column `x`.
    unsafe fn add_to<S: Simd, const WIDTH: usize>(&self, simd: S, x: usize, sums: &mut Vectors<S, T, BAND, WIDTH>);
}

struct Lines<'a, T> {
    taps: &'a Across<T>,
    ring: *const T,
    table: &'a [usize],
}

impl<T: Real> Terms<T> for Lines<'_, T> {
    #[inline(always)]
    unsafe fn add_to<S: Simd, const WIDTH: usize>(&self, simd: S, x: usize, sums: &mut Vectors<S, T, BAND, WIDTH>) {
        // Adds the line at `start` to these rows, each with its weight.
        macro_rules! add {
            ($start:expr, $($row:literal => $weight:expr),*) => {
                for vector in 0..WIDTH {
                    // SAFETY: the caller's promise.
                    let cells = unsafe { load::<S, T>(simd, self.ring.add($start + x), (vector * Vector::<S, T>::LEN) as isize) };
                    $(sums[$row][vector] = cells.mul_add($weight, sums[$row][vector]);)*
                }
            };
        }
        for (place, weights) in &self.taps.runs {
            let lines = &self.table[*place..][..weights.len() + BAND - 1];
            let (Some(&[a, b, c]), Some(&[d, e, f])) = (weights.first_chunk(), weights.last_chunk()) else {
                for (lines, &weight) in lines.windows(BAND).zip(weights) {
                    add!(lines[0], 0 => weight);
                    add!(lines[1], 1 => weight);
                    add!(lines[2], 2 => weight);
                    add!(lines[3], 3 => weight);
                }
                continue;
            };
            add!(lines[0], 0 => a);
            add!(lines[1], 0 => b, 1 => a);
            add!(lines[2], 0 => c, 1 => b, 2 => a);
            for (&line, weights) in lines[3..].iter().zip(weights.windows(BAND)) {
                add!(line, 0 => weights[3], 1 => weights[2], 2 => weights[1], 3 => weights[0]);
            }
            let last = &lines[weights.len()..];
            add!(last[0], 1 => f, 2 => e, 3 => d);
            add!(last[1], 2 => f, 3 => e);
            add!(last[2], 3 => f);
        }
    }
}

struct Rows<'a, T> {
    taps: &'a Along<T>,
    first: *const T,
    pitch: usize,
}

impl<T: Real> Terms<T> for Rows<'_, T> {
    #[inline(always)]
    unsafe fn add_to<S: Simd, const WIDTH: usize>(&self, simd: S, x: usize, sums: &mut Vectors<S, T, BAND, WIDTH>) {
        macro_rules! add {
            ($row:expr, $place:expr, $weight:expr) => {
                for vector in 0..WIDTH {
                    let row = self.first.wrapping_add($row * self.pitch + x).wrapping_add($place);
                    // SAFETY: the caller's promise. The compiler loads each vector of a pair only once.
                    let cells = unsafe { load::<S, T>(simd, row, (vector * Vector::<S, T>::LEN) as isize) };
                    sums[$row][vector] = cells.mul_add($weight, sums[$row][vector]);
                }
            };
        }
        for &(place, [first, second]) in &self.taps.pairs {
            for row in 0..BAND {
                add!(row, place, first);
                add!(row, place + LINE_BYTES / size_of::<T>(), second);
            }
        }
        for &(place, weight) in &self.taps.singles {
            for row in 0..BAND {
                add!(row, place, weight);
            }
        }
    }
}

/// # Safety
/// The cells can be read under the windows of a band of the target's length.
#[inline(always)]
unsafe fn sum_tiles<S: Simd, T: Real>(simd: S, terms: &impl Terms<T>, target: &Target<T>) {
    let (lanes, mut x) = (Vector::<S, T>::LEN, 0);
    // SAFETY: the caller's promise, since each tile lies within the rows. The last may overlap the one before it.
    unsafe {
        // Only vectors of a whole cache line come with 32 registers.
        while lanes * size_of::<T>() == LINE_BYTES && x + 4 * lanes <= target.len {
            sum_tile::<S, T, 4>(simd, terms, x, target);
            x += 4 * lanes;
        }
        while x + lanes < target.len && target.len >= 2 * lanes {
            sum_tile::<S, T, 2>(simd, terms, x.min(target.len - 2 * lanes), target);
            x += 2 * lanes;
        }
        while x < target.len {
            sum_tile::<S, T, 1>(simd, terms, x.min(target.len - lanes), target);
            x += lanes;
        }
    }
}

/// # Safety
/// The tile at column `x` lies within the target's rows, and its cells can be read.
#[inline(always)]
unsafe fn sum_tile<S: Simd, T: Real, const WIDTH: usize>(simd: S, terms: &impl Terms<T>, x: usize, target: &Target<T>) {
    let (lanes, mut sums) = (Vector::<S, T>::LEN, [[Vector::<S, T>::splat(simd, T::default()); WIDTH]; BAND]);
    for row in 0..BAND {
        for at in (0..WIDTH * lanes).step_by(LINE_BYTES / size_of::<T>()) {
            prefetch(target.ahead[row].wrapping_add(x + at));
        }
    }
    // SAFETY: the caller's promise, and the target's.
    unsafe {
        terms.add_to(simd, x, &mut sums);
        for row in 0..BAND {
            for vector in 0..WIDTH {
                if row < target.count {
                    sums[row][vector]
                        .store_slice(slice::from_raw_parts_mut(target.rows[row].add(x + vector * lanes), lanes));
                }
            }
        }
    }
}
