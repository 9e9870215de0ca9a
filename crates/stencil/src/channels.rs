//! A short last axis that is not filtered, like a picture's colours, cannot fill vectors. Merged with the rows it can.
#![forbid(unsafe_code)]

use crate::axis::{Axis, Boundary};
use crate::problem::Problem;
use crate::stencil::Tap;

/// Longer rows are fast as they are.
const MOST_CHANNELS: usize = 31;

/// The same problem on a single plane, whose rows have all channels of a pixel side by side.
///
/// Its boundary along the rows is meant for whole pixels, as [`source`] applies it.
pub(crate) fn merge(problem: &Problem) -> Option<Problem> {
    let ([planes, rows, columns], [_, depth, height, _]) = (problem.axes, problem.tap_radii);
    let channels = columns.size;
    if problem.rank == 1 || columns.radius > 0 || channels > MOST_CHANNELS || problem.written[2] != (0..channels) {
        return None;
    }
    let factors = problem.factors.as_ref().map(|[down, along, across]| {
        let spread = along.iter().map(|&(offset, weight)| (offset * channels as isize, weight)).collect();
        [across.clone(), down.clone(), spread]
    });
    let taps = problem.taps.iter().take_while(|_| factors.is_none());
    let taps = taps.map(|&Tap { offset: [y, x, _], weight }| Tap { offset: [0, y, x * channels as isize], weight });
    let pixels = Axis { size: rows.size * channels, radius: rows.radius * channels, ..rows };
    let written = &problem.written[1];
    Some(Problem {
        axes: [Axis { size: 1, radius: 0, boundary: Boundary::Keep }, planes, pixels],
        written: [0..1, problem.written[0].clone(), written.start * channels..written.end * channels],
        tap_radii: [0, 0, depth, height * channels],
        rank: problem.rank - 1,
        taps: taps.collect(),
        factors,
        ..problem.clone()
    })
}

/// An operand's strides in the merged problem, if its pixels follow each other without gaps.
pub(crate) fn merge_strides([grids, planes, rows, columns]: [usize; 4], channels: usize) -> Option<[usize; 4]> {
    (columns.checked_mul(channels) == Some(rows)).then_some([grids, 0, planes, columns])
}

/// The column that stands at `place` of a merged axis.
pub(crate) fn source(merged: Axis, channels: usize, place: isize) -> Option<usize> {
    let pixels = Axis { size: merged.size / channels, radius: merged.radius / channels, ..merged };
    let pixel = pixels.source(0, place.div_euclid(channels as isize))?;
    Some(pixel * channels + place.rem_euclid(channels as isize) as usize)
}
