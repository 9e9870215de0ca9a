//! Lets `?` take Purlin's errors and Python's. Callers get Python's.

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Purlin(purlin_core::Error),
    Python(PyErr),
}

/// A `ValueError` in the words of the crates' own.
pub fn bad_value(argument: &str, found: impl std::fmt::Debug, expected: impl std::fmt::Display) -> Error {
    PyValueError::new_err(format!("{argument} is {found:?}, but must be {expected}")).into()
}

/// The same as a `TypeError`.
pub fn bad_type(argument: &str, found: impl std::fmt::Display, expected: impl std::fmt::Display) -> Error {
    PyTypeError::new_err(format!("{argument} is {found}, but must be {expected}")).into()
}

/// Refuses a negative number, for which PyO3's own `OverflowError` would name no limit.
pub fn count(argument: &str, value: i64) -> Result<usize> {
    value.try_into().map_err(|_| bad_value(argument, value, "0 or more"))
}

impl From<purlin_core::Error> for Error {
    fn from(error: purlin_core::Error) -> Self {
        Self::Purlin(error)
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<cudarc::driver::DriverError> for Error {
    fn from(error: cudarc::driver::DriverError) -> Self {
        PyRuntimeError::new_err(format!("the CUDA driver failed: {error}")).into()
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        use purlin_core::Error::{InvalidArgument, OutOfMemory, TooLarge};
        match error {
            Error::Python(error) => error,
            Error::Purlin(error) => match error {
                InvalidArgument { argument: "dtype", .. } => PyTypeError::new_err(error.to_string()),
                InvalidArgument { .. } | TooLarge { .. } => PyValueError::new_err(error.to_string()),
                OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
                _ => PyRuntimeError::new_err(error.to_string()),
            },
        }
    }
}
