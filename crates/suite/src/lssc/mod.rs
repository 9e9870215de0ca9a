//! LSSC's workloads and random cases.
//!
//! There is no peer. candle has neither 16-bit words nor narrowing toward zero, so it cannot give the format's bits.
#![forbid(unsafe_code)]

mod case;
mod cross_check;
mod workload;

use crate::Family;

pub(crate) static FAMILY: Family = Family {
    name: "lssc",
    kinds: &[workload::ENCODE, workload::DECODE],
    parse: workload::parse,
    variants: purlin_lssc::internal::variant_names,
    random_case: case::random,
};
