//! The depthwise kernel. It keeps several lines of sums in registers, so that one load serves neighbouring taps.

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, prefetch, store};
use purlin_gemm_cpu::{BlockMut, Ramp};

use super::groups::{Grouping, Picks};

/// The lines that are summed at once: enough to hide the latency of two multiply-add units.
pub(super) const LINES: usize = 8;
/// The most taps in a run.
pub(super) const RUN_TAPS: usize = 4;
/// The most sums in a tile along a row. That many values follow the last of the [`Rows`].
pub(super) const ROW_SLACK: usize = 2 * LINES * MAX_LANES;
const LINE_BYTES: usize = 64;

/// Taps of which each sees, for one line of sums, what the one before it sees for the next line.
#[derive(Debug, Clone, Copy)]
pub(super) struct TapRun {
    /// Where in the patch the first one looks for the first sum.
    pub(super) offset: usize,
    /// Which channel of its group they see.
    pub(super) channel: usize,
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
        grouping: Option<&'a Grouping>,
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
        Filters::Shared { .. } => {
            dispatch!(level, simd => slide_with::<_, true, false>(simd, patch, filters, ramp, sums))
        }
        Filters::PerLane { grouping: None, .. } => {
            dispatch!(level, simd => slide_with::<_, false, false>(simd, patch, filters, ramp, sums))
        }
        Filters::PerLane { .. } => {
            dispatch!(level, simd => slide_with::<_, false, true>(simd, patch, filters, ramp, sums))
        }
    }
}

