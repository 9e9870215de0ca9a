//! Reads the input as if its padding were there.
//!
//! A sheet is the rows, columns and channels at one depth of one image. Those of the output are counted through all
//! images, and those of the input are known by their offsets.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::DType;
use purlin_core::internal::Input;
use purlin_core::internal::fearless_simd::Level;
use purlin_core::internal::vector::MAX_LANES;
use purlin_gemm_cpu::{BlockMut, Tensor, read};

use crate::axis::Axis;
use crate::geometry::{Layout, reorder_to_nchw};
use crate::problem::Problem;

/// The strides of images, rows, columns and channels, and that of the depth.
pub(super) fn in_nhwc(layout: Layout, strides: [usize; 5]) -> ([usize; 4], usize) {
    let [image, channel, depth, row, column] = reorder_to_nchw(layout, strides);
    ([image, row, column, channel], depth)
}

pub(super) fn tensor_of<'a>(layout: Layout, values: &Input<'a, 5>) -> Tensor<'a> {
    let (strides, depth_stride) = in_nhwc(layout, values.strides());
    let mut tensor = Tensor::of_input(values, strides);
    tensor.depth_stride = depth_stride;
    tensor
}

pub(super) struct Source<'a> {
    pub(super) level: Level,
    pub(super) problem: &'a Problem,
    /// With the axes of NHWC.
    pub(super) images: Tensor<'a>,
    /// The same, by the offsets of its sheets.
    pub(super) input: Tensor<'a>,
    /// All of its memory if it is f32, and otherwise nothing.
    pub(super) f32_cells: &'a [f32],
}

/// Evenly spaced positions along a padded axis.
#[derive(Debug, Clone)]
pub(super) struct Walk {
    pub(super) len: usize,
    /// Which of them are not in the padding.
    pub(super) inside: Range<usize>,
    /// The input position of the first of those.
    pub(super) first: usize,
    pub(super) step: usize,
}

impl Walk {
    /// `len` positions from `start` on, which counts from the start of the padding.
    pub(super) fn new(axis: &Axis, start: usize, step: usize, len: usize) -> Self {
        let before = |padded: usize| padded.saturating_sub(start).div_ceil(step).min(len);
        let inside = before(axis.pad_before)..before(axis.pad_before + axis.input);
        Self { len, first: (start + inside.start * step).saturating_sub(axis.pad_before), inside, step }
    }

    /// What `tap` sees in the windows of these outputs.
    pub(super) fn under(axis: &Axis, tap: usize, outputs: Range<usize>) -> Self {
        Self::new(axis, outputs.start * axis.stride + tap * axis.dilation, axis.stride, outputs.len())
    }

    /// Every position from the first window of these outputs to the last.
    pub(super) fn seen_by(axis: &Axis, outputs: &Range<usize>) -> Self {
        Self::new(axis, outputs.start * axis.stride, 1, axis.reach(outputs.len()))
    }

    /// The input position of the `nth`, or `None` in the padding.
    pub(super) fn position(&self, nth: usize) -> Option<usize> {
        self.inside.contains(&nth).then(|| self.first + (nth - self.inside.start) * self.step)
    }

    pub(super) fn whole(len: usize) -> Self {
        Self { len, inside: 0..len, first: 0, step: 1 }
    }
}

/// Zeroes the cells of `block` that lie in the padding.
pub(super) fn clear_padding(block: &mut BlockMut<'_>, [down, across]: [&Walk; 2]) {
    let margins =
        |walk: &Walk| [0..walk.inside.start, walk.inside.end..walk.len].into_iter().filter(|part| !part.is_empty());
    margins(down).for_each(|rows| block.part([rows, 0..across.len]).clear());
    margins(across).for_each(|columns| block.part([down.inside.clone(), columns]).clear());
}

impl<'a> Source<'a> {
    pub(super) fn new(level: Level, problem: &'a Problem, input: &Input<'a, 5>) -> Self {
        let images = tensor_of(problem.layer.layout, input);
        let f32_cells = if input.dtype() == DType::F32 { input.host() } else { &[] };
        Self { level, problem, images, input: images.by_offsets(), f32_cells }
    }

    /// The sheet that a tap along the depth sees for a sheet of the output, or `None` in the padding.
    pub(super) fn sheet_under(&self, output: usize, tap: usize) -> Option<usize> {
        let depth = &self.problem.depth;
        depth.source(output % depth.output, tap).map(|at| self.images.offset_of(output / depth.output, at))
    }

    /// The distance in memory between a walk's positions along an axis.
    pub(super) fn step(&self, axis: usize, walk: &Walk) -> usize {
        self.input.strides[axis].saturating_mul(walk.step)
    }

