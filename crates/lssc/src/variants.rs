//! The table of GPU variants. Each is an encoder and a decoder.
#![forbid(unsafe_code)]

use purlin_core::internal::Variant;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    /// `encode.cuh`, `decode.cu` and `channels_last.cu`. It leaves other strides and misaligned packed words to the
    /// general kernels.
    Contiguous,
    /// `general.cu`.
    General,
}

pub(crate) const VARIANTS: [Codec; 2] = [Codec::Contiguous, Codec::General];

impl Variant for Codec {
    fn name(&self) -> &str {
        match self {
            Self::Contiguous => "contiguous",
            Self::General => "general",
        }
    }
}

/// The names of the GPU variants.
pub fn variant_names() -> Vec<&'static str> {
    const { &VARIANTS }.iter().map(Variant::name).collect()
}
