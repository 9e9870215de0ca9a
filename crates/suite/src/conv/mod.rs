//! Convolutions: the `conv:` workload, and random problems for `purlin check`.

mod candle;
mod case;
mod cudnn;
mod spec;
mod workload;

use crate::Family;

pub(crate) static FAMILY: Family = Family {
    name: "conv",
    kinds: &["conv"],
    parse: |_, fields| Ok(Box::new(spec::Spec::parse(fields)?)),
    variants: purlin_conv::internal::variant_names,
    random_case: |rng| Box::new(case::RandomCase::draw(rng)),
};