    /// Fills `to` with these rows and columns of one channel, and leaves the padding's cells as they are.
    pub(super) fn plane(&self, sheet: usize, channel: usize, [rows, columns]: [&Walk; 2], mut to: BlockMut<'_>) {
        let (first, steps) = ([sheet, rows.first, columns.first, channel], [self.step(1, rows), self.step(2, columns)]);
        read(self.level, &self.input, first, steps, to.part([rows.inside.clone(), columns.inside.clone()]));
    }

    /// The rows of one channel that are not padding, each `len` cells from the first of `columns` on, and their pitch.
    ///
    /// The padding's cells hold whatever lies beside a row. `None` unless that is f32 and within the input's memory.
    #[inline(always)]
    fn rows_in_place(
        &self,
        sheet: usize,
        channel: usize,
        [rows, columns]: [&Walk; 2],
        len: usize,
    ) -> Option<(&[f32], usize)> {
        let [_, pitch, step, channel_step] = self.input.strides;
        let last = rows.inside.len().checked_sub(1).filter(|_| step == 1 && !columns.inside.is_empty())?;
        let start = sheet + channel * channel_step + rows.first * pitch + columns.first;
        let cells = self.f32_cells.get(start.checked_sub(columns.inside.start)?..)?;
        Some((cells.get(..last * pitch + len)?, pitch))
    }

    /// [`Self::rows_in_place`], or else the same of a copy in `room`.
    #[inline(always)]
    pub(super) fn rows<'b>(
        &'b self,
        sheet: usize,
        channel: usize,
        walks @ [down, across]: [&Walk; 2],
        len: usize,
        room: &'b mut [f32],
    ) -> (&'b [f32], usize) {
        self.rows_in_place(sheet, channel, walks, len).unwrap_or_else(|| {
            self.plane(sheet, channel, walks, BlockMut::new(room, [down.len, across.len], len));
            (&room[down.inside.start * len..], len)
        })
    }

    /// Where these rows of the channel after `channel` start, or would, and their bytes. `None` if they have gaps.
    pub(super) fn next_plane(&self, sheet: usize, channel: usize, rows: &Walk) -> Option<(*const u8, usize)> {
        let ([_, row_step, column_step, _], width) = (self.input.strides, self.problem.columns.input);
        let len = Some(rows.inside.len() * width).filter(|&len| len > 0 && (row_step, column_step) == (width, 1))?;
        Some((self.input.address([sheet, rows.first, 0, channel + 1]), len * self.problem.layer.dtype.size_bytes()))
    }

    /// Gives `to` a row for each of these pixels of one row, with its channels from `channel` on. `None` is padding.
    pub(super) fn pixels(
        &self,
        sheet_and_row: Option<(usize, usize)>,
        columns: &Walk,
        channel: usize,
        mut to: BlockMut<'_>,
    ) {
        let (Some((sheet, row)), channels) = (sheet_and_row, to.sizes()[1]) else { return to.clear() };
        clear_padding(&mut to, [columns, &Walk::whole(channels)]);
        let (first, steps) = ([sheet, row, columns.first, channel], [self.step(2, columns), self.input.strides[3]]);
        read(self.level, &self.input, first, steps, to.part([columns.inside.clone(), 0..channels]));
    }

    /// Fills `cells` with these rows, columns and channels, and leaves the padding's as they are.
    ///
    /// The steps are in that order. Unless the channels' is 1, the columns' is.
    pub(super) fn cuboid(
        &self,
        sheet: usize,
        walks @ [down, across]: [&Walk; 2],
        channels: Range<usize>,
        (cells, [row_step, column_step, channel_step]): (&mut [f32], [usize; 3]),
    ) {
        let (mut height, mut width) = (down.inside.len(), across.inside.len());
        let (pitch, step, channel_pitch) = (self.step(1, down), self.step(2, across), self.input.strides[3]);
        if height == 0 || width == 0 {
            return;
        }
        if pitch == step.saturating_mul(width) && row_step == column_step * width {
            (height, width) = (1, height * width);
        }
        if channel_step > 1 && step < channel_pitch && height > 1 && (width > MAX_LANES || channels.len() < height) {
            for (nth, channel) in channels.enumerate() {
                let plane = BlockMut::new(&mut cells[nth * channel_step..], [down.len, across.len], row_step);
                self.plane(sheet, channel, walks, plane);
            }
            return;
        }
        for row in 0..height {
            let first = [sheet, down.first + row * down.step, across.first, channels.start];
            let cells = &mut cells[(down.inside.start + row) * row_step + across.inside.start * column_step..];
            let (steps, to) = match channel_step {
                1 => ([step, channel_pitch], BlockMut::new(cells, [width, channels.len()], column_step)),
                _ => ([channel_pitch, step], BlockMut::new(cells, [channels.len(), width], channel_step)),
            };
            read(self.level, &self.input, first, steps, to);
        }
    }
}
