//! Why a kernel could not be run, or was found wrong.

use std::fmt::{self, Display};

/// A result whose error is the harness's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a kernel could not be run, or was found wrong. The text is for people, and may change.
#[derive(Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call was refused, or the device failed.
    #[error(transparent)]
    Core(#[from] purlin_core::Error),
    /// A result is wrong, or memory was written that must not be.
    #[error("{message}")]
    #[non_exhaustive]
    Wrong {
        /// What is wrong, and where.
        message: String,
    },
    /// Code of someone else's failed or is missing.
    #[error("{message}")]
    #[non_exhaustive]
    Foreign {
        /// What that code said.
        message: String,
    },
}

impl Error {
    /// An [`Error::Wrong`].
    pub fn wrong(what: impl Display) -> Self {
        Self::Wrong { message: what.to_string() }
    }

    /// An [`Error::Foreign`], for `map_err`.
    pub fn foreign(what: impl Display) -> Self {
        Self::Foreign { message: what.to_string() }
    }

    /// Says what a wrong result belongs to. Other errors name their cause already.
    #[must_use]
    pub fn context(self, subject: impl Display) -> Self {
        if let Self::Wrong { message } = self { Self::wrong(format_args!("{subject}: {message}")) } else { self }
    }
}

/// A failing test prints this form, so it reads like the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}
