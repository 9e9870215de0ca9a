//! The report for a spreadsheet: one line a result, and numbers without units or rounding.

use super::plain;
use crate::report::{Outcome, Report};

type Column = (&'static str, fn(&Outcome) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("workload", |row| text(&row.workload)),
    ("variant", |row| text(row.variant.as_ref()?)),
    ("warps", |row| number(row.warps?)),
    ("blocks", |row| number(row.blocks?)),
    ("swept", |row| number(row.swept)),
    ("ok", |row| number(row.ok)),
    ("time_us", |row| number(row.time_us?)),
    ("noise", |row| number(row.noise?)),
    ("hot_us", |row| number(row.hot_us?)),
    ("eager_us", |row| number(row.eager_us?)),
    ("copy_us", |row| number(row.copy_us?)),
    ("roofline_us", |row| number(row.roofline_us?)),
    ("bound", |row| number(row.bound?)),
    ("bytes", |row| number(row.bytes?)),
    ("flops", |row| number(row.flops?)),
    ("steps", |row| number(row.steps?)),
    ("rel_error", |row| number(row.rel_error?)),
    ("energy_uj", |row| number(row.energy_uj()?)),
    ("peer", |row| text(&row.best_peer()?.name)),
    ("peer_us", |row| number(row.best_peer()?.time_us?)),
    ("registers", |row| number(row.main_kernel()?.registers)),
    ("shared_bytes", |row| number(row.main_kernel()?.shared_bytes)),
    ("constant_bytes", |row| number(row.main_kernel()?.constant_bytes)),
    ("local_bytes", |row| number(row.main_kernel()?.local_bytes)),
    ("largest_block", |row| number(row.main_kernel()?.largest_block)),
    ("active_warps", |row| number(row.main_kernel()?.active_warps)),
    ("arithmetic_share", |row| number(row.shares?.arithmetic)),
    ("issue_share", |row| number(row.shares?.issue)),
    ("data_share", |row| number(row.shares?.data)),
    ("instructions_a_unit", |row| number(row.instructions_a_unit()?)),
    ("dram_multiple", |row| number(row.dram_multiple()?)),
    ("l2_multiple", |row| number(row.l2_multiple()?)),
    ("tensor_use", |row| number(row.counters.as_ref()?.tensor_use)),
    ("error", |row| text(row.error.as_ref()?)),
    ("sustained_us", |row| number(row.sustained_us?)),
    ("peer_sustained_us", |row| number(row.best_peer()?.sustained_us?)),
];

fn number(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// Quoted, and behind an apostrophe if a spreadsheet would take it for a formula.
fn text(text: &str) -> Option<String> {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    Some(format!("\"{guard}{}\"", plain(text).replace('"', "\"\"")))
}

impl Report {
    /// The results as CSV, with a line of headings. `peer` is the fastest at our precision.
    pub fn to_csv(&self) -> String {
        let line = |cell: &dyn Fn(&Column) -> String| COLUMNS.iter().map(cell).collect::<Vec<_>>().join(",") + "\n";
        let rows = self.results.iter().map(|row| line(&|column| column.1(row).unwrap_or_default()));
        [line(&|column| column.0.into())].into_iter().chain(rows).collect()
    }
}
