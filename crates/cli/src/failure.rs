//! How a command fails: one line on standard error, and an exit status that scripts can tell apart.

use std::fmt::Display;
use std::process::ExitCode;

use purlin_core::Error;

use crate::console;

pub const STATUS_HELP: &str =
    "Exit status: 0 success; 1 a failed check or a regression; 2 bad input or usage; 3 device unavailable or failed.";

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// A wrong result or a regression.
    pub fn check(message: impl Display) -> Self {
        Self { status: 1, message: message.to_string() }
    }

    pub fn bad_input(message: impl Display) -> Self {
        Self { status: 2, message: message.to_string() }
    }

    pub fn device(message: impl Display) -> Self {
        Self { status: 3, message: message.to_string() }
    }

    /// Says which of several things failed.
    pub fn about(self, subject: &str) -> Self {
        Self { message: format!("{}: {}", subject.escape_debug(), self.message), ..self }
    }

    /// All of `failures`, each on its own line. A wrong result decides the status, and then bad input.
    pub fn all(failures: Vec<Self>) -> Option<Self> {
        let join = |a: Self, b: Self| Self {
            status: a.status.min(b.status),
            message: format!("{}\nerror: {}", a.message, b.message),
        };
        failures.into_iter().reduce(join)
    }

    pub fn report(self) -> ExitCode {
        console::labelled("error", self.message);
        ExitCode::from(self.status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable { .. } | Error::Driver { .. } | Error::OutOfMemory { .. } => Self::device(error),
            _ => Self::bad_input(error),
        }
    }
}

impl From<purlin_io::Error> for Failure {
    fn from(error: purlin_io::Error) -> Self {
        Self::bad_input(error)
    }
}

impl From<purlin_harness::Error> for Failure {
    fn from(error: purlin_harness::Error) -> Self {
        if let purlin_harness::Error::Core(error) = error { error.into() } else { Self::check(error) }
    }
}
