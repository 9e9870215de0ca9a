//! Lets `?` take both libraries' errors. Callers get candle's.

use std::fmt::Display;

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Error(candle_core::Error);

/// A refusal in the words of the kernel crates' own.
pub(crate) fn invalid(argument: &str, found: impl Display, expected: impl Display) -> Error {
    Error(candle_core::Error::msg(format!("{argument} is {found}, but must be {expected}")))
}

/// A shape as those crates print it.
pub(crate) fn shown(shape: &[usize]) -> String {
    let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
    if sizes.is_empty() { "a scalar".into() } else { sizes.join("x") }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self(error)
    }
}

impl From<purlin_core::Error> for Error {
    fn from(error: purlin_core::Error) -> Self {
        Self(candle_core::Error::wrap(error))
    }
}

impl From<Error> for candle_core::Error {
    fn from(error: Error) -> Self {
        error.0
    }
}
