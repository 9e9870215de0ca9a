//! Layouts, padding, and how a filter moves along one axis.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{invalid, parse_name, too_large};
use purlin_core::{Error, Result};

/// The limit on every size along one axis, so that kernels can hold positions in 32 bits.
pub(crate) const MAX_SIZE: usize = i32::MAX as usize;

/// The order of the axes of the input, the output and the residual.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Layout {
    /// Images, channels, rows, columns.
    #[default]
    Nchw,
    /// Images, rows, columns, channels.
    Nhwc,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nchw => "nchw",
            Self::Nhwc => "nhwc",
        })
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("layout", text, &[Self::Nchw, Self::Nhwc])
    }
}

/// Sizes, strides or a position in `layout`'s order, put in NCHW order.
pub fn reorder_to_nchw(layout: Layout, axes: [usize; 4]) -> [usize; 4] {
    match layout {
        Layout::Nchw => axes,
        Layout::Nhwc => [axes[0], axes[3], axes[1], axes[2]],
    }
}

/// The inverse of [`reorder_to_nchw`].
pub fn reorder_from_nchw(layout: Layout, [n, c, h, w]: [usize; 4]) -> [usize; 4] {
    match layout {
        Layout::Nchw => [n, c, h, w],
        Layout::Nhwc => [n, h, w, c],
    }
}

/// The position of row-major `index` in `shape`.
pub fn position_of(index: usize, [_, b, c, d]: [usize; 4]) -> [usize; 4] {
    [index / d / c / b, index / d / c % b, index / d % c, index % d]
}

/// The inverse of [`position_of`].
pub fn index_of(position: [usize; 4], shape: [usize; 4]) -> usize {
    position.iter().zip(shape).fold(0, |index, (at, size)| index * size + at)
}

/// The zeros around each image. As text it is `valid`, `same`, `same-lower`, `N`, `HxW` or `TxLxBxR`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Padding {
    /// None.
    #[default]
    Valid,
    /// Enough that the output's size is the input's divided by the stride, rounded up. An odd cell goes at the end.
    Same,
    /// Like [`Same`](Self::Same), with an odd cell at the start.
    SameLower,
    /// This many cells at the top, left, bottom and right.
    Sides([usize; 4]),
}

impl Padding {
    /// The same number of cells on all four sides.
    pub const fn all(cells: usize) -> Self {
        Self::Sides([cells; 4])
    }
}

impl fmt::Display for Padding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Valid => f.write_str("valid"),
            Self::Same => f.write_str("same"),
            Self::SameLower => f.write_str("same-lower"),
            Self::Sides([top, left, bottom, right]) => write!(f, "{top}x{left}x{bottom}x{right}"),
        }
    }
}

impl FromStr for Padding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text, parse_sizes(text).as_slice()) {
            ("valid", _) => Ok(Self::Valid),
            ("same", _) => Ok(Self::Same),
            ("same-lower", _) => Ok(Self::SameLower),
            (_, &[cells]) => Ok(Self::all(cells)),
            (_, &[rows, columns]) => Ok(Self::Sides([rows, columns, rows, columns])),
            (_, &[top, left, bottom, right]) => Ok(Self::Sides([top, left, bottom, right])),
            _ => Err(invalid("padding", format_args!("{text:?}"), "N, HxW, TxLxBxR, valid, same or same-lower")),
        }
    }
}

/// Reads `N` or `HxW` as a value for the rows and one for the columns.
pub fn parse_pair(argument: &'static str, text: &str) -> Result<[usize; 2]> {
    match parse_sizes(text)[..] {
        [both] => Ok([both; 2]),
        [rows, columns] => Ok([rows, columns]),
        _ => Err(invalid(argument, format_args!("{text:?}"), "N or HxW")),
    }
}

/// The numbers between the `x`s, or none if one is not a number.
fn parse_sizes(text: &str) -> Vec<usize> {
    text.split('x').map(str::parse).collect::<Result<_, _>>().unwrap_or_default()
}

/// The rows or the columns of a problem.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// The input's size, without padding.
    pub input: usize,
    /// The output's size, at least 1.
    pub output: usize,
    /// The filter's size, without dilation.
    pub filter: usize,
    /// The step from one window to the next.
    pub stride: usize,
    /// The step from one tap to the next.
    pub dilation: usize,
    /// Zeros before the input.
    pub pad_before: usize,
    /// Zeros after the input.
    pub pad_after: usize,
}

impl Axis {
    /// Axis `index` (0 for rows, 1 for columns). Filter, stride and dilation are from 1 to [`MAX_SIZE`].
    pub(crate) fn new(
        index: usize,
        input: usize,
        [filter, stride, dilation]: [usize; 3],
        padding: Padding,
    ) -> Result<Self> {
        let (padded_name, filter_name) = [
            ("the padded input's height", "the filter's height, with dilation,"),
            ("the padded input's width", "the filter's width, with dilation,"),
        ][index];
        let reach = (filter - 1).saturating_mul(dilation).saturating_add(1);
        let same = reach.saturating_sub(input.saturating_sub(1) % stride + 1);
        let (pad_before, pad_after) = match padding {
            Padding::Valid => (0, 0),
            Padding::Same => (same / 2, same.div_ceil(2)),
            Padding::SameLower => (same.div_ceil(2), same / 2),
            Padding::Sides(sides) => (sides[index], sides[index + 2]),
        };
        let padded = input.saturating_add(pad_before).saturating_add(pad_after);
        if padded > MAX_SIZE {
            return Err(too_large(padded_name, format_args!("{pad_before} + {input} + {pad_after}"), MAX_SIZE));
        }
        if reach > padded {
            return Err(invalid(filter_name, reach, format_args!("at most {padded_name}, {padded}")));
        }
        Ok(Self { input, output: (padded - reach) / stride + 1, filter, stride, dilation, pad_before, pad_after })
    }

    /// How many cells of the padded input lie under `outputs` neighbouring windows.
    pub(crate) fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.filter - 1) * self.dilation + 1
    }

    /// The input position under `tap` of the window of `output`, or `None` in the padding.
    pub(crate) fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.pad_before).filter(|&at| at < self.input)
    }
}
