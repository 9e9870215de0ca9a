//! Layers with filters in the lanes whose windows share little, as a matrix product with the windows for rows. Only a
//! task's part of them is ever copied out.

use std::ops::Range;

use purlin_core::{Cpu, DType, Result, ViewMut};
use purlin_gemm_cpu::{BlockMut, Left, Matrices, Product, Right, Tensor, read};

use super::Run;
use super::source::{Source, Walk};
use crate::geometry::Layout;
use crate::problem::Problem;

#[derive(Debug)]
pub(super) struct Windows(Product);

impl Windows {
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let layer = &problem.layer;
        let sizes = [problem.pixels(), layer.group_filters(), layer.taps()];
        let plain = problem.is_pointwise() && layer.dtype == DType::F32 && layer.layout == Layout::Nhwc;
        Self(Product::new(cpu, Matrices::Groups(layer.groups), sizes, plain, layer.dtype == DType::F32))
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes()
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(super) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let gather = |group, pixels, taps, to: BlockMut<'_>| gather(&run.source, group, pixels, taps, to);
        let windows = as_matrices(&run.source).map_or(Left::Gathered(&gather), Left::Plain);
        let weights = match run.source.problem.layer.dtype {
            DType::F32 => Right::Packed { panels: run.weights.f32_values, bias: run.bias },
            _ => Right::Narrow { panels: run.weights.values, bias: run.bias },
        };
        // SAFETY: the caller's promise.
        unsafe { self.0.run(windows, weights, &run.outputs, scratch) }
    }
}

/// The input itself, if its pixels are the windows and evenly spaced.
fn as_matrices<'a>(Source { problem, images, .. }: &Source<'a>) -> Option<Tensor<'a>> {
    let ([image, row, column, channel], mut matrices) = (images.strides, *images);
    matrices.strides = [channel.saturating_mul(problem.layer.group_channels()), 0, column, channel];
    let [depth, rows, columns] = problem.axes().map(|axis| axis.input);
    let outer = [
        (rows, row, columns),
        (depth, images.depth_stride, rows * columns),
        (problem.batch, image, depth * rows * columns),
    ];
    let is_even = outer.iter().all(|&(size, stride, pixels)| size == 1 || stride == column.saturating_mul(pixels));
    (problem.is_pointwise() && is_even).then_some(matrices)
}

/// Fills `to` with these taps of the windows of these output pixels.
fn gather(source: &Source<'_>, group: usize, pixels: Range<usize>, taps: Range<usize>, mut to: BlockMut<'_>) {
    let Problem { layer, rows, columns, .. } = source.problem;
    let row_taps = columns.filter * layer.group_channels();
    for (line, outputs, slots) in pieces(pixels, columns.output) {
        for (filter_row, taps, tap_slots) in pieces(taps.clone(), row_taps) {
            let sheet = source.sheet_under(line / rows.output, filter_row / rows.filter);
            let place = sheet.zip(rows.source(line % rows.output, filter_row % rows.filter));
            let row = Row { source, place, group };
            row.gather(outputs.clone(), taps, to.part([slots.clone(), tap_slots]));
        }
    }
}

/// Cuts `range` at the multiples of `len`. Each piece has its multiple, its place after that, and its place in `range`.
pub(super) fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = (usize, Range<usize>, Range<usize>)> {
    let multiples = if range.is_empty() { 0..0 } else { range.start / len..range.end.div_ceil(len) };
    multiples.map(move |multiple| {
        let base = multiple * len;
        let (start, end) = (range.start.max(base), range.end.min(base + len));
        (multiple, start - base..end - base, start - range.start..end - range.start)
    })
}

/// The input under one row of the filter.
struct Row<'a> {
    source: &'a Source<'a>,
    /// Its sheet and row. `None` in the padding.
    place: Option<(usize, usize)>,
    group: usize,
}

impl Row<'_> {
    /// `taps` count from the start of the filter's row.
    fn gather(&self, outputs: Range<usize>, taps: Range<usize>, mut to: BlockMut<'_>) {
        let (Source { level, problem: Problem { layer, columns, .. }, input, .. }, Some((sheet, row))) =
            (self.source, self.place)
        else {
            return to.clear();
        };
        let (channels, [.., pixel_step, channel_step]) = (layer.group_channels(), input.strides);
        // Where a window's pixels are adjacent in memory, one copy takes them all. That matters with few channels.
        let are_adjacent = pixel_step.saturating_mul(columns.dilation) == channel_step.saturating_mul(channels);
        let [first, last] = [taps.start, taps.end - 1].map(|tap| Walk::under(columns, tap / channels, outputs.clone()));
        let whole = first.inside.start..last.inside.end;
        if !are_adjacent || whole.is_empty() {
            return self.tap_by_tap(outputs, taps, to);
        }
        let start = [sheet, row, first.first, self.group * channels + taps.start % channels];
        read(
            *level,
            input,
            start,
            [self.source.step(2, &first), channel_step],
            to.part([whole.clone(), 0..taps.len()]),
        );
        for edge in [0..whole.start, whole.end..outputs.len()].into_iter().filter(|edge| !edge.is_empty()) {
            let outputs = outputs.start + edge.start..outputs.start + edge.end;
            self.tap_by_tap(outputs, taps.clone(), to.part([edge, 0..taps.len()]));
        }
    }

    fn tap_by_tap(&self, outputs: Range<usize>, taps: Range<usize>, mut to: BlockMut<'_>) {
        let Problem { layer, columns, .. } = self.source.problem;
        for (tap, channels, slots) in pieces(taps, layer.group_channels()) {
            let (walk, channel) =
                (Walk::under(columns, tap, outputs.clone()), self.group * layer.group_channels() + channels.start);
            self.source.pixels(self.place, &walk, channel, to.part([0..outputs.len(), slots]));
        }
    }
}
