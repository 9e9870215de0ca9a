//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::error::{Error, parse_name};

/// An element type, as a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
// `element.cuh` mirrors the discriminants.
#[repr(u32)]
pub enum DType {
    /// IEEE binary16.
    F16,
    /// bfloat16.
    BF16,
    /// IEEE binary32.
    #[default]
    F32,
    /// IEEE binary64.
    F64,
    /// Bytes.
    U8,
    /// 16-bit words.
    U16,
    /// 32-bit words.
    U32,
    /// 64-bit words.
    U64,
}

impl DType {
    /// The size of one element.
    pub const fn size_bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::BF16 | Self::U16 => 2,
            Self::F32 | Self::U32 => 4,
            Self::F64 | Self::U64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
        })
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        use DType::*;
        parse_name("dtype", text, &[F16, BF16, F32, F64, U8, U16, U32, U64])
    }
}

mod sealed {
    pub trait Sealed: bytemuck::Pod {}
}

/// A type that buffers and views can hold. It is sealed, and what the seal implies, such as `bytemuck::Pod`, may change.
pub trait Element: sealed::Sealed + Copy + Default + PartialOrd + fmt::Debug + Send + Sync + 'static {
    /// This type as a value.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);

/// A floating-point [`Element`]. Narrowing rounds once, to nearest even.
pub trait Float: Element {
    /// The nearest value to `value`.
    fn from_f32(value: f32) -> Self;
    /// The nearest value to `value`.
    fn from_f64(value: f64) -> Self;
    /// The nearest f32.
    fn to_f32(self) -> f32;
    /// The same value as an f64.
    fn to_f64(self) -> f64;
}

macro_rules! floats {
    ($($type:ty: $from_f32:expr, $from_f64:expr, $to_f32:expr;)*) => {$(
        impl Float for $type {
            #[inline]
            fn from_f32(value: f32) -> Self {
                $from_f32(value)
            }
            #[inline]
            fn from_f64(value: f64) -> Self {
                $from_f64(value)
            }
            #[inline]
            fn to_f32(self) -> f32 {
                $to_f32(self)
            }
            #[inline]
            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}
floats! {
    f16: f16::from_f32, |value| f16::from_f32(round_to_odd(value)), f32::from;
    bf16: bf16::from_f32, |value| bf16::from_f32(round_to_odd(value)), f32::from;
    f32: f32::from, |value| value as f32, f32::from;
    f64: f64::from, f64::from, |value| value as f32;
}

/// Narrows so that a second rounding to 16 bits gives what one would. `half`'s own `from_f64` rounds twice.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

/// Evaluates `$body` with `$T` as the Rust type of a floating-point [`DType`], or `$other` if it is none.
#[doc(hidden)]
#[macro_export]
macro_rules! with_float {
    ($dtype:expr, $T:ident => $body:expr, _ => $other:expr) => {
        match $dtype {
            $crate::DType::F16 => {
                type $T = $crate::f16;
                $body
            }
            $crate::DType::BF16 => {
                type $T = $crate::bf16;
                $body
            }
            $crate::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::DType::F64 => {
                type $T = f64;
                $body
            }
            _ => $other,
        }
    };
}
