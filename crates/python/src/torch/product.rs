//! `mm`, `addmm`, `bmm` and `baddbmm`, with or without `out`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::choice::Form;
use super::{Attempt, Call, require};
use crate::array::{Array, Region, dense_strides};
use crate::product::{self, Factor};

/// What the fast kernels need of rows that have gaps between them.
const ROW_ALIGNMENT_BYTES: usize = 16;

/// The factors have `rank` axes, and with `adds` come after an addend.
pub(super) fn take<'py>(call: &mut Call<'_, 'py>, rank: usize, adds: bool) -> Attempt<Bound<'py, PyAny>> {
    let (a, b) = (call.tensor(usize::from(adds))?, call.tensor(usize::from(adds) + 1)?);
    require(a.shape.len() == rank && b.shape.len() == rank)?;
    let precision = call.choose(Form::Product, a.dtype, a.len().saturating_mul(b.shape[rank - 1]))?;

    let shape = product::output_shape(&a, &b)?;
    let (alpha, beta) = (scalar(call, intern!(call.py, "alpha"))?, scalar(call, intern!(call.py, "beta"))?);
    // With an alpha of 0, PyTorch does not read the factors.
    require(alpha != 0.0)?;
    let addend = adds.then(|| call.tensor(0)).transpose()?;
    if let Some(addend) = &addend {
        addend.check_like("the addend", &a, "a")?;
        let mut sizes = addend.shape.iter().rev().zip(shape.iter().rev());
        require(addend.shape.len() <= rank && sizes.all(|(&size, &whole)| size == 1 || size == whole))?;
    }
    let inputs = || [&a, &b].into_iter().chain(&addend);
    require(!inputs().any(has_names))?;
    let site = call.site(&a)?;
    let c = match call.keyword(intern!(call.py, "out"))? {
        None => site.empty(&shape)?,
        Some(out) => {
            let out = call.read(&out)?;
            out.check_like("out", &a, "a")?;
            require(out.shape == shape && is_fast(&out) && !inputs().any(|input| input.overlaps(&out)))?;
            out
        }
    };

    let addend = addend.filter(|_| beta != 0.0);
    let bias = addend.as_ref().filter(|_| beta == 1.0).and_then(|addend| as_bias(addend, shape[rank - 1]));
    let beta = match &addend {
        Some(addend) if bias.is_none() => {
            c.object.call_method1(intern!(call.py, "copy_"), (&addend.object,)).map(|_| beta)?
        }
        _ => 0.0,
    };
    let (a, b) = (fast_factor(call, a)?, fast_factor(call, b)?);
    // SAFETY: the devices were compared, and `c` is new or overlaps nothing. `addend` keeps the bias alive.
    unsafe { product::Call { a: &a, b: &b, bias: bias.as_ref(), alpha, beta, precision }.run(&site, &c) }?;
    Ok(c.object)
}

fn scalar<'py>(call: &Call<'_, 'py>, name: &Bound<'py, PyString>) -> Attempt<f32> {
    let value: f32 = call.keyword(name)?.map_or(Ok(1.0), |value| value.extract())?;
    require(value.is_finite()).map(|()| value)
}

/// A kernel in Python cannot pass on the names of axes. PyTorch says so when such a call is declined.
fn has_names(tensor: &Array<'_>) -> bool {
    let answer = tensor.object.call_method0(intern!(tensor.object.py(), "has_names"));
    answer.and_then(|answer| answer.is_truthy()).unwrap_or(false)
}

/// The addend's one row, if all its rows are that.
fn as_bias(addend: &Region, columns: usize) -> Option<Region> {
    let (&len, outer) = addend.shape.split_last()?;
    let repeats = outer.iter().zip(&addend.strides).all(|(&size, &stride)| size == 1 || stride == 0);
    (len == columns && repeats).then(|| addend.permuted([outer.len()].into_iter()))
}

/// Whether the rows are dense, and either follow each other or are aligned.
fn is_fast(matrices: &Region) -> bool {
    let last = matrices.shape.len() - 1;
    let is_aligned = |axis: usize| {
        let stride = matrices.strides[axis];
        matrices.shape[axis] == 1
            || (stride > 0 && (stride * matrices.dtype.size_bytes()).is_multiple_of(ROW_ALIGNMENT_BYTES))
    };
    matrices.has_strides(&dense_strides(&matrices.shape, 0..=last))
        || (matrices.strides[last] == 1 && (0..last).all(is_aligned))
}

fn fast_factor<'py>(call: &Call<'_, 'py>, factor: Array<'py>) -> Attempt<Array<'py>> {
    if is_fast(&Factor::new(&factor).stored) {
        return Ok(factor);
    }
    let row_major = dense_strides(&factor.shape, 0..factor.shape.len());
    call.restrided(factor, &row_major)
}
