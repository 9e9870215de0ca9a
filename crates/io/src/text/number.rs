//! Numbers as people write them.

use crate::error::{Fault, unexpected};

/// What comes before a number's fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mark {
    /// A whole number.
    None,
    Point,
    Comma,
    /// As in `1,234`, where it may set off the thousands instead.
    DoubtfulComma,
}

/// Reads `-1.5e3`, `0,25`, `1/9`, Fortran's `1.5D+03`, `nan` and `inf`. A typeset minus sign will do.
pub(super) fn parse(text: &str) -> Option<(f64, Mark)> {
    if text.contains('/') {
        let (above, below) = text.split_once('/').filter(|(_, below)| !below.contains('/'))?;
        let ((above, mark), (below, _)) = (parse(above.trim())?, parse(below.trim())?);
        return (below != 0.0).then_some((above / below, mark));
    }
    if let Ok(value) = text.parse() {
        return Some((value, if text.contains('.') { Mark::Point } else { Mark::None }));
    }
    let plain = text.replace(['\u{2212}', '\u{2013}'], "-").replace(['D', 'd'], "e");
    let mark = match plain.trim_start_matches(['+', '-']).split_once(',') {
        Some((_, "")) => return None,
        Some((whole, fraction)) if may_be_thousands(whole, fraction) => Mark::DoubtfulComma,
        Some(_) => Mark::Comma,
        None if plain.contains('.') => Mark::Point,
        None => Mark::None,
    };
    Some((plain.replace(',', ".").parse().ok()?, mark))
}

fn may_be_thousands(before: &str, after: &str) -> bool {
    (1..=3).contains(&before.len()) && !before.starts_with('0') && after.len() == 3 && !after.contains(['e', 'E'])
}

pub(super) fn not_a_number(text: &str, line: usize) -> Fault {
    let shown: String = text.chars().take(40).collect();
    unexpected(format_args!("{shown:?} on line {line}"), "a number like -1.5e3 or 1/9, or a comment after #")
}
