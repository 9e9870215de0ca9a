//! What an operand's name says: the file, and which of its arrays is meant.

use std::cmp::Reverse;
use std::path::Path;

use crate::error::{Fault, unexpected};

const ARCHIVE_ENDINGS: [&str; 2] = [".npz", ".safetensors"];
const LISTED_NAMES: usize = 5;
const SHOWN_LETTERS: usize = 120;

/// In lower case, and empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether the name ends like an archive's.
pub(crate) fn is_archive(file: &str) -> bool {
    ARCHIVE_ENDINGS.iter().any(|ending| file.to_ascii_lowercase().ends_with(ending))
}

/// The archive and the array in `ARCHIVE:ARRAY`, unless the colons are just part of a path.
pub(crate) fn split_archive(name: &Path) -> Option<(&Path, &str)> {
    let text = name.to_str().filter(|_| !name.exists())?;
    let colons = text.match_indices(':').map(|(at, _)| at).filter(|&at| is_archive(&text[..at]));
    colons.map(|at| (Path::new(&text[..at]), &text[at + 1..])).min_by_key(|(file, _)| !file.is_file())
}

/// The index of `wanted` among an archive's `names`, or else of its only array.
pub(crate) fn choose(names: &[&str], wanted: Option<&str>) -> Result<usize, Fault> {
    let count = names.len();
    let only = (count == 1).then_some(0);
    wanted.map_or(only, |wanted| names.iter().position(|&name| name == wanted)).ok_or_else(|| match wanted {
        _ if count == 0 => unexpected("no array", "at least one"),
        Some(name) => unexpected(
            format_args!("no array {name:?}"),
            format_args!("one of {}", list_names(&nearest_first(names, name))),
        ),
        None => unexpected(format_args!("{count} arrays"), format_args!("FILE:NAME with one of {}", list_names(names))),
    })
}

/// A name that differs from `wanted` only by a prefix comes before those that merely look like it.
fn nearest_first<'a>(names: &[&'a str], wanted: &str) -> Vec<&'a str> {
    let (mut names, wanted) = (names.to_vec(), wanted.to_lowercase());
    names.sort_by_cached_key(|name| {
        let name = name.to_lowercase();
        // The bits of numbers from 0 to 1 are in their order.
        let likeness = strsim::sorensen_dice(&shortened(&name), &shortened(&wanted)).to_bits();
        Reverse((name.ends_with(&wanted) || wanted.ends_with(&name), name.contains(&wanted), likeness))
    });
    names
}

/// The first few names, quoted, and the number of the others.
pub fn list_names(names: &[impl AsRef<str>]) -> String {
    let listed: Vec<_> =
        names.iter().take(LISTED_NAMES).map(|name| format!("{:?}", shortened(name.as_ref()))).collect();
    match names.len() - listed.len() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

fn shortened(name: &str) -> String {
    name.chars().take(SHOWN_LETTERS).collect()
}
