//! Layouts, shapes and positions.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use purlin_core::internal::parse_name;
use purlin_core::{Error, Result};

/// The limit on every size along one axis, so that kernels can hold positions in 32 bits.
pub(crate) const MAX_SIZE: usize = i32::MAX as usize;

/// The order of the axes of the input, the output and the residual.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Layout {
    /// Images, channels, rows, columns; at any rank, the channels before the spatial axes.
    #[default]
    Nchw,
    /// Images, rows, columns, channels; at any rank, the channels last.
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

/// The shape of a tensor with one to three spatial axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    sizes: [usize; 5],
    len: usize,
}

impl Shape {
    /// Of `sizes`, the first two and the last `rank`.
    pub(crate) fn of_rank(rank: usize, mut sizes: [usize; 5]) -> Self {
        sizes[2..].rotate_right(rank);
        Self { sizes, len: rank + 2 }
    }

    /// Panics unless it has this many axes.
    pub fn to_array<const AXES: usize>(self) -> [usize; AXES] {
        self[..].try_into().expect("the shape has the layer's rank")
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        &self.sizes[..self.len]
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl AsMut<[usize]> for Shape {
    fn as_mut(&mut self) -> &mut [usize] {
        &mut self.sizes[..self.len]
    }
}

/// Values for the last spatial axes, with `missing` for those before.
pub(crate) fn three_axes(values: &[usize], missing: usize) -> [usize; 3] {
    let mut all = [missing; 3];
    all[3 - values.len()..].copy_from_slice(values);
    all
}

/// A shape in NCHW order, with a size of 1 for the spatial axes that it lacks.
pub(crate) fn five_axes(shape: &[usize]) -> [usize; 5] {
    let [depth, height, width] = three_axes(&shape[2..], 1);
    [shape[0], shape[1], depth, height, width]
}

/// Sizes, strides or a position of any rank in `layout`'s order, put in NCHW order.
pub fn reorder_to_nchw<Axes: AsMut<[usize]>>(layout: Layout, mut axes: Axes) -> Axes {
    if layout == Layout::Nhwc {
        axes.as_mut()[1..].rotate_right(1);
    }
    axes
}

/// The inverse of [`reorder_to_nchw`].
pub fn reorder_from_nchw<Axes: AsMut<[usize]>>(layout: Layout, mut axes: Axes) -> Axes {
    if layout == Layout::Nhwc {
        axes.as_mut()[1..].rotate_left(1);
    }
    axes
}

/// The position of row-major `index` in `shape`.
pub fn position_of<Axes: AsMut<[usize]>>(mut index: usize, mut shape: Axes) -> Axes {
    for size in shape.as_mut()[1..].iter_mut().rev() {
        (*size, index) = (index % *size, index / *size);
    }
    shape.as_mut()[0] = index;
    shape
}

/// The inverse of [`position_of`].
pub fn index_of<Axes: AsRef<[usize]>>(position: Axes, shape: Axes) -> usize {
    position.as_ref().iter().zip(shape.as_ref()).fold(0, |index, (at, size)| index * size + at)
}

/// The numbers between the `x`s, or none if one is not a number.
pub fn parse_sizes(text: &str) -> Vec<usize> {
    text.split('x').map(str::parse).collect::<Result<_, _>>().unwrap_or_default()
}
