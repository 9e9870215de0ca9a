//! Which variants and launch shapes of a workload get a row.
#![forbid(unsafe_code)]

use std::str::FromStr;

use purlin_core::internal::{FreeLaunch, invalid};
use purlin_core::{AnyDevice, Device, Error, PlanOptions};
use purlin_harness::report::Outcome;

use crate::family::{Family, Workload};

/// 1 to 4, and then every fourth up to the largest block.
const SWEPT_WARPS: [u32; 11] = [1, 2, 3, 4, 8, 12, 16, 20, 24, 28, 32];

/// The size of a grid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blocks {
    /// `N`.
    Exactly(u32),
    /// `Nx`.
    PerSm(u32),
}

impl FromStr for Blocks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let count = text.strip_suffix('x').unwrap_or(text).parse().ok().filter(|&count| count > 0);
        let count =
            count.ok_or_else(|| invalid("--blocks", format_args!("{text:?}"), "N, or Nx for N times the SMs"))?;
        Ok(if text.ends_with('x') { Self::PerSm(count) } else { Self::Exactly(count) })
    }
}

/// What `purlin bench` was asked to run of each workload. By default that is the planner's choice.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Each of these that can take a workload gets a row, and `all` stands for every one.
    pub variants: Vec<String>,
    /// Gives a row to each of `variants`, or else to every one, and to each launch shape where that is free.
    pub sweep: bool,
    /// The warps a block, where the launch shape is free.
    pub warps: Option<u32>,
    /// The grid, where the launch shape is free.
    pub blocks: Option<Blocks>,
}

/// One row to be. With nothing forced, the planner chooses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) variant: Option<String>,
    pub(super) warps: Option<u32>,
    pub(super) blocks: Option<u32>,
    pub(super) swept: bool,
}

impl Entry {
    pub(super) fn options(&self) -> PlanOptions {
        let launch = FreeLaunch { warps: self.warps, blocks: self.blocks }.options();
        self.variant.iter().fold(launch, PlanOptions::variant)
    }

    pub(super) fn mark(&self, mut outcome: Outcome) -> Outcome {
        (outcome.warps, outcome.blocks, outcome.swept) = (self.warps, self.blocks, self.swept);
        outcome
    }
}

impl Selection {
    /// The rows, in groups that are timed in turns. Those of a sweep are too many to hold at once, and come alone.
    pub(super) fn groups(&self, device: &AnyDevice, family: &Family, workload: &dyn Workload) -> Vec<Vec<Entry>> {
        let variants = match self.variants.as_slice() {
            [] if self.sweep => family.variants_on(device),
            asked => family.variants_among(device, asked),
        };
        let blocks = self.blocks.map(|blocks| match blocks {
            Blocks::Exactly(count) => count,
            Blocks::PerSm(count) => count.saturating_mul(device.as_gpu().map_or(1, |gpu| gpu.info().sms)),
        });
        let entries = |name: &str| {
            let plain = Entry { variant: Some(name.into()), swept: self.sweep, ..Entry::default() };
            match (workload.has_free_launch(name), self.warps) {
                (false, _) => vec![plain],
                (true, None) if self.sweep => {
                    SWEPT_WARPS.map(|n| Entry { warps: Some(n), blocks, ..plain.clone() }).into()
                }
                (true, warps) => vec![Entry { warps, blocks, ..plain }],
            }
        };
        let forced = variants.into_iter().flat_map(entries);
        let mut groups: Vec<Vec<Entry>> =
            if self.sweep { forced.map(|entry| vec![entry]).collect() } else { vec![forced.collect()] };
        groups.extend(self.variants.is_empty().then(|| vec![Entry::default()]));
        groups.retain(|group| !group.is_empty());
        groups
    }
}
