//! The general matrix product, which packs nothing.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output, invalid};
use purlin_core::{DType, Device, Gpu, GpuInfo, PlanOptions, Result, View, ViewMut};
use purlin_layer::{Activation, Precision};

use crate::call::{Addend, Call, Factor, RightFactor};
use crate::planner;
use crate::runner::Runner;
use purlin_gemm_cuda::{Problem, Schedule, Storage, Writes};

/// `C = activation(alpha * A B + bias + beta * C)` for row-major `A [m, k]`, `B [k, n]` and `C [m, n]`, or a batch of such products.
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
    pub(crate) activation: Activation,
    has_bias: bool,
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
            gated: false,
            curved: false,
            writes: Writes::Matrices,
        };
        Self { problem, output: None, activation: Activation::Identity, has_bias: false }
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

    /// The function that is applied to each output, last of all.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Whether each run brings a [bias](ProductOperands::bias).
    pub fn bias(self, has_bias: bool) -> Self {
        Self { has_bias, ..self }
    }

    /// Chooses a kernel and allocates its scratch.
    pub fn plan(&self, device: &impl Device) -> Result<ProductPlan> {
        self.plan_with(device, &PlanOptions::new())
    }

    /// Like [`Self::plan`], with choices.
    pub fn plan_with(&self, device: &impl Device, options: &PlanOptions) -> Result<ProductPlan> {
        let runner = Runner::new(&device.to_any(), self.problem()?, self.has_bias, options)?;
        Ok(ProductPlan { runner, activation: self.activation })
    }

    pub(crate) fn problem(&self) -> Result<Problem> {
        let (output, curved) = (self.output.unwrap_or(self.problem.dtype), self.activation.is_curved());
        Problem { output, curved, ..self.problem }.validated(["m", "n", "k"])
    }
}

/// How `product` would run on `card`.
pub fn product_schedule(product: &Product, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    planner::schedule(&product.problem()?, card, options)
}

/// All ways in which it could, from the cheapest on.
pub fn product_schedules(product: &Product, card: &GpuInfo) -> Result<Vec<Schedule>> {
    product.problem().map(|problem| planner::ranked(&problem, card))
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
    bias: Option<View<'a>>,
    scratch: Option<ViewMut<'a>>,
}

impl<'a> ProductOperands<'a> {
    /// `C = A B`.
    pub fn new(a: impl Into<View<'a>>, b: impl Into<View<'a>>, c: impl Into<ViewMut<'a>>) -> Self {
        Self { a: a.into(), b: b.into(), c: c.into(), alpha: 1.0, beta: 0.0, bias: None, scratch: None }
    }

    /// Scales the product. A and B are read even if it is 0.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds this multiple of C's old values. If it is 0, they are not read.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// Adds one value to each column, in all matrices of a batch. It is f32, f16 or bf16.
    ///
    /// The product must have been planned [with a bias](Product::bias).
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self { bias: Some(bias.into()), ..self }
    }

    /// Working memory of at least the plan's `scratch_bytes`, in place of the plan's own.
    pub fn scratch(self, scratch: impl Into<ViewMut<'a>>) -> Self {
        Self { scratch: Some(scratch.into()), ..self }
    }
}

/// A [`Product`] that is ready to run.
#[derive(Debug)]
pub struct ProductPlan {
    runner: Runner,
    activation: Activation,
}

impl ProductPlan {
    /// Computes `C = A B`. It allocates no working memory, and on a GPU it only queues the work.
    pub fn run<'a>(&mut self, a: impl Into<View<'a>>, b: impl Into<View<'a>>, c: impl Into<ViewMut<'a>>) -> Result<()> {
        self.run_with(ProductOperands::new(a, b, c))
    }

    /// Like [`Self::run`], with `alpha`, `beta`, a bias or the caller's scratch.
    pub fn run_with(&mut self, operands: ProductOperands<'_>) -> Result<()> {
        let ProductOperands { a, b, c, alpha, beta, bias, scratch } = operands;
        let (call, w) = self.bind(a, b, c)?;
        let addend = if beta == 0.0 { Addend::Nothing } else { Addend::OldOutput(beta) };
        let bias = self.bind_bias(bias)?;
        self.runner.run(&mut Call { alpha, bias, addend, ..call }, RightFactor::Plain(w), scratch)
    }

    /// Times the likeliest kernels on these operands, and keeps the fastest. On the CPU there is nothing to choose.
    ///
    /// It overwrites `c`, allocates, and waits for the GPU. The variant and the scratch size may change. The result is noted
    /// in the plan's [tuning](PlanOptions::tuning).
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
        let (device, problem) = (&self.runner.device, &self.runner.problem);
        let x = Factor::bind("A", a, device, problem, problem.x, problem.m)?;
        let w = Factor::bind("B", b, device, problem, problem.w, problem.n)?;
        let y = Output::bind("C", c, device, problem.output, [problem.batch, problem.m, problem.n])?;
        Ok((Call { x, y, alpha: 1.0, bias: None, addend: Addend::Nothing, activation: self.activation }, w))
    }

    fn bind_bias<'a>(&self, bias: Option<View<'a>>) -> Result<Option<Input<'a, 1>>> {
        match (bias, self.runner.takes_bias) {
            (None, false) => Ok(None),
            (None, true) => Err(invalid("the bias", "missing", "given, as planned")),
            (Some(_), false) => Err(invalid("the bias", "given", "left out, or planned with `Product::bias(true)`")),
            (Some(bias), true) if matches!(bias.dtype(), DType::F32 | DType::F16 | DType::BF16) => {
                Input::bind("the bias", bias, &self.runner.device, bias.dtype(), [self.runner.problem.n]).map(Some)
            }
            (Some(bias), true) => Err(invalid("the bias", bias.dtype(), "f32, f16 or bf16")),
        }
    }

    /// The name of the kernel variant that was chosen.
    pub fn variant(&self) -> &str {
        self.runner.variant()
    }

    /// The name of the variant that a run on these operands takes. Their strides or alignment may rule out the chosen one.
    pub fn variant_for<'a>(
        &self,
        a: impl Into<View<'a>>,
        b: impl Into<View<'a>>,
        c: impl Into<ViewMut<'a>>,
    ) -> Result<&str> {
        let (call, w) = self.bind(a.into(), b.into(), c.into())?;
        Ok(self.runner.variant_for(&call, RightFactor::Plain(w)))
    }

    /// Makes later runs go on another stream of the same card, with that stream's operands. Its own scratch is allocated anew.
    pub fn move_to(&mut self, gpu: &Gpu) -> Result<()> {
        self.runner.move_to(gpu)
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        self.runner.scratch_bytes()
    }
}
