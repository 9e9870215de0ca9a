//! A convolution's input, seen as a matrix with one row for each output pixel, or as its transpose.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::Divisor;
use purlin_layer::Precision;

use crate::mirrored::window::{Window as WindowParams, WindowAxis};

/// The most that TMA's corners hold in a map of five axes.
const FIVE_AXES_CORNER: usize = 15;

/// Triples are for the depth, the rows and the columns. The problem's batch is the groups, and `channels` are those of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub images: usize,
    pub channels: usize,
    /// The values of K for each tap, from [`Self::channel_pitch`].
    pub channel_pitch: usize,
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub filter: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    /// Where the first window starts. Before the input there are zeros.
    pub start: [isize; 3],
    /// X is the transpose, as for the weights' gradient: its rows are the taps and channels, and K is the pixels.
    pub sums_pixels: bool,
}

impl Window {
    /// Tensor-core kernels load a tap's channels in panels of 128 bytes, and FMA kernels in fours.
    pub fn channel_pitch(channels: usize, dtype: DType, precision: Precision) -> usize {
        channels.next_multiple_of(if precision == Precision::Strict { 4 } else { 128 / dtype.size_bytes() })
    }

    pub(crate) fn taps(&self) -> usize {
        self.filter.iter().product()
    }

    /// The length of a window in X, which ends with the last tap's channels.
    pub fn values(&self) -> usize {
        (self.taps() - 1) * self.channel_pitch + self.channels
    }

    /// The windows of one image.
    pub fn image_outputs(&self) -> usize {
        self.output.iter().product()
    }

    /// How many pixels past its first a window reaches along a line.
    pub(crate) fn reach(&self) -> usize {
        (self.filter[2] - 1) * self.dilation[2]
    }

    /// Windows one pixel wide, on lines that hold all taps of these windows and whole strips of 16.
    pub(crate) fn as_lines(mut self) -> Self {
        (self.output[2], self.filter[2]) = ((self.output[2] + self.reach()).next_multiple_of(16), 1);
        self
    }

    pub(crate) fn pixels(&self) -> usize {
        self.images * self.input.iter().product::<usize>()
    }

    pub(crate) fn has_depth(&self) -> bool {
        (self.input[0], self.output[0], self.filter[0], self.start[0]) != (1, 1, 1, 0)
    }

    /// Along each axis, where the first window starts, and how far past the input's last cell the last one does.
    ///
    /// Without depth, TMA takes the images of a group for planes. Where K is the pixels, it must then find zeros after them.
    pub(crate) fn corners(&self) -> [[isize; 3]; 2] {
        let span = |axis: usize| ((self.output[axis] - 1) * self.stride[axis] + 1) as isize;
        let mut last = [0, 1, 2].map(|axis| self.start[axis] + span(axis) - self.input[axis] as isize);
        if self.sums_pixels && !self.has_depth() {
            last[0] = FIVE_AXES_CORNER as isize;
        }
        [self.start, last]
    }

    /// Whether TMA's fields can hold this geometry. They are narrower when groups or planes take a fifth axis.
    pub(crate) fn suits_tma(&self, groups: usize, stage_depth: usize) -> bool {
        let limit = if groups > 1 || self.has_depth() { FIVE_AXES_CORNER as isize + 1 } else { 128 };
        let has_zeros_after = !self.sums_pixels || FIVE_AXES_CORNER * self.image_outputs() >= stage_depth;
        (groups == 1 || (has_zeros_after && !self.has_depth()))
            && self.corners().as_flattened().iter().all(|corner| (-limit..limit).contains(corner))
            && (0..3).all(|axis| {
                self.stride[axis] <= 8 && (self.filter[axis] - 1) * self.dilation[axis] < 2 * limit as usize
            })
    }
}

impl WindowParams {
    pub(crate) fn new(window: &Window, groups: usize, [image_stride, plane_stride, line_stride]: [u64; 3]) -> Self {
        let [z, y, x] = [0, 1, 2].map(|axis| WindowAxis {
            input: window.input[axis] as u32,
            stride: window.stride[axis] as u32,
            dilation: window.dilation[axis] as u32,
            start: window.start[axis] as u32,
            taps_end: (window.filter[axis] * window.dilation[axis]) as u32,
            output: Divisor::new(window.output[axis]),
            filter: Divisor::new(window.filter[axis]),
        });
        Self {
            image_stride,
            plane_stride,
            line_stride,
            x,
            y,
            z,
            channel_pitch: Divisor::new(window.channel_pitch),
            channels: window.channels as u32,
            is_grouped: (groups > 1).into(),
            has_five_axes: (groups > 1 || window.has_depth()).into(),
            sums_pixels: window.sums_pixels.into(),
        }
    }

    pub(crate) fn image_strides(&self) -> [u64; 3] {
        [self.image_stride, self.plane_stride, self.line_stride]
    }
}
