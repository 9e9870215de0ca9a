//! What an output should hold, worked out once and held against every kernel that computes it.
#![forbid(unsafe_code)]

use rayon::prelude::*;

use crate::compare::{Expected, compare_bits, compare_each, sample_indices};
use crate::error::{Error, Result};
use crate::values::Values;

/// The right result of a problem.
#[derive(Debug, Clone)]
pub struct Reference {
    shape: Vec<usize>,
    truth: Truth,
    rel_error_limit: f64,
}

#[derive(Debug, Clone)]
enum Truth {
    Bits(Values),
    Sample(Vec<(usize, Expected)>),
}

impl Reference {
    /// An output of `shape` that has the very bits of `values`.
    pub fn bits(shape: &[usize], values: Values) -> Self {
        Self { shape: shape.to_vec(), truth: Truth::Bits(values), rel_error_limit: f64::INFINITY }
    }

    /// An output of `shape` that is finite everywhere, and as `expected` at these row-major `indices`.
    pub fn at(shape: &[usize], indices: &[usize], expected: impl Fn(usize) -> Expected + Sync) -> Self {
        let truth = Truth::Sample(indices.par_iter().map(|&index| (index, expected(index))).collect());
        Self { shape: shape.to_vec(), truth, rel_error_limit: f64::INFINITY }
    }

    /// An output of `shape` that is as `expected` at every row-major index, all of which must fit in memory.
    pub fn all(shape: &[usize], expected: impl Fn(usize) -> Expected + Sync) -> Self {
        Self::sampled(shape, usize::MAX, expected)
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().fold(1, |len, &size| len.saturating_mul(size))
    }

    /// Like [`Self::at`], for the [`sample_indices`] of `count`.
    pub fn sampled(shape: &[usize], count: usize, expected: impl Fn(usize) -> Expected + Sync) -> Self {
        Self::at(shape, &sample_indices(shape, count, 0), expected)
    }

    /// Also limits the relative L2 error.
    #[must_use]
    pub fn rel_error_limit(self, limit: f64) -> Self {
        Self { rel_error_limit: limit, ..self }
    }

    /// Checks `found`, and returns its relative L2 error.
    pub fn verify(&self, found: &Values) -> Result<f64> {
        let error = self.compare(found, |expected| expected)?;
        if matches!(self.truth, Truth::Sample(_)) && !found.is_finite() {
            let any_number = |index| (index, Expected::within(0.0, f64::INFINITY));
            compare_each(found, &self.shape, found.len(), &any_number)?;
        }
        if error > self.rel_error_limit {
            let limit = self.rel_error_limit;
            return Err(Error::wrong(format_args!("the relative error is {error:.1e}, but the limit is {limit:.1e}")));
        }
        Ok(error)
    }

    /// The relative L2 error of `found`, without tolerances. It is infinite if a value is not finite or a bit differs.
    pub fn rel_error(&self, found: &Values) -> f64 {
        self.compare(found, Expected::without_tolerance).unwrap_or(f64::INFINITY)
    }

    fn compare(&self, found: &Values, adjust: fn(Expected) -> Expected) -> Result<f64> {
        match &self.truth {
            Truth::Bits(values) => compare_bits(found, &self.shape, values).map(|()| 0.0),
            Truth::Sample(sample) => {
                compare_each(found, &self.shape, sample.len(), &|nth| (sample[nth].0, adjust(sample[nth].1)))
            }
        }
    }
}
