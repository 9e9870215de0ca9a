//! The classes of kernel. Each module goes with the `*_product` source of its name, which explains the algorithm.

mod direct;
mod dot;
mod fma;
mod mma;
mod small;
mod stream;
mod strided;
mod thin;
mod wgmma;

use crate::class::{Class, Variant};

/// The likeliest come first, so that the planner can pass over many of the others.
pub static CLASSES: [&Class; 9] = [
    &wgmma::CLASS,
    &strided::CLASS,
    &mma::CLASS,
    &thin::CLASS,
    &direct::CLASS,
    &small::CLASS,
    &stream::CLASS,
    &dot::CLASS,
    &fma::CLASS,
];

/// Every variant, with its class.
pub fn variants() -> impl Iterator<Item = (&'static Class, &'static Variant)> {
    CLASSES.into_iter().flat_map(|class| class.variants.iter().map(move |variant| (class, variant)))
}
