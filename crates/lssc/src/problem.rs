//! What is to be encoded or decoded, and the sizes that follow from it.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{Dims, element_count, invalid, parse_name};
use purlin_core::{DType, Error, Result};

/// Cells along each side of a block.
pub(crate) const SIDE: usize = 4;
/// 16-bit words in a packed block.
pub(crate) const BLOCK_WORDS: usize = 4;

/// How the decoder narrows the two inner levels of a block to f16.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
// `block.cuh` mirrors the discriminants.
#[repr(u32)]
pub enum Rounding {
    /// Toward zero, as ccv's CPU decoder does.
    #[default]
    TowardZero,
    /// To nearest even, as the source of ccv's GPU decoder does.
    Nearest,
}

impl fmt::Display for Rounding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TowardZero => "toward-zero",
            Self::Nearest => "nearest",
        })
    }
}

impl FromStr for Rounding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("rounding", text, &[Self::TowardZero, Self::Nearest])
    }
}

/// One half of the codec.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// From values to packed words.
    Encode,
    /// From packed words to values.
    Decode,
}

/// The codec for f16 tensors of one shape, whose last two axes are the plane.
///
/// ```
/// let codec = purlin_lssc::Lssc::new(&[128, 512, 7, 7])?;
/// assert_eq!(codec.packed_shape(), [128, 512, 2, 8]);
/// assert_eq!(codec.packed_bytes(), 2 << 20);
/// assert_eq!(codec.ratio(), 3.0625);
/// # Ok::<(), purlin_lssc::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Lssc {
    shape: Vec<usize>,
    packed_shape: Vec<usize>,
    pub(crate) rounding: Rounding,
}

impl Lssc {
    /// The codec for this shape, which has at least two axes and may be empty.
    pub fn new(shape: &[usize]) -> Result<Self> {
        let [planes @ .., height, width] = shape else {
            return Err(invalid("the shape", Dims(shape), "of rank 2 or more, with the plane's height and width last"));
        };
        element_count("the shape", shape)?;
        let packed_shape = [planes, &[height.div_ceil(SIDE), BLOCK_WORDS * width.div_ceil(SIDE)]].concat();
        element_count("the packed shape", &packed_shape)?;
        Ok(Self { shape: shape.to_vec(), packed_shape, rounding: Rounding::default() })
    }

    /// Decodes with this rounding. Encoding does not depend on it.
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// The shape of the values.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The shape of the packed `u16` tensor: the same planes, each of `ceil(H/4)` by `4 ceil(W/4)` words.
    pub fn packed_shape(&self) -> &[usize] {
        &self.packed_shape
    }

    /// The number of packed `u16` words.
    pub fn packed_len(&self) -> usize {
        self.packed_shape.iter().product()
    }

    /// The size of the packed tensor.
    pub fn packed_bytes(&self) -> usize {
        self.packed_len() * size_of::<u16>()
    }

    /// The size of the values over that of the packed tensor: 4 at best, less with partial blocks, and 1 if empty.
    pub fn ratio(&self) -> f64 {
        let value_bytes = self.shape.iter().product::<usize>() * DType::F16.size_bytes();
        if value_bytes == 0 { 1.0 } else { value_bytes as f64 / self.packed_bytes() as f64 }
    }

    pub(crate) fn blocks(&self) -> usize {
        self.packed_len() / BLOCK_WORDS
    }

    /// The shape of the values as images, channels, rows and columns.
    pub(crate) fn nchw(&self) -> [usize; 4] {
        to_rank_four(&self.shape)
    }

    /// The packed shape, with the planes as in [`Self::nchw`].
    pub(crate) fn packed_nchw(&self) -> [usize; 4] {
        to_rank_four(&self.packed_shape)
    }
}

/// Adds leading axes of size 1, or merges the leading axes.
fn to_rank_four(shape: &[usize]) -> [usize; 4] {
    let (outer, inner) = shape.split_at(shape.len().saturating_sub(3));
    let mut sizes = [outer.iter().product(), 1, 1, 1];
    sizes[4 - inner.len()..].copy_from_slice(inner);
    sizes
}
