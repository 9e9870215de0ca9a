//! The general matrix product, which packs nothing.
#![forbid(unsafe_code)]

use purlin_core::internal::Output;
use purlin_core::{AnyDevice, DType, Device, PlanOptions, Result, View, ViewMut};
use purlin_matmul::{Activation, Precision};

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::runner::Runner;
use purlin_matmul::engine::{Problem, Storage};

/// `C = alpha * A B + beta * C` for row-major `A [m, k]`, `B [k, n]` and `C [m, n]`, or a batch of such products.
///
/// Each size is at most 2^30, and may be 0.
///
/// ```
/// use purlin_dense::{Cpu, Product, ProductOperands};
///
/// let (a, b, mut c) = ([1.0f32, 2.0], [3.0f32, 4.0], [10.0f32; 4]);
/// let mut outer = Product::new(2, 2, 1).plan(&Cpu::new())?;
/// outer.run_with(ProductOperands::new(&a, &b, &mut c).beta(1.0))?;
/// assert_eq!(c, [13.0, 14.0, 16.0, 18.0]);
/// # Ok::<(), purlin_dense::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Product {
    problem: Problem,
    output: Option<DType>,
}

impl Product {
    /// One f32 product.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        let problem = Problem {
            batch: 1,
            m,
            n,
            k,
            dtype: DType::F32,
            output: DType::F32,
            precision: Precision::F32,
            x: Storage::default(),
            // W is `[n, k]`, so a plain B is its transpose.
            w: Storage { transposed: true, broadcast: false },
            packed: false,
            window: None,
            y_transposed: false,
        };
        Self { problem, output: None }
    }

    /// Whether A is stored as `[k, m]`.
    pub fn transpose_a(mut self, transposed: bool) -> Self {
        self.problem.x.transposed = transposed;
        self
    }

    /// Whether B is stored as `[n, k]`.
    pub fn transpose_b(mut self, transposed: bool) -> Self {
        self.problem.w.transposed = !transposed;
        self
    }

    /// Gives every operand a leading axis of this size.
    pub fn batch(mut self, batch: usize) -> Self {
        self.problem.batch = batch;
        self
    }

    /// Whether A is one matrix for the whole batch. A view with a batch stride of 0 does the same, at times slower.
    pub fn broadcast_a(mut self, broadcast: bool) -> Self {
        self.problem.x.broadcast = broadcast;
        self
    }

    /// Whether B is one matrix for the whole batch. A view with a batch stride of 0 does the same, at times slower.
    pub fn broadcast_b(mut self, broadcast: bool) -> Self {
        self.problem.w.broadcast = broadcast;
        self
    }

    /// The type of A and B: f32, f16 or bf16. Sums are always kept in f32.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.problem.dtype = dtype;
        self
    }

    /// The type of C: that of A and B, which is the default, or f32.
    pub fn output_dtype(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    /// How products may be computed.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.problem.precision = precision;
        self
    }

    /// Chooses a kernel and allocates its scratch.
    pub fn plan(&self, device: &impl Device) -> Result<ProductPlan> {
        self.plan_with(device, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with choices.
    pub fn plan_with(&self, device: &impl Device, options: &PlanOptions) -> Result<ProductPlan> {
        let device = device.to_any();
        Ok(ProductPlan { runner: Runner::new(&device, self.problem()?, None, options)?, device })
    }

    pub(crate) fn problem(&self) -> Result<Problem> {
        Problem { output: self.output.unwrap_or(self.problem.dtype), ..self.problem }.validated(["m", "n", "k"])
    }
}

/// The operands of one run of a [`Product`]. All may have any strides.
#[derive(Debug)]
#[must_use]
pub struct ProductOperands<'a> {
    a: View<'a>,
    b: View<'a>,
    c: ViewMut<'a>,
    alpha: f32,
    beta: f32,
    scratch: Option<ViewMut<'a>>,
}

impl<'a> ProductOperands<'a> {
    /// `C = A B`.
    pub fn new(a: impl Into<View<'a>>, b: impl Into<View<'a>>, c: impl Into<ViewMut<'a>>) -> Self {
        Self { a: a.into(), b: b.into(), c: c.into(), alpha: 1.0, beta: 0.0, scratch: None }
    }

    /// Scales the product. A and B are read even if it is 0.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds this multiple of C's old values. If it is 0, they are not read.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// Working memory of at least the plan's `scratch_bytes`, in place of the plan's own.
    pub fn scratch(self, scratch: impl Into<ViewMut<'a>>) -> Self {
        Self { scratch: Some(scratch.into()), ..self }
    }
}

/// A [`Product`] that is ready to run.
#[derive(Debug)]
pub struct ProductPlan {
    device: AnyDevice,
    runner: Runner,
}

impl ProductPlan {
    /// Computes `C = A B`. It allocates no working memory, and on a GPU it only queues the work.
    pub fn run<'a>(&mut self, a: impl Into<View<'a>>, b: impl Into<View<'a>>, c: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(ProductOperands::new(a, b, c))
    }

    /// Like [`Self::run`], with `alpha`, `beta` or the caller's scratch.
    pub fn run_with(&mut self, operands: ProductOperands<'_>) -> Result<()> {
        let ProductOperands { a, b, c, alpha, beta, scratch } = operands;
        let (call, w) = self.bind(a, b, c)?;
        let addend = if beta == 0.0 { Addend::Nothing } else { Addend::OldOutput(beta) };
        self.runner.run(Call { alpha, addend, ..call }, RightFactor::Plain(w), scratch)
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `c`, allocates, and waits for the GPU. The variant and the scratch size may change.
    pub fn tune<'a>(
        &mut self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        c: impl Into<ViewMut<'a>>,
    ) -> Result<()> {
        let (call, w) = self.bind(a.into(), b.into(), c.into())?;
        self.runner.tune(call, RightFactor::Plain(w))
    }

    fn bind<'a>(&self, a: View<'a>, b: View<'a>, c: ViewMut<'a>) -> Result<(Call<'a>, Factor<'a>)> {
        let (device, problem) = (&self.device, &self.runner.problem);
        let x = Factor::bind("A", a, device, problem, problem.x, problem.m)?;
        let w = Factor::bind("B", b, device, problem, problem.w, problem.n)?;
        let y = Output::bind("C", c, device, problem.output, [problem.batch, problem.m, problem.n])?;
        Ok((Call { x, y, alpha: 1.0, addend: Addend::Nothing, activation: Activation::Identity }, w))
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        self.runner.variant()
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.runner.scratch_bytes()
    }
}
