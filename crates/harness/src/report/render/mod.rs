//! What a report shows, whatever its form. Each module beside this one lays that out in one form.

mod charts;
mod csv;
mod html;
mod markdown;
mod svg;
mod table;
mod text;

use std::collections::BTreeSet;
use std::fmt;

pub(super) use table::{Table, plain, seconds};
use table::{percent, scaled};

use super::{Outcome, PeerOutcome, Report, Shares};
use crate::ceilings::Ceilings;

const ROOFLINE_CELLS: usize = 10;

/// The rows of one workload's sweep.
struct Sweep<'a> {
    workload: &'a str,
    operands: String,
    table: Table<'a, Outcome>,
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

impl Report {
    /// The device and the libraries.
    fn title(&self) -> String {
        let cpu = self.device.isa.as_ref().map(|isa| format!(", {isa}, threads: {}", self.device.threads));
        let libraries: String = self.libraries.iter().map(|(name, version)| format!(", {name} {version}")).collect();
        let effort = if self.quick { " (quick run)" } else { "" };
        plain(&format!("{}{}{libraries}{effort}", self.device.name, cpu.unwrap_or_default()))
    }

    fn main_rows(&self) -> impl Iterator<Item = &Outcome> {
        self.results.iter().filter(|result| !result.swept)
    }

    fn main_table(&self) -> Table<'_, Outcome> {
        let mut table = Table::new(self.main_rows());
        table.left("workload", |row| Some(row.workload.clone()));
        table.left("variant", |row| row.variant.as_ref().map(|_| row.label()));
        table.right("time", time);
        table.right("noise", |row| Some(format!("{:.1}%", row.noise? * 100.0)));
        table.right("memory", memory_rate);
        table.right("arithmetic", arithmetic_rate);
        table.left("bound", |row| Some(row.bound?.to_string()));
        table.left("roofline", |row| Some(roofline_bar(row.roofline_us? / row.time_us?)));
        table.right("copy", |row| Some(format!("{:.2}x", row.rate(row.copy_us? / 1e6)?)));
        table.left("peers", peers);
        table.right("sustained", sustained);
        table.right("error", |row| {
            row.rel_error.map(|error| if error == 0.0 { "0".into() } else { format!("{error:.1e}") })
        });
        table.right("energy", |row| Some(scaled(row.energy_uj()? / 1e6, "J")));
        add_counters(&mut table);
        table
    }

    fn sweeps(&self) -> Vec<Sweep<'_>> {
        let swept: Vec<&Outcome> = self.results.iter().filter(|result| result.swept).collect();
        let runs = swept.chunk_by(|a, b| a.workload == b.workload);
        runs.map(|rows| Sweep { workload: &rows[0].workload, operands: self.operands(rows), table: sweep_table(rows) })
            .collect()
    }

    fn operands(&self, rows: &[&Outcome]) -> String {
        let Some((output, inputs)) = rows.iter().find_map(|row| row.operand_bytes.split_last()) else {
            return String::new();
        };
        let size = |&bytes: &usize| match self.device.l2_bytes {
            Some(l2_bytes) => format!("{bytes} bytes ({:.1}% of the L2)", 100.0 * bytes as f64 / l2_bytes as f64),
            None => format!("{bytes} bytes"),
        };
        format!("Inputs: {}. Output: {}.", inputs.iter().map(size).collect::<Vec<_>>().join(", "), size(output))
    }

    /// What the tables have no room for. A note that many results share is given once.
    fn notes(&self) -> Vec<String> {
        let mut notes = BTreeSet::new();
        for result in &self.results {
            let left_out = |peer: &PeerOutcome| Some(format!("{} was left out: {}", peer.name, peer.reason.as_ref()?));
            notes.extend(result.peers.iter().filter_map(left_out).chain(result.disturbances()));
            notes.extend(result.missing.get("counters").map(|reason| format!("No counters: {reason}")));
            if result.settled == Some(false) && !self.quick && !result.swept {
                notes.insert(format!("{} reached the time limit before the noise goal", result.workload));
            }
        }
        let legends = [
            (
                self.main_rows().any(|row| row.ok),
                "Ratios are their time over ours. A peer in brackets works at a lower precision.",
            ),
            (
                self.main_rows().any(|row| row.sustained_us.is_some()),
                "time is on a rested card. sustained is in a loop of a second, with the ratio to the best peer in such a loop.",
            ),
            (
                self.results.iter().any(|row| row.counters.is_some()),
                "instr is thread instructions a multiply-add, or else an element. DRAM and L2 are multiples of the compulsory bytes.",
            ),
            (
                self.results.iter().any(|row| row.swept && row.ok && row.counters.is_none()),
                "Without counters, issue is modelled: multiply-adds, plus loads and stores at a quarter of their rate.",
            ),
        ];
        let legends = legends.into_iter().filter(|legend| legend.0).map(|legend| legend.1.to_owned());
        legends.chain(notes.iter().map(|note| plain(note))).collect()
    }
}

