//! The table of GPU variants.
#![forbid(unsafe_code)]

use purlin_core::internal::Variant;

/// A way to do one step on a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Algorithm {
    /// `star2d.cuh`
    Star2d,
    /// `general.cu`
    General,
}

pub(crate) const VARIANTS: &[Algorithm] = &[Algorithm::Star2d, Algorithm::General];

impl Variant for Algorithm {
    fn name(&self) -> &str {
        match self {
            Self::Star2d => "star-2d",
            Self::General => "general",
        }
    }
}

/// The names of the GPU variants.
pub fn variant_names() -> Vec<&'static str> {
    VARIANTS.iter().map(Variant::name).collect()
}
