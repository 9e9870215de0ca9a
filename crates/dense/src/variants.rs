//! The table of GPU variants.

/// The names of the GPU variants.
pub fn variant_names() -> impl Iterator<Item = &'static str> {
    std::iter::empty()
}
