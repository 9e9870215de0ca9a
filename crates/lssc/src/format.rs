//! What blocks with f16 and with bf16 endpoints differ in. `block.cuh` mirrors it.
#![forbid(unsafe_code)]

use purlin_core::{bf16, f16};

use crate::problem::Rounding;
use crate::reference::Block;

/// Any NaN that a conversion makes. These are the bits that the GPU gives.
pub(crate) const NARROW_NAN: u16 = 0x7fff;
pub(crate) const WIDE_NAN: f32 = f32::from_bits(0x7fff_ffff);
/// What a block with a NaN or an infinity becomes at full range.
pub(crate) const NAN_BLOCK: Block = [NARROW_NAN, NARROW_NAN, 0, 0];

/// The type of a block's endpoints and cells.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    F16,
    BF16,
}

impl Format {
    #[inline(always)]
    fn pick<T>(self, for_f16: T, for_bf16: T) -> T {
        if self == Self::F16 { for_f16 } else { for_bf16 }
    }

    #[inline(always)]
    pub(crate) fn largest(self) -> f32 {
        self.pick(const { f16::MAX.to_f32_const() }, const { bf16::MAX.to_f32_const() })
    }

    /// The bits of positive infinity. Those of a NaN without its sign are greater.
    #[inline(always)]
    pub(crate) fn infinity(self) -> u16 {
        self.pick(f16::INFINITY.to_bits(), bf16::INFINITY.to_bits())
    }

    /// The bits of the least value that a set sign restores to. As an f32 it is normal, so nothing flushes it to zero.
    #[inline(always)]
    pub(crate) fn least_positive(self) -> u16 {
        self.pick(1, bf16::MIN_POSITIVE.to_bits())
    }

    #[inline(always)]
    pub(crate) fn least_normal(self) -> f32 {
        self.pick(const { f16::MIN_POSITIVE.to_f32_const() }, f32::MIN_POSITIVE)
    }

    /// The distance between neighbouring normal values, at most, as a share of their magnitude.
    #[inline(always)]
    pub(crate) fn relative_step(self) -> f32 {
        self.pick(1.0 / 1024.0, 1.0 / 128.0)
    }

    /// The span up to which the indices are scaled by a constant, and that constant.
    #[inline(always)]
    pub(crate) fn tiny_span(self) -> (f32, f32) {
        self.pick((1e-6, 3e6), (0.0, 0.0))
    }

    /// The power of two by which the values of a block with these endpoints are divided.
    pub(crate) fn unit(self, [lo, hi]: [u16; 2]) -> f32 {
        let exponent = (lo >> 7 & 0xff).max(hi >> 7 & 0xff);
        self.pick(1.0, f32::from_bits(u32::from(exponent.clamp(1, 253)) << 23))
    }

    pub(crate) fn widen(self, bits: u16) -> f32 {
        match self {
            Self::F16 => f16::from_bits(bits).to_f32(),
            Self::BF16 => bf16::from_bits(bits).to_f32(),
        }
    }

    pub(crate) fn narrow(self, value: f32, rounding: Rounding) -> u16 {
        let nearest = match self {
            Self::F16 => f16::from_f32(value).to_bits(),
            Self::BF16 => bf16::from_f32(value).to_bits(),
        };
        match rounding {
            _ if value.is_nan() => NARROW_NAN,
            Rounding::TowardZero if self.widen(nearest).abs() > value.abs() => nearest - 1,
            Rounding::TowardZero | Rounding::Nearest => nearest,
        }
    }
}
