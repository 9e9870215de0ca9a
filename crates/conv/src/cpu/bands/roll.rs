//! The kernel for the usual depthwise filters. It reads a plane where it lies, with the whole filter in registers.
//!
//! A vector of columns goes down the plane. Each row is loaded once, and added to all the sums whose windows hold it.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use std::ops::Range;

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, prefetch, store};
use purlin_gemm_cpu::Ramp;

use crate::axis::Axis;

const LINE_BYTES: usize = 64;

/// A square filter that this kernel has code for, and its stride.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    side: usize,
    stride: usize,
}

impl Window {
    pub(super) fn of(rows: &Axis, columns: &Axis) -> Option<Self> {
        let window = Self { side: rows.filter, stride: rows.stride };
        let is_square = (columns.filter, columns.stride) == (window.side, window.stride);
        let is_known = matches!((window.side, window.stride), (3 | 5, 1 | 2));
        (is_square && is_known && rows.dilation == 1 && columns.dilation == 1).then_some(window)
    }

    /// How many cells of a row, padding included, are loaded for this many sums.
    pub(super) fn loaded(self, columns: usize) -> usize {
        columns.max(MAX_LANES) * self.stride + self.side - 1
    }
}

/// What a band's windows see. Rows and columns count from the first window's corner.
#[derive(Debug, Clone)]
pub(super) struct Plane<'a> {
    /// From column 0 of the first row that is inside. The cells that stand for padding are loaded, and may be anything.
    pub(super) cells: &'a [f32],
    pub(super) pitch: usize,
    /// The rows and columns that are not padding.
    pub(super) inside: [Range<usize>; 2],
    /// Where the next band's input and output start, which are fetched meanwhile.
    pub(super) ahead: [*const u8; 2],
}

/// A filter's weights in rows, its bias, and what is done to finished sums.
pub(super) type Filter<'a> = (&'a [f32], f32, Option<Ramp>);

/// Rows without gaps, and their count and length, neither of which is zero.
pub(super) type Sums<'a> = (&'a mut [f32], [usize; 2]);

pub(super) fn roll(level: Level, window: Window, plane: &Plane<'_>, filter: Filter<'_>, sums: Sums<'_>) {
    let [lines, columns] = sums.1;
    assert!(lines * columns <= sums.0.len());
    if let Some(last) = plane.inside[0].len().checked_sub(1) {
        assert!(last * plane.pitch + window.loaded(columns) <= plane.cells.len());
    }
    // SAFETY: the assertions cover the sums, and every row that is inside.
    unsafe {
        match (window.side, window.stride) {
            (3, 1) => dispatch!(level, simd => roll_with::<_, 3, 1>(simd, plane, filter, sums)),
            (3, _) => dispatch!(level, simd => roll_with::<_, 3, 2>(simd, plane, filter, sums)),
            (_, 1) => dispatch!(level, simd => roll_with::<_, 5, 1>(simd, plane, filter, sums)),
            _ => dispatch!(level, simd => roll_with::<_, 5, 2>(simd, plane, filter, sums)),
        }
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
    // A sum is finished this many steps after its first.
    let lag = (SIDE - 1) / STRIDE;
    let (Plane { pitch, inside: [rows, inside], ahead: [mut input_ahead, mut output_ahead], .. }, width) =
        (plane.clone(), columns.min(lanes));
    for column in (0..columns.div_ceil(lanes)).map(|vector| (vector * lanes).min(columns - width)) {
        let places = S::i32s::from_fn(simd, |lane| (lane * STRIDE) as i32) + (column * STRIDE) as i32;
        let mut keeps = [S::i32s::splat(simd, 0); SIDE];
        for tap in 0..SIDE {
            let is_inside =
                (places + tap as i32).simd_ge(inside.start as i32) & (places + tap as i32).simd_lt(inside.end as i32);
            keeps[tap] = is_inside.select(!keeps[tap], keeps[tap]);
        }
        let (mut cells, mut slots) =
            (plane.cells.as_ptr().wrapping_add(column * STRIDE), sums.as_mut_ptr().wrapping_add(column));
        let mut totals = [bias; SIDE];
        for step in 0..lines + lag {
            for phase in 0..STRIDE {
                let mut seen = [zero; SIDE];
                if (step * STRIDE + phase).wrapping_sub(rows.start) < rows.end - rows.start {
                    for tap in 0..SIDE {
                        // SAFETY: the caller's promise, since the vector's last sum exists or is among the first 16.
                        let vector = unsafe { load_every::<S, STRIDE>(simd, cells, tap) };
                        seen[tap] = (vector.bitcast::<S::i32s>() & keeps[tap]).bitcast();
                    }
                    cells = cells.wrapping_add(pitch);
                }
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

            let bytes = lanes * size_of::<f32>();
            for line in 0..(STRIDE * STRIDE * bytes).div_ceil(LINE_BYTES) {
                prefetch(input_ahead.wrapping_add(line * LINE_BYTES));
            }
            prefetch(output_ahead);
            (input_ahead, output_ahead) =
                (input_ahead.wrapping_add(STRIDE * STRIDE * bytes), output_ahead.wrapping_add(bytes));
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
