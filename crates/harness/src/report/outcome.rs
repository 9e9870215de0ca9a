//! One row of a report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Hardware;
use crate::ceilings::{Bound, Ceilings};
use crate::cost::Cost;
use crate::counters::Counters;
use crate::draw::Draw;
use crate::error::Result;
use crate::launches::KernelInfo;
use crate::monitor::Readings;
use crate::operands::OperandSet;
use crate::timing::Timing;

/// Each SM issues this many warp instructions a clock.
const SCHEDULERS_PER_SM: f64 = 4.0;

/// How one variant did on one workload. One that failed has an `error` and no times.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Outcome {
    /// The workload, as it was spelled.
    pub workload: String,
    /// The variant that ran.
    pub variant: Option<String>,
    /// The warps a block, where they were set from outside.
    pub warps: Option<u32>,
    /// The blocks in the grid, where they were set from outside.
    pub blocks: Option<u32>,
    /// Whether this is a row of a sweep, which is timed briefly and without peers.
    pub swept: bool,
    /// Whether it was verified and timed.
    pub ok: bool,
    /// Why not.
    pub error: Option<String>,
    /// The relative L2 error against the reference.
    pub rel_error: Option<f64>,
    /// The time of a call. On a GPU its operands are not in the cache.
    pub time_us: Option<f64>,
    /// The same in a loop of about a second without rests, in which a card may meet its power limit.
    pub sustained_us: Option<f64>,
    /// The same on one operand set.
    pub hot_us: Option<f64>,
    /// The host's wall time for each of many ordinary calls.
    pub eager_us: Option<f64>,
    /// The distance between the quartiles of `time_us`, as a share of it.
    pub noise: Option<f64>,
    /// How many samples `time_us` is the median of.
    pub samples: Option<usize>,
    /// Whether sampling met its noise goal, rather than its time limit.
    pub settled: Option<bool>,
    /// The fastest plain copy of `bytes`.
    pub copy_us: Option<f64>,
    /// Packing the weights, which is outside the other times.
    pub pack_us: Option<f64>,
    /// The least time that the device's ceilings allow.
    pub roofline_us: Option<f64>,
    /// Which ceiling that is.
    pub bound: Option<Bound>,
    /// How much of each ceiling was used.
    pub shares: Option<Shares>,
    /// The compulsory bytes of one step, read plus written.
    pub bytes: Option<usize>,
    /// The operations of one step.
    pub flops: Option<f64>,
    /// The steps of one call.
    pub steps: Option<usize>,
    /// The size of each input, and then that of the output.
    pub operand_bytes: Vec<usize>,
    /// How each input was drawn, if it was.
    pub inputs: Vec<Option<Draw>>,
    /// The number of elements in the largest operand.
    pub elements: Option<usize>,
    /// The GPU kernels that a call launches.
    pub kernels: Vec<KernelInfo>,
    /// The hardware counters, if they were asked for.
    pub counters: Option<Counters>,
    /// The card's state.
    pub nvml: Option<Readings>,
    /// Other libraries, timed in turns with ours.
    pub peers: Vec<PeerOutcome>,
    /// For each field that has no value, the reason.
    pub missing: BTreeMap<String, String>,
}

/// How much of the device a result uses, where 1 is all of a ceiling.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Shares {
    /// The compulsory operations, against the rate of the units that do them.
    pub arithmetic: f64,
    /// Instructions, against the rate at which they can be issued. They are counted, or else modelled.
    pub issue: f64,
    /// The compulsory bytes, against the rate of a large copy.
    pub data: f64,
}

/// How another library did on a workload.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerOutcome {
    /// Its name.
    pub name: String,
    /// The time of its fastest algorithm.
    pub time_us: Option<f64>,
    /// The same in a loop of about a second without rests.
    #[serde(default)]
    pub sustained_us: Option<f64>,
    /// The relative L2 error of that algorithm.
    pub rel_error: Option<f64>,
    /// Whether it worked at our precision.
    #[serde(default = "yes")]
    pub like_for_like: bool,
    /// Why it has no time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

fn yes() -> bool {
    true
}

impl Outcome {
    /// A variant that was verified, with `rel_error`, and then timed.
    #[doc(hidden)]
    pub fn timed(workload: &str, variant: &str, cost: &Cost, rel_error: f64, timing: Timing) -> Self {
        Self {
            workload: workload.into(),
            variant: Some(variant.into()),
            ok: true,
            rel_error: Some(rel_error),
            time_us: Some(timing.median_us),
            noise: Some(timing.noise),
            samples: Some(timing.samples),
            settled: Some(timing.is_settled()),
            bytes: Some(cost.bytes),
            flops: Some(cost.flops),
            steps: Some(cost.steps),
            ..Self::default()
        }
    }

