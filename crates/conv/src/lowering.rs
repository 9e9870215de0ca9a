//! Expresses a problem as others, on windows of its operands and selections of its weights.
//!
//! The positions of x that are a stride apart form a phase. All of them meet the same taps, so a transposed convolution
//! is one forward convolution of stride 1 for each phase, with those taps in reverse. No zeros are inserted.
#![forbid(unsafe_code)]

use purlin_core::internal::Span;

use crate::axis::Axis;
use crate::geometry::{Layout, position_of};
use crate::problem::{Direction, Problem};
use crate::selection::{Selection, Taps};

/// Some or all of a problem's work, as a problem of its own.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Part {
    pub(crate) problem: Problem,
    /// The weights that it reads. Their filters are the channels of its output.
    pub(crate) selection: Selection,
    /// Its input and its output within those of the whole, along the depth, the rows and the columns.
    pub(crate) spans: [[Span; 3]; 2],
}

impl Part {
    /// All five axes of the input's and the output's windows, in the layout's order.
    pub(crate) fn windows(&self) -> [[Span; 5]; 2] {
        let sizes = self.problem.operand_sizes();
        [0, 1].map(|operand| {
            let ([images, channels, ..], [depth, rows, columns]) =
                (sizes[operand].map(Span::whole), self.spans[operand]);
            match self.problem.layer.layout {
                Layout::Nchw => [images, channels, depth, rows, columns],
                Layout::Nhwc => [images, depth, rows, columns, channels],
            }
        })
    }
}

impl Axis {
    /// This axis on an input of `size` cells, with its first window at `start`, and the cells that its windows cover.
    fn placed(self, start: isize, size: usize) -> (Self, Span) {
        let reach = self.reach(self.output);
        let [first, end] = [start, start + reach as isize].map(|at| at.clamp(0, size as isize) as usize);
        let (input, pad_before) = (end - first, (-start).clamp(0, reach as isize) as usize);
        (Self { input, pad_before, pad_after: reach - pad_before - input, ..self }, Span { first, step: 1, len: input })
    }

    fn phases(&self) -> usize {
        self.stride.min(self.input)
    }

    /// The taps that lie on the positions of a phase, from the last to the first.
    pub(crate) fn taps_of(&self, phase: usize) -> Taps {
        let step = self.tap_step();
        let earliest = (0..self.filter.min(step)).find(|&tap| self.window_over(phase, tap).is_some());
        earliest.map_or(Taps::NONE, |earliest| {
            let count = (self.filter - earliest).div_ceil(step);
            Taps { first: earliest + (count - 1) * step, step: if count > 1 { -(step as isize) } else { 1 }, count }
        })
    }

    /// The forward axis that computes a phase from `taps`, with its spans of y and of x.
    fn of_phase(&self, phase: usize, taps: Taps) -> (Self, [Span; 2]) {
        let output = (self.input - phase).div_ceil(self.stride);
        let dilation = if taps.count > 1 { self.window_step() } else { 1 };
        let start = self.window_over(phase, taps.first).filter(|_| taps.count > 0).unwrap_or(0);
        let (axis, read) =
            Self { output, filter: taps.count.max(1), stride: 1, dilation, ..*self }.placed(start, self.output);
        (axis, [read, Span { first: phase, step: self.stride, len: output }])
    }
}

impl Problem {
    /// The number of [phases](Self::phases), which a large stride can make as large as an image of x.
    pub(crate) fn phase_count(&self) -> usize {
        self.axes().iter().map(Axis::phases).product()
    }

    /// A [`Direction::Transposed`] problem as forward ones of stride 1, which together write each output once.
    ///
    /// A phase that no tap reaches has no channels, so that only the epilogue of zero is written.
    pub(crate) fn phases(&self) -> impl Iterator<Item = Part> {
        let counts = self.axes().map(|axis| axis.phases());
        (0..self.phase_count()).map(move |index| self.phase(position_of(index, counts)))
    }

    /// The one of those that starts at this position of x.
    pub(crate) fn phase(&self, phase: [usize; 3]) -> Part {
        let axes = self.axes();
        let taps = [0, 1, 2].map(|axis| axes[axis].taps_of(phase[axis]));
        let taps = if taps.contains(&Taps::NONE) { [Taps::NONE; 3] } else { taps };
        let lowered = [0, 1, 2].map(|axis| axes[axis].of_phase(phase[axis], taps[axis]));
        let selection = Selection { exchanged: true, taps };
        let forward = Self { layer: selection.layer(&self.layer), direction: Direction::Forward, ..*self };
        let spans = [0, 1].map(|operand| lowered.map(|(_, spans)| spans[operand]));
        Part { problem: forward.with_axes(lowered.map(|(axis, _)| axis)), selection, spans }
    }

    /// The whole problem as kernels get it. A transposed one with a single phase becomes a forward one.
    ///
    /// In any other direction, y has just the size that the padded x gives. An output padding of a stride or more
    /// would break that, so x is then cropped to what is read.
    pub(crate) fn lowered(&self) -> Part {
        let is_transposed = self.direction == Direction::Transposed;
        if is_transposed && self.phase_count() == 1 {
            return self.phases().next().expect("there is one");
        }
        let axes = self.axes().map(|axis| {
            let unread = axis.pad_before + axis.input + axis.pad_after - axis.reach(axis.output);
            if is_transposed || unread < axis.stride {
                axis
            } else {
                axis.placed(-(axis.pad_before as isize), axis.input).0
            }
        });
        let problem = self.with_axes(axes);
        let spans = problem.operand_sizes().map(|[_, _, sizes @ ..]| sizes.map(Span::whole));
        Part { problem, selection: Selection::whole(&self.layer, is_transposed), spans }
    }

    pub(crate) fn with_axes(mut self, axes: [Axis; 3]) -> Self {
        [self.depth, self.rows, self.columns] = axes;
        (self.layer.stride, self.layer.dilation) = (axes.map(|axis| axis.stride), axes.map(|axis| axis.dilation));
        self.layer.padding = self.padding();
        self
    }
}
