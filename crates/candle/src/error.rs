//! Lets `?` take both libraries' errors. Callers get candle's.

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Error(candle_core::Error);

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
