//! Results, as JSON for programs and as a table for people.
//!
//! A value that could not be had is `None`, which is `null` in JSON, and `missing` beside it gives the reason.
#![forbid(unsafe_code)]

mod table;

use std::collections::BTreeMap;

use purlin_core::internal::invalid;
use purlin_core::{AnyDevice, Device};
use serde::{Deserialize, Serialize};

use crate::ceilings::Ceilings;
use crate::cost::Cost;
use crate::error::Result;
use crate::monitor::Readings;
use crate::timing::{Effort, Timer, Timing};

/// Fields may be added without a change of this number.
const SCHEMA: u32 = 1;

/// One run of a benchmark. It prints as a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    schema: u32,
    /// Where it ran.
    pub device: Hardware,
    /// Whether sampling was cut short.
    #[serde(default)]
    pub quick: bool,
    /// The device's best rates.
    #[serde(default)]
    pub ceilings: Option<Ceilings>,
    /// The version of each library that took part.
    #[serde(default)]
    pub libraries: BTreeMap<String, String>,
    /// One for each workload and variant.
    pub results: Vec<Outcome>,
}

/// The device of a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Hardware {
    /// `cuda` or `cpu`.
    pub kind: String,
    /// The product name.
    pub name: String,
    /// The processor's threads in use.
    pub threads: usize,
    /// The vector instructions in use, on the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isa: Option<String>,
}

/// How one variant did on one workload. One that failed has an `error` and no times.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Outcome {
    /// The workload, as it was spelled.
    pub workload: String,
    /// The variant that ran.
    pub variant: Option<String>,
    /// Whether it was verified and timed.
    pub ok: bool,
    /// Why not.
    pub error: Option<String>,
    /// The relative L2 error against the reference.
    pub rel_error: Option<f64>,
    /// The time of a call. On a GPU its operands are not in the cache.
    pub time_us: Option<f64>,
    /// The same on one operand set.
    pub hot_us: Option<f64>,
    /// The host's wall time for each of many ordinary calls.
    pub eager_us: Option<f64>,
    /// The distance between the quartiles of `time_us`, as a share of it.
    pub noise: Option<f64>,
    /// The fastest plain copy of `bytes`.
    pub copy_us: Option<f64>,
    /// Packing the weights, which is outside the other times.
    pub pack_us: Option<f64>,
    /// The least time that the device's ceilings allow.
    pub roofline_us: Option<f64>,
    /// The compulsory bytes of one step, read plus written.
    pub bytes: Option<usize>,
    /// The operations of one step.
    pub flops: Option<f64>,
    /// The steps of one call.
    pub steps: Option<usize>,
    /// The card's state.
    pub nvml: Option<Readings>,
    /// Other libraries, timed in turns with ours.
    pub peers: Vec<PeerOutcome>,
    /// For each field that has no value, the reason.
    pub missing: BTreeMap<String, String>,
}

/// How another library did on a workload.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerOutcome {
    /// Its name.
    pub name: String,
    /// The time of its fastest algorithm.
    pub time_us: Option<f64>,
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

impl Report {
    /// A report of what `timer` measures, with no results yet.
    pub fn new(timer: &Timer) -> Self {
        let (device, quick) = (Hardware::of(timer.device()), timer.effort() == Effort::Quick);
        Self { schema: SCHEMA, device, quick, ceilings: None, libraries: BTreeMap::new(), results: Vec::new() }
    }

    /// The report as indented JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is a string") + "\n"
    }

    /// Reads a report, ignoring fields that it does not know.
    pub fn from_json(text: &str) -> Result<Self> {
        let malformed = |error| invalid("the report", format_args!("malformed ({error})"), "a benchmark's JSON");
        let report: Self = serde_json::from_str(text).map_err(malformed)?;
        if report.schema != SCHEMA {
            return Err(invalid("the report's schema", report.schema, SCHEMA).into());
        }
        Ok(report)
    }
}

impl Hardware {
    /// Describes `device`.
    pub fn of(device: &impl Device) -> Self {
        let (kind, name, threads, isa) = match device.to_any() {
            AnyDevice::Cpu(cpu) => ("cpu", processor_name(), cpu.threads(), Some(cpu.isa().to_string())),
            AnyDevice::Gpu(gpu) => ("cuda", gpu.info().name.clone(), rayon::current_num_threads(), None),
        };
        Self { kind: kind.into(), name, threads, isa }
    }
}

/// The model where Linux tells it, and otherwise the architecture.
fn processor_name() -> String {
    let description = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = description.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).into()
}

impl Outcome {
    /// A variant that was verified, with `rel_error`, and then timed.
    pub fn timed(workload: &str, variant: &str, cost: &Cost, rel_error: f64, timing: Timing) -> Self {
        Self {
            workload: workload.into(),
            variant: Some(variant.into()),
            ok: true,
            rel_error: Some(rel_error),
            time_us: Some(timing.median_us),
            noise: Some(timing.noise),
            bytes: Some(cost.bytes),
            flops: Some(cost.flops),
            steps: Some(cost.steps),
            ..Self::default()
        }
    }

    /// A workload that could not be run, or came out wrong.
    pub fn failed(workload: &str, variant: Option<&str>, error: impl ToString) -> Self {
        Self {
            workload: workload.into(),
            variant: variant.map(Into::into),
            error: Some(error.to_string()),
            ..Self::default()
        }
    }

    /// Passes on the value for `field`, or notes why there is none.
    pub fn note<T>(&mut self, field: &str, value: Result<T, impl ToString>) -> Option<T> {
        value.map_err(|reason| self.missing.insert(field.into(), reason.to_string())).ok()
    }
}

impl PeerOutcome {
    /// A peer's timing and relative error, or why it has none.
    pub fn new(name: &str, like_for_like: bool, result: Result<(Timing, f64)>) -> Self {
        let (time_us, rel_error) = result.as_ref().ok().map(|(timing, error)| (timing.median_us, *error)).unzip();
        Self {
            name: name.into(),
            time_us,
            rel_error,
            like_for_like,
            reason: result.err().map(|error| error.to_string()),
        }
    }
}
