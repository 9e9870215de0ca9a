//! The report as GitHub's Markdown.

use super::{Table, plain};
use crate::report::Report;

/// Escapes what could start markup, a link or an emoji. An underscore within a word starts nothing.
fn escaped(text: &str) -> String {
    let chars: Vec<char> = text.chars().collect();
    let is_within_a_word =
        |at: usize| at > 0 && [at - 1, at + 1].iter().all(|&i| chars.get(i).is_some_and(|c| c.is_alphanumeric()));
    let escape = |(at, &c): (usize, &char)| {
        let is_special = "\\`*[]<>|&~!#$@:".contains(c) || (c == '_' && !is_within_a_word(at));
        is_special.then_some('\\').into_iter().chain([c])
    };
    chars.iter().enumerate().flat_map(escape).collect()
}

fn table<Row>(table: &Table<'_, Row>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let columns = || table.columns.iter();
    let headings = line(columns().map(|column| column.heading.into()).collect());
    let rule = line(columns().map(|column| if column.is_right { "--:" } else { "---" }.into()).collect());
    let rows = (0..table.rows.len()).map(|row| line(columns().map(|column| escaped(&column.cells[row])).collect()));
    [headings, rule].into_iter().chain(rows).collect()
}

impl Report {
    /// The tables and notes as Markdown.
    pub fn to_markdown(&self) -> String {
        let mut parts = vec![format!("## {}\n", escaped(&self.title()))];
        parts.extend(self.ceilings.as_ref().map(|ceilings| format!("Ceilings: {ceilings}\n")));
        parts.extend(self.main_rows().next().map(|_| table(&self.main_table())));
        for sweep in self.sweeps() {
            parts.push(format!("### Sweep of {}\n\n{}\n", escaped(&plain(sweep.workload)), sweep.operands));
            parts.push(table(&sweep.table));
        }
        parts.push(self.notes().iter().map(|note| format!("- {}\n", escaped(note))).collect());
        parts.join("\n")
    }
}
