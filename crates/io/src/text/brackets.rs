//! Nested lists of any depth, as Python and NumPy print them, and MATLAB's matrices: `[[1, 2], [3, 4]]`, `[1 2; 3 4]`.

use super::number::{self, not_a_number};
use super::{Parsed, lines};
use crate::error::{Fault, unexpected};
use crate::remarks::Remarks;

const MARKS: [char; 3] = ['[', ']', ';'];

/// With the number of its line.
type Token<'a> = (&'a str, usize);

/// A heading such as `[mm]` starts none.
pub(super) fn starts_a_list(text: &str) -> bool {
    let mut tokens = tokens(text).map(|(token, _)| token).peekable();
    tokens.peek() == Some(&"[")
        && tokens.find(|&token| token != "[").is_some_and(|token| number::parse(token).is_some())
}

fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> + Clone {
    lines(text).flat_map(|line| split(line.text).map(move |token| (token, line.number)))
}

/// Marks and values. Commas and white space only separate them.
fn split(line: &str) -> impl Iterator<Item = &str> + Clone {
    let pieces = line.split(|letter: char| letter == ',' || letter.is_whitespace());
    let with_marks = pieces.flat_map(|piece| piece.split_inclusive(MARKS));
    let apart = with_marks.flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.trim_end_matches(MARKS).len())));
    apart.filter(|token| !token.is_empty())
}

pub(super) fn parse(text: &str) -> Result<Parsed, Fault> {
    if depth(tokens(text)) == 1 && tokens(text).any(|(token, _)| token == ";") {
        return Ok(Parsed { is_table: true, ..parse_lists(with_rows_in_brackets(tokens(text)))? });
    }
    parse_lists(tokens(text))
}

fn depth<'a>(tokens: impl Iterator<Item = Token<'a>>) -> usize {
    tokens.take_while(|&(token, _)| token == "[").count()
}

/// A matrix's row ends at a semicolon, or with its line.
fn with_rows_in_brackets<'a>(
    tokens: impl Iterator<Item = Token<'a>> + Clone,
) -> impl Iterator<Item = Token<'a>> + Clone {
    let mut row_line = None;
    tokens.flat_map(move |(token, line)| {
        let before = std::mem::replace(&mut row_line, (!token.starts_with(MARKS)).then_some(line));
        let [close, open] =
            [("]", before), ("[", row_line)].map(|(mark, line)| Some(mark).zip(line).filter(|_| before != row_line));
        [close, open, (token != ";").then_some((token, line))].into_iter().flatten()
    })
}

fn parse_lists<'a>(tokens: impl Iterator<Item = Token<'a>> + Clone) -> Result<Parsed, Fault> {
    let rank = depth(tokens.clone());
    // The length of the first list that was closed at each depth, and the items so far of each one that is open.
    let (mut lengths, mut open, mut values) = (vec![None; rank], Vec::<usize>::new(), Vec::new());
    for (token, line) in tokens {
        let uneven = || unexpected(format_args!("uneven lists on line {line}"), "one array with rows of one length");
        let is_in_place = match token {
            "[" => open.len() < rank && (!open.is_empty() || values.is_empty()),
            "]" => open.pop().is_some_and(|length| *lengths[open.len()].get_or_insert(length) == length),
            _ => {
                values.push(number::parse(token).ok_or_else(|| not_a_number(token, line))?.0);
                open.len() == rank
            }
        };
        if !is_in_place {
            return Err(uneven());
        }
        match (token, open.last_mut()) {
            ("[", _) => open.push(0),
            (_, Some(items)) => *items += 1,
            (_, None) => {}
        }
    }
    if !open.is_empty() {
        return Err(unexpected("the end of the file", "a closing bracket"));
    }
    Ok(Parsed { shape: lengths.into_iter().flatten().collect(), values, is_table: false, remarks: Remarks::default() })
}
