//! The parameters of this crate's kernels.
#![forbid(unsafe_code)]

mod strided;
mod thin;
mod wgmma;

use purlin_core::internal::Divisor;
use purlin_core::{DType, GpuInfo};

pub(super) use self::strided::StridedParams;
pub(super) use self::thin::ThinParams;
pub(super) use self::wgmma::WgmmaParams;
use super::planner::Schedule;
use super::split_weights::SplitWeights;
use super::window::WindowParams;
use crate::matrix::{Destination, Matrix, Shape};

/// Mirrors `Order` in `product.cuh`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(super) struct Order {
    divisors: [Divisor; 5],
    last_band: u32,
}

impl Order {
    pub(super) fn new(schedule: &Schedule, card: &GpuInfo) -> Self {
        let (shape, band) = (&schedule.shape, schedule.band_height(card));
        let [tiles_m, tiles_n, slices] = [shape.tiles_m, shape.tiles_n, shape.slices].map(|count| count as usize);
        let (height, last_band) = (band.min(tiles_m), tiles_m.saturating_sub(1) / band);
        let divisors = [tiles_m * tiles_n, slices, height * tiles_n, height, tiles_m - last_band * band];
        Self { divisors: divisors.map(Divisor::new), last_band: last_band as u32 }
    }
}

/// Mirrors `Factors` in `factors.cuh`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub(super) struct Factors {
    pub(super) shape: Shape,
    pub(super) order: Order,
    pub(super) x: Matrix,
    pub(super) w: Matrix,
    pub(super) window: WindowParams,
    pub(super) to: Destination,
    pub(super) split: SplitWeights,
    pub(super) dtype: DType,
    pub(super) w_is_settled: u32,
    pub(super) fma_only: u32,
    pub(super) prefetch_bytes: u32,
}

const _: () = assert!(size_of::<Factors>() == 472);
