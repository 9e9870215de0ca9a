//! What can be wrong with a file.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be read or written. The text is for people, and may change.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// The file's name or contents are not what they must be.
    #[error("{}: found {found}, but expected {expected}", path.display())]
    #[non_exhaustive]
    Format {
        /// The file.
        path: PathBuf,
        /// What is there.
        found: String,
        /// What is allowed.
        expected: String,
    },
}

/// An [`Error`] before it is given its path, so that formats need not know where their bytes come from.
#[derive(Debug)]
pub(crate) enum Fault {
    System(io::Error),
    Format { found: String, expected: String },
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::System(cause)
    }
}

impl Fault {
    pub(crate) fn while_trying_to(self, action: &'static str, path: &Path) -> Error {
        match self {
            Self::System(cause) => Error::System { action, path: path.into(), cause },
            Self::Format { found, expected } => Error::Format { path: path.into(), found, expected },
        }
    }
}

/// Reads "found `found`, but expected `expected`".
pub(crate) fn unexpected(found: impl Display, expected: impl Display) -> Fault {
    Fault::Format { found: found.to_string(), expected: expected.to_string() }
}

/// A library's complaint about a file of this `kind`, kept to one short line.
pub(crate) fn damaged(kind: &str, cause: impl Display) -> Fault {
    let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    unexpected(format_args!("a cut-off or damaged {kind} ({cause:.120})"), "a whole one")
}
