//! The kernel for the usual depthwise filters. It reads a plane where it lies, with the whole filter in registers.
//!
//! A vector of columns goes down the plane. Each row is loaded once, and added to all the sums whose windows hold it.
//! For the filter's gradient, the weights and the sums change places.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::ops::Range;

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, prefetch, store};
use purlin_gemm_cpu::{Block, BlockMut, Ramp};

use crate::axis::Axis;

const LINE_BYTES: usize = 64;

/// A square filter that this kernel has code for, and its stride.
#[derive(Debug, Clone, Copy)]
pub(in crate::cpu) struct Window {
    side: usize,
    stride: usize,
}

impl Window {
    pub(in crate::cpu) fn of(rows: &Axis, columns: &Axis) -> Option<Self> {
        let window = Self { side: rows.filter, stride: rows.stride };
        let is_square = (columns.filter, columns.stride) == (window.side, window.stride);
        let is_known = matches!((window.side, window.stride), (3 | 5, 1 | 2));
        (is_square && is_known && rows.dilation == 1 && columns.dilation == 1).then_some(window)
    }

    /// How many cells of a row, padding included, are loaded for this many sums.
    pub(in crate::cpu) fn loaded(self, columns: usize) -> usize {
        columns.max(MAX_LANES) * self.stride + self.side - 1
    }
}

/// What a band's windows see. Rows and columns count from the first window's corner.
#[derive(Debug, Clone)]
pub(in crate::cpu) struct Plane<'a> {
    /// From column 0 of the first row that is inside. The cells that stand for padding are loaded, and may be anything.
    pub(in crate::cpu) cells: &'a [f32],
    pub(in crate::cpu) pitch: usize,
    /// The rows and columns that are not padding.
    pub(in crate::cpu) inside: [Range<usize>; 2],
    /// Where the next band's x and y start, which are fetched meanwhile.
    pub(in crate::cpu) ahead: [*const u8; 2],
}

/// A filter's weights in rows, its bias, and what is done to finished sums.
pub(in crate::cpu) type Filter<'a> = (&'a [f32], f32, Option<Ramp>);

/// Rows without gaps, and their count and length, neither of which is zero.
pub(in crate::cpu) type Sums<'a> = (&'a mut [f32], [usize; 2]);

/// Calls a kernel for a window, after checking that each row of the plane that is inside has the cells that it loads.
macro_rules! for_window {
    ($level:ident, $window:ident, $columns:ident, $kernel:ident($plane:ident, $($argument:ident),*)) => {{
        if let Some(last) = $plane.inside[0].len().checked_sub(1) {
            assert!(last * $plane.pitch + $window.loaded($columns) <= $plane.cells.len());
        }
        match ($window.side, $window.stride) {
            (3, 1) => dispatch!($level, simd => $kernel::<_, 3, 1>(simd, $plane, $($argument),*)),
            (3, _) => dispatch!($level, simd => $kernel::<_, 3, 2>(simd, $plane, $($argument),*)),
            (_, 1) => dispatch!($level, simd => $kernel::<_, 5, 1>(simd, $plane, $($argument),*)),
            _ => dispatch!($level, simd => $kernel::<_, 5, 2>(simd, $plane, $($argument),*)),
        }
    }};
}

pub(in crate::cpu) fn roll(level: Level, window: Window, plane: &Plane<'_>, filter: Filter<'_>, sums: Sums<'_>) {
    let [lines, columns] = sums.1;
    assert!(lines * columns <= sums.0.len());
    // SAFETY: that assertion covers the sums, and the macro's the plane.
    unsafe { for_window!(level, window, columns, roll_with(plane, filter, sums)) }
}

/// Adds to each tap's row of `sums` what it sees in all windows, times their values in the f32 rows of `y`.
pub(in crate::cpu) fn roll_gradient(level: Level, window: Window, plane: &Plane<'_>, y: Block<'_>, sums: BlockMut<'_>) {
    let columns = y.sizes()[1];
    // SAFETY: the macro's assertion covers the plane.
    unsafe { for_window!(level, window, columns, roll_gradient_with(plane, y, sums)) }
}

