//! Finds the block of numbers in a table, among its headings, row labels and empty margins.

use std::ops::Range;

use super::cells::{Cell, Sheet};
use super::number::Mark;
use crate::error::{Fault, unexpected};
use crate::remarks::Remarks;

pub(super) struct Block<'a> {
    sheet: &'a Sheet,
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    /// The last row of headings.
    heading: Option<usize>,
    pub(super) remarks: Remarks,
}

impl<'a> Block<'a> {
    pub(super) fn find(sheet: &'a Sheet) -> Result<Self, Fault> {
        let mut block = Self::below_words(sheet).ok_or_else(|| unexpected("no numbers", "a table of them"))?;
        let top = block.names().map_or(block.rows.start, |row| row + 1);
        if let Some(row) = (top..block.rows.end).find(|&row| sheet.filled(row).is_none()) {
            let found = format_args!("an empty row on line {}, which may be a gap or missing values", sheet.line(row));
            return Err(unexpected(found, "a blank line for a gap, or nan for each value"));
        }
        block.note_margins();
        // pandas numbers the columns after an empty corner.
        let (top, left) = (block.rows.start, block.columns.start);
        if sheet.cell(top, left) == Cell::Empty && block.is_numbered(left + 1..block.columns.end) {
            block.heading = block.rows.next();
        }
        block.skip_labels()?;
        block.skip_column_numbers()?;
        if let Some(row) = block.heading {
            block.remarks.left_out.insert(0, "headings");
            block.remarks.notes.insert(0, format!("skipped the headings, which end on line {}", sheet.line(row)));
        }
        Ok(block)
    }

    /// All that is filled below the rows of words at the top.
    fn below_words(sheet: &'a Sheet) -> Option<Self> {
        let is_heading = |row| sheet.row(row).iter().all(|&cell| cell == Cell::Empty || is_label(sheet, cell));
        let is_filled = |&row: &usize| sheet.filled(row).is_some();
        let top = (0..sheet.height()).find(|&row| !is_heading(row))?;
        let rows = top..(top..sheet.height()).rfind(is_filled)? + 1;
        let filled = rows.clone().filter_map(|row| sheet.filled(row));
        let columns = filled.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        Some(Self { sheet, rows, columns, heading: (0..top).rfind(is_filled), remarks: Remarks::default() })
    }

    /// The heading, unless it is a mere title above several columns.
    fn names(&self) -> Option<usize> {
        self.heading.filter(|&row| self.sheet.filled(row).is_some_and(|names| names.len() >= self.columns.len().min(2)))
    }

    /// They may be missing values as well as a spreadsheet's padding.
    fn note_margins(&mut self) {
        let sheet = self.sheet;
        let mut empty =
            (0..self.rows.start).chain(self.rows.end..sheet.height()).filter(|&row| sheet.filled(row).is_none());
        if let Some(row) = empty.next() {
            let (count, line) = (1 + empty.count(), sheet.line(row));
            self.remarks.note(format_args!("skipped the empty rows at its margins: {count}, from line {line} on"));
        }
        let width = self.rows.clone().map(|row| sheet.row(row).len()).max().unwrap_or(0);
        if let count @ 1.. = width - self.columns.len() {
            self.remarks.note(format_args!("skipped the empty columns at its margins: {count}"));
        }
    }

    fn skip_labels(&mut self) -> Result<(), Fault> {
        let has_words = self.columns.len() > 1 && self.holds_words(self.columns.start);
        self.heading.map_or(Ok(()), |row| self.check_heading(row, has_words))?;
        let count = self.unnamed_columns().max(has_words.into());
        self.columns.start += count;
        match count {
            0 => {}
            1 => self.remarks.leave_out("labels", "skipped the first column, which labels the rows"),
            _ => self
                .remarks
                .leave_out("labels", format_args!("skipped the first {count} columns, which label the rows")),
        }
        // One row alone does not show that a word is meant to be there.
        let end = self.columns.end;
        while self.columns.len() > 1 && self.rows.len() > 1 && self.holds_words(self.columns.end - 1) {
            self.columns.end -= 1;
        }
        match end - self.columns.end {
            0 => {}
            1 => self.remarks.leave_out("words", format_args!("skipped column {end}, which holds words")),
            count => {
                self.remarks.leave_out("words", format_args!("skipped the last {count} columns, which hold words"))
            }
        }
        Ok(())
    }

