//! Writes PTX for stencils at plan time, which the driver compiles. Nothing here needs a GPU.
#![forbid(unsafe_code)]

mod arithmetic;
mod cells;
mod choice;
mod cost;
mod cover;
mod index;
mod layout;
mod lists;
mod march;
mod params;
pub(crate) mod pipeline;
mod ptx;
mod recent;

use purlin_core::{DType, GpuInfo};

use self::arithmetic::Real;
pub(crate) use self::cells::cover as general_cover;
pub(crate) use self::choice::Marching;
pub(crate) use self::cover::{ALIGNMENT, Cover, Frame, Region, Side};
pub(crate) use self::lists::{GATHER_THREADS, GatherParams, Halo, Mark, lists};
pub(crate) use self::params::{Params, PointParams, SideParams};
use self::pipeline::Pipeline;
pub(crate) use self::recent::recall_fastest;
use crate::planner::{VECTOR_BYTES, vector_len};
use crate::program::Domain;
use crate::program::system::Fold;

/// The steps of a pass that planners try.
pub(crate) const DEPTHS: [usize; 9] = [2, 3, 4, 6, 8, 12, 16, 24, 32];
/// A deeper pass compiles longer and leaves more steps over, so it must gain this much.
pub(crate) const LEAST_GAIN: f64 = 1.08;

/// The bits of the nearest element, as the kernels read them from a u64.
pub(crate) fn element_bits(dtype: DType, value: f64) -> u64 {
    Real(dtype).bits(value)
}

pub(crate) fn general_ptx(pipeline: &Pipeline, cover: &Cover, fold: Option<Fold>, card: &GpuInfo) -> String {
    cells::general(pipeline, cover, fold).finish(card.architecture, size_of::<Params>(), [cells::THREADS, 1])
}

pub(crate) fn gather_ptx(dtype: DType, card: &GpuInfo) -> String {
    lists::gather(Real(dtype)).finish(card.architecture, size_of::<GatherParams>(), [GATHER_THREADS, 1])
}
