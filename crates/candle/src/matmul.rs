//! The general matrix product, with its gradient.

use candle_core::{DType, Shape, Tensor};

use crate::error::{Result, invalid, shown};
use crate::graph;
use crate::product::{Formula, Matrices};
use crate::site::check_type;

/// The product of `a [..., m, k]` and `b [..., k, n]`, in f32, f16 or bf16. Its gradients are such products too.
///
/// The leading axes broadcast, as in candle's `broadcast_matmul`. Transposed operands are read where they lie.
pub fn matmul(a: &Tensor, b: &Tensor) -> candle_core::Result<Tensor> {
    Ok(product(a, b)?)
}

fn split<'a>(name: &str, tensor: &'a Tensor) -> Result<(&'a [usize], [usize; 2])> {
    let parts = tensor.dims().split_last_chunk().map(|(batch, &matrix)| (batch, matrix));
    parts.ok_or_else(|| invalid(name, shown(tensor.dims()), "of 2 axes or more"))
}

fn is_one_matrix(tensor: &Tensor) -> bool {
    tensor.dims().iter().rev().skip(2).all(|&size| size == 1)
}

fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let ((a_batch, [m, k]), (b_batch, [b_rows, n])) = (split("the shape of A", a)?, split("the shape of B", b)?);
    let refuse = |expected: &str| {
        invalid("the shape of B", shown(b.dims()), format_args!("one {expected}, since A is {}", shown(a.dims())))
    };
    if k != b_rows {
        return Err(refuse(&format!("of {k} rows")));
    }
    check_type("B", b, a.dtype())?;
    let batch = Shape::from(a_batch).broadcast_shape_binary_op(&b_batch.into(), "matmul");
    let batch = batch.map_err(|_| refuse("whose leading axes broadcast with A's"))?.into_dims();
    let spread = |side: &Tensor, matrix: [usize; 2]| {
        Matrices::batch(&side.broadcast_as([&batch, &matrix[..]].concat())?, batch.len())
    };
    let c = if is_one_matrix(b) && a.is_contiguous() {
        Formula::default().apply(&Matrices::rows(a)?, &Matrices::rows(b)?)
    } else {
        Formula::default().apply(&spread(a, [m, k])?, &spread(b, [k, n])?)
    }?;
    let operands = [a, b].map(Tensor::clone);
    Ok(graph::tracked(c, &[&batch, &[m, n][..]].concat(), [a, b, b], move |_, gradient| {
        let [a, b] = &operands;
        let of_a = a.track_op().then(|| summed_to(&product(gradient, &b.detach().t()?)?, a.dims()));
        let of_b = b.track_op().then(|| right_gradient(&a.detach(), b, gradient));
        Ok([of_a.transpose()?, of_b.transpose()?, None])
    })?)
}

fn right_gradient(a: &Tensor, b: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    if !is_one_matrix(b) {
        return summed_to(&product(&a.t()?, gradient)?, b.dims());
    }
    let sum = Formula::default().apply(&Matrices::rows(a)?.transposed(), &Matrices::rows(gradient)?)?;
    Ok(graph::untracked(sum, b.dims()))
}

/// Sums over the axes along which an operand of this shape was broadcast.
fn summed_to(gradient: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let added = gradient.rank() - shape.len();
    let is_broadcast = |&axis: &usize| gradient.dims()[axis] != axis.checked_sub(added).map_or(1, |own| shape[own]);
    let axes: Vec<usize> = (0..gradient.rank()).filter(is_broadcast).collect();
    if axes.is_empty() {
        return Ok(gradient.reshape(shape)?);
    }
    Ok(gradient.to_dtype(DType::F32)?.sum_keepdim(axes)?.to_dtype(gradient.dtype())?.reshape(shape)?)
}
