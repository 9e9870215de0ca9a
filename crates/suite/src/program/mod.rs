//! Stencil programs: `program:name=diffusion|gray-scott|fdtd|acoustic,shape=[Dx]HxW[,steps=][,dtype=][,boundary=][,batch=]`,
//! and for `acoustic` also `[,receivers=][,start=random|rest]`.
#![forbid(unsafe_code)]

mod candle;
mod case;
mod equations;
mod model;
mod workload;

use crate::family::Family;

pub(crate) static FAMILY: Family = Family {
    name: "program",
    kinds: &["program"],
    parse: workload::parse,
    variants: purlin_stencil::internal::program_variant_names,
    random_case: case::random,
};
