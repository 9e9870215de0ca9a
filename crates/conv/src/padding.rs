//! The zeros around an input.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{Dims, invalid};
use purlin_core::{Error, Result};

use crate::geometry::{parse_sizes, three_axes};

/// The zeros around each image, or for a transposed layer the cells that are cut from its output.
///
/// As text it is `valid`, `same`, `same-lower`, one number, one for each axis (`HxW`), or all beginnings and then all
/// ends (`TxLxBxR`). Two numbers are taken for a 2-D layer's; [`parse`](Self::parse) reads a 1-D layer's too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Padding {
    /// None.
    #[default]
    Valid,
    /// Enough that the output's size is the input's divided by the stride, rounded up. An odd cell goes at the end.
    /// A transposed layer's output has the input's size times the stride.
    Same,
    /// Like [`Same`](Self::Same), with an odd cell at the start.
    SameLower,
    /// In 2-D, this many cells at the top, left, bottom and right. Four equal numbers suit any rank.
    Sides([usize; 4]),
    /// In 1-D, this many cells at the start and the end.
    Ends([usize; 2]),
    /// In 3-D, this many cells at the front, top, left, back, bottom and right.
    Faces([usize; 6]),
}

impl Padding {
    /// The same number of cells on all sides, at any rank.
    pub const fn all(cells: usize) -> Self {
        Self::Sides([cells; 4])
    }

    /// Reads the padding of a layer with `rank` spatial axes.
    pub fn parse(text: &str, rank: usize) -> Result<Self> {
        let forms = match rank {
            1 => "N, LxR",
            2 => "N, HxW, TxLxBxR",
            3 => "N, DxHxW, three beginnings and three ends",
            _ => return Err(invalid("the rank", rank, "1, 2 or 3")),
        };
        let sizes = parse_sizes(text);
        match text {
            "valid" => Ok(Self::Valid),
            "same" => Ok(Self::Same),
            "same-lower" => Ok(Self::SameLower),
            _ if [1, rank, 2 * rank].contains(&sizes.len()) => Ok(Self::listed(rank, |side| sizes[side % sizes.len()])),
            _ => Err(invalid("padding", format_args!("{text:?}"), format_args!("{forms}, valid, same or same-lower"))),
        }
    }

    /// With the cells of each side, of which all beginnings come first.
    #[doc(hidden)]
    pub fn listed(rank: usize, cells: impl Fn(usize) -> usize) -> Self {
        match rank {
            1 => Self::Ends(std::array::from_fn(cells)),
            2 => Self::Sides(std::array::from_fn(cells)),
            _ => Self::Faces(std::array::from_fn(cells)),
        }
    }

    fn list(&self) -> Option<&[usize]> {
        match self {
            Self::Valid | Self::Same | Self::SameLower => None,
            Self::Ends(cells) => Some(cells),
            Self::Sides(cells) => Some(cells),
            Self::Faces(cells) => Some(cells),
        }
    }

    pub(crate) fn is_same(&self) -> bool {
        matches!(self, Self::Same | Self::SameLower)
    }

    pub(crate) fn check_rank(&self, rank: usize) -> Result<()> {
        match self.list() {
            Some(cells) if cells.len() != 2 * rank && *self != Self::all(cells[0]) => {
                Err(invalid("padding", self, format_args!("for the {} sides of a {rank}-D layer", 2 * rank)))
            }
            _ => Ok(()),
        }
    }

    /// The cells before and after axis `index` of three, where keeping the size takes `same` in all.
    pub(crate) fn along(&self, rank: usize, index: usize, same: usize) -> [usize; 2] {
        match (self, self.list()) {
            (Self::Same, _) => [same / 2, same.div_ceil(2)],
            (Self::SameLower, _) => [same.div_ceil(2), same / 2],
            (_, Some(cells)) => {
                let sides: [usize; 6] = std::array::from_fn(|side| cells[side % cells.len()]);
                [0, rank].map(|first| three_axes(&sides[first..][..rank], 0)[index])
            }
            (_, None) => [0, 0],
        }
    }
}

impl fmt::Display for Padding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.list()) {
            (_, Some(cells)) => Dims(cells).fmt(f),
            (Self::Same, _) => f.write_str("same"),
            (Self::SameLower, _) => f.write_str("same-lower"),
            (_, None) => f.write_str("valid"),
        }
    }
}

impl FromStr for Padding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, if matches!(parse_sizes(text).len(), 3 | 6) { 3 } else { 2 })
    }
}
