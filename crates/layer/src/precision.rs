//! How f32 products may be computed, and which element types go together.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{invalid, parse_name};
use purlin_core::{DType, Error, Result};

/// How products of f32 operands may be computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Precision {
    /// f32's accuracy and range, on tensor cores where that is faster.
    #[default]
    F32,
    /// No tensor cores, for any element type. A GPU then uses only fused multiply-adds.
    Strict,
    /// Operands may be rounded to 11 significant bits, for a relative error near 3e-4.
    Tf32,
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Strict => "strict",
            Self::Tf32 => "tf32",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("precision", text, &[Self::F32, Self::Strict, Self::Tf32])
    }
}

/// Refuses element types that no product supports.
pub fn check_types(input: DType, output: DType) -> Result<()> {
    if !matches!(input, DType::F32 | DType::F16 | DType::BF16) {
        return Err(invalid("dtype", input, "f32, f16 or bf16"));
    }
    if output != input && output != DType::F32 {
        return Err(invalid("the output dtype", output, format_args!("the input's ({input}) or f32")));
    }
    Ok(())
}
