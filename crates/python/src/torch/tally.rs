//! Counts the calls that were taken and declined.

use std::sync::{Mutex, MutexGuard, PoisonError};

use purlin_dense::{DType, Precision};
use pyo3::prelude::*;

use super::choice::Reason;

#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub operator: &'static str,
    /// `None` for one that Purlin cannot name.
    pub dtype: Option<DType>,
    pub precision: Precision,
    pub reason: Option<Reason>,
}

fn counts() -> MutexGuard<'static, Vec<(Kind, u64)>> {
    static COUNTS: Mutex<Vec<(Kind, u64)>> = Mutex::new(Vec::new());
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn note(kind: Kind) {
    let mut counts = counts();
    match counts.iter_mut().find(|(known, _)| *known == kind) {
        Some((_, count)) => *count += 1,
        None => counts.push((kind, 1)),
    }
}

/// The operator, the type, the number of calls, and why they were declined.
#[pyfunction]
pub fn tally() -> Vec<(&'static str, String, u64, Option<&'static str>)> {
    let row = |&(kind, count): &(Kind, u64)| {
        let dtype = match (kind.dtype, kind.precision) {
            (None, _) => "other".into(),
            (_, Precision::Tf32) => "tf32".into(),
            (Some(dtype), _) => dtype.to_string(),
        };
        (kind.operator, dtype, count, kind.reason.map(Reason::text))
    };
    counts().iter().map(row).collect()
}

#[pyfunction]
pub fn reset_tally() {
    counts().clear();
}
