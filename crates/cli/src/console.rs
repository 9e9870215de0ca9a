//! Results go to standard output, and notes to standard error. Neither panics when its pipe is closed.

use std::fmt::Display;
use std::io::{self, Write};

use crate::failure::{Failure, Result};

/// Prints a result and a newline. If the reader has left, the command goes on, so its files and status stay right.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::bad_input(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints `note: text`.
pub fn note(text: impl Display) {
    labelled("note", text);
}

pub fn labelled(label: &str, text: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{label}: {text}");
}
