//! Corrects the cost model's estimates on Hopper, by what a small neural network has learnt of its errors.
//!
//! `docs/benchmarking.md` says how `network.bin` is fitted, which is due when kernels, estimates or features change.

mod features;
mod network;

use purlin_core::GpuInfo;

pub use self::features::FEATURES;
pub use self::network::WIDTHS;
use super::Schedule;
use super::cost::{self, Estimate};
use crate::Precision;

/// The natural logarithm of the largest factor.
const MOST: f64 = 0.5;

/// Between these estimates the correction fades out. Longer calls are few among the timings, and well modelled.
const FADE_US: [f64; 2] = [80.0, 200.0];

/// A schedule that is estimated at over this many times its variant's least is not worth the network's time.
const SHORTLIST: f64 = 1.2;

/// What a correction is worked out from.
#[derive(Debug, Clone, PartialEq)]
pub struct Evidence {
    /// The cost model's own estimate.
    pub estimate_us: f64,
    /// What the network is told.
    pub features: [f32; FEATURES],
}

impl Schedule {
    /// `None` where estimates are not corrected.
    pub fn evidence(&self, card: &GpuInfo) -> Option<Evidence> {
        let estimate = cost::estimate(self, card);
        applies(self, card).then(|| Evidence { estimate_us: estimate.total, features: self.features(&estimate, card) })
    }
}

fn applies(schedule: &Schedule, card: &GpuInfo) -> bool {
    card.runs_sm90a && schedule.problem.precision != Precision::Strict
}

/// What the network's verdict, from -1 to 1, is multiplied by to give the logarithm of the factor.
pub fn reach(estimate_us: f64) -> f64 {
    let [start, end] = FADE_US;
    MOST * (libm::log(end / estimate_us) / libm::log(end / start)).clamp(0.0, 1.0)
}

/// `least_us` is the least estimate among the schedules of the same variant.
pub(super) fn corrected_us(schedule: &Schedule, estimate: &Estimate, least_us: f64, card: &GpuInfo) -> f64 {
    if !applies(schedule, card) || estimate.total >= FADE_US[1] {
        return estimate.total;
    }
    // With the worst verdict, a schedule stays behind the one whose estimate is least.
    let is_shortlisted = estimate.total <= SHORTLIST * least_us;
    let verdict = if is_shortlisted { network::verdict(&schedule.features(estimate, card)) } else { 1.0 };
    estimate.total * libm::exp(reach(estimate.total) * f64::from(verdict))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_estimate_with_the_worst_verdict_stays_behind() {
        let worst = (1..3000).map(|tenths| f64::from(tenths) / 10.0).map(|us| us * reach(us).exp());
        assert!(worst.is_sorted());
        assert_eq!([1.0, 80.0, 200.0, 1e6].map(reach), [MOST, MOST, 0.0, 0.0]);
    }
}
