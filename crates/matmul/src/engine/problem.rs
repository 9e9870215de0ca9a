//! The one problem that layers, products and convolutions all come down to: `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`.
#![forbid(unsafe_code)]

use super::window::Window;
use crate::Precision;
use crate::internal::check_types;
use crate::matrix::{PIECE_BYTES, SECTOR_BYTES};
use purlin_core::internal::{element_count, too_large};
use purlin_core::{DType, Result};

/// Kernels hold coordinates along one axis in 32 bits, with room for a tile past the end. Offsets are 64-bit.
pub const MAX_AXIS: usize = 1 << 30;

/// `thin_product.cuh` takes K in pieces, and four of those at a time.
pub(super) const CHUNK_BYTES: usize = 4 * PIECE_BYTES;

/// Rows of Y that are no longer than this share their stores. `warp_tile.cuh` has the same.
pub(super) const FEW_COLUMNS: usize = 12;

/// How X or W is expected to be stored. Runs may bring other strides, and are then slower at worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Storage {
    /// K is the outer axis.
    pub transposed: bool,
    /// One matrix serves the whole batch.
    pub broadcast: bool,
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
    pub(super) fn as_lines(&self) -> Option<Self> {
        let window = self.window.filter(|window| window.filter[1] > 1 && window.stride[1] == 1)?.as_lines();
        let m = (window.images * window.output[0]).checked_mul(window.output[1]).filter(|&m| m <= MAX_AXIS)?;
        let k = (window.filter[0] - 1) * window.channel_pitch + window.channels;
        window.suits_tma(self.batch).then_some(Self { m, k, window: Some(window), ..*self })
    }

    /// The channels of one tap, or without windows all of K.
    pub(super) fn tap_length(&self) -> usize {
        self.window.map_or(self.k, |window| window.channels)
    }

    pub(super) fn tap_pieces(&self) -> usize {
        (self.tap_length() * self.dtype.size_bytes()).div_ceil(PIECE_BYTES)
    }

    /// The length of a run of adjacent outputs: a row of Y, or a column if it is transposed.
    pub(super) fn output_run(&self) -> usize {
        if self.y_transposed { self.m } else { self.n }
    }

    /// Whether the runs of adjacent outputs start within sectors.
    pub(super) fn splits_sectors(&self) -> bool {
        let run = self.output_run();
        run > FEW_COLUMNS && !(run * self.output.size_bytes()).is_multiple_of(SECTOR_BYTES)
    }

    pub(super) fn chunks(&self) -> usize {
        let taps = self.window.map_or(1, |window| window.filter[0] * window.filter[1]);
        (taps * self.tap_pieces()).div_ceil(CHUNK_BYTES / PIECE_BYTES)
    }

    /// How many matrices an operand holds.
    pub fn matrices(&self, storage: Storage) -> usize {
        if storage.broadcast { 1 } else { self.batch }
    }

    pub(super) fn w_bytes(&self) -> usize {
        self.matrices(self.w) * self.n * self.k * self.dtype.size_bytes()
    }

    pub fn outputs(&self) -> usize {
        self.batch * self.m * self.n
    }

    /// What the kernel moves through DRAM: the operands, less the pixels that lie between the windows.
    pub(super) fn touched_bytes(&self) -> f64 {
        let skipped = self.window.map_or(0.0, |window| {
            let covered = |axis: usize| (window.filter[axis] as f64 / window.stride[axis] as f64).min(1.0);
            (self.matrices(self.x) * window.pixels() * window.channels) as f64 * (1.0 - covered(0) * covered(1))
        });
        self.operand_bytes() as f64 - skipped * self.dtype.size_bytes() as f64
    }

    /// The size of X, W and Y together, which bounds the scratch.
    pub fn operand_bytes(&self) -> usize {
        let x = self.window.map_or_else(|| self.m * self.k, |window| window.pixels() * window.channels);
        self.matrices(self.x) * x * self.dtype.size_bytes() + self.w_bytes() + self.outputs() * self.output.size_bytes()
    }
}
