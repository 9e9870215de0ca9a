//! Comparisons of results with what was expected. A NaN passes only where one is expected.
#![forbid(unsafe_code)]

use purlin_core::DType;
use purlin_core::internal::{Dims, element_count, invalid};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::guarded::POISON;
use crate::values::Values;

/// How many wrong values a failure lists.
const LISTED: usize = 4;
/// Sums are taken in chunks of a fixed size, so that an error does not depend on the number of threads.
const CHUNK_LEN: usize = 64;

/// What one output should be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Expected {
    value: f64,
    tolerance: f64,
}

impl Expected {
    /// `value`, give or take `tolerance`. A NaN or an infinity must be met by the same.
    pub fn within(value: f64, tolerance: f64) -> Self {
        Self { value, tolerance }
    }

    /// Just `value`. Zeros of either sign are equal.
    pub fn exactly(value: f64) -> Self {
        Self::within(value, 0.0)
    }

    /// Also allows for one rounding to `dtype`: half a unit in the last place, and overflow to infinity.
    #[must_use]
    pub fn rounded_to(self, dtype: DType) -> Self {
        let (digits, least_exponent, largest) = match dtype {
            DType::F16 => (11, -24, 65520.0),
            DType::BF16 => (8, -133, 511.0 * 2f64.powi(119)),
            DType::F32 => (24, -149, (2f64.powi(25) - 1.0) * 2f64.powi(103)),
            _ => (53, -1022, f64::INFINITY),
        };
        if self.value.abs() - self.tolerance >= largest {
            return Self::exactly(f64::INFINITY.copysign(self.value));
        }
        let rounding = (self.value.abs() + self.tolerance) * 2f64.powi(-digits);
        Self::within(self.value, self.tolerance + rounding.max(2f64.powi(least_exponent) / 2.0))
    }

    pub(crate) fn without_tolerance(self) -> Self {
        Self::within(self.value, f64::INFINITY)
    }

    fn admits(self, found: f64) -> bool {
        if self.value.is_finite() {
            found.is_finite() && (found - self.value).abs() <= self.tolerance
        } else {
            found == self.value || (found.is_nan() && self.value.is_nan())
        }
    }
}

/// The position of row-major `index` in `shape`.
pub fn coordinates(index: usize, shape: &[usize]) -> Vec<usize> {
    let (mut position, mut rest) = (shape.to_vec(), index);
    for at in position.iter_mut().rev() {
        let size = (*at).max(1);
        (*at, rest) = (rest % size, rest / size);
    }
    position
}

/// Row-major indices, in order: all if `shape` has at most `2 * count`, and otherwise about that many.
///
/// Half are uniform. The others lie on the edges: each axis is often at or near its ends. Every corner is among them.
pub fn sample_indices(shape: &[usize], count: usize, seed: u64) -> Vec<usize> {
    let len = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size));
    if len <= count.saturating_mul(2) {
        return (0..len).collect();
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    let descend = |index: usize, size: usize, at: usize| index.wrapping_mul(size).wrapping_add(at);
    let mut indices = vec![0];
    for &size in shape.iter().filter(|&&size| size > 1) {
        indices = indices.iter().flat_map(|&index| [0, size - 1].map(|at| descend(index, size, at))).collect();
    }
    for _ in 0..count {
        indices.push(rng.usize(..len));
        indices.push(shape.iter().fold(0, |index, &size| {
            let depth = if rng.bool() { 0 } else { rng.usize(..size.min(8)) };
            descend(index, size, [depth, size - 1 - depth, rng.usize(..size)][rng.usize(..3)])
        }));
    }
    indices.sort_unstable();
    indices.dedup();
    indices
}

/// `‖found - expected‖ / ‖expected‖`. It is infinite, never NaN, if a value is not finite or the lengths differ.
pub fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    let mut norms = Norms::default();
    found.iter().zip(expected).for_each(|(&found, &expected)| norms.add(found, expected));
    if found.len() == expected.len() { norms.ratio() } else { f64::INFINITY }
}

/// Checks every element of `found`, which has `shape`, against `expected` of its row-major index.
///
/// Returns the relative L2 error over the outputs that should be finite.
pub fn compare(found: &Values, shape: &[usize], expected: impl Fn(usize) -> Expected + Sync) -> Result<f64> {
    compare_each(found, shape, found.len(), &|index| (index, expected(index)))
}