    /// The first columns that the heading leaves without a name, as pandas and R do for their index.
    fn unnamed_columns(&self) -> usize {
        let Some(names) = self.heading.and_then(|row| self.sheet.filled(row)) else { return 0 };
        let is_title = names.len() == 1 && names.end < self.columns.end;
        if is_title || !self.columns.contains(&names.start) { 0 } else { names.start - self.columns.start }
    }

    /// A heading that is too short hints at an index, or at decimal commas that were taken for separators.
    fn check_heading(&self, row: usize, has_labels: bool) -> Result<(), Fault> {
        let (names, cells, separator) = (self.sheet.row(row).len(), self.columns.end, self.sheet.separator);
        let is_title = cells > 2 && self.sheet.filled(row) == Some(0..1) || separator == b' ' && names + 1 < cells;
        // R leaves out the heading of its labels.
        if is_title || names + usize::from(has_labels && separator != b',') >= cells {
            return Ok(());
        }
        let (line, commas) = (self.sheet.line(row), if separator == b',' { "decimal commas, " } else { "" });
        Err(unexpected(
            format_args!("fewer cells in the heading on line {line} ({names}) than in the rows ({cells})"),
            format_args!(
                "as many, since that may mean {commas}an index or a title; write 1.5 for 1,5, leave out the index, or put # before a title"
            ),
        ))
    }

    /// pandas heads columns without names with 0, 1, 2 and so on. Only its lack of decimal marks sets that row apart.
    fn skip_column_numbers(&mut self) -> Result<(), Fault> {
        let sheet = self.sheet;
        if self.names().is_some() || !self.is_numbered(self.columns.clone()) {
            return Ok(());
        }
        let has_mark = |row| {
            sheet
                .row(row)
                .iter()
                .any(|&cell| matches!(cell, Cell::Number(value, mark) if mark != Mark::None || !value.is_finite()))
        };
        let line = sheet.line(self.rows.start);
        if !self.rows.clone().skip(1).all(has_mark) {
            self.remarks.note(format_args!("line {line} is read as data; if it numbers the columns, put # before it"));
        } else if self.columns.len() == 1 {
            let found = format_args!("a bare 0 on line {line} above decimals, which may be a value or pandas' heading");
            return Err(unexpected(found, "0.0 for a value, or # before a heading"));
        } else {
            self.heading = self.rows.next();
        }
        Ok(())
    }

    /// Whether the first of several rows counts these columns from 0.
    fn is_numbered(&self, columns: Range<usize>) -> bool {
        let counts = |(count, column): (u32, _)| {
            self.sheet.cell(self.rows.start, column) == Cell::Number(count.into(), Mark::None)
        };
        self.rows.len() > 1 && !columns.is_empty() && (0..).zip(columns).all(counts)
    }

    fn holds_words(&self, column: usize) -> bool {
        self.rows.clone().all(|row| is_label(self.sheet, self.sheet.cell(row, column)))
    }
}

/// A mistyped number, a missing one or a spreadsheet's error is none, so that it is never skipped.
fn is_label(sheet: &Sheet, cell: Cell) -> bool {
    let Cell::Word(index) = cell else { return false };
    let text = sheet.word(index);
    let is_missing = ["NA", "N/A"].iter().any(|mark| text.eq_ignore_ascii_case(mark));
    !is_missing && !text.starts_with(|first: char| first.is_numeric() || "+-.#\u{2212}".contains(first))
}
