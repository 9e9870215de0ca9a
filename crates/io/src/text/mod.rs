//! Small arrays as text: tables as typed or as a spreadsheet saves them, and lists in brackets.

mod block;
mod brackets;
mod cells;
mod number;
mod table;

use std::io::{BufWriter, Write};

use purlin_core::internal::Dims;
use purlin_core::{DType, Float};

use crate::error::{Fault, unexpected};
use crate::format;
use crate::remarks::Remarks;
use crate::stored::check_memory;

pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;
const LINE_ENDS: [char; 2] = ['\n', '\r'];
/// The most memory that parsing takes for the copies of one byte, and for one cell with its row and its value.
const ROOM_BYTES: [usize; 2] = [12, 56];

pub(crate) struct Parsed {
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Vec<f64>,
    /// Whether the shape is rows and columns, and not spelled out by brackets.
    pub(crate) is_table: bool,
    pub(crate) remarks: Remarks,
}

/// A line without its comment.
#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    text: &'a str,
}

pub(crate) fn parse(file: &[u8]) -> Result<Parsed, Fault> {
    let cells = file.iter().filter(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte)).count();
    check_memory("text", file.len() * ROOM_BYTES[0] + cells * ROOM_BYTES[1])?;
    // A byte-order mark overrides the encoding.
    let text = encoding_rs::UTF_8.decode(file).0.replace("\r\n", "\n");
    if text.contains('\0') {
        return Err(format::refusal(file));
    }
    let mut parsed = if brackets::starts_a_list(&text) { brackets::parse(&text) } else { table::parse(&text) }?;
    parsed
        .remarks
        .left_out
        .extend(text.split(LINE_ENDS).any(|line| without_comment(line) != line).then_some("comments"));
    Ok(parsed)
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> + Clone {
    (1..).zip(text.split(LINE_ENDS)).map(|(number, text)| Line { number, text: without_comment(text) })
}

/// A spreadsheet's `#N/A` or `#DIV/0!` is a cell and no comment.
fn without_comment(line: &str) -> &str {
    const ERRORS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
    let is_comment = |&at: &usize| {
        line[..at].chars().next_back().is_none_or(char::is_whitespace)
            && !ERRORS.iter().any(|error| line[at..].starts_with(error))
    };
    line.match_indices('#').map(|(at, _)| at).find(is_comment).map_or(line, |at| line[..at].trim_end())
}

/// The columns of the table for an array of this shape. One axis makes one column.
pub(crate) fn columns(shape: &[usize]) -> Result<usize, Fault> {
    match shape {
        [] | [_] => Ok(1),
        [batch @ .., _, columns] if batch.iter().all(|&size| size == 1) => Ok(*columns),
        _ => Err(unexpected(format_args!("the shape {}", Dims(shape)), "at most two axes for a table")),
    }
}

/// Each value gets the fewest digits that give it back.
pub(crate) fn write<T: Float>(
    writer: &mut dyn Write,
    separator: char,
    shape: &[usize],
    values: &[T],
) -> Result<(), Fault> {
    let (mut writer, columns) = (BufWriter::new(writer), columns(shape)?);
    for (count, value) in (1usize..).zip(values) {
        let end = if count.is_multiple_of(columns) { '\n' } else { separator };
        match T::DTYPE {
            DType::F64 => write!(writer, "{:?}{end}", value.to_f64())?,
            _ => write!(writer, "{:?}{end}", value.to_f32())?,
        }
    }
    Ok(writer.flush()?)
}
