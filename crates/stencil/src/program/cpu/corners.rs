//! The cells around sources or receivers, sorted so that a strip finds its own quickly.
#![forbid(unsafe_code)]

use std::ops::Range;

use purlin_core::internal::Memory;
use purlin_core::internal::fearless_simd::{Level, dispatch};
use purlin_core::{Cpu, DType, Result};

use super::layout::Layout;
use super::tiling::MOST_STEPS;
use crate::cpu::Real;
use crate::program::points::Points;

/// The most values that a set of receivers holds back in a pass of several steps.
const MOST_SAMPLES: usize = 1 << 22;

#[derive(Debug, Default)]
pub(super) struct Corners {
    /// Each one's position in a field, and its index among those of the set.
    sorted: Vec<(usize, usize)>,
}

impl Corners {
    pub(super) fn new(layout: &Layout, points: &Points) -> Self {
        let mut sorted: Vec<_> = points.corners.iter().map(|corner| layout.position(corner.cell)).zip(0..).collect();
        sorted.sort_unstable();
        Self { sorted }
    }

    /// Those at these positions, which then count from the first. Those of one cell are in the set's order.
    #[inline(always)]
    pub(super) fn within(&self, positions: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let rest = &self.sorted[self.sorted.partition_point(|&(position, _)| position < positions.start)..];
        let inside = rest.iter().take_while(move |&&(position, _)| position < positions.end);
        inside.map(move |&(position, index)| (position - positions.start, index))
    }
}

/// `weight * value + sum`, rounded once.
#[inline(always)]
pub(super) fn add_weighted<T: Real>(sum: T, weight: f64, value: T) -> T {
    match size_of::<T>() {
        4 => T::from_f32((weight as f32).mul_add(value.to_f32(), sum.to_f32())),
        _ => T::from_f64(weight.mul_add(value.to_f64(), sum.to_f64())),
    }
}

/// A point's corners may be computed far apart, so their values wait for the end of the pass.
#[derive(Debug)]
pub(super) struct Receivers {
    pub(super) corners: Corners,
    /// `[steps, corners]` elements.
    samples: Memory,
    /// The most of one pass.
    pub(super) steps: usize,
}

impl Receivers {
    pub(super) fn new(cpu: &Cpu, dtype: DType, corners: Corners) -> Result<Self> {
        let count = corners.sorted.len();
        let steps = (MOST_SAMPLES / count.max(1)).clamp(1, MOST_STEPS);
        Ok(Self { corners, samples: Memory::zeroed(cpu, steps * count * dtype.size_bytes())?, steps })
    }

    #[inline(always)]
    pub(super) fn sample_address<T>(&self, step: usize, corner: usize) -> usize {
        self.samples.address() as usize + (step * self.corners.sorted.len() + corner) * size_of::<T>()
    }

    /// Adds up the samples of a step of the pass, as the record of a step of the run.
    pub(super) fn record<T: Real>(&self, level: Level, step: usize, points: &mut Points, run_step: u64) {
        let Some(row) = points.row(run_step) else { return };
        let samples = &self.samples.host::<T>()[step * points.corners.len()..];
        let sums = &mut points.series.host_mut::<T>()[row * points.count..];
        // Without the level, each fused multiply-add would be a call.
        dispatch!(level, _ => for (corner, &sample) in points.corners.iter().zip(samples) {
            sums[corner.point] = add_weighted(sums[corner.point], corner.weight, sample);
        });
    }
}
