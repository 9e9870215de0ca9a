//! Dense layers and matrix products.

mod candle;
mod case;
mod cublaslt;
mod excerpt;
mod generator;
mod problem;
mod teaching;
mod workload;

use crate::family::Family;

pub(crate) static FAMILY: Family = Family {
    name: "dense",
    kinds: &["dense", "dense-layer"],
    parse: workload::parse,
    variants: || purlin_dense::internal::variant_names().chain(teaching::names()).collect(),
    random_case: |rng| Box::new(generator::random_case(rng)),
};
