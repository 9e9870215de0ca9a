//! Convolutions: the `conv:` and `conv-layout:` workloads, and random problems for `purlin check`.

mod candle;
mod case;
mod cudnn;
mod layout;
mod random;
mod settings;
mod spec;
mod workload;

use crate::Family;

pub(crate) static FAMILY: Family = Family {
    name: "conv",
    kinds: &["conv", layout::KIND],
    parse: |kind, fields| match kind {
        layout::KIND => Ok(Box::new(layout::Conversion::parse(fields)?)),
        _ => Ok(Box::new(spec::Spec::new(settings::Settings::parse(fields)?)?)),
    },
    variants: purlin_conv::internal::variant_names,
    random_case: |rng| Box::new(case::RandomCase::draw(rng)),
};
