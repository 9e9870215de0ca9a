//! The depthwise kernel. It keeps several lines of sums in registers, so that one load serves neighbouring taps.

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, prefetch, store};
use purlin_gemm_cpu::{BlockMut, Ramp};

/// The lines that are summed at once: enough to hide the latency of two multiply-add units.
pub(super) const LINES: usize = 8;
/// The most taps in a run.
pub(super) const RUN_TAPS: usize = 4;
const LINE_BYTES: usize = 64;

/// Taps of which each sees, for one line of sums, what the one before it sees for the next line.
#[derive(Debug, Clone, Copy)]
pub(super) struct TapRun {
    /// Where in the patch the first one looks for the first sum.
    pub(super) offset: usize,
    pub(super) len: usize,
    /// Their numbers in the filter.
    pub(super) taps: [usize; RUN_TAPS],
}

/// One filter for all lanes, or one for each.
#[derive(Debug, Clone, Copy)]
pub(super) enum Filters<'a> {
    Shared {
        weights: &'a [f32],
        bias: f32,
    },
    /// `weights` has a row for each tap, which can be read in whole vectors.
    PerLane {
        weights: &'a [f32],
        pitch: usize,
        bias: &'a [f32],
    },
}

/// Padded input. It can be read for whole vectors of sums, and for whole multiples of [`LINES`].
#[derive(Debug, Clone, Copy)]
pub(super) struct Patch<'a> {
    pub(super) values: &'a [f32],
    /// From what one line of sums sees to what the next sees.
    pub(super) step: usize,
    pub(super) runs: &'a [TapRun],
    /// Where the next patch's input starts, and its bytes, which are fetched meanwhile.
    pub(super) ahead: (*const u8, usize),
}

/// Fills the f32 rows of `sums`, which is not empty.
pub(super) fn slide(level: Level, patch: Patch<'_>, filters: Filters<'_>, ramp: Option<Ramp>, sums: BlockMut<'_>) {
    match filters {
        Filters::Shared { .. } => dispatch!(level, simd => slide_with::<_, true>(simd, patch, filters, ramp, sums)),
        Filters::PerLane { .. } => dispatch!(level, simd => slide_with::<_, false>(simd, patch, filters, ramp, sums)),
    }
}

/// [`slide`] for one row of sums, which is cut into lines of [`MAX_LANES`]. Each run has one tap.
pub(super) fn slide_along_row(
    level: Level,
    patch: Patch<'_>,
    filters: Filters<'_>,
    ramp: Option<Ramp>,
    mut sums: BlockMut<'_>,
) {
    let (row, patch) = (sums.row::<f32>(0), Patch { step: MAX_LANES, ..patch });
    let (lines, rest) = (row.len() / MAX_LANES, row.len() % MAX_LANES);
    for (first, sizes) in [(0, [lines, MAX_LANES]), (lines * MAX_LANES, [1, rest])] {
        if !sizes.contains(&0) {
            let sums = BlockMut::new(&mut row[first..], sizes, MAX_LANES);
            slide(level, Patch { values: &patch.values[first..], ..patch }, filters, ramp, sums);
        }
    }
}

#[inline(always)]
fn slide_with<S: Simd, const SHARED: bool>(
    simd: S,
    patch: Patch<'_>,
    filters: Filters<'_>,
    ramp: Option<Ramp>,
    mut sums: BlockMut<'_>,
) {
    let (lanes, [lines, columns]) = (S::f32s::LEN, sums.sizes());
    let (weights, pitch, bias) = match &filters {
        Filters::Shared { weights, bias } => (*weights, 1, std::slice::from_ref(bias)),
        Filters::PerLane { weights, pitch, bias } => (*weights, *pitch, *bias),
    };
    for run in patch.runs {
        let last_line = lines.next_multiple_of(LINES) + run.len - 2;
        assert!(
            run.len > 0 && run.offset + last_line * patch.step + columns.next_multiple_of(lanes) <= patch.values.len()
        );
    }
    let (mut ahead, tiles) = (patch.ahead.0, lines.div_ceil(LINES) * columns.div_ceil(lanes));
    let lines_ahead = patch.ahead.1.div_ceil(LINE_BYTES * tiles);
    for top in (0..lines).step_by(LINES) {
        let mut strip = sums.part([top..lines.min(top + LINES), 0..columns]);
        for column in (0..columns).step_by(lanes) {
            for _ in 0..lines_ahead {
                prefetch(ahead);
                ahead = ahead.wrapping_add(LINE_BYTES);
            }
            if column.is_multiple_of(MAX_LANES) {
                let (below, pitch) = (strip.as_block().address::<f32>([LINES, column]), strip.as_block().steps()[0]);
                (0..LINES).for_each(|line| prefetch(below.wrapping_add(pitch.wrapping_mul(line))));
            }
            // A last vector that overlaps the one before it is cheaper than a partial one.
            let column = column.min(columns.saturating_sub(lanes));
            let mut totals = [if SHARED { S::f32s::splat(simd, bias[0]) } else { load(simd, &bias[column..]) }; LINES];
            for run in patch.runs {
                let cells = patch.values.as_ptr().wrapping_add(run.offset + top * patch.step + column);
                let weights = if SHARED { weights } else { &weights[column..] };
                let (input, weights) = ((cells, patch.step), (weights, pitch));
                // SAFETY: the assertion above covers the run's last line and last vector.
                unsafe {
                    match run.len {
                        1 => add_run::<S, SHARED, 1>(simd, input, weights, run, &mut totals),
                        2 => add_run::<S, SHARED, 2>(simd, input, weights, run, &mut totals),
                        3 => add_run::<S, SHARED, 3>(simd, input, weights, run, &mut totals),
                        _ => add_run::<S, SHARED, RUN_TAPS>(simd, input, weights, run, &mut totals),
                    }
                }
            }
            if let Some(ramp) = ramp {
                for total in &mut totals {
                    *total = ramp.apply(simd, *total);
                }
            }
            if strip.sizes()[0] == LINES && column + lanes <= columns {
                for (line, total) in totals.into_iter().enumerate() {
                    total.store_slice(&mut strip.row(line)[column..][..lanes]);
                }
            } else {
                for (line, total) in totals.into_iter().enumerate() {
                    if line < strip.sizes()[0] {
                        store::<S, f32>(simd, total, &mut strip.row(line)[column..]);
                    }
                }
            }
        }
    }
}

/// # Safety
/// A vector can be read at `cells`, and at each of the next `LINES + TAPS - 2` steps.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]
unsafe fn add_run<S: Simd, const SHARED: bool, const TAPS: usize>(
    simd: S,
    (cells, step): (*const f32, usize),
    (weights, pitch): (&[f32], usize),
    run: &TapRun,
    totals: &mut [S::f32s; LINES],
) {
    let (lanes, mut factors) = (S::f32s::LEN, [S::f32s::splat(simd, 0.0); TAPS]);
    for tap in 0..TAPS {
        factors[tap] = if SHARED {
            S::f32s::splat(simd, weights[run.taps[tap]])
        } else {
            S::f32s::from_slice(simd, &weights[run.taps[tap] * pitch..][..lanes])
        };
    }
    for line in 0..LINES {
        for tap in 0..TAPS {
            // SAFETY: the caller's promise. The compiler loads each of these vectors only once.
            let seen =
                S::f32s::from_slice(simd, unsafe { std::slice::from_raw_parts(cells.add((line + tap) * step), lanes) });
            totals[line] = seen.mul_add(factors[tap], totals[line]);
        }
    }
}
