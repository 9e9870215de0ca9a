//! The kernel for the gradient of depthwise weights: each lane sums products of its own channel.

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{load, store};
use purlin_gemm_cpu::BlockMut;

/// The taps that are summed at once: a 3x3 filter, and enough to hide the latency of two multiply-add units.
const TAPS: usize = 9;

/// Pixels of channels, where each tap looks in a window, and where each window starts.
type Seen<'a> = (&'a [f32], &'a [u32], &'a [u32]);

/// Adds to each tap's f32 row of `sums` what it sees in each window, times that window's row of `y`.
///
/// `y` comes with the pitch of its rows. Both factors can be read in whole vectors.
pub(super) fn add_products(level: Level, x: Seen<'_>, y: (&[f32], usize), sums: BlockMut<'_>) {
    dispatch!(level, simd => add_with(simd, x, y, sums));
}

#[inline(always)]
fn add_with<S: Simd>(simd: S, (x, taps, windows): Seen<'_>, (y, pitch): (&[f32], usize), mut sums: BlockMut<'_>) {
    let (lanes, channels) = (S::f32s::LEN, sums.sizes()[1]);
    let farthest = |offsets: &[u32]| offsets.iter().max().map(|&offset| offset as usize);
    let Some((last_tap, last_window)) = farthest(taps).zip(farthest(windows)) else { return };
    assert!(last_tap + last_window + channels.next_multiple_of(lanes) <= x.len());
    for channel in (0..channels).step_by(lanes) {
        for (turn, taps) in taps.chunks(TAPS).enumerate() {
            // A short turn repeats its last tap, and drops those sums.
            let cells: [_; TAPS] =
                std::array::from_fn(|tap| x[taps[tap.min(taps.len() - 1)] as usize + channel..].as_ptr());
            let mut totals = [S::f32s::splat(simd, 0.0); TAPS];
            for (&window, row) in windows.iter().zip(y.chunks_exact(pitch)) {
                let factor = S::f32s::from_slice(simd, &row[channel..channel + lanes]);
                for tap in 0..TAPS {
                    // SAFETY: the assertion covers the last vector of any tap in any window.
                    let seen = unsafe { std::slice::from_raw_parts(cells[tap].add(window as usize), lanes) };
                    totals[tap] = S::f32s::from_slice(simd, seen).mul_add(factor, totals[tap]);
                }
            }
            for (tap, total) in totals.into_iter().enumerate().take(taps.len()) {
                let slots = &mut sums.row::<f32>(turn * TAPS + tap)[channel..];
                store(simd, load(simd, slots) + total, slots);
            }
        }
    }
}
