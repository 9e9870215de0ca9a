//! Results, as JSON or CSV for programs, and as tables and charts for people.
//!
//! A value that could not be had is `None`, which is `null` in JSON, and `missing` beside it gives the reason.
#![forbid(unsafe_code)]

mod comparison;
mod outcome;
mod render;

use std::collections::BTreeMap;

use purlin_core::Device;
use purlin_core::internal::{Kind, invalid};
use serde::{Deserialize, Serialize};

use crate::ceilings::Ceilings;
use crate::error::Result;
use crate::timing::{Effort, Timer};
pub use comparison::Comparison;
pub use outcome::{Outcome, PeerOutcome, Shares};

/// Fields may be added without a change of this number.
const SCHEMA: u32 = 1;

/// One run of a benchmark. It prints as tables, whose bars fill a width that is given as in `{report:120}`.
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
    /// A GPU's streaming multiprocessors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sms: Option<u32>,
    /// Their highest clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sm_clock_mhz: Option<f64>,
    /// A GPU's L2 cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub l2_bytes: Option<usize>,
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
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        // Another schema may have other fields, so it is read first.
        let Version { schema } = serde_json::from_str(text).map_err(malformed)?;
        if schema != SCHEMA {
            return Err(invalid("the report's schema", schema, SCHEMA).into());
        }
        let report: Self = serde_json::from_str(text).map_err(malformed)?;
        let is_sound = |result: &&Outcome| result.time_us > Some(0.0) && result.noise.is_none_or(|noise| noise >= 0.0);
        if let Some(result) = report.results.iter().find(|result| result.ok && !is_sound(result)) {
            let found = format_args!("{:?}, which is ok without a sound time_us and noise", result.workload);
            return Err(invalid("a result", found, "timed if it is ok").into());
        }
        Ok(report)
    }
}

impl Hardware {
    /// Describes `device`.
    pub fn of(device: &impl Device) -> Self {
        let (kind, name, threads, isa) = match device.to_any().kind() {
            Kind::Cpu(cpu) => ("cpu", processor_name(), cpu.threads(), Some(cpu.isa().to_string())),
            Kind::Gpu(gpu) => ("cuda", gpu.info().name.clone(), rayon::current_num_threads(), None),
        };
        let info = device.as_gpu().map(|gpu| gpu.info());
        let (sms, sm_clock_mhz) = info.map(|info| (info.sms, info.sm_clock_mhz.into())).unzip();
        Self { kind: kind.into(), name, threads, isa, sms, sm_clock_mhz, l2_bytes: info.map(|info| info.l2_bytes) }
    }
}

/// The model where Linux tells it, and otherwise the architecture.
fn processor_name() -> String {
    let description = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = description.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).into()
}