#[inline(always)]
fn slide_with<S: Simd, const SHARED: bool, const GROUPED: bool>(
    simd: S,
    patch: Patch<'_>,
    filters: Filters<'_>,
    ramp: Option<Ramp>,
    mut sums: BlockMut<'_>,
) {
    let (lanes, [lines, columns]) = (S::f32s::LEN, sums.sizes());
    let (weights, pitch, bias, grouping) = match &filters {
        Filters::Shared { weights, bias } => (*weights, 1, std::slice::from_ref(bias), None),
        Filters::PerLane { weights, pitch, bias, grouping } => (*weights, *pitch, *bias, grouping.filter(|_| GROUPED)),
    };
    let [channels, features] = grouping.map_or([lanes; 2], Grouping::steps);
    let vectors = columns.div_ceil(features);
    for run in patch.runs {
        let last_line = lines.next_multiple_of(LINES) + run.len - 2;
        let end = run.offset + last_line * patch.step + (vectors - 1) * channels + lanes;
        assert!(run.len > 0 && end <= patch.values.len());
    }
    let (mut ahead, tiles) = (patch.ahead.0, lines.div_ceil(LINES) * vectors);
    let lines_ahead = patch.ahead.1.div_ceil(LINE_BYTES * tiles);
    for top in (0..lines).step_by(LINES) {
        let mut strip = sums.part([top..lines.min(top + LINES), 0..columns]);
        for vector in 0..vectors {
            let column = vector * features;
            for _ in 0..lines_ahead {
                prefetch(ahead);
                ahead = ahead.wrapping_add(LINE_BYTES);
            }
            if column.is_multiple_of(MAX_LANES) {
                let (below, pitch) = (strip.as_block().address::<f32>([LINES, column]), strip.as_block().steps()[0]);
                (0..LINES).for_each(|line| prefetch(below.wrapping_add(pitch.wrapping_mul(line))));
            }
            // A last vector that overlaps the one before it is cheaper than a partial one.
            // Groups cannot move, and what their spare lanes store is overwritten by the next vector.
            let column = if GROUPED { column } else { column.min(columns.saturating_sub(lanes)) };
            let seen = if GROUPED { vector * channels } else { column };
            let mut totals = [if SHARED { S::f32s::splat(simd, bias[0]) } else { load(simd, &bias[column..]) }; LINES];
            for run in patch.runs {
                let cells = patch.values.as_ptr().wrapping_add(run.offset + top * patch.step + seen);
                let weights = if SHARED { weights } else { &weights[column..] };
                let picks = grouping.map(|grouping| grouping.picks(simd, run.channel));
                let (input, weights) = ((cells, patch.step, picks), (weights, pitch));
                // SAFETY: the assertion above covers the run's last line and last vector.
                unsafe { add_run::<S, SHARED, LINES>(simd, input, weights, run, &mut totals) };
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

/// Padded rows, each of one channel, and their filters.
pub(super) struct Rows<'a> {
    pub(super) values: &'a [f32],
    pub(super) pitch: usize,
    /// Their lines are neighbouring vectors.
    pub(super) runs: &'a [TapRun],
    /// On each row.
    pub(super) filters: usize,
    pub(super) weights: &'a [f32],
    pub(super) weights_pitch: usize,
    pub(super) bias: &'a [f32],
}

/// Fills an f32 row of `sums` for each filter.
pub(super) fn slide_along_rows(level: Level, rows: &Rows<'_>, ramp: Option<Ramp>, sums: BlockMut<'_>) {
    dispatch!(level, simd => slide_along_rows_with(simd, rows, ramp, sums))
}

#[inline(always)]
fn slide_along_rows_with<S: Simd>(simd: S, rows: &Rows<'_>, ramp: Option<Ramp>, mut sums: BlockMut<'_>) {
    let (lanes, [features, columns]) = (S::f32s::LEN, sums.sizes());
    let farthest = rows.runs.iter().fold(0, |most, run| most.max(run.offset + (run.len - 1) * lanes));
    for feature in 0..features {
        // No tile ends more than a few vectors past the row.
        let cells = &rows.values[feature / rows.filters * rows.pitch..][..farthest + columns + ROW_SLACK / 2];
        let filter = (&rows.weights[feature * rows.weights_pitch..], rows.bias[feature], ramp);
        let (row, mut x) = (sums.row::<f32>(feature), 0);
        while x < columns {
            let (input, slots) = ((cells[x..].as_ptr(), rows.runs), &mut row[x..]);
            // SAFETY: `cells` holds what the farthest tap sees for the last vector of the tile.
            x += unsafe {
                match (columns - x).div_ceil(lanes) {
                    13.. if lanes == MAX_LANES => sum_vectors::<S, { 2 * LINES }>(simd, input, filter, slots),
                    7.. => sum_vectors::<S, LINES>(simd, input, filter, slots),
                    3.. => sum_vectors::<S, 4>(simd, input, filter, slots),
                    _ => sum_vectors::<S, 2>(simd, input, filter, slots),
                }
            };
        }
    }
}

/// Fills up to `COUNT` vectors of `slots`, and returns their lanes.
///
/// # Safety
/// That many vectors can be read wherever a tap looks.
#[inline(always)]
unsafe fn sum_vectors<S: Simd, const COUNT: usize>(
    simd: S,
    (cells, runs): (*const f32, &[TapRun]),
    (weights, bias, ramp): (&[f32], f32, Option<Ramp>),
    slots: &mut [f32],
) -> usize {
    let (lanes, mut totals) = (S::f32s::LEN, [S::f32s::splat(simd, bias); COUNT]);
    for run in runs {
        let input = (cells.wrapping_add(run.offset), lanes, None);
        // SAFETY: the caller's promise.
        unsafe { add_run::<S, true, COUNT>(simd, input, (weights, 1), run, &mut totals) };
    }
    if let Some(ramp) = ramp {
        for total in &mut totals {
            *total = ramp.apply(simd, *total);
        }
    }
    if let Some(slots) = slots.get_mut(..COUNT * lanes) {
        for (nth, total) in totals.into_iter().enumerate() {
            total.store_slice(&mut slots[nth * lanes..][..lanes]);
        }
    } else {
        for (total, slots) in totals.into_iter().zip(slots.chunks_mut(lanes)) {
            store(simd, total, slots);
        }
    }
    COUNT * lanes
}

/// Where a run looks for the first sum, the step to the next line, and the permutation of each vector.
type Seen<S> = (*const f32, usize, Option<Picks<S>>);

/// # Safety
/// A vector can be read where the run looks, and at each of the next `COUNT + run.len - 2` steps.
#[inline(always)]
unsafe fn add_run<S: Simd, const SHARED: bool, const COUNT: usize>(
    simd: S,
    input: Seen<S>,
    weights: (&[f32], usize),
    run: &TapRun,
    totals: &mut [S::f32s; COUNT],
) {
    // SAFETY: the caller's promise.
    unsafe {
        match run.len {
            1 => add_taps::<S, SHARED, COUNT, 1>(simd, input, weights, run, totals),
            2 => add_taps::<S, SHARED, COUNT, 2>(simd, input, weights, run, totals),
            3 => add_taps::<S, SHARED, COUNT, 3>(simd, input, weights, run, totals),
            _ => add_taps::<S, SHARED, COUNT, RUN_TAPS>(simd, input, weights, run, totals),
        }
    }
}

/// # Safety
/// As for [`add_run`], and the run has `TAPS` taps.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain loops unroll, which keeps the sums in registers")]
unsafe fn add_taps<S: Simd, const SHARED: bool, const COUNT: usize, const TAPS: usize>(
    simd: S,
    (cells, step, picks): Seen<S>,
    (weights, pitch): (&[f32], usize),
    run: &TapRun,
    totals: &mut [S::f32s; COUNT],
) {
    let (lanes, mut factors) = (S::f32s::LEN, [S::f32s::splat(simd, 0.0); TAPS]);
    for tap in 0..TAPS {
        factors[tap] = if SHARED {
            S::f32s::splat(simd, weights[run.taps[tap]])
        } else {
            S::f32s::from_slice(simd, &weights[run.taps[tap] * pitch..][..lanes])
        };
    }
    for line in 0..COUNT {
        for tap in 0..TAPS {
            // SAFETY: the caller's promise. The compiler loads and permutes each of these vectors only once.
            let seen =
                S::f32s::from_slice(simd, unsafe { std::slice::from_raw_parts(cells.add((line + tap) * step), lanes) });
            let seen = if let Some(picks) = picks { picks.apply(seen) } else { seen };
            totals[line] = seen.mul_add(factors[tap], totals[line]);
        }
    }
}
