//! How a filter moves along one axis.
#![forbid(unsafe_code)]

use purlin_core::Result;
use purlin_core::internal::{invalid, too_large};

use crate::geometry::MAX_SIZE;
use crate::layer::Layer;

/// What errors call an axis's sizes.
struct Names {
    input: &'static str,
    padded: &'static str,
    filter: &'static str,
    uncut: &'static str,
    padding: &'static str,
    gradient: &'static str,
}

macro_rules! names {
    ($($size:literal),*) => {
        [$(Names {
            input: concat!("the input's ", $size),
            padded: concat!("the padded input's ", $size),
            filter: concat!("the filter's ", $size, ", with dilation,"),
            uncut: concat!("the output's ", $size, ", with its padding,"),
            padding: concat!("the padding of the ", $size),
            gradient: concat!("the result's ", $size, " plus the filter's"),
        }),*]
    };
}
const NAMES: [Names; 3] = names!("depth", "height", "width");

/// The depth, the rows or the columns of a plain convolution from x to y, in whichever direction it is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// The size of x, without padding.
    pub input: usize,
    /// The size of y, at least 1.
    pub output: usize,
    /// The filter's size, without dilation.
    pub filter: usize,
    /// The step from one window to the next.
    pub stride: usize,
    /// The step from one tap to the next.
    pub dilation: usize,
    /// Zeros before x.
    pub pad_before: usize,
    /// Zeros after x.
    pub pad_after: usize,
}

impl Axis {
    /// Axis `index` of three of a valid layer, whose own input has this size.
    pub(crate) fn new(layer: &Layer, index: usize, size: usize) -> Result<Self> {
        let (filter, stride, dilation) = (layer.weight_sizes[2 + index], layer.stride[index], layer.dilation[index]);
        let (names, reach) = (&NAMES[index], (filter - 1).saturating_mul(dilation).saturating_add(1));
        let last_step = if layer.transposed { stride } else { size.saturating_sub(1) % stride + 1 };
        let [pad_before, pad_after] = layer.padding.along(layer.rank(), index, reach.saturating_sub(last_step));
        let padding = pad_before.saturating_add(pad_after);
        let (input, output) = if layer.transposed {
            let steps = size.checked_sub(1).ok_or_else(|| invalid(names.input, size, "at least 1"))?;
            let last = if layer.padding.is_same() { reach.max(stride) } else { reach };
            let uncut = steps.saturating_mul(stride).saturating_add(last).saturating_add(layer.output_padding[index]);
            if uncut > MAX_SIZE {
                return Err(too_large(names.uncut, uncut, MAX_SIZE));
            }
            if padding >= uncut {
                let expected = format_args!("less than the {uncut} cells that it is cut from");
                return Err(invalid(names.padding, format_args!("{pad_before} + {pad_after}"), expected));
            }
            (uncut - padding, size)
        } else {
            let padded = size.saturating_add(padding);
            if padded > MAX_SIZE {
                return Err(too_large(names.padded, format_args!("{pad_before} + {size} + {pad_after}"), MAX_SIZE));
            }
            if reach > padded {
                return Err(invalid(names.filter, reach, format_args!("at most {}, {padded}", names.padded)));
            }
            (size, (padded - reach) / stride + 1)
        };
        Ok(Self { input, output, filter, stride, dilation, pad_before, pad_after })
    }

    /// The phases of a transposed convolution pad y by up to the filter's reach, which must keep to the limit too.
    pub(crate) fn check_transposable(&self, index: usize) -> Result<()> {
        if self.input + self.reach(1) - 1 > MAX_SIZE {
            return Err(too_large(NAMES[index].gradient, format_args!("{} + {}", self.input, self.reach(1)), MAX_SIZE));
        }
        Ok(())
    }

    /// How many cells of the padded input lie under `outputs` neighbouring windows.
    pub(crate) fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.filter - 1) * self.dilation + 1
    }

    /// The input position under `tap` of the window of `output`, or `None` in the padding.
    pub(crate) fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.pad_before).filter(|&at| at < self.input)
    }

    /// The window whose `tap` lies on `input`, if the stride has one there. It may be before the first or past the last.
    pub(crate) fn window_over(&self, input: usize, tap: usize) -> Option<isize> {
        let (corner, stride) =
            ((input + self.pad_before) as isize - (tap * self.dilation) as isize, self.stride as isize);
        (corner % stride == 0).then_some(corner / stride)
    }

    /// The step between the taps that lie on one input position, in one window or another.
    pub(crate) fn tap_step(&self) -> usize {
        let (mut divisor, mut rest) = (self.stride, self.dilation);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        self.stride / divisor
    }

    /// The cells that the window moves back by in one such step.
    pub(crate) fn window_step(&self) -> usize {
        self.tap_step() * self.dilation / self.stride
    }
}
