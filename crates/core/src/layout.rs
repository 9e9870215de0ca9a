//! Shapes and strides, held inline so that making a view never allocates.
#![forbid(unsafe_code)]

use std::fmt;

use crate::error::{Result, invalid, too_large};

pub(crate) const MAX_RANK: usize = 8;

/// Sizes in bytes then fit an `isize` for every element type.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// Prints a shape as `2x3x4`.
#[derive(Debug, Clone, Copy)]
pub struct Dims<'a>(pub &'a [usize]);

impl fmt::Display for Dims<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("a scalar") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|size| write!(f, "x{size}"))
    }
}

/// The number of elements of `shape`. No product of its sizes overflows afterwards, even in an empty shape.
pub fn element_count(argument: &'static str, shape: &[usize]) -> Result<usize> {
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= MAX_ELEMENTS => Ok(shape.iter().product()),
        _ => Err(too_large(argument, Dims(shape), format_args!("{MAX_ELEMENTS} elements"))),
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
    /// Elements from the first to just past the last.
    span: usize,
}

impl Layout {
    pub(crate) fn flat(len: usize) -> Self {
        Self { rank: 1, shape: [len; MAX_RANK], strides: [1; MAX_RANK], span: len }
    }

    pub(crate) fn row_major(shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let mut strides = [0; MAX_RANK];
        fill_row_major(shape, &mut strides);
        Self::new(shape, &strides[..shape.len()])
    }

    pub(crate) fn new(shape: &[usize], strides: &[usize]) -> Result<Self> {
        let count = check_shape(shape)?;
        if strides.len() != shape.len() {
            return Err(invalid("the number of strides", strides.len(), format_args!("the rank, {}", shape.len())));
        }
        let reach = |span: usize, (size, stride): (&usize, &usize)| span.checked_add((size - 1).checked_mul(*stride)?);
        let span = if count == 0 { Some(0) } else { shape.iter().zip(strides).try_fold(1, reach) };
        let span = span.filter(|&span| span <= MAX_ELEMENTS).ok_or_else(|| {
            too_large("the view", describe(shape, strides), format_args!("a span of {MAX_ELEMENTS} elements"))
        })?;
        let mut layout = Self { rank: shape.len(), shape: [1; MAX_RANK], strides: [0; MAX_RANK], span };
        layout.shape[..shape.len()].copy_from_slice(shape);
        layout.strides[..shape.len()].copy_from_slice(strides);
        Ok(layout)
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    pub(crate) fn strides(&self) -> &[usize] {
        &self.strides[..self.rank]
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub(crate) fn span(&self) -> usize {
        self.span
    }

    /// The axes longer than 1, as (size, stride). The strides of the others mean nothing.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        self.shape().iter().copied().zip(self.strides().iter().copied()).filter(|&(size, _)| size != 1)
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let step = |inner: usize, (size, stride): (usize, usize)| (stride == inner).then_some(inner * size);
        self.span == 0 || self.long_axes().rev().try_fold(1, step).is_some()
    }

    /// Whether every axis steps over all that the axes with smaller strides cover, so that no element occurs twice.
    pub(crate) fn is_injective(&self) -> bool {
        if self.span == 0 {
            return true;
        }
        let mut axes = [(usize::MAX, 1); MAX_RANK];
        for (slot, (size, stride)) in axes.iter_mut().zip(self.long_axes()) {
            *slot = (stride, size);
        }
        axes.sort_unstable();
        let step = |covered: usize, &(stride, size): &(usize, usize)| {
            (stride >= covered).then_some(covered + (size - 1) * stride)
        };
        axes.iter().try_fold(1, step).is_some()
    }

    /// The strides under which this layout has `shape`, if it is flat or if merging neighbouring axes gives `shape`.
    ///
    /// Axes of size 1 get the stride that they would have without gaps, so kernels can compare strides blindly.
    pub(crate) fn strides_as<const RANK: usize>(&self, shape: &[usize; RANK]) -> Option<[usize; RANK]> {
        if self.len() != shape.iter().product() {
            return None;
        }
        let mut strides = [0; RANK];
        if self.span == 0 || (self.rank == 1 && self.is_contiguous()) {
            fill_row_major(shape, &mut strides);
            return Some(strides);
        }
        let mut axes = self.long_axes().rev();
        let mut next_stride = 1;
        for (&wanted, stride) in shape.iter().zip(&mut strides).rev() {
            let (mut size, step) = if wanted == 1 { (1, next_stride) } else { axes.next()? };
            while size < wanted {
                size *= axes.next().filter(|&(_, outer_stride)| outer_stride == size * step)?.0;
            }
            if size != wanted {
                return None;
            }
            (*stride, next_stride) = (step, size * step);
        }
        Some(strides)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_contiguous() {
            Dims(self.shape()).fmt(f)
        } else {
            f.write_str(&describe(self.shape(), self.strides()))
        }
    }
}

fn describe(shape: &[usize], strides: &[usize]) -> String {
    format!("{} with strides {strides:?}", Dims(shape))
}

fn check_shape(shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_RANK {
        return Err(too_large("the rank of the view", shape.len(), MAX_RANK));
    }
    element_count("the shape", shape)
}

pub(crate) fn fill_row_major(shape: &[usize], strides: &mut [usize]) {
    let mut inner = 1;
    for (size, stride) in shape.iter().zip(strides).rev() {
        *stride = inner;
        inner *= size.max(&1);
    }
}
