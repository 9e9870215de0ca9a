//! Products of tensors that are read where they lie.

use candle_core::{Storage, Tensor};
use purlin_core::{View, ViewMut};
use purlin_dense::{Precision, Product, ProductOperands};

use crate::Activation;
use crate::error::Result;
use crate::plans::{self, SHARED};
use crate::site::{Site, merged_stride, purlin_dtype};

/// A tensor as a batch of matrices.
pub(crate) struct Matrices {
    tensor: Tensor,
    sizes: [usize; 3],
    strides: [usize; 3],
}

impl Matrices {
    /// One matrix, whose columns are the last axis.
    pub(crate) fn rows(tensor: &Tensor) -> Result<Self> {
        Self::batch(tensor, 0)
    }

    /// The first `batch_axes` count the matrices. The tensor is copied if those, or the rows' axes, do not merge.
    pub(crate) fn batch(tensor: &Tensor, batch_axes: usize) -> Result<Self> {
        let (dims, last) = (tensor.dims(), tensor.rank() - 1);
        let groups = [0..batch_axes, batch_axes..last, last..last + 1];
        match groups.clone().map(|axes| merged_stride(&dims[axes.clone()], &tensor.stride()[axes])) {
            [Some(matrix), Some(row), Some(column)] => {
                let sizes = groups.map(|axes| dims[axes].iter().product());
                Ok(Self { tensor: tensor.clone(), sizes, strides: [matrix, row, column] })
            }
            // A copy that keeps the order of the last two axes moves whole lines.
            [_, Some(1), _] if batch_axes + 1 == last => {
                Ok(Self::batch(&tensor.detach().t()?.force_contiguous()?, batch_axes)?.transposed())
            }
            _ => Self::batch(&tensor.detach().force_contiguous()?, batch_axes),
        }
    }

    pub(crate) fn transposed(mut self) -> Self {
        self.sizes.swap(1, 2);
        self.strides.swap(1, 2);
        self
    }

    /// Whether it is the rows that lie side by side. A lone row or column counts as one line.
    fn is_column_major(&self) -> bool {
        self.strides[1] == 1 && self.strides[2] != 1
    }

    /// Whether one matrix serves the whole batch.
    fn is_shared(&self, batch: usize) -> bool {
        batch != 1 && (self.sizes[0] == 1 || (batch > 1 && self.strides[0] == 0))
    }

    fn read<R>(&self, site: &Site<'_>, batch: usize, body: impl FnOnce(View<'_>) -> Result<R>) -> Result<R> {
        let order = if self.is_column_major() { [0, 2, 1] } else { [0, 1, 2] };
        let [sizes, strides] = [self.sizes, self.strides].map(|values| order.map(|axis| values[axis]));
        let first = usize::from(self.is_shared(batch));
        site.read_as(&self.tensor, &sizes[first..], &strides[first..], body)
    }
}

/// `activation(a b + bias + addend)`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Formula<'a> {
    pub(crate) precision: Precision,
    pub(crate) bias: Option<&'a Tensor>,
    /// Of the result's shape and type.
    pub(crate) addend: Option<&'a Tensor>,
    pub(crate) activation: Activation,
}

impl Formula<'_> {
    /// Either side may be one matrix for the other's whole batch. The result is row-major.
    pub(crate) fn apply(self, a: &Matrices, b: &Matrices) -> Result<Storage> {
        let (site, dtype) = (Site::of(&a.tensor)?, a.tensor.dtype());
        let ([a_count, m, k], [b_count, _, n]) = (a.sizes, b.sizes);
        let batch = if a_count == 1 { b_count } else { a_count };
        let product = Product::new(m, n, k)
            .batch(batch)
            .transpose_a(a.is_column_major())
            .transpose_b(b.is_column_major())
            .broadcast_a(a.is_shared(batch))
            .broadcast_b(b.is_shared(batch))
            .dtype(purlin_dtype(dtype)?)
            .precision(self.precision)
            .bias(self.bias.is_some())
            .activation(self.activation.into());
        let make = || Ok(product.plan_with(&site.device, &plans::options())?);
        SHARED.with((site.key, product), make, |plan| {
            let run = |c: ViewMut<'_>| {
                site.scratch(plan.scratch_bytes(), |scratch| {
                    a.read(&site, batch, |a| {
                        b.read(&site, batch, |b| {
                            site.read_optional(self.bias, |bias| {
                                let operands = ProductOperands::new(a, b, c).scratch(scratch);
                                let operands = operands.beta(if self.addend.is_some() { 1.0 } else { 0.0 });
                                Ok(plan.run_with(bias.into_iter().fold(operands, ProductOperands::bias))?)
                            })
                        })
                    })
                })
            };
            match self.addend {
                Some(addend) => site.update(addend, run).map(|(c, ())| c),
                None => site.write(dtype, &[batch, m, n], run),
            }
        })
    }
}