/// A vector of windows on its way down a plane.
struct Descent<S: Simd, const SIDE: usize, const STRIDE: usize> {
    simd: S,
    /// The next row that is inside.
    cells: *const f32,
    pitch: usize,
    rows: Range<usize>,
    /// For each tap across, all bits of the lanes that are not padding.
    keeps: [S::i32s; SIDE],
}

impl<S: Simd, const SIDE: usize, const STRIDE: usize> Descent<S, SIDE, STRIDE> {
    /// A window ends this many steps after its first.
    const LAG: usize = (SIDE - 1) / STRIDE;

    /// From window `column` on. Lanes whose bits are not in `kept` see only zeros.
    #[inline(always)]
    fn new(simd: S, plane: &Plane<'_>, column: usize, kept: S::i32s) -> Self {
        let [rows, inside] = plane.inside.clone();
        let places = S::i32s::from_fn(simd, |lane| (lane * STRIDE) as i32) + (column * STRIDE) as i32;
        let mut keeps = [S::i32s::splat(simd, 0); SIDE];
        for tap in 0..SIDE {
            let is_inside =
                (places + tap as i32).simd_ge(inside.start as i32) & (places + tap as i32).simd_lt(inside.end as i32);
            keeps[tap] = is_inside.select(kept, keeps[tap]);
        }
        Self { simd, cells: plane.cells.as_ptr().wrapping_add(column * STRIDE), pitch: plane.pitch, rows, keeps }
    }

    /// What each tap across sees in `row`.
    ///
    /// # Safety
    /// Rows come in order from 0. The vector's last window exists or is among the first 16, and each row that is inside
    /// has the cells that [`Window::loaded`] says.
    #[inline(always)]
    unsafe fn see(&mut self, row: usize) -> [S::f32s; SIDE] {
        let mut seen = [S::f32s::splat(self.simd, 0.0); SIDE];
        if row.wrapping_sub(self.rows.start) < self.rows.end - self.rows.start {
            for tap in 0..SIDE {
                // SAFETY: the caller's promise.
                let vector = unsafe { load_every::<S, STRIDE>(self.simd, self.cells, tap) };
                seen[tap] = (vector.bitcast::<S::i32s>() & self.keeps[tap]).bitcast();
            }
            self.cells = self.cells.wrapping_add(self.pitch);
        }
        seen
    }

    /// Fetches as much of the next band as one step takes of this one.
    #[inline(always)]
    fn fetch([x, y]: &mut [*const u8; 2]) {
        let bytes = S::f32s::LEN * size_of::<f32>();
        for line in 0..(STRIDE * STRIDE * bytes).div_ceil(LINE_BYTES) {
            prefetch(x.wrapping_add(line * LINE_BYTES));
        }
        prefetch(*y);
        (*x, *y) = (x.wrapping_add(STRIDE * STRIDE * bytes), y.wrapping_add(bytes));
    }
}

/// # Safety
/// The sums are all there. Each row that is inside has the cells that [`Window::loaded`] says.
#[inline(always)]
unsafe fn roll_with<S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    plane: &Plane<'_>,
    (weights, bias, ramp): Filter<'_>,
    (sums, [lines, columns]): Sums<'_>,
) {
    let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
    let (weights, bias) = (&weights[..SIDE * SIDE], S::f32s::splat(simd, bias));
    let mut factors = [[zero; SIDE]; SIDE];
    for row in 0..SIDE {
        for tap in 0..SIDE {
            factors[row][tap] = S::f32s::splat(simd, weights[row * SIDE + tap]);
        }
    }
    let (lag, mut ahead, width) = (Descent::<S, SIDE, STRIDE>::LAG, plane.ahead, columns.min(lanes));
    for column in (0..columns.div_ceil(lanes)).map(|vector| (vector * lanes).min(columns - width)) {
        let mut descent = Descent::<S, SIDE, STRIDE>::new(simd, plane, column, S::i32s::splat(simd, -1));
        let (mut slots, mut totals) = (sums.as_mut_ptr().wrapping_add(column), [bias; SIDE]);
        for step in 0..lines + lag {
            for phase in 0..STRIDE {
                // SAFETY: the caller's promise, and the last vector was moved back.
                let seen = unsafe { descent.see(step * STRIDE + phase) };
                for tap in 0..SIDE {
                    for age in 0..(SIDE - phase).div_ceil(STRIDE) {
                        totals[age] = seen[tap].mul_add(factors[age * STRIDE + phase][tap], totals[age]);
                    }
                }
            }
            if step >= lag {
                let total = if let Some(ramp) = ramp { ramp.apply(simd, totals[lag]) } else { totals[lag] };
                // SAFETY: the vector ends within its row of the sums.
                store::<S, f32>(simd, total, unsafe { std::slice::from_raw_parts_mut(slots, width) });
                slots = slots.wrapping_add(columns);
            }
            for age in (0..lag).rev() {
                totals[age + 1] = totals[age];
            }
            totals[0] = bias;
            Descent::<S, SIDE, STRIDE>::fetch(&mut ahead);
        }
    }
}

