//! The table of GPU variants.
#![forbid(unsafe_code)]

use std::sync::LazyLock;

use purlin_matmul::engine;

/// Each but the last has a `.cu` file of its name, which explains it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Variant {
    General,
    Direct,
    Patch,
    Pointwise,
    DepthwiseColumns,
    DepthwiseLines,
    DepthwiseRows,
    DepthwisePixels,
    /// As a matrix product whose rows are the input's windows, or for a 1x1 filter its pixels.
    Product(&'static engine::Variant),
}

impl purlin_core::internal::Variant for Variant {
    fn name(&self) -> &str {
        Variant::name(*self)
    }
}

impl Variant {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::General => "general",
            Self::Direct => "direct-3x3",
            Self::Patch => "patch",
            Self::Pointwise => "pointwise",
            Self::DepthwiseColumns => "depthwise-columns",
            Self::DepthwiseLines => "depthwise-lines",
            Self::DepthwiseRows => "depthwise-rows",
            Self::DepthwisePixels => "depthwise-pixels",
            Self::Product(variant) => variant.name,
        }
    }
}

pub(crate) static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    use Variant::*;
    let own = [General, Direct, Patch, Pointwise, DepthwiseColumns, DepthwiseLines, DepthwiseRows, DepthwisePixels];
    own.into_iter().chain(engine::VARIANTS.iter().map(Variant::Product)).collect()
});

/// The names by which GPU variants can be forced.
pub fn variant_names() -> Vec<&'static str> {
    VARIANTS.iter().map(|variant| Variant::name(*variant)).collect()
}

/// Whether the GPU variant of this name multiplies on the FMA units alone.
pub fn uses_only_fma(name: &str) -> bool {
    VARIANTS.iter().find(|variant| variant.name() == name).is_some_and(|variant| match variant {
        Variant::Patch | Variant::Pointwise => false,
        Variant::Product(variant) => !variant.class.uses_tensor_cores(),
        _ => true,
    })
}
