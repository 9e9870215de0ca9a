//! The one error type of every kernel crate.

use std::fmt::Display;

/// A result whose error is Purlin's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused or failed. The text, and that of each field, is for people and may change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument's value is not allowed.
    #[error("{argument} is {found}, but must be {expected}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The argument's name.
        argument: &'static str,
        /// The value that was given.
        found: String,
        /// What is allowed.
        expected: String,
    },
    /// A size is past a stated limit.
    #[error("{argument} is {found}, but the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The argument's name.
        argument: &'static str,
        /// The value that was given.
        found: String,
        /// The largest value that is allowed.
        limit: String,
    },
    /// A variant that was forced by name cannot take this problem or device.
    #[error("variant {variant} cannot run this: {reason}")]
    #[non_exhaustive]
    UnsuitableVariant {
        /// The variant's name.
        variant: String,
        /// What it needs.
        reason: String,
    },
    /// An allocation failed.
    #[error("cannot allocate {bytes} bytes on {device}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
        /// The device's name.
        device: String,
    },
    /// The device that was asked for is missing or too old.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What is missing, and the remedy.
        reason: String,
    },
    /// The CUDA driver reported a failure.
    #[error("the CUDA driver failed to {action}: {message} (error {code})")]
    #[non_exhaustive]
    Driver {
        /// What was being done.
        action: &'static str,
        /// The driver's `CUresult`.
        code: u32,
        /// The driver's description of it.
        message: String,
    },
}

/// An [`Error::InvalidArgument`], which reads "`argument` is `found`, but must be `expected`".
pub fn invalid(argument: &'static str, found: impl Display, expected: impl Display) -> Error {
    Error::InvalidArgument { argument, found: found.to_string(), expected: expected.to_string() }
}

/// An [`Error::TooLarge`], which reads "`argument` is `found`, but the limit is `limit`".
pub fn too_large(argument: &'static str, found: impl Display, limit: impl Display) -> Error {
    Error::TooLarge { argument, found: found.to_string(), limit: limit.to_string() }
}

/// The value among `all` that prints as `text`, for `FromStr` on enums.
pub fn parse_name<T: Copy + Display>(argument: &'static str, text: &str, all: &[T]) -> Result<T> {
    let found = all.iter().copied().find(|value| value.to_string() == text);
    found.ok_or_else(|| not_one_of(argument, text, all))
}

pub(crate) fn not_one_of(argument: &'static str, text: &str, all: impl IntoIterator<Item = impl Display>) -> Error {
    let names: Vec<String> = all.into_iter().map(|name| name.to_string()).collect();
    invalid(argument, format_args!("{text:?}"), format_args!("one of {}", names.join(", ")))
}
