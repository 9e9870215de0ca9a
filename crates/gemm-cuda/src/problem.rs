//! The one problem that layers, products and convolutions all come down to: `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{element_count, too_large};
use purlin_core::{DType, Result};
use purlin_layer::Precision;
use purlin_layer::internal::check_types;

use crate::matrix::SECTOR_BYTES;
use crate::mirrored::warp_tile::FEW_COLUMNS;
use crate::window::Window;

/// Kernels hold coordinates along one axis in 32 bits, with room for a tile past the end. Offsets are 64-bit.
pub const MAX_AXIS: usize = 1 << 30;

/// What the tensor cores multiply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// f32, split into two parts.
    Split,
    Tf32,
    F16,
    Bf16,
}

impl Arithmetic {
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// As it appears in the names of kernels.
    pub(crate) fn name(self) -> &'static str {
        ["f32", "tf32", "f16", "bf16"][self as usize]
    }

    /// Values of K a stage.
    pub(crate) fn depth(self) -> usize {
        if self == Self::Tf32 { 32 } else { 64 }
    }

    /// The bytes of one row of a stage.
    pub(crate) fn stage_row_bytes(self) -> usize {
        if self == Self::Split { 256 } else { 128 }
    }
}

/// How X or W is expected to be stored. Runs may bring other strides, and are then slower at worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Storage {
    /// K is the outer axis.
    pub transposed: bool,
    /// One matrix serves the whole batch.
    pub broadcast: bool,
}

/// What a run leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    Matrices,
    /// A [spread](crate::Spread) Y.
    Spread,
    /// Only the f32 [sums of each slice](crate::SliceSums), in the scratch.
    Slices,
    /// The same, and short where the scratch allows, since 16-bit tensor cores truncate each sum along a whole slice.
    ShortSlices,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Problem {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub dtype: DType,
    pub output: DType,
    pub precision: Precision,
    pub x: Storage,
    pub w: Storage,
    /// W belongs to a layer, and was packed beforehand.
    pub packed: bool,
    /// X is the windows of an image, whose channels are outermost if `x.transposed`.
    pub window: Option<Window>,
    /// The rows of Y are adjacent, and not its columns.
    pub y_transposed: bool,
    /// Each two of the `n` sums make one output.
    pub gated: bool,
    /// The activation is one that takes many instructions.
    pub curved: bool,
    pub writes: Writes,
}

impl Problem {
    /// `names` are what the caller calls `m`, `n` and `k`.
    pub fn validated(self, names: [&'static str; 3]) -> Result<Self> {
        check_types(self.dtype, self.output)?;
        for (name, size) in names.into_iter().zip([self.m, self.n, self.k]).chain([("batch", self.batch)]) {
            if size > MAX_AXIS {
                return Err(too_large(name, size, MAX_AXIS));
            }
        }
        element_count("the left operand", &[self.matrices(self.x), self.m, self.k])?;
        element_count("the right operand", &[self.matrices(self.w), self.n, self.k])?;
        element_count("the output", &[self.batch, self.m, self.n])?;
        Ok(self)
    }

    /// The problem whose result is the transpose of this one's.
    #[must_use]
    pub fn swapped(&self) -> Self {
        Self { m: self.n, n: self.m, x: self.w, w: self.x, y_transposed: !self.y_transposed, ..*self }
    }

    /// The problem whose X is loaded when a stage holds all taps of a filter's row, if the windows allow that.
    pub(crate) fn as_lines(&self) -> Option<Self> {
        let has_lines = |window: &Window| window.filter[2] > 1 && window.stride[2] == 1 && !window.sums_pixels;
        let window = self.window.filter(has_lines)?.as_lines();
        let m = window.images.checked_mul(window.image_outputs()).filter(|&m| m <= MAX_AXIS)?;
        let lines = Self { m, k: window.values(), window: Some(window), ..*self };
        lines.suits_tma().then_some(lines)
    }

    pub(crate) fn suits_tma(&self) -> bool {
        self.window.is_none_or(|window| window.suits_tma(self.batch, self.arithmetic().depth()))
    }

    pub(crate) fn leaves_slices(&self) -> bool {
        matches!(self.writes, Writes::Slices | Writes::ShortSlices)
    }

    /// Whether K is the pixels of a convolution.
    pub(crate) fn sums_pixels(&self) -> bool {
        self.window.is_some_and(|window| window.sums_pixels)
    }

    /// Whether W's rows are then planes of several images, which no one stride steps through.
    pub(crate) fn w_is_in_images(&self) -> bool {
        !self.w.transposed && self.window.is_some_and(|window| window.sums_pixels && window.images > 1)
    }

    /// The taps along K.
    pub(crate) fn taps(&self) -> usize {
        self.window.filter(|window| !window.sums_pixels).map_or(1, |window| window.taps())
    }

    /// The channels of one tap, or without windows all of K.
    pub(crate) fn tap_length(&self) -> usize {
        self.window.map_or(self.k, |window| window.channels)
    }

    /// The length of a run of adjacent outputs: a row of Y, or a column if it is transposed.
    pub(crate) fn output_run(&self) -> usize {
        if self.y_transposed { self.m } else { self.n }
    }

    /// Whether the runs of adjacent outputs start within sectors.
    pub(crate) fn splits_sectors(&self) -> bool {
        let run = self.output_run();
        self.writes == Writes::Matrices
            && run > FEW_COLUMNS
            && !(run * self.output.size_bytes()).is_multiple_of(SECTOR_BYTES)
    }

    pub fn arithmetic(&self) -> Arithmetic {
        match (self.dtype, self.precision) {
            (DType::F16, _) => Arithmetic::F16,
            (DType::BF16, _) => Arithmetic::Bf16,
            (_, Precision::Tf32) => Arithmetic::Tf32,
            _ => Arithmetic::Split,
        }
    }

    /// As it appears in the names of kernels that take tf32 as they take f32.
    pub(crate) fn dtype_name(&self) -> &'static str {
        if self.dtype == DType::F32 { "f32" } else { self.arithmetic().name() }
    }

