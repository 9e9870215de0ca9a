//! Finds the block of numbers in a table, among its headings, row labels and empty margins.

use super::cells::{self, Cell, Row};
use super::number::{Mark, not_a_number};
use super::{Line, Parsed};
use crate::error::{Fault, unexpected};

pub(super) fn parse(lines: &[Line<'_>]) -> Result<Parsed, Fault> {
    let separator = cells::separator(lines);
    let rows = cells::rows(lines, separator);
    let (headings, body) = rows.split_at(count_headings(&rows));
    let filled = |row: &Row| {
        let is_filled = |cell: &Cell| *cell != Cell::Empty;
        row.cells.iter().position(is_filled).zip(row.cells.iter().rposition(is_filled))
    };
    let Some((mut first, mut last)) = body.iter().filter_map(filled).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else {
        return Err(unexpected("no numbers", "a table of them"));
    };

    let mut notes = Vec::new();
    notes.extend(headings.last().map(|row| format!("skipped the headings, which end on line {}", row.line)));
    if first < last && holds_labels(headings.last(), body, first) {
        notes.push("skipped the first column, which labels the rows".into());
        first += 1;
    }
    // One row alone does not show that a word is meant to be there.
    while first < last && body.len() > 1 && body.iter().all(|row| is_label(row.cell(last))) {
        notes.push(format!("skipped column {}, which holds words", last + 1));
        last -= 1;
    }
    let mut values = Vec::new();
    for (row, column) in body.iter().flat_map(|row| (first..=last).map(move |column| (row, column))) {
        values.push(match row.cell(column) {
            Cell::Number(value, _) => *value,
            Cell::Word(text) => return Err(not_a_number(text, row.line)),
            Cell::Empty => {
                let found = format_args!("nothing in column {} of line {}", column + 1, row.line);
                return Err(unexpected(found, format_args!("{} numbers on every line", last + 1 - first)));
            }
        });
    }
    check_marks(body, separator)?;
    Ok(Parsed { shape: vec![body.len(), last + 1 - first], values, is_table: true, notes })
}

/// The rows of words at the top, and the column numbers that pandas puts after an empty corner.
fn count_headings(rows: &[Row]) -> usize {
    let is_heading = |row: &Row| row.cells.iter().all(|cell| *cell == Cell::Empty || is_label(cell));
    let count = rows.iter().take_while(|row| is_heading(row)).count();
    let numbers_the_columns = rows[count..].split_first().is_some_and(|(row, below)| {
        let labels_follow = !below.is_empty() && holds_labels(Some(row), below, 0);
        *row.cell(0) == Cell::Empty && counts_from(0, row.cells[1..].iter()) && labels_follow
    });
    count + usize::from(numbers_the_columns)
}

/// A mistyped number, a missing one or a spreadsheet's error is none, so that it is never skipped.
fn is_label(cell: &Cell) -> bool {
    let Cell::Word(text) = cell else { return false };
    let is_missing = ["NA", "N/A"].iter().any(|mark| text.eq_ignore_ascii_case(mark));
    !is_missing && !text.starts_with(|first: char| first.is_ascii_digit() || "+-.#\u{2212}".contains(first))
}

/// Whether `column` holds words alone, or counts the rows under an empty heading.
fn holds_labels(heading: Option<&Row>, body: &[Row], column: usize) -> bool {
    let is_unnamed = |row: &Row| *row.cell(column) == Cell::Empty && *row.cell(column + 1) != Cell::Empty;
    body.iter().all(|row| is_label(row.cell(column))) || heading.is_some_and(is_unnamed) && counts_rows(body, column)
}

fn counts_rows(body: &[Row], column: usize) -> bool {
    [0, 1].into_iter().any(|start| counts_from(start, body.iter().map(|row| row.cell(column))))
}

fn counts_from<'a>(start: u32, cells: impl Iterator<Item = &'a Cell>) -> bool {
    cells.zip(start..).all(|(cell, count)| *cell == Cell::Number(count.into(), Mark::None))
}

/// Refuses a table in which a comma or a point might set off thousands.
fn check_marks(body: &[Row], separator: u8) -> Result<(), Fault> {
    let line_with = |wanted: Mark| {
        let has_mark = |cell: &Cell| matches!(cell, Cell::Number(_, mark) if *mark == wanted);
        body.iter().find(|row| row.cells.iter().any(has_mark)).map(|row| row.line)
    };
    let remedy = "one decimal mark throughout, and no mark between thousands";
    match [Mark::Point, Mark::Comma, Mark::DoubtfulComma].map(line_with) {
        [Some(point), Some(comma), _] | [Some(point), _, Some(comma)] => Err(unexpected(
            format_args!("a point in a number on line {point} and a comma in one on line {comma}"),
            remedy,
        )),
        // Spreadsheets separate by semicolons where the comma is the decimal mark.
        [_, None, Some(line)] if separator != b';' => {
            Err(unexpected(format_args!("a number like 1,234 on line {line}"), "1.234 or 1234, whichever is meant"))
        }
        _ => Ok(()),
    }
}
