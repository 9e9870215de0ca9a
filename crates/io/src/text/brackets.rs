//! Nested lists, as Python and NumPy print them: `[[1, 2], [3, 4]]`. They can have any number of axes.

use super::number::{self, not_a_number};
use super::{Line, Parsed};
use crate::error::{Fault, unexpected};

/// A heading such as `[mm]` starts none.
pub(super) fn starts_a_list(lines: &[Line<'_>]) -> bool {
    let mut tokens = lines.iter().flat_map(|line| tokens(line.text)).peekable();
    tokens.peek() == Some(&"[")
        && tokens.find(|&token| token != "[").is_some_and(|token| number::parse(token).is_some())
}

/// Brackets and values. Commas and white space only separate them.
fn tokens(line: &str) -> impl Iterator<Item = &str> {
    let pieces = line.split(|letter: char| letter == ',' || letter.is_whitespace());
    let with_brackets = pieces.flat_map(|piece| piece.split_inclusive(['[', ']']));
    let apart =
        with_brackets.flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.trim_end_matches(['[', ']']).len())));
    apart.filter(|token| !token.is_empty())
}

pub(super) fn parse(lines: &[Line<'_>]) -> Result<Parsed, Fault> {
    let all = || lines.iter().flat_map(|line| tokens(line.text).map(|token| (token, line.number)));
    let rank = all().take_while(|&(token, _)| token == "[").count();
    // The length of the first list that was closed at each depth, and the items so far of each one that is open.
    let (mut lengths, mut open, mut values) = (vec![None; rank], Vec::<usize>::new(), Vec::new());
    for (token, line) in all() {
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
    Ok(Parsed { shape: lengths.into_iter().flatten().collect(), values, is_table: false, notes: Vec::new() })
}
