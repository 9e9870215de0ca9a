//! Why a call on a group failed.

use std::path::PathBuf;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// When a collective call fails, it does so on every process. The text is for people and may change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This process refused an argument, or its device failed.
    #[error(transparent)]
    Local(#[from] purlin_stencil::Error),
    /// Another process did.
    #[error("process {rank} failed: {reason}")]
    #[non_exhaustive]
    Peer {
        /// The first that failed.
        rank: usize,
        /// The text of its error.
        reason: String,
    },
    /// The processes made different calls, or gave different arguments.
    #[error("the processes disagree: process 0 would {first}, but process {rank} would {other}")]
    #[non_exhaustive]
    Disagreement {
        /// The call of process 0.
        first: String,
        /// The first process with another call.
        rank: usize,
        /// That call.
        other: String,
    },
    /// The group could not start, or has ended: its library is missing or failed, or a process is gone.
    #[error("{reason}")]
    #[non_exhaustive]
    Transport {
        /// What happened.
        reason: String,
    },
    /// A saved state cannot be written, or is missing, damaged or of another run.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    Saved {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

impl Error {
    pub(crate) fn transport(reason: impl ToString) -> Self {
        Self::Transport { reason: reason.to_string() }
    }
}
