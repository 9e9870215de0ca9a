//! A convolution's input, seen as a matrix with one row for each output pixel.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::{Divisor, Int2};
use purlin_layer::Precision;

use crate::mirrored::window::Window as WindowParams;

/// Pairs are for rows and then columns. The problem's batch is the groups, and `channels` are those of one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    pub images: usize,
    pub channels: usize,
    /// The values of K for each tap, from [`Self::channel_pitch`].
    pub channel_pitch: usize,
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub filter: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Zeros before the input.
    pub padding: [usize; 2],
}

impl Window {
    /// Tensor-core kernels load a tap's channels in panels of 128 bytes, and FMA kernels in fours.
    pub fn channel_pitch(channels: usize, dtype: DType, precision: Precision) -> usize {
        channels.next_multiple_of(if precision == Precision::Strict { 4 } else { 128 / dtype.size_bytes() })
    }

    /// How many pixels past its first a window reaches along a line.
    pub(crate) fn reach(&self) -> usize {
        (self.filter[1] - 1) * self.dilation[1]
    }

    /// Windows one pixel wide, on lines that hold all taps of these windows and whole strips of 16.
    pub(crate) fn as_lines(&self) -> Self {
        let pitch = (self.output[1] + self.reach()).next_multiple_of(16);
        Self { filter: [self.filter[0], 1], output: [self.output[0], pitch], ..*self }
    }

    pub(crate) fn pixels(&self) -> usize {
        self.images * self.input[0] * self.input[1]
    }

    /// Along each axis, where the first window starts, and how far past the input's last cell the last one does.
    pub(crate) fn corners(&self) -> [[i64; 2]; 2] {
        let first = self.padding.map(|cells| -(cells as i64));
        let last = |axis: usize| first[axis] + ((self.output[axis] - 1) * self.stride[axis]) as i64;
        [first, [0, 1].map(|axis| last(axis) + 1 - self.input[axis] as i64)]
    }

    /// Whether TMA's fields can hold this geometry. They are narrower when groups take a fifth axis.
    pub(crate) fn suits_tma(&self, groups: usize) -> bool {
        let limit = if groups > 1 { 16 } else { 128 };
        self.corners().as_flattened().iter().all(|corner| (-limit..limit).contains(corner))
            && (0..2).all(|axis| {
                self.stride[axis] <= 8 && (self.filter[axis] - 1) * self.dilation[axis] < 2 * limit as usize
            })
    }
}

impl WindowParams {
    pub(crate) fn new(window: &Window, groups: usize, [image_stride, line_stride]: [u64; 2]) -> Self {
        let pairs = [window.input, window.stride, window.dilation, window.padding];
        let [input, stride, dilation, padding] = pairs.map(|[y, x]| Int2 { x: x as u32, y: y as u32 });
        Self {
            image_stride,
            line_stride,
            input,
            stride,
            dilation,
            padding,
            output_width: Divisor::new(window.output[1]),
            output_height: Divisor::new(window.output[0]),
            filter_width: Divisor::new(window.filter[1]),
            channel_pitch: Divisor::new(window.channel_pitch),
            channels: window.channels as u32,
            is_grouped: (groups > 1).into(),
        }
    }
}
