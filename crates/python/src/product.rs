//! Matrix products of arrays.

use purlin_dense::{Precision, Product, ProductOperands, ProductPlan};
use pyo3::prelude::*;

use crate::array::Region;
use crate::error::{Result, bad_value};
use crate::plans::{Plan, Plans};
use crate::site::Site;

pub static PLANS: Plans<Product, ProductPlan> = Plans::new();

impl Plan for ProductPlan {
    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes()
    }
}

/// The shape of `a b`, for matrices or batches of them.
pub fn output_shape(a: &Region, b: &Region) -> Result<Vec<usize>> {
    b.check_like("b", a, "a")?;
    let (batch, m, k) = match a.shape[..] {
        [m, k] => (None, m, k),
        [batch, m, k] => (Some(batch), m, k),
        _ => return Err(bad_value("the shape of a", &a.shape, "[m, k] or [batch, m, k]")),
    };
    match b.shape[..] {
        [rows, n] if rows == k => Ok(batch.into_iter().chain([m, n]).collect()),
        [count, rows, n] if rows == k && batch.is_none_or(|batch| batch == count) => Ok(vec![count, m, n]),
        _ => Err(bad_value("the shape of b", &b.shape, format_args!("[{k}, n], or a batch of those like a's"))),
    }
}

/// One side of a product, with its axes in the order in which they are stored.
pub struct Factor {
    pub stored: Region,
    is_transposed: bool,
    is_shared: bool,
}

impl Factor {
    /// `region` has two or three axes.
    pub fn new(region: &Region) -> Self {
        let (row, column) = (region.shape.len() - 2, region.shape.len() - 1);
        let is_dense_along = |axis: usize| region.strides[axis] == 1 && region.shape[axis] > 1;
        let is_transposed = is_dense_along(row) && !is_dense_along(column);
        let is_shared = row == 0 || (region.strides[0] == 0 && region.shape[0] > 1);
        let matrix = if is_transposed { [column, row] } else { [row, column] };
        Self { stored: region.permuted((!is_shared).then_some(0).into_iter().chain(matrix)), is_transposed, is_shared }
    }
}

/// `c = alpha * a b + bias + beta * c`.
pub struct Call<'a> {
    pub a: &'a Region,
    pub b: &'a Region,
    pub bias: Option<&'a Region>,
    pub alpha: f32,
    pub beta: f32,
    pub precision: Precision,
}

impl Call<'_> {
    /// # Safety
    /// All regions are of live arrays on the site's device. `c` has the [`output_shape`], and overlaps no other.
    pub unsafe fn run(&self, site: &Site<'_>, c: &Region) -> Result<()> {
        let (a, b, bias) = (Factor::new(self.a), Factor::new(self.b), self.bias);
        let (batch, matrix) = c.shape.split_at(c.shape.len() - 2);
        let batch = batch.iter().product();
        let product = Product::new(matrix[0], matrix[1], self.a.shape[self.a.shape.len() - 1])
            .batch(batch)
            .transpose_a(a.is_transposed)
            .transpose_b(b.is_transposed)
            .broadcast_a(a.is_shared && batch != 1)
            .broadcast_b(b.is_shared && batch != 1)
            .dtype(c.dtype)
            .precision(self.precision)
            .bias(bias.is_some());
        let (alpha, beta) = (self.alpha, self.beta);
        PLANS.run(
            site,
            product,
            |device, options| Ok(product.plan_with(device, options)?),
            // SAFETY: the caller's promise.
            |plan, device, scratch| unsafe {
                let operands =
                    ProductOperands::new(a.stored.view(device)?, b.stored.view(device)?, c.view_mut(device)?);
                let operands = operands.alpha(alpha).beta(beta).scratch(scratch);
                Ok(plan.run_with(if let Some(bias) = bias { operands.bias(bias.view(device)?) } else { operands })?)
            },
        )
    }
}

/// The product `a @ b` of matrices or batches of them, plus a `bias` for each column.
///
/// The arrays are float32, float16 or bfloat16, and sums are float32. One side may be a single matrix for the other's whole
/// batch. `precision` is "f32", "strict" (no tensor cores) or "tf32".
#[pyfunction]
#[pyo3(signature = (a, b, bias = None, *, precision = "f32"))]
pub fn matmul<'py>(
    a: &Bound<'py, PyAny>,
    b: &Bound<'py, PyAny>,
    bias: Option<&Bound<'py, PyAny>>,
    precision: &str,
) -> Result<Bound<'py, PyAny>> {
    let site = Site::of("a", a, &[Some(b), bias])?;
    let (a, b) = (&site.first, &site.read("b", b)?);
    let shape = output_shape(a, b)?;
    let bias = bias.map(|bias| site.read("bias", bias)).transpose()?;
    bias.as_ref().map_or(Ok(()), |bias| bias.check_bias(a, shape[shape.len() - 1]))?;
    let call = Call { a, b, bias: bias.as_deref(), alpha: 1.0, beta: 0.0, precision: precision.parse()? };
    let c = site.empty(&shape)?;
    // SAFETY: the devices were compared, and `c` is new.
    unsafe { call.run(&site, &c) }?;
    Ok(c.object)
}
