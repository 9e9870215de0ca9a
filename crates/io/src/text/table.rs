//! The values of a table.

use std::ops::Range;

use super::Parsed;
use super::block::Block;
use super::cells::{Cell, Sheet};
use super::number::{Mark, not_a_number};
use crate::error::{Fault, unexpected};

pub(super) fn parse(text: &str) -> Result<Parsed, Fault> {
    let sheet = Sheet::new(text);
    let Block { rows, columns, remarks, .. } = Block::find(&sheet)?;
    let mut values = Vec::new();
    for (row, column) in rows.clone().flat_map(|row| columns.clone().map(move |column| (row, column))) {
        values.push(match sheet.cell(row, column) {
            Cell::Number(value, _) => value,
            Cell::Word(index) => return Err(not_a_number(sheet.word(index), sheet.line(row))),
            Cell::Empty => {
                let found = format_args!("nothing in column {} of line {}", column + 1, sheet.line(row));
                return Err(unexpected(found, format_args!("{} numbers on every line", columns.len())));
            }
        });
    }
    check_marks(&sheet, &rows, &columns)?;
    Ok(Parsed { shape: vec![rows.len(), columns.len()], values, is_table: true, remarks })
}

/// Refuses a table in which a comma or a point might set off thousands.
fn check_marks(sheet: &Sheet, rows: &Range<usize>, columns: &Range<usize>) -> Result<(), Fault> {
    let line_with = |wanted: Mark| {
        let has_mark = |cell: &Cell| matches!(cell, Cell::Number(_, mark) if *mark == wanted);
        rows.clone().find(|&row| sheet.row(row)[columns.clone()].iter().any(has_mark)).map(|row| sheet.line(row))
    };
    let remedy = "one decimal mark throughout, and no mark between thousands";
    match [Mark::Point, Mark::Comma, Mark::DoubtfulComma].map(line_with) {
        [Some(point), Some(comma), _] | [Some(point), _, Some(comma)] => Err(unexpected(
            format_args!("a point in a number on line {point} and a comma in one on line {comma}"),
            remedy,
        )),
        // Spreadsheets separate by semicolons where the comma is the decimal mark.
        [_, None, Some(line)] if sheet.separator != b';' => {
            Err(unexpected(format_args!("a number like 1,234 on line {line}"), "1.234 or 1234, whichever is meant"))
        }
        _ => Ok(()),
    }
}
