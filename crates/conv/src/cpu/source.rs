//! Reads the input as if its padding were there.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::fearless_simd::Level;
use purlin_gemm_cpu::{BlockMut, Tensor, read};

use crate::axis::Axis;
use crate::problem::Problem;

/// The input, with its axes in the order of NHWC.
pub(super) struct Source<'a> {
    pub(super) level: Level,
    pub(super) problem: &'a Problem,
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

impl Source<'_> {
    /// The distance in memory between a walk's positions along an axis.
    pub(super) fn step(&self, axis: usize, walk: &Walk) -> usize {
        self.input.strides[axis].saturating_mul(walk.step)
    }

    /// Fills `to` with these rows and columns of one channel, and leaves the padding's cells as they are.
    pub(super) fn plane(&self, image: usize, channel: usize, [rows, columns]: [&Walk; 2], mut to: BlockMut<'_>) {
        let (first, steps) = ([image, rows.first, columns.first, channel], [self.step(1, rows), self.step(2, columns)]);
        read(self.level, &self.input, first, steps, to.part([rows.inside.clone(), columns.inside.clone()]));
    }

    /// The rows of one channel that are not padding, each `len` cells from the first of `columns` on, and their pitch.
    ///
    /// The padding's cells hold whatever lies beside a row. `None` unless that is f32 and within the input's memory.
    pub(super) fn rows_in_place(
        &self,
        image: usize,
        channel: usize,
        [rows, columns]: [&Walk; 2],
        len: usize,
    ) -> Option<(&[f32], usize)> {
        let [image_step, pitch, step, channel_step] = self.input.strides;
        let last = rows.inside.len().checked_sub(1).filter(|_| step == 1 && !columns.inside.is_empty())?;
        let start = image * image_step + channel * channel_step + rows.first * pitch + columns.first;
        let cells = self.f32_cells.get(start.checked_sub(columns.inside.start)?..)?;
        Some((cells.get(..last * pitch + len)?, pitch))
    }

    /// Where these rows of the channel after `channel` start, or would, and their bytes. `None` if they have gaps.
    pub(super) fn next_plane(&self, image: usize, channel: usize, rows: &Walk) -> Option<(*const u8, usize)> {
        let ([_, row_step, column_step, _], width) = (self.input.strides, self.problem.columns.input);
        let len = Some(rows.inside.len() * width).filter(|&len| len > 0 && (row_step, column_step) == (width, 1))?;
        Some((self.input.address([image, rows.first, 0, channel + 1]), len * self.problem.layer.dtype.size_bytes()))
    }

    /// Gives `to` a row for each of these pixels of one row, with its channels from `channel` on. `None` is padding.
    pub(super) fn pixels(
        &self,
        image: usize,
        row: Option<usize>,
        columns: &Walk,
        channel: usize,
        mut to: BlockMut<'_>,
    ) {
        let (Some(row), channels) = (row, to.sizes()[1]) else { return to.clear() };
        clear_padding(&mut to, [columns, &Walk::whole(channels)]);
        let (first, steps) = ([image, row, columns.first, channel], [self.step(2, columns), self.input.strides[3]]);
        read(self.level, &self.input, first, steps, to.part([columns.inside.clone(), 0..channels]));
    }
}
