//! A patch: for each of some taps, a line with what that tap sees at every pixel of a tile.
//!
//! Lines lie in planes that are as wide as the tile. Taps above each other see the same plane, a few rows apart, so a
//! 3x3 filter copies its input three times and not nine, and no lane is spent on padding.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::vector::MAX_LANES;
use purlin_gemm_cpu::{BlockMut, Upcoming, read};

use super::source::{Source, Walk, clear_padding};
use crate::axis::Axis;
use crate::problem::Problem;

/// The sheets of the output, in all images.
pub(super) fn sheets_of(problem: &Problem) -> usize {
    problem.batch * problem.depth.output
}

/// A box of output pixels.
pub(super) struct Tile {
    pub(super) sheets: Range<usize>,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
}

impl Tile {
    pub(super) fn pixels(&self) -> usize {
        self.sheets.len() * self.rows.len() * self.columns.len()
    }

    /// Counted through all images.
    pub(super) fn first_pixel(&self, problem: &Problem) -> usize {
        (self.sheets.start * problem.rows.output + self.rows.start) * problem.columns.output + self.columns.start
    }
}

/// Enough for a plane for each tap, with its padding and a last vector that starts anywhere.
pub(super) fn patch_len(taps: usize, pixels: usize) -> usize {
    taps * (plane_pitch(pixels) + MAX_LANES) + MAX_LANES
}

/// An odd number of cache lines, so that the lines of many channels spread over all sets of a cache.
pub(super) fn plane_pitch(len: usize) -> usize {
    (len.div_ceil(MAX_LANES) | 1) * MAX_LANES
}

/// The nearest tap along `axis` that sees what tap 0 sees at a later output, and how many outputs later.
pub(super) fn repetition(axis: &Axis) -> (usize, usize) {
    (axis.tap_step(), axis.window_step())
}

/// Fills `patch` for the taps from `first_tap` on, and `starts` with where each one's line is.
///
/// The taps are whole channels, or fewer than one has.
pub(super) fn fill_patch(
    source: &Source<'_>,
    tile: &Tile,
    group: usize,
    first_tap: usize,
    patch: &mut [f32],
    starts: &mut [u32],
) {
    let Problem { layer, depth, rows, columns, .. } = source.problem;
    let window = starts.len().min(layer.window());
    let (period, shift) = repetition(rows);
    let shares = tile.sheets.len() == 1 && shift < tile.rows.len();
    // From one tap to the next that sees its plane.
    let distance = period * columns.filter;
    let mut used = 0;
    for tap in 0..window {
        let [plane, row, column] = layer.tap_position(first_tap + tap);
        let (channel, depth_tap) = (plane / depth.filter, plane % depth.filter);
        if shares && row >= period && tap >= distance {
            let offset = (shift * tile.columns.len()) as u32;
            (tap..starts.len()).step_by(window).for_each(|tap| starts[tap] = starts[tap - distance] + offset);
            continue;
        }
        let sharers = if shares { ((rows.filter - 1 - row) / period).min((window - 1 - tap) / distance) } else { 0 };
        let down = Walk::under(rows, row, tile.rows.start..tile.rows.end + sharers * shift);
        let across = Walk::under(columns, column, tile.columns.clone());
        let (channel, channels) = (group * layer.group_channels() + channel, starts.len() / window);
        let pitch = plane_pitch(tile.sheets.len() * down.len * across.len);
        for (nth, sheet) in tile.sheets.clone().enumerate() {
            let planes = &mut patch[used + nth * down.len * across.len..];
            let sheet = source.sheet_under(sheet, depth_tap);
            fill_planes(source, sheet, channel..channel + channels, [&down, &across], planes, pitch);
        }
        for start in starts[tap..].iter_mut().step_by(window) {
            (*start, used) = (used as u32, used + pitch);
        }
    }
}

/// What [`fill_patch`] reads of a tile's first sheet, if that is whole rows without gaps in each channel.
pub(super) fn patch_input(source: &Source<'_>, tile: &Tile, group: usize, taps: Range<usize>) -> Option<Upcoming> {
    let Problem { layer, rows, columns, .. } = source.problem;
    let ([_, pitch, step, channel_step], bytes) = (source.input.strides, layer.dtype.size_bytes());
    let (down, window) = (Walk::seen_by(rows, &tile.rows), layer.window());
    // The sheet before had the others.
    let sheet = source.sheet_under(tile.sheets.start, source.problem.depth.filter - 1)?;
    let channels = taps.start / window..taps.end.div_ceil(window);
    let has_whole_rows = (tile.columns.len(), pitch, step) == (columns.output, columns.input, 1);
    (has_whole_rows && rows.stride <= rows.filter && rows.dilation < tile.rows.len()).then(|| Upcoming {
        start: source.input.address([sheet, down.first, 0, group * layer.group_channels() + channels.start]).addr(),
        runs: channels.len(),
        run_bytes: down.inside.len() * pitch * bytes,
        pitch: channel_step.wrapping_mul(bytes),
    })
}

/// Fills a plane without gaps for each of these channels of one sheet. The planes are `pitch` apart.
fn fill_planes(
    source: &Source<'_>,
    sheet: Option<usize>,
    channels: Range<usize>,
    walks @ [down, across]: [&Walk; 2],
    planes: &mut [f32],
    pitch: usize,
) {
    let (sizes, step) = ([down.len, across.len], source.step(2, across));
    let Some(sheet) = sheet else {
        return BlockMut::new(planes, [channels.len(), down.len * across.len], pitch).clear();
    };
    let rows_join = down.inside.len() == 1 || source.step(1, down) == step.saturating_mul(across.len);
    if !rows_join || down.inside.is_empty() || across.inside.is_empty() {
        source.cuboid(sheet, walks, channels.clone(), (planes, [across.len, 1, pitch]));
    } else {
        // One long copy serves a whole plane. What it puts over the padding between rows is then cleared.
        let (start, len) = (
            down.inside.start * across.len + across.inside.start,
            (down.inside.len() - 1) * across.len + across.inside.len(),
        );
        let (first, steps) = ([sheet, down.first, across.first, channels.start], [source.input.strides[3], step]);
        read(
            source.level,
            &source.input,
            first,
            steps,
            BlockMut::new(&mut planes[start..], [channels.len(), len], pitch),
        );
    }
    if down.inside.len() * across.inside.len() < down.len * across.len {
        for nth in 0..channels.len() {
            clear_padding(&mut BlockMut::new(&mut planes[nth * pitch..], sizes, across.len), walks);
        }
    }
}