/// Like [`compare`], for the elements at `indices` alone. Panics on an index out of bounds.
pub fn compare_at(
    found: &Values,
    shape: &[usize],
    indices: &[usize],
    expected: impl Fn(usize) -> Expected + Sync,
) -> Result<f64> {
    compare_each(found, shape, indices.len(), &|nth| (indices[nth], expected(indices[nth])))
}

/// Checks that `found`, which has `shape`, has the type and the very bits of `expected`.
pub fn compare_bits(found: &Values, shape: &[usize], expected: &Values) -> Result<()> {
    check_len(found, shape)?;
    if (found.dtype(), found.len()) != (expected.dtype(), expected.len()) {
        let describe = |values: &Values| format!("{} elements of {}", values.len(), values.dtype());
        return Err(Error::wrong(format_args!("found {}, expected {}", describe(found), describe(expected))));
    }
    if found == expected {
        return Ok(());
    }
    let wrong = || (0..found.len()).filter(|&index| found.bits(index) != expected.bits(index));
    let show = |values: &Values, index| format!("{} ({:#x})", values.get(index), values.bits(index));
    let first = wrong().map(|index| (index, show(found, index), show(expected, index)));
    Err(failure(wrong().count(), found.len(), shape, first))
}

#[derive(Default)]
struct Norms {
    error_squared: f64,
    expected_squared: f64,
}

impl Norms {
    fn add(&mut self, found: f64, expected: f64) {
        self.error_squared += (found - expected).powi(2);
        self.expected_squared += expected.powi(2);
    }

    fn ratio(&self) -> f64 {
        let ratio = if self.error_squared == 0.0 { 0.0 } else { (self.error_squared / self.expected_squared).sqrt() };
        if ratio.is_nan() { f64::INFINITY } else { ratio }
    }
}

#[derive(Default)]
struct Tally {
    norms: Norms,
    wrong: usize,
    first: Vec<(usize, Expected)>,
}

/// `nth` gives the index and the expectation of each of `count` outputs.
pub(crate) fn compare_each(
    found: &Values,
    shape: &[usize],
    count: usize,
    nth: &(dyn Fn(usize) -> (usize, Expected) + Sync),
) -> Result<f64> {
    check_len(found, shape)?;
    let poison = POISON >> (64 - 8 * found.dtype().size_bytes());
    let unwritten = |index| found.dtype().is_float() && found.bits(index) == poison;
    let chunk_len = CHUNK_LEN.max(count / 4096);
    let tally_chunk = |chunk: usize| {
        let mut tally = Tally::default();
        for (index, wanted) in (chunk * chunk_len..count.min((chunk + 1) * chunk_len)).map(nth) {
            if index >= found.len() {
                return Err(invalid("an index", index, format_args!("one of {}", Dims(shape))));
            }
            let value = found.get(index);
            if !wanted.admits(value) || (value.is_nan() && unwritten(index)) {
                tally.wrong += 1;
                tally.first.extend((tally.wrong <= LISTED).then_some((index, wanted)));
            } else if value.is_finite() {
                tally.norms.add(value, wanted.value);
            }
        }
        Ok(tally)
    };
    let tallies = (0..count.div_ceil(chunk_len)).into_par_iter().map(tally_chunk).collect::<Result<Vec<_>, _>>()?;
    let wrong = tallies.iter().map(|tally| tally.wrong).sum();
    if wrong > 0 {
        let first = tallies.iter().flat_map(|tally| &tally.first).map(|&(index, wanted)| {
            let value =
                if unwritten(index) { "poison (never written)".into() } else { format!("{:?}", found.get(index)) };
            (index, value, format!("{:?} within {:.1e}", wanted.value, wanted.tolerance))
        });
        return Err(failure(wrong, count, shape, first));
    }
    let error_squared = tallies.iter().map(|tally| tally.norms.error_squared).sum();
    let expected_squared = tallies.iter().map(|tally| tally.norms.expected_squared).sum();
    Ok(Norms { error_squared, expected_squared }.ratio())
}

fn check_len(found: &Values, shape: &[usize]) -> Result<()> {
    if found.len() != element_count("the shape", shape)? {
        return Err(invalid("the number of results", found.len(), format_args!("that of {}", Dims(shape))).into());
    }
    Ok(())
}

fn failure(wrong: usize, of: usize, shape: &[usize], first: impl Iterator<Item = (usize, String, String)>) -> Error {
    let line = |(index, found, expected)| {
        format!("\n  at {:?}: found {found}, expected {expected}", coordinates(index, shape))
    };
    let lines: String = first.take(LISTED).map(line).collect();
    Error::wrong(format_args!("{wrong} of {of} values are wrong{lines}"))
}
