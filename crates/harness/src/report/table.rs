//! The report as text.

use std::collections::BTreeSet;
use std::fmt;

use super::{Outcome, Report};
use crate::ceilings::Ceilings;

const BAR_CELLS: usize = 10;

/// A heading, whether the column is aligned to the right, and a result's cell. A column of empty cells is left out.
type Column = (&'static str, bool, fn(&Outcome) -> Option<String>);

const COLUMNS: [Column; 11] = [
    ("workload", false, |result| Some(result.workload.escape_debug().to_string())),
    ("variant", false, |result| result.variant.clone()),
    ("time", true, |result| if result.ok { result.time_us.map(seconds) } else { Some("FAILED".into()) }),
    ("noise", true, |result| Some(format!("{:.1}%", result.noise? * 100.0))),
    ("memory", true, |result| Some(scaled(rate(result, result.bytes? as f64)?, "B/s"))),
    ("arithmetic", true, |result| Some(scaled(rate(result, result.flops.filter(|&flops| flops > 0.0)?)?, "FLOP/s"))),
    ("roofline", false, |result| Some(bar(result.roofline_us? / result.time_us?))),
    ("copy", true, |result| Some(format!("{:.2}x", rate(result, result.copy_us? / 1e6)?))),
    ("peers", false, peers),
    ("error", true, |result| {
        result.rel_error.map(|error| if error == 0.0 { "0".into() } else { format!("{error:.1e}") })
    }),
    ("energy", true, |result| Some(scaled(result.nvml.as_ref()?.energy_uj? / 1e6, "J"))),
];

/// How much of something that each step does is done in a second.
fn rate(result: &Outcome, each_step: f64) -> Option<f64> {
    Some(each_step * result.steps.unwrap_or(1) as f64 * 1e6 / result.time_us?)
}

fn peers(result: &Outcome) -> Option<String> {
    let ratio = |peer: &super::PeerOutcome| {
        let text = format!("{:.2}x {}", peer.time_us? / result.time_us?, peer.name);
        Some(if peer.like_for_like { text } else { format!("({text})") })
    };
    result.peers.iter().filter_map(ratio).reduce(|all, next| format!("{all}  {next}"))
}

fn seconds(us: f64) -> String {
    scaled(us / 1e6, "s")
}

/// Three digits and an SI prefix.
fn scaled(value: f64, unit: &str) -> String {
    let prefixes = [("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("u", 1e-6)];
    let (prefix, factor) = prefixes.into_iter().find(|(_, factor)| value >= 0.9995 * factor).unwrap_or(("n", 1e-9));
    let number = value / factor;
    let decimals = usize::from(number < 99.95) + usize::from(number < 9.995);
    format!("{number:.decimals$} {prefix}{unit}")
}

fn bar(share: f64) -> String {
    let full = ((share * BAR_CELLS as f64).round() as usize).min(BAR_CELLS);
    format!("{}{} {:3.0}%", "█".repeat(full), "░".repeat(BAR_CELLS - full), share * 100.0)
}

/// What the table has no room for. A note that many results share is given once.
fn notes(results: &[Outcome]) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for result in results {
        for peer in &result.peers {
            notes.extend(peer.reason.as_ref().map(|reason| format!("{} was left out: {reason}", peer.name)));
        }
        if let Some(reasons) =
            result.nvml.as_ref().and_then(|nvml| nvml.throttle.as_ref()).filter(|all| !all.is_empty())
        {
            notes.insert(format!("{} was throttled: {}", result.workload, reasons.join(", ")));
        }
    }
    notes
}

impl fmt::Display for Ceilings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "copy {}, f32 FMA {}", scaled(self.copy_bytes_per_second, "B/s"), scaled(self.f32_flops, "FLOP/s"))?;
        if let Some(flops) = self.tensor_f16_flops {
            write!(f, ", f16 tensor {} (rated)", scaled(flops, "FLOP/s"))?;
        }
        self.launch_us.map_or(Ok(()), |us| write!(f, ", empty launch {}", seconds(us)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.device.name)?;
        if let Some(isa) = &self.device.isa {
            write!(f, ", {isa}, threads: {}", self.device.threads)?;
        }
        self.libraries.iter().try_for_each(|(name, version)| write!(f, ", {name} {version}"))?;
        writeln!(f, "{}", if self.quick { " (quick run)" } else { "" })?;
        if let Some(ceilings) = &self.ceilings {
            writeln!(f, "Ceilings: {ceilings}")?;
        }
        let mut lines = vec![String::new(); self.results.len() + 1];
        for (heading, to_the_right, cell) in COLUMNS {
            let cells: Vec<Option<String>> = self.results.iter().map(cell).collect();
            let Some(width) = cells.iter().flatten().map(|text| text.chars().count().max(heading.len())).max() else {
                continue;
            };
            let texts = [heading].into_iter().chain(cells.iter().map(|text| text.as_deref().unwrap_or("-")));
            for (line, text) in lines.iter_mut().zip(texts) {
                *line += &if to_the_right { format!("{text:>width$}  ") } else { format!("{text:width$}  ") };
            }
        }
        lines.iter().try_for_each(|line| write!(f, "\n{}", line.trim_end()))?;
        writeln!(f, "\n\nRatios are their time over ours. A peer in brackets works at a lower precision.")?;
        notes(&self.results).iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
