//! Refuses, before any work, an output that would destroy more than an earlier result.

use std::fmt::Display;
use std::path::Path;

use purlin_io::internal::{Contents, Destination, list_names};
use purlin_io::{Source, StoredType};

use crate::failure::{Failure, Result};

/// The name of LSSC's words in an archive.
pub const PACKED: &str = "packed";
/// The names that the commands give their results.
const RESULT_NAMES: [&str; 2] = ["values", PACKED];

fn refusal(output: &Destination, reason: impl Display) -> Failure {
    Failure::bad_input(format_args!("cannot write {}: {reason}; choose another output", output.path().display()))
}

/// Refuses an output that is the same file as `other`, whose `role` is such as "the input".
pub fn check_apart(output: &Destination, role: &str, other: &Path) -> Result<()> {
    if output.is(other) { Err(refusal(output, format_args!("it is also {role} {}", other.display()))) } else { Ok(()) }
}

/// An input of a command on arrays may be its output too, if the file holds nothing else.
pub fn check_input(output: &Destination, input: &Source) -> Result<()> {
    if !output.replaces() {
        return check_apart(output, "the input", input.path());
    }
    let depth = (input.is_picture() && input.stored_type() == StoredType::U16).then_some(&"16-bit depth");
    let parts = input.left_out().iter().chain(depth).filter(|_| output.is(input.path()));
    check_nothing_is_lost(output, parts.map(|part| format!("its {part}")).collect())
}

/// What the file holds now may be one array that `is_input`, or an earlier result, but no more.
pub fn check_contents(output: &Destination, is_input: bool) -> Result<()> {
    if !output.replaces() {
        return Ok(());
    }
    for (stream, name) in [("/dev/stdout", "output"), ("/dev/stderr", "error")] {
        if output.is(stream.as_ref()) {
            return Err(refusal(output, format_args!("standard {name} goes there too")));
        }
    }
    let unknown = |error| refusal(output, format_args!("what it holds is unknown ({error})"));
    let Contents { mut arrays, files, mut metadata, has_appended_arrays } =
        Contents::of(output.path()).map_err(unknown)?;
    if arrays == [PACKED] {
        let description = purlin_lssc::Lssc::new(&[1, 1])?.metadata();
        metadata.retain(|key| description.iter().all(|(own, _)| own != key));
    }
    if matches!(&arrays[..], [only] if is_input || RESULT_NAMES.contains(&only.as_str())) {
        arrays.clear();
    }
    let named = [("arrays", arrays), ("files", files), ("metadata", metadata)];
    let named = named.iter().filter(|(_, names)| !names.is_empty());
    let appended = has_appended_arrays.then(|| "what follows its first array".into());
    let lost = named.map(|(kind, names)| format!("its {kind} {}", list_names(names))).chain(appended);
    check_nothing_is_lost(output, lost.collect())
}

fn check_nothing_is_lost(output: &Destination, lost: Vec<String>) -> Result<()> {
    if lost.is_empty() { Ok(()) } else { Err(refusal(output, format_args!("{} would be lost", lost.join(" and ")))) }
}
