//! The one problem that layers and products both come down to: `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`.
#![forbid(unsafe_code)]

use purlin_core::internal::{element_count, too_large};
use purlin_core::{DType, Result};
use purlin_matmul::Precision;
use purlin_matmul::internal::check_types;

/// Kernels hold coordinates along one axis in 32 bits, with room for a tile past the end. Offsets are 64-bit.
const MAX_AXIS: usize = 1 << 30;

/// How X or W is expected to be stored. Runs may bring other strides, and are then slower at worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) struct Storage {
    /// K is the outer axis.
    pub(crate) transposed: bool,
    /// One matrix serves the whole batch.
    pub(crate) broadcast: bool,
}

/// The sizes of the channel layer's weights, `[O, C, I, M]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Channels {
    pub(crate) out_channels: usize,
    pub(crate) in_channels: usize,
    pub(crate) in_neurons: usize,
    pub(crate) out_neurons: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Problem {
    pub(crate) batch: usize,
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) dtype: DType,
    pub(crate) output: DType,
    pub(crate) precision: Precision,
    pub(crate) x: Storage,
    pub(crate) w: Storage,
    /// W belongs to a layer, and was packed beforehand.
    pub(crate) packed: bool,
    pub(crate) channels: Option<Channels>,
}

impl Problem {
    /// `names` are what the caller calls `m`, `n` and `k`.
    pub(crate) fn validated(self, names: [&'static str; 3]) -> Result<Self> {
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
    pub(crate) fn swapped(&self) -> Self {
        Self { m: self.n, n: self.m, x: self.w, w: self.x, ..*self }
    }

    /// How many matrices an operand holds.
    pub(crate) fn matrices(&self, storage: Storage) -> usize {
        if storage.broadcast { 1 } else { self.batch }
    }

    pub(crate) fn outputs(&self) -> usize {
        self.batch * self.m * self.n
    }

    /// The size of X, W and Y together, which bounds the scratch.
    pub(crate) fn operand_bytes(&self) -> usize {
        let inputs = (self.matrices(self.x) * self.m + self.matrices(self.w) * self.n) * self.k;
        inputs * self.dtype.size_bytes() + self.outputs() * self.output.size_bytes()
    }
}