/// # Safety
/// Each row that is inside has the cells that [`Window::loaded`] says.
#[inline(always)]
unsafe fn roll_gradient_with<S: Simd, const SIDE: usize, const STRIDE: usize>(
    simd: S,
    plane: &Plane<'_>,
    y: Block<'_>,
    mut sums: BlockMut<'_>,
) {
    let (lanes, zero, [lines, columns]) = (S::f32s::LEN, S::f32s::splat(simd, 0.0), y.sizes());
    let (lag, mut ahead, mut totals) = (Descent::<S, SIDE, STRIDE>::LAG, plane.ahead, [[zero; SIDE]; SIDE]);
    for first in (0..columns).step_by(lanes) {
        // Both factors are zero where the last vector overlaps the one before, or has no window: either may be infinite.
        let column = first.min(columns.saturating_sub(lanes));
        let places = S::i32s::from_fn(simd, |lane| lane as i32) + column as i32;
        let is_new = places.simd_ge(first as i32) & places.simd_lt(columns as i32);
        let kept = is_new.select(S::i32s::splat(simd, -1), S::i32s::splat(simd, 0));
        let (mut descent, mut factors) = (Descent::<S, SIDE, STRIDE>::new(simd, plane, column, kept), [zero; SIDE]);
        for step in 0..lines + lag {
            for age in (0..lag).rev() {
                factors[age + 1] = factors[age];
            }
            if step < lines {
                factors[0] = (load(simd, &y.row::<f32>(step)[column..]).bitcast::<S::i32s>() & kept).bitcast();
            }
            for phase in 0..STRIDE {
                // SAFETY: the caller's promise, and the last vector was moved back.
                let seen = unsafe { descent.see(step * STRIDE + phase) };
                for age in 0..(SIDE - phase).div_ceil(STRIDE) {
                    if step.wrapping_sub(age) < lines {
                        let totals = &mut totals[age * STRIDE + phase];
                        for tap in 0..SIDE {
                            totals[tap] = seen[tap].mul_add(factors[age], totals[tap]);
                        }
                    }
                }
            }
            Descent::<S, SIDE, STRIDE>::fetch(&mut ahead);
        }
    }
    for row in 0..SIDE {
        for tap in 0..SIDE {
            sums.row::<f32>(row * SIDE + tap)[0] += totals[row][tap].reduce_sum();
        }
    }
}

/// Every cell from `first` on, or every second.
///
/// # Safety
/// `STRIDE` vectors can be read from the multiple of `STRIDE` at or before `first`.
#[inline(always)]
unsafe fn load_every<S: Simd, const STRIDE: usize>(simd: S, row: *const f32, first: usize) -> S::f32s {
    let lanes = S::f32s::LEN;
    // SAFETY: the caller's promise.
    let cells = unsafe { std::slice::from_raw_parts(row.add(first / STRIDE * STRIDE), STRIDE * lanes) };
    let (front, back) =
        (S::f32s::from_slice(simd, &cells[..lanes]), S::f32s::from_slice(simd, &cells[(STRIDE - 1) * lanes..]));
    match (STRIDE, first % STRIDE) {
        (1, _) => front,
        (_, 0) => front.unzip_low(back),
        _ => front.unzip_high(back),
    }
}
