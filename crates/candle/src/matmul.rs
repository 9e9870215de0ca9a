//! The general matrix product, with its gradient.

use candle_core::Tensor;
use purlin_core::internal::{Dims, invalid};
use purlin_dense::{Precision, Product};

use crate::error::Result;
use crate::graph;
use crate::site::{Site, check_type, purlin_dtype};

/// The product of `a [m, k]` and `b [k, n]`, in f32, f16 or bf16. Its gradients are such products too.
///
/// Transposed operands are read where they lie.
pub fn matmul(a: &Tensor, b: &Tensor) -> candle_core::Result<Tensor> {
    Ok(product(a, b, Precision::F32)?)
}

pub(crate) fn product(a: &Tensor, b: &Tensor, precision: Precision) -> Result<Tensor> {
    let ((m, k), (b_rows, n)) = (a.dims2()?, b.dims2()?);
    if k != b_rows {
        let expected = format_args!("one of {k} rows, since A is {}", Dims(a.dims()));
        return Err(invalid("the shape of B", Dims(b.dims()), expected).into());
    }
    check_type("B", b, a.dtype())?;
    let site = Site::of(a)?;
    let ((a_is_transposed, stored_a), (b_is_transposed, stored_b)) = (as_stored(a)?, as_stored(b)?);
    let problem = Product::new(m, n, k).transpose_a(a_is_transposed).transpose_b(b_is_transposed);
    let mut plan = problem.dtype(purlin_dtype(a.dtype())?).precision(precision).plan(&site.device)?;
    let c =
        site.write(a.dtype(), &[m, n], |c| site.read(&stored_a, |a| site.read(&stored_b, |b| Ok(plan.run(a, b, c)?))))?;
    let backward = move |a: &Tensor, b: &Tensor, gradient: &Tensor| {
        let of_a = a.track_op().then(|| product(gradient, &b.detach().t()?, precision)).transpose()?;
        let of_b = b.track_op().then(|| product(&a.detach().t()?, gradient, precision)).transpose()?;
        Ok([of_a, of_b])
    };
    Ok(graph::tracked(c, &[m, n], [a, b], Box::new(backward))?)
}

/// Whether a matrix's columns lie together rather than its rows, and the matrix with its axes in that order.
fn as_stored(matrix: &Tensor) -> Result<(bool, Tensor)> {
    let is_transposed = matrix.stride()[0] == 1 && matrix.stride()[1] != 1;
    Ok((is_transposed, if is_transposed { matrix.t()? } else { matrix.clone() }))
}
