//! The kernel that sums the even and the odd columns of some rows apart, and stores them side by side.
#![expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, prefetch, store};
use purlin_gemm_cpu::{BlockMut, Ramp};

/// How far ahead the sums' cache lines are fetched.
const AHEAD_LEN: usize = 1024;
/// The rows of one phase that are summed at once.
pub(super) const LINES: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(super) struct Tap {
    /// Its number in the filter.
    pub(super) number: usize,
    /// Where it looks for the first sum of its phase.
    pub(super) offset: usize,
}

/// Padded input. It can be read for whole vectors of each phase, and for whole multiples of [`LINES`].
#[derive(Debug)]
pub(super) struct Planes<'a> {
    pub(super) cells: &'a [f32],
    pub(super) pitch: usize,
    /// For each phase of the rows, the taps of the even and of the odd columns.
    pub(super) taps: &'a [[Vec<Tap>; 2]],
    pub(super) weights: &'a [f32],
    pub(super) bias: f32,
    /// Where input of a later task starts, which is fetched meanwhile.
    pub(super) ahead: *const u8,
}

/// Fills the f32 rows of `sums`, which is not empty.
pub(super) fn zip(level: Level, planes: &Planes<'_>, ramp: Option<Ramp>, sums: BlockMut<'_>) {
    dispatch!(level, simd => zip_with(simd, planes, ramp, sums));
}

#[inline(always)]
fn zip_with<S: Simd>(simd: S, planes: &Planes<'_>, ramp: Option<Ramp>, mut sums: BlockMut<'_>) {
    let (lanes, [rows, columns]) = (S::f32s::LEN, sums.sizes());
    let &Planes { cells, pitch, taps, weights, bias, mut ahead } = planes;
    let (mut top, mut first) = (0, 0);
    while top < rows {
        for (phase, taps) in taps.iter().enumerate() {
            for pair in (0..columns.div_ceil(2)).step_by(lanes) {
                let mut totals = [[S::f32s::splat(simd, bias); LINES]; 2];
                for side in 0..2 {
                    for tap in &taps[side] {
                        let factor = S::f32s::splat(simd, weights[tap.number]);
                        let seen = &cells[first + pair + tap.offset..][..(LINES - 1) * pitch + lanes];
                        for line in 0..LINES {
                            // SAFETY: `seen` ends with the vector of the last line.
                            let seen = unsafe { seen.get_unchecked(line * pitch..line * pitch + lanes) };
                            totals[side][line] = S::f32s::from_slice(simd, seen).mul_add(factor, totals[side][line]);
                        }
                    }
                }
                for line in 0..LINES {
                    let row = top + line * planes.taps.len() + phase;
                    if row < rows {
                        let (mut front, mut back) = totals[0][line].interleave(totals[1][line]);
                        if let Some(ramp) = ramp {
                            (front, back) = (ramp.apply(simd, front), ramp.apply(simd, back));
                        }
                        let slots = &mut sums.row::<f32>(row)[2 * pair..];
                        prefetch(slots.as_ptr().wrapping_add(AHEAD_LEN));
                        prefetch(slots.as_ptr().wrapping_add(AHEAD_LEN + MAX_LANES));
                        prefetch(ahead);
                        ahead = ahead.wrapping_add(lanes * size_of::<f32>() / 2);
                        store(simd, front, slots);
                        if slots.len() > lanes {
                            store(simd, back, &mut slots[lanes..]);
                        }
                    }
                }
            }
        }
        (top, first) = (top + LINES * taps.len(), first + LINES * pitch);
    }
}
