//! The report for a terminal.

use std::fmt;

use super::plain;
use crate::report::{Report, Shares};

const DEFAULT_WIDTH: usize = 160;
const LEAST_BAR_CELLS: usize = 10;
const BAR_LEGEND: &str =
    "█ arithmetic  ▒ instruction issue  ░ data, as shares of their ceilings; the shorter lies on top.";

fn overlaid_bar(shares: Shares, cells: usize) -> String {
    let mut bar = vec!['·'; cells];
    for (name, share) in shares.descending() {
        let mark = match name {
            "arithmetic" => '█',
            "issue" => '▒',
            _ => '░',
        };
        bar[..((share * cells as f64).round() as usize).min(cells)].fill(mark);
    }
    bar.into_iter().collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.title())?;
        if let Some(ceilings) = &self.ceilings {
            writeln!(f, "Ceilings: {ceilings}")?;
        }
        for sweep in self.sweeps() {
            writeln!(f, "\nSweep of {}\n{}\n{BAR_LEGEND}\n", plain(sweep.workload), sweep.operands)?;
            let lines = sweep.table.lines();
            let cells =
                f.width().unwrap_or(DEFAULT_WIDTH).saturating_sub(lines[0].chars().count()).max(LEAST_BAR_CELLS);
            let bars = sweep.table.rows.iter().map(|row| row.shares.map(|shares| overlaid_bar(shares, cells)));
            for (line, bar) in lines.into_iter().zip([None].into_iter().chain(bars)) {
                writeln!(f, "{}", (line + &bar.unwrap_or_default()).trim_end())?;
            }
        }
        if self.main_rows().next().is_some() {
            writeln!(f)?;
            self.main_table().lines().iter().try_for_each(|line| writeln!(f, "{}", line.trim_end()))?;
        }
        writeln!(f)?;
        self.notes().iter().try_for_each(|note| writeln!(f, "{note}"))
    }
}
