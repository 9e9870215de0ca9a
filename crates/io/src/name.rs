//! What an operand's name says: the file, and which of its arrays is meant.

use std::path::Path;

use crate::error::{Fault, unexpected};

const ARCHIVE_ENDINGS: [&str; 2] = [".npz", ".safetensors"];
const LISTED_NAMES: usize = 200;

/// In lower case, and empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The archive and the array in `ARCHIVE:ARRAY`, unless the colons are just part of a path.
pub(crate) fn split_archive(name: &Path) -> Option<(&Path, &str)> {
    let text = name.to_str().filter(|_| !name.exists())?;
    let is_archive = |file: &str| ARCHIVE_ENDINGS.iter().any(|ending| file.to_ascii_lowercase().ends_with(ending));
    let colons = text.match_indices(':').map(|(at, _)| at).filter(|&at| is_archive(&text[..at]));
    colons.map(|at| (Path::new(&text[..at]), &text[at + 1..])).min_by_key(|(file, _)| !file.is_file())
}

/// The index of `wanted` among an archive's `names`, or else of its only array.
pub(crate) fn choose(names: &[&str], wanted: Option<&str>) -> Result<usize, Fault> {
    let count = names.len();
    let only = (count == 1).then_some(0);
    wanted.map_or(only, |wanted| names.iter().position(|&name| name == wanted)).ok_or_else(|| {
        let mut listed: Vec<String> = names.iter().take(LISTED_NAMES).map(|name| format!("{name:?}")).collect();
        listed.extend((count > LISTED_NAMES).then(|| format!("{} more", count - LISTED_NAMES)));
        let listed = listed.join(", ");
        match wanted {
            _ if count == 0 => unexpected("no array", "at least one"),
            Some(name) => unexpected(format_args!("no array {name:?}"), format_args!("one of {listed}")),
            None => unexpected(format_args!("{count} arrays"), format_args!("FILE:NAME with one of {listed}")),
        }
    })
}