impl Outcome {
    /// What may have slowed it.
    pub(super) fn disturbances(&self) -> impl Iterator<Item = String> {
        let nvml = self.nvml.as_ref();
        let throttle = nvml.and_then(|nvml| nvml.throttle.as_ref()).filter(|reasons| !reasons.is_empty());
        let others = nvml.and_then(|nvml| nvml.other_processes).filter(|&count| count > 0);
        let throttled = throttle.map(|reasons| format!("{} was throttled: {}", self.workload, reasons.join(", ")));
        throttled.into_iter().chain(others.map(|_| format!("{} shared the card with other processes", self.workload)))
    }

    fn energy_uj(&self) -> Option<f64> {
        self.nvml.as_ref()?.energy_uj
    }
}

impl Shares {
    /// With their names, from the greatest to the least: drawn in this order, none hides another.
    fn descending(self) -> [(&'static str, f64); 3] {
        let mut shares = [("data", self.data), ("issue", self.issue), ("arithmetic", self.arithmetic)];
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}

fn sweep_table<'a>(rows: &[&'a Outcome]) -> Table<'a, Outcome> {
    let mut table = Table::new(rows.iter().copied());
    table.left("variant", |row| row.variant.clone());
    table
        .right("warps", |row| row.main_kernel().map(|it| it.threads.div_ceil(32)).or(row.warps).map(|n| n.to_string()));
    table.right("blocks", |row| Some(row.main_kernel()?.blocks.to_string()));
    table.right("regs", |row| Some(row.main_kernel()?.registers.to_string()));
    table.right("shared", |row| Some(row.main_kernel()?.shared_bytes.to_string()));
    table.right("const", |row| Some(row.main_kernel()?.constant_bytes.to_string()));
    table.right("local", |row| Some(row.main_kernel()?.local_bytes.to_string()));
    table.right("largest", |row| Some(row.main_kernel()?.largest_block.to_string()));
    table.right("active", |row| Some(row.main_kernel()?.active_warps.to_string()));
    table.right("time", time);
    table.right("throughput", |row| arithmetic_rate(row).or(memory_rate(row)));
    add_counters(&mut table);
    table.right("arith", |row| Some(percent(row.shares?.arithmetic)));
    table.right("issue", |row| Some(percent(row.shares?.issue)));
    table.right("data", |row| Some(percent(row.shares?.data)));
    table
}

/// Counters that were asked for and could not be had leave their columns empty.
fn add_counters(table: &mut Table<'_, Outcome>) {
    if table.rows.iter().any(|row| row.counters.is_some() || row.missing.contains_key("counters")) {
        table.column("instr", true, |row| Some(format!("{:.3}", row.instructions_a_unit()?)));
        table.column("DRAM", true, |row| Some(format!("{:.2}x", row.dram_multiple()?)));
        table.column("L2", true, |row| Some(format!("{:.2}x", row.l2_multiple()?)));
        table.column("tensor", true, |row| Some(percent(row.counters.as_ref()?.tensor_use)));
    }
}

fn time(row: &Outcome) -> Option<String> {
    if row.ok { row.time_us.map(seconds) } else { Some("FAILED".into()) }
}

fn memory_rate(row: &Outcome) -> Option<String> {
    Some(scaled(row.rate(row.bytes? as f64)?, "B/s"))
}

fn arithmetic_rate(row: &Outcome) -> Option<String> {
    Some(scaled(row.rate(row.some_flops()?)?, "FLOP/s"))
}

fn peers(row: &Outcome) -> Option<String> {
    let ratio = |peer: &PeerOutcome| {
        let text = format!("{:.2}x {}", peer.time_us? / row.time_us?, peer.name);
        Some(if peer.like_for_like { text } else { format!("({text})") })
    };
    row.peers.iter().filter_map(ratio).reduce(|all, next| format!("{all}  {next}"))
}

fn sustained(row: &Outcome) -> Option<String> {
    let ours = row.sustained_us?;
    let ratio = row.best_peer().and_then(|peer| peer.sustained_us).map(|theirs| format!(", {:.2}x", theirs / ours));
    Some(seconds(ours) + &ratio.unwrap_or_default())
}

fn roofline_bar(share: f64) -> String {
    let full = ((share * ROOFLINE_CELLS as f64).round() as usize).min(ROOFLINE_CELLS);
    format!("{}{} {:>4}", "█".repeat(full), "░".repeat(ROOFLINE_CELLS - full), percent(share))
}
