//! Splits lines into cells, at whichever separator the file uses.

use std::ops::Range;

use super::number::{self, Mark};
use super::{Line, lines};

/// In order of preference. The space stands for any run of white space.
const SEPARATORS: [u8; 5] = [b',', b';', b'\t', b'|', b' '];
const SAMPLED_LINES: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cell {
    Empty,
    Number(f64, Mark),
    /// Its place among the sheet's words.
    Word(usize),
}

/// All rows but blank lines. They share one list of cells, since a short row's own list would be many times its size.
#[derive(Default)]
pub(super) struct Sheet {
    pub(super) separator: u8,
    cells: Vec<Cell>,
    /// The line of each row, and the end of its cells. The limit on a text's size keeps both small.
    rows: Vec<[u32; 2]>,
    words: csv::StringRecord,
}

impl Sheet {
    pub(super) fn new(text: &str) -> Self {
        let mut sheet = Self { separator: separator(text), ..Self::default() };
        for_each_record(lines(text), sheet.separator, |line, record| {
            sheet.cells.extend(record.iter().map(str::trim).map(|text| match number::parse(text) {
                Some((value, mark)) => Cell::Number(value, mark),
                None if text.is_empty() => Cell::Empty,
                None => {
                    sheet.words.push_field(text);
                    Cell::Word(sheet.words.len() - 1)
                }
            }));
            sheet.rows.push([line as u32, sheet.cells.len() as u32]);
        });
        sheet
    }

    pub(super) fn height(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn line(&self, row: usize) -> usize {
        self.rows[row][0] as usize
    }

    pub(super) fn row(&self, row: usize) -> &[Cell] {
        let start = row.checked_sub(1).map_or(0, |above| self.rows[above][1]);
        &self.cells[start as usize..self.rows[row][1] as usize]
    }

    /// A short row ends in empty cells.
    pub(super) fn cell(&self, row: usize, column: usize) -> Cell {
        self.row(row).get(column).copied().unwrap_or(Cell::Empty)
    }

    /// The columns from the row's first filled cell to its last, if it has any.
    pub(super) fn filled(&self, row: usize) -> Option<Range<usize>> {
        let (cells, is_filled) = (self.row(row), |cell: &Cell| *cell != Cell::Empty);
        Some(cells.iter().position(is_filled)?..cells.iter().rposition(is_filled)? + 1)
    }

    pub(super) fn word(&self, index: usize) -> &str {
        &self.words[index]
    }
}

/// The separator under which the most digits are part of a number.
fn separator(text: &str) -> u8 {
    let digits_in_numbers = |&separator: &u8| {
        let (sample, mut digits) = (lines(text).filter(|line| !line.text.trim().is_empty()).take(SAMPLED_LINES), 0);
        for_each_record(sample, separator, |_, record| {
            let numbers = record.iter().filter(|text| number::parse(text.trim()).is_some());
            digits += numbers.flat_map(str::chars).filter(char::is_ascii_alphanumeric).count();
        });
        std::cmp::Reverse(digits)
    };
    SEPARATORS.into_iter().min_by_key(digits_in_numbers).unwrap_or(SEPARATORS[0])
}

fn for_each_record<'a>(
    lines: impl Iterator<Item = Line<'a>> + Clone,
    separator: u8,
    mut visit: impl FnMut(usize, &csv::StringRecord),
) {
    // Where tabs separate the cells, a line of tabs is a row.
    let lines = lines.filter(|line| !line.text.trim().is_empty() || separator == b'\t' && line.text.contains('\t'));
    let mut text = String::new();
    for line in lines.clone() {
        match separator {
            b' ' => text += &line.text.split_whitespace().collect::<Vec<_>>().join(" "),
            _ => text += line.text,
        }
        text.push('\n');
    }
    let mut format = csv::ReaderBuilder::new();
    let mut reader = format.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (mut record, mut lines) = (csv::StringRecord::new(), (1..).zip(lines));
    // Rows of any length, from text in memory, cannot fail.
    while reader.read_record(&mut record).unwrap_or(false) {
        // A quoted cell may span lines.
        let start = record.position().map_or(0, csv::Position::line);
        visit(lines.find(|&(count, _)| count >= start).map_or(0, |(_, line)| line.number), &record);
    }
}
