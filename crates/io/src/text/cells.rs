//! Splits lines into cells, at whichever separator the file uses.

use super::Line;
use super::number::{self, Mark};

/// In order of preference. The space stands for any run of white space.
const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', b' '];
const SAMPLED_LINES: usize = 100;

#[derive(Debug, PartialEq)]
pub(super) enum Cell {
    Empty,
    Number(f64, Mark),
    Word(Box<str>),
}

pub(super) struct Row {
    pub(super) line: usize,
    pub(super) cells: Vec<Cell>,
}

impl Row {
    /// A short row ends in empty cells.
    pub(super) fn cell(&self, column: usize) -> &Cell {
        self.cells.get(column).unwrap_or(&Cell::Empty)
    }
}

/// The separator under which the most digits are part of a number.
pub(super) fn separator(lines: &[Line<'_>]) -> u8 {
    let digits_in_numbers = |&separator: &u8| {
        let mut digits = 0;
        for_each_record(&lines[..lines.len().min(SAMPLED_LINES)], separator, |_, record| {
            let numbers = record.iter().filter(|text| number::parse(text).is_some());
            digits += numbers.flat_map(str::chars).filter(char::is_ascii_alphanumeric).count();
        });
        std::cmp::Reverse(digits)
    };
    SEPARATORS.into_iter().min_by_key(digits_in_numbers).unwrap_or(SEPARATORS[0])
}

/// The rows that hold anything.
pub(super) fn rows(lines: &[Line<'_>], separator: u8) -> Vec<Row> {
    let cell = |text: &str| match number::parse(text) {
        Some((value, mark)) => Cell::Number(value, mark),
        None if text.is_empty() => Cell::Empty,
        None => Cell::Word(text.into()),
    };
    let mut rows = Vec::new();
    for_each_record(lines, separator, |line, record| {
        if record.iter().any(|text| !text.is_empty()) {
            rows.push(Row { line, cells: record.iter().map(cell).collect() });
        }
    });
    rows
}

fn for_each_record(lines: &[Line<'_>], separator: u8, mut visit: impl FnMut(usize, &csv::StringRecord)) {
    let mut text = String::new();
    for line in lines {
        match separator {
            b' ' => text += &line.text.split_whitespace().collect::<Vec<_>>().join(" "),
            _ => text += line.text,
        }
        text.push('\n');
    }
    let mut format = csv::ReaderBuilder::new();
    format.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    // Rows of any length, from text in memory, cannot fail.
    for record in format.from_reader(text.as_bytes()).records().flatten() {
        let index = record.position().map_or(0, |position| position.line() as usize - 1);
        visit(lines.get(index).map_or(0, |line| line.number), &record);
    }
}