    /// Whether the rows of X and of W lie in memory as whole, aligned pieces of K.
    pub(crate) fn has_pieces(&self) -> [bool; 2] {
        let is_whole = (self.tap_length() * self.dtype.size_bytes()).is_multiple_of(16);
        [is_whole && !self.x.transposed, self.packed || (is_whole && !self.w.transposed)]
    }

    /// How many matrices an operand holds.
    pub fn matrices(&self, storage: Storage) -> usize {
        if storage.broadcast { 1 } else { self.batch }
    }

    pub(crate) fn w_bytes(&self) -> usize {
        self.matrices(self.w) * self.n * self.k * self.dtype.size_bytes()
    }

    /// Batch, rows and columns.
    pub fn y_shape(&self) -> [usize; 3] {
        [self.batch, self.m, if self.gated { self.n / 2 } else { self.n }]
    }

    pub fn outputs(&self) -> usize {
        self.y_shape().iter().product()
    }

    /// What the kernel moves through DRAM: the operands, less the pixels that lie between the windows.
    pub(crate) fn touched_bytes(&self) -> f64 {
        let skipped = self.window.map_or(0.0, |window| {
            let covered = |axis: usize| (window.filter[axis] as f64 / window.stride[axis] as f64).min(1.0);
            (self.matrices(self.x) * window.pixels() * window.channels) as f64
                * (1.0 - (0..3).map(covered).product::<f64>())
        });
        self.operand_bytes() as f64 - skipped * self.dtype.size_bytes() as f64
    }

    pub(crate) fn x_bytes(&self) -> usize {
        let x = self.window.map_or_else(|| self.m * self.k, |window| window.pixels() * window.channels);
        self.matrices(self.x) * x * self.dtype.size_bytes()
    }

    /// The size of X, W and Y together.
    fn operand_bytes(&self) -> usize {
        self.x_bytes() + self.w_bytes() + self.outputs() * self.output.size_bytes()
    }

    /// A gradient may need copies of both factors, and slices as well.
    pub(crate) fn most_scratch_bytes(&self) -> usize {
        let bytes = self.operand_bytes();
        if self.leaves_slices() { bytes + bytes / 2 } else { bytes }
    }
}

/// As a tuning names a product without windows.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, m, n, k, dtype, output, precision, x, w, .. } = self;
        write!(f, "product:shape={batch}x{m}x{n}x{k},dtype={dtype},output-dtype={output},precision={precision}")?;
        let flags = [
            (self.packed, "packed"),
            (x.transposed, "x-transposed"),
            (w.transposed, "w-transposed"),
            (x.broadcast, "one-x"),
            (w.broadcast, "one-w"),
            (self.gated, "gated"),
            (self.curved, "curved"),
        ];
        flags.into_iter().filter(|flag| flag.0).try_for_each(|(_, name)| write!(f, ",{name}"))
    }
}
