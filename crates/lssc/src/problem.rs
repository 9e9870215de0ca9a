//! What is to be encoded or decoded, and the sizes that follow from it.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{Dims, element_count, invalid, parse_name};
use purlin_core::{DType, Error, Result};

use crate::format::Format;

/// Cells along each side of a block.
pub(crate) const SIDE: usize = 4;
/// 16-bit words in a packed block.
pub(crate) const BLOCK_WORDS: usize = 4;

/// How the decoder narrows the two inner levels of a block to 16 bits.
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

/// How the encoder chooses a block's endpoints. Any decoder reads both.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
// `block.cuh` mirrors the discriminants.
#[repr(u32)]
pub enum Quality {
    /// The block's least and greatest value, as in ccv.
    #[default]
    Ccv,
    /// A least-squares fit, where that lowers the block's squared error. The zeros of a block without negative values
    /// stay exact.
    Refit,
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ccv => "ccv",
            Self::Refit => "refit",
        })
    }
}

impl FromStr for Quality {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("quality", text, &[Self::Ccv, Self::Refit])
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

/// The codec for tensors of one shape and type, whose last two axes are the plane.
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
    pub(crate) dtype: DType,
    pub(crate) quality: Quality,
    pub(crate) rounding: Rounding,
    pub(crate) is_full_range: bool,
}

impl Lssc {
    /// The codec for f16 values of this shape, which has at least two axes and may be empty.
    pub fn new(shape: &[usize]) -> Result<Self> {
        let [planes @ .., height, width] = shape else {
            return Err(invalid("the shape", Dims(shape), "of rank 2 or more, with the plane's height and width last"));
        };
        element_count("the shape", shape)?;
        let packed_shape = [planes, &[height.div_ceil(SIDE), BLOCK_WORDS * width.div_ceil(SIDE)]].concat();
        element_count("the packed shape", &packed_shape)?;
        let (quality, rounding) = Default::default();
        Ok(Self { shape: shape.to_vec(), packed_shape, dtype: DType::F16, quality, rounding, is_full_range: false })
    }

    /// Takes and gives values of this type: f16, bf16 or f32.
    ///
    /// f32 is narrowed to f16 on the way in, so the two share their words, except at [`Self::full_range`]. bf16 has
    /// words of its own.
    pub fn dtype(self, dtype: DType) -> Result<Self> {
        match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Ok(Self { dtype, ..self }),
            _ => Err(invalid("dtype", dtype, "f16, bf16 or f32")),
        }
    }

    /// Encodes with this quality. Decoding does not depend on it.
    #[must_use]
    pub fn quality(self, quality: Quality) -> Self {
        Self { quality, ..self }
    }

    /// Decodes with this rounding. Encoding does not depend on it.
    #[must_use]
    pub fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Keeps what ccv's words lose: the range of f32, and the presence of NaN and infinities.
    ///
    /// f32 is then narrowed to bf16, and shares its words. In any type, a block that holds a NaN or an infinity decodes
    /// to no finite value.
    #[must_use]
    pub fn full_range(self) -> Self {
        Self { is_full_range: true, ..self }
    }

    /// The type of the blocks' endpoints: f16 or bf16. Codecs that agree in it read each other's words.
    pub fn endpoint_dtype(&self) -> DType {
        match self.dtype {
            DType::F32 if self.is_full_range => DType::BF16,
            DType::F32 => DType::F16,
            narrow => narrow,
        }
    }

    /// The shape of the values.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the values.
    pub fn value_dtype(&self) -> DType {
        self.dtype
    }

    /// The size of the values.
    pub fn value_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size_bytes()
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

    /// The number of `u16` words in the [sign plane](crate::Operands::keep_signs): one for each block.
    pub fn signs_len(&self) -> usize {
        self.blocks()
    }

    /// The size of the values over the packed size: 4 at best (8 for f32), less with partial blocks, and 1 if empty.
    pub fn ratio(&self) -> f64 {
        if self.value_bytes() == 0 { 1.0 } else { self.value_bytes() as f64 / self.packed_bytes() as f64 }
    }

    pub(crate) fn format(&self) -> Format {
        if self.endpoint_dtype() == DType::BF16 { Format::BF16 } else { Format::F16 }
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

    /// The shape of the sign plane, likewise.
    pub(crate) fn signs_nchw(&self) -> [usize; 4] {
        let [images, channels, strips, words] = self.packed_nchw();
        [images, channels, strips, words / BLOCK_WORDS]
    }
}

/// Adds leading axes of size 1, or merges the leading axes.
fn to_rank_four(shape: &[usize]) -> [usize; 4] {
    let (outer, inner) = shape.split_at(shape.len().saturating_sub(3));
    let mut sizes = [outer.iter().product(), 1, 1, 1];
    sizes[4 - inner.len()..].copy_from_slice(inner);
    sizes
}
