//! One axis of a grid, and what lies beyond its ends.
#![forbid(unsafe_code)]

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use purlin_core::internal::parse_name;
use purlin_core::{Error, Result};

/// What happens where the stencil's window leaves the grid along an axis. The examples pad `a b c d` by two cells.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
// `axis.cuh` mirrors the discriminants.
#[repr(u32)]
pub enum Boundary {
    /// Those cells copy their input. It is the default for all but [derivatives](crate::Stencil).
    #[default]
    Keep,
    /// Those cells are cut off, so the output is shorter by twice the radius.
    Valid,
    /// `k k | a b c d | k k`, where `k` is [`Stencil::fill`](crate::Stencil::fill).
    Constant,
    /// `a a | a b c d | d d`
    Nearest,
    /// `c d | a b c d | a b`
    Wrap,
    /// `b a | a b c d | d c`, which NumPy calls `symmetric`.
    Reflect,
    /// `c b | a b c d | c b`, which NumPy calls `reflect`.
    Mirror,
}

impl Boundary {
    /// Every mode.
    pub const ALL: &[Self] =
        &[Self::Keep, Self::Valid, Self::Constant, Self::Nearest, Self::Wrap, Self::Reflect, Self::Mirror];

    /// The cell that is read at `place` along an axis of `size` cells, or `None` where the fill value is or nothing.
    ///
    /// ```
    /// assert_eq!(purlin_stencil::Boundary::Mirror.source(-2, 4), Some(2));
    /// ```
    pub fn source(self, place: isize, size: usize) -> Option<usize> {
        // No grid is longer, and the folds need twice the size.
        let axis = (1..=isize::MAX as usize / 2).contains(&size).then_some(Axis { size, radius: 0, boundary: self });
        axis?.source(0, place)
    }
}

impl fmt::Display for Boundary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Keep => "keep",
            Self::Valid => "valid",
            Self::Constant => "constant",
            Self::Nearest => "nearest",
            Self::Wrap => "wrap",
            Self::Reflect => "reflect",
            Self::Mirror => "mirror",
        })
    }
}

impl FromStr for Boundary {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("boundary", text, Self::ALL)
    }
}

/// An axis of the input, with the stencil's reach along it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    /// Cells in the input.
    pub size: usize,
    /// The window has this many cells on each side of its centre.
    pub radius: usize,
    /// What happens at both ends.
    pub boundary: Boundary,
}

impl Axis {
    /// The input index that output index 0 is centred on.
    pub fn origin(&self) -> usize {
        if self.boundary == Boundary::Valid { self.radius } else { 0 }
    }

    /// Cells in the output.
    pub fn output_size(&self) -> usize {
        self.size - 2 * self.origin()
    }

    /// The input indices whose cells get a sum. The others copy their input or are cut off.
    pub fn summed(&self) -> Range<usize> {
        match self.boundary {
            Boundary::Keep | Boundary::Valid => self.radius..self.size.saturating_sub(self.radius),
            _ => 0..self.size,
        }
    }

    /// The cell that stands `offset` away from cell `index`, or `None` where the fill value does or nothing is read.
    #[inline]
    pub fn source(&self, index: usize, offset: isize) -> Option<usize> {
        let (size, place) = (self.size as isize, index as isize + offset);
        let fold = |period: isize, pivot: isize| {
            let phase = place.rem_euclid(period.max(1));
            phase.min(pivot - phase)
        };
        let source = match self.boundary {
            _ if (0..size).contains(&place) => place,
            Boundary::Keep | Boundary::Valid | Boundary::Constant => return None,
            Boundary::Nearest => place.clamp(0, size - 1),
            Boundary::Wrap => place.rem_euclid(size),
            Boundary::Reflect => fold(2 * size, 2 * size - 1),
            Boundary::Mirror => fold(2 * size - 2, 2 * size - 2),
        };
        Some(source as usize)
    }
}
