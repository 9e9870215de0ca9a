//! Tables of text, and numbers as people read them.

/// Rows of any kind, and the columns that were taken from them.
pub(in crate::report) struct Table<'a, Row> {
    pub(super) rows: Vec<&'a Row>,
    pub(super) columns: Vec<Column>,
}

pub(super) struct Column {
    pub(super) heading: &'static str,
    pub(super) is_right: bool,
    pub(super) cells: Vec<String>,
}

impl<'a, Row> Table<'a, Row> {
    pub(in crate::report) fn new(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        Self { rows: rows.into_iter().collect(), columns: Vec::new() }
    }

    /// Adds a column that is aligned to the left, unless it would be empty.
    pub(in crate::report) fn left(&mut self, heading: &'static str, cell: impl Fn(&Row) -> Option<String>) {
        if self.rows.iter().any(|row| cell(row).is_some()) {
            self.column(heading, false, cell);
        }
    }

    /// Adds a column that is aligned to the right, unless it would be empty.
    pub(in crate::report) fn right(&mut self, heading: &'static str, cell: impl Fn(&Row) -> Option<String>) {
        if self.rows.iter().any(|row| cell(row).is_some()) {
            self.column(heading, true, cell);
        }
    }

    pub(super) fn column(&mut self, heading: &'static str, is_right: bool, cell: impl Fn(&Row) -> Option<String>) {
        let cells = self.rows.iter().map(|row| cell(row).map_or("-".into(), |text| plain(&text))).collect();
        self.columns.push(Column { heading, is_right, cells });
    }

    /// The headings and then each row, all of one length.
    pub(in crate::report) fn lines(&self) -> Vec<String> {
        let mut lines = vec![String::new(); self.rows.len() + 1];
        for column in &self.columns {
            let texts = || [column.heading].into_iter().chain(column.cells.iter().map(String::as_str));
            let width = texts().map(|text| text.chars().count()).max().unwrap_or(0);
            for (line, text) in lines.iter_mut().zip(texts()) {
                let padding = " ".repeat(width - text.chars().count());
                line.extend(if column.is_right { [&padding, text, "  "] } else { [text, &padding, "  "] });
            }
        }
        lines
    }
}

/// Spells out what would steer a terminal or break a line.
pub(in crate::report) fn plain(text: &str) -> String {
    let spell = |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(spell).collect()
}

pub(in crate::report) fn seconds(us: f64) -> String {
    scaled(us / 1e6, "s")
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Three digits and an SI prefix.
pub(super) fn scaled(value: f64, unit: &str) -> String {
    let prefixes = [("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("u", 1e-6)];
    let (prefix, factor) = prefixes.into_iter().find(|(_, factor)| value >= 0.9995 * factor).unwrap_or(("n", 1e-9));
    let number = value / factor;
    let decimals = usize::from(number < 99.95) + usize::from(number < 9.995);
    format!("{number:.decimals$} {prefix}{unit}")
}