    /// Records the sizes of the operands.
    #[doc(hidden)]
    #[must_use]
    pub fn with_operands(self, set: &OperandSet) -> Self {
        let views = || set.inputs.iter().chain([&set.output]).map(|operand| operand.view());
        let operand_bytes = views().map(|view| view.len() * view.dtype().size_bytes()).collect();
        Self { operand_bytes, elements: views().map(|view| view.len()).max(), ..self }
    }

    /// A workload that could not be run, or came out wrong.
    #[doc(hidden)]
    pub fn failed(workload: &str, variant: Option<&str>, error: impl ToString) -> Self {
        Self {
            workload: workload.into(),
            variant: variant.map(Into::into),
            error: Some(error.to_string()),
            ..Self::default()
        }
    }

    /// Passes on the value for `field`, or notes why there is none.
    #[doc(hidden)]
    pub fn note<T>(&mut self, field: &str, value: Result<T, impl ToString>) -> Option<T> {
        value.map_err(|reason| self.missing.insert(field.into(), reason.to_string())).ok()
    }

    pub(crate) fn explain(&mut self, ceilings: &Ceilings, cost: &Cost) {
        (self.roofline_us, self.bound) = (Some(ceilings.roofline_us(cost)), Some(ceilings.bound(cost)));
        self.shares = self.time_us.map(|time_us| Shares {
            arithmetic: ceilings.arithmetic_us(cost) / time_us,
            issue: ceilings.modelled_issue_us(cost) / time_us,
            data: ceilings.memory_us(cost) / time_us,
        });
    }

    pub(crate) fn take_issue_from_counters(&mut self, device: &Hardware) {
        let counted = || {
            let clock_mhz = self.nvml.as_ref().and_then(|nvml| nvml.sm_clock_mhz).or(device.sm_clock_mhz)?;
            let slots = SCHEDULERS_PER_SM * f64::from(device.sms?) * clock_mhz * self.time_us?;
            Some(Shares { issue: self.counters.as_ref()?.warp_instructions / slots, ..self.shares? })
        };
        self.shares = counted().or(self.shares);
    }

    /// The variant, with the launch shape where that was set.
    pub(super) fn label(&self) -> String {
        let warps = self.warps.map(|warps| format!(", {warps} warps")).unwrap_or_default();
        let blocks = self.blocks.map(|blocks| format!(", {blocks} blocks")).unwrap_or_default();
        format!("{}{warps}{blocks}", self.variant.as_deref().unwrap_or("-"))
    }

    /// How much of something that each step does is done in a second.
    pub(super) fn rate(&self, each_step: f64) -> Option<f64> {
        Some(each_step * self.steps.unwrap_or(1) as f64 * 1e6 / self.time_us?)
    }

    /// The operations of one step, if there are any.
    pub(super) fn some_flops(&self) -> Option<f64> {
        self.flops.filter(|&flops| flops > 0.0)
    }

    /// Thread instructions a multiply-add, or else an element.
    pub(super) fn instructions_a_unit(&self) -> Option<f64> {
        let units = self.some_flops().map(|flops| flops / 2.0).or(self.elements.map(|count| count as f64))?;
        Some(self.counters.as_ref()?.thread_instructions / units / self.steps.unwrap_or(1) as f64)
    }

    /// DRAM traffic, as a multiple of the compulsory bytes.
    pub(super) fn dram_multiple(&self) -> Option<f64> {
        let counters = self.counters.as_ref()?;
        Some((counters.dram_read_bytes + counters.dram_written_bytes) / self.bytes? as f64)
    }

    pub(super) fn l2_multiple(&self) -> Option<f64> {
        Some(self.counters.as_ref()?.l2_bytes / self.bytes? as f64)
    }

    /// Of several kernels, the one whose blocks take most of an SM: that is the product beside its small helpers.
    pub(super) fn main_kernel(&self) -> Option<&KernelInfo> {
        self.kernels.iter().max_by_key(|kernel| {
            4 * u64::from(kernel.registers) * u64::from(kernel.threads) + u64::from(kernel.shared_bytes)
        })
    }
}

impl PeerOutcome {
    /// A peer's timing and relative error, or why it has none.
    #[doc(hidden)]
    pub fn new(name: &str, like_for_like: bool, result: Result<(Timing, f64)>) -> Self {
        let (time_us, rel_error) = result.as_ref().ok().map(|(timing, error)| (timing.median_us, *error)).unzip();
        Self {
            name: name.into(),
            time_us,
            sustained_us: None,
            rel_error,
            like_for_like,
            reason: result.err().map(|error| error.to_string()),
        }
    }
}
