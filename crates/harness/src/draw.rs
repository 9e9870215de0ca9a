//! Seeded random numbers that depend only on their index, and so are the same for any number of threads.
#![forbid(unsafe_code)]

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How an input was drawn. [`Values::random`](crate::Values::random) repeats it from these figures.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Draw {
    /// `uniform`.
    pub distribution: String,
    /// The least value.
    pub low: f64,
    /// All values are below this.
    pub high: f64,
    /// What picks the values.
    pub seed: u64,
}

/// SplitMix64's output function.
fn scramble(index: u64) -> u64 {
    let bits = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

impl Draw {
    /// Numbers that are uniform in `range`.
    pub fn uniform(range: Range<f64>, seed: u64) -> Self {
        Self { distribution: "uniform".into(), low: range.start, high: range.end, seed }
    }

    /// The number at each index.
    pub(crate) fn numbers(&self) -> impl Fn(usize) -> f64 + Sync + use<> {
        let (first, low, step) = (scramble(!self.seed), self.low, (self.high - self.low) / (1u64 << 53) as f64);
        move |index| low + step * (scramble(first.wrapping_add(index as u64)) >> 11) as i64 as f64
    }
}
