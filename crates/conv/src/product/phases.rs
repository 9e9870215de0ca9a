//! A strided transposed convolution as products.
//!
//! Neighbouring phases of the stride that have as many taps read the same windows. So they are one product, with the
//! phases among its columns. Along an axis without dilation there are at most two such runs.
#![forbid(unsafe_code)]

use std::cmp::Reverse;

use purlin_gemm_cuda::{Cells, MAX_AXIS, MOST_PHASES, Spread};

use super::Piece;
use crate::axis::Axis;
use crate::class::Obstacle;
use crate::forms::channel_run;
use crate::geometry::position_of;
use crate::problem::Problem;
use crate::selection::{Selection, Taps};

/// Each is a launch.
const MOST_PIECES: usize = 32;
const MOST_STRIDE: usize = 256;

/// Phases along one axis, each of whose taps are one after those of the phase before.
#[derive(Debug, Clone, Copy)]
struct Run {
    cells: Cells,
    /// Those of the first phase.
    taps: Taps,
    /// The forward axis that computes them, and where in y its first window starts.
    axis: Axis,
    start: isize,
}

/// Phases are counted from the start of the padding. Those without taps, or without cells in x, are left out.
fn runs(axis: &Axis, most_phases: usize) -> Vec<Run> {
    let (unpadded, stride) = (Axis { pad_before: 0, ..*axis }, axis.stride as isize);
    let mut found: Vec<(usize, usize, Taps, isize)> = Vec::new();
    for (phase, taps) in
        (0..axis.stride).map(|phase| (phase, unpadded.taps_of(phase))).filter(|(_, taps)| taps.count > 0)
    {
        let start = unpadded.window_over(phase, taps.first).expect("the tap lies on the phase");
        match found.last_mut() {
            Some((first, count, own, at))
                if *count < most_phases
                    && (*first + *count, Taps { first: own.first + *count, ..*own }, *at) == (phase, taps, start) =>
            {
                *count += 1;
            }
            _ => found.push((phase, 1, taps, start)),
        }
    }
    let run = |(phase, phases, taps, start): (usize, usize, Taps, isize)| {
        let first = phase as isize - axis.pad_before as isize;
        let first_row = (-first - phases as isize).div_euclid(stride) + 1;
        let rows = usize::try_from((axis.input as isize - 1 - first).div_euclid(stride) - first_row).ok()? + 1;
        let cells = Cells { rows, phases, first: first + first_row * stride, stride: axis.stride, size: axis.input };
        let dilation = if taps.count > 1 { axis.window_step() } else { 1 };
        let forward = Axis { input: axis.output, output: rows, filter: taps.count, stride: 1, dilation, ..*axis };
        Some(Run { cells, taps, axis: forward, start: start + first_row })
    };
    found.into_iter().filter_map(run).collect()
}

/// Whether some phases have no taps, and so are in no product.
pub(super) fn has_holes(problem: &Problem) -> bool {
    problem.axes().iter().any(|axis| axis.filter < axis.stride || axis.tap_step() < axis.stride)
}

pub(super) fn pieces(problem: &Problem) -> Result<Vec<Piece>, Obstacle> {
    let (layer, axes) = (&problem.layer, problem.axes());
    if axes.iter().any(|axis| axis.stride > MOST_STRIDE || axis.input > MAX_AXIS) {
        return Err("it takes strides of at most 256, and outputs of at most 2^30 along an axis");
    }
    if has_holes(problem) && layer.activation != purlin_layer::Activation::Identity {
        return Err("it takes no activation where some outputs have no terms");
    }
    let runs = [0, 1, 2].map(|index| runs(&axes[index], MOST_PHASES[index]));
    let counts = runs.each_ref().map(Vec::len);
    let count: usize = counts.iter().product();
    if !(1..=MOST_PIECES).contains(&count) {
        return Err("the phases of its stride fall into no products, or too many");
    }
    let piece = |index| {
        let position = position_of(index, counts);
        let runs = [0, 1, 2].map(|axis| runs[axis][position[axis]]);
        let selection = Selection { exchanged: true, taps: runs.map(|run| run.taps) };
        let (selected, cells) = (selection.layer(layer), runs.map(|run| run.cells));
        let piece = Piece::new(problem, &selected, runs.map(|run| run.axis), runs.map(|run| run.start))?;
        let columns = cells.iter().fold(piece.columns, |columns, cells| columns * cells.phases);
        let spread = Spread { cells, channels: piece.columns, run: channel_run(&selected) };
        let piece = Piece { columns, selection: Some(selection), spread: Some(spread), ..piece };
        (columns * layer.groups <= MAX_AXIS).then_some(piece).ok_or("it takes at most 2^30 channels in all phases")
    };
    let mut pieces = (0..count).map(piece).collect::<Result<Vec<_>, _>>()?;
    pieces.sort_by_key(|piece| Reverse(piece.window.values()));
    Ok(pieces)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_hold_each_term_of_an_axis_once() {
        for index in 0..7 * 5 * 3 * 6 * 4 * 3 {
            let [filter, stride, dilation, pad_before, output, cut] = position_of(index, [7, 5, 3, 6, 4, 3]);
            let [filter, stride, dilation, output] = [filter, stride, dilation, output].map(|size| size + 1);
            let whole = Axis { input: 0, output, filter, stride, dilation, pad_before, pad_after: 0 };
            let Some(input) = (whole.reach(output) + 1).checked_sub(pad_before + cut) else { continue };
            let axis = Axis { input, ..whole };

            let mut found = Vec::new();
            for Run { cells, taps, axis: forward, start } in runs(&axis, 3) {
                let sizes = [cells.rows, cells.phases, taps.count];
                for [row, phase, tap] in (0..sizes.iter().product()).map(|index| position_of(index, sizes)) {
                    let cell = cells.first + (row * stride + phase) as isize;
                    let window = start + (row + tap * forward.dilation) as isize;
                    if (0..input as isize).contains(&cell) && (0..output as isize).contains(&window) {
                        found.push(
                            [window, (taps.first + phase) as isize + tap as isize * taps.step, cell]
                                .map(|at| at as usize),
                        );
                    }
                }
            }
            found.sort_unstable();
            let terms = (0..output * filter).map(|index| position_of(index, [output, filter]));
            let expected = terms.filter_map(|[window, tap]| Some([window, tap, axis.source(window, tap)?]));
            assert_eq!(found, expected.collect::<Vec<_>>(), "{axis:?}");
        }
    }
}
