//! One description for layers and general products, in the terms `Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k]`.
#![forbid(unsafe_code)]

use purlin_core::{AnyDevice, DType, Device, GpuInfo, PlanOptions, Result, View, ViewMut};
use purlin_dense::internal::{
    Reference, Schedule, layer_schedule, layer_schedules, product_schedule, product_schedules,
};
use purlin_dense::{Activation, Dense, Operands, Packed, Precision, Product, ProductOperands, Weights, WeightsLayout};
use purlin_harness::{Expected, Values};

use super::teaching;
use crate::product::{Epilogue, rel_error_limit};

/// How W is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    Nk,
    Kn,
    /// The channel layer's `[O, C, I, M]`.
    Channels([usize; 4]),
}

/// What only a general product has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct General {
    pub(super) batch: usize,
    pub(super) transpose_x: bool,
    pub(super) broadcast_x: bool,
    pub(super) broadcast_w: bool,
    pub(super) alpha: f32,
    pub(super) beta: f32,
    pub(super) bias: bool,
    pub(super) activation: Activation,
}

impl General {
    pub(super) const PLAIN: Self = Self {
        batch: 1,
        transpose_x: false,
        broadcast_x: false,
        broadcast_w: false,
        alpha: 1.0,
        beta: 0.0,
        bias: false,
        activation: Activation::Identity,
    };
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Form {
    Layer(Epilogue),
    Product(General),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Problem {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) dtype: DType,
    pub(super) output: DType,
    pub(super) precision: Precision,
    pub(super) layout: Layout,
    pub(super) form: Form,
}

/// One thing for each input. In a list they have this order, without those that are absent.
#[derive(Debug, Clone, Copy)]
pub(super) struct Inputs<T> {
    pub(super) x: T,
    pub(super) w: T,
    pub(super) bias: Option<T>,
    /// A layer's residual, or a product's old output.
    pub(super) addend: Option<T>,
}

impl<T> Inputs<T> {
    pub(super) fn as_ref(&self) -> Inputs<&T> {
        Inputs { x: &self.x, w: &self.w, bias: self.bias.as_ref(), addend: self.addend.as_ref() }
    }

    pub(super) fn map<U>(self, mut f: impl FnMut(T) -> U) -> Inputs<U> {
        Inputs { x: f(self.x), w: f(self.w), bias: self.bias.map(&mut f), addend: self.addend.map(f) }
    }

    pub(super) fn zip<U>(self, other: Inputs<U>) -> Inputs<(T, U)> {
        let (bias, addend) = (self.bias.zip(other.bias), self.addend.zip(other.addend));
        Inputs { x: (self.x, other.x), w: (self.w, other.w), bias, addend }
    }

    pub(super) fn try_map<U, E>(self, f: impl FnMut(T) -> Result<U, E>) -> Result<Inputs<U>, E> {
        let Inputs { x, w, bias, addend } = self.map(f);
        Ok(Inputs { x: x?, w: w?, bias: bias.transpose()?, addend: addend.transpose()? })
    }

    pub(super) fn into_list(self) -> Vec<T> {
        [self.x, self.w].into_iter().chain(self.bias).chain(self.addend).collect()
    }
}

impl<'a> Inputs<View<'a>> {
    fn weights(&self) -> Weights<'a> {
        self.bias.map_or(Weights::new(self.w), |bias| Weights::new(self.w).bias(bias))
    }
}

impl Problem {
    pub(super) fn epilogue(&self) -> Epilogue {
        match self.form {
            Form::Layer(epilogue) => epilogue,
            Form::Product(General { bias, activation, .. }) => Epilogue { bias, activation, ..Epilogue::default() },
        }
    }

    /// The rows of W, of which a gated layer has two for each of its `n` outputs.
    pub(super) fn w_rows(&self) -> usize {
        if self.epilogue().gated { 2 * self.n } else { self.n }
    }

    pub(super) fn general(&self) -> General {
        if let Form::Product(general) = self.form { general } else { General::PLAIN }
    }

    pub(super) fn output_shape(&self) -> [usize; 3] {
        [self.general().batch, self.m, self.n]
    }

    pub(super) fn outputs(&self) -> usize {
        self.output_shape().iter().product()
    }

    /// Each input's type and stored shape. The bias has the output's type, which is the only one that cuBLASLt takes.
    pub(super) fn input_shapes(&self) -> Inputs<(DType, Vec<usize>)> {
        let (Self { m, k, .. }, n, general, epilogue) = (*self, self.w_rows(), self.general(), self.epilogue());
        let [x_count, w_count] =
            [general.broadcast_x, general.broadcast_w].map(|one| if one { 1 } else { general.batch });
        let w = match self.layout {
            Layout::Nk => vec![w_count, n, k],
            Layout::Kn => vec![w_count, k, n],
            Layout::Channels(shape) => shape.into(),
        };
        Inputs {
            x: (self.dtype, if general.transpose_x { vec![x_count, k, m] } else { vec![x_count, m, k] }),
            w: (self.dtype, w),
            bias: epilogue.bias.then(|| (self.output, vec![n])),
            addend: self.has_addend().then(|| (self.output, self.output_shape().into())),
        }
    }

    fn has_addend(&self) -> bool {
        self.epilogue().residual.is_some() || self.general().beta != 0.0
    }

    /// The inverse of [`Inputs::into_list`].
    pub(super) fn named<'a, T>(&self, list: &'a [T]) -> Inputs<&'a T> {
        let (bias, addend) = (self.epilogue().bias.then(|| &list[2]), list.last().filter(|_| self.has_addend()));
        Inputs { x: &list[0], w: &list[1], bias, addend }
    }

    pub(super) fn x_index(&self, batch: usize, row: usize, k: usize) -> usize {
        let first = if self.general().broadcast_x { 0 } else { batch * self.m * self.k };
        first + if self.general().transpose_x { k * self.m + row } else { row * self.k + k }
    }

    pub(super) fn w_index(&self, batch: usize, column: usize, k: usize) -> usize {
        let first = if self.general().broadcast_w { 0 } else { batch * self.n * self.k };
        first
            + match self.layout {
                Layout::Nk => column * self.k + k,
                Layout::Kn => k * self.w_rows() + column,
                Layout::Channels([channels, _, _, neurons]) => {
                    (column % channels * self.k + k) * neurons + column / channels
                }
            }
    }

    /// The layouts in which a peer may have W: either plain one where we pack it, and else only the one it has.
    pub(super) fn peer_layouts(&self) -> Vec<Layout> {
        if matches!(self.form, Form::Layer(_)) { vec![Layout::Nk, Layout::Kn] } else { vec![self.layout] }
    }

    /// A layer's weights in another plain layout.
    pub(super) fn rearranged(&self, w: &Values, layout: Layout) -> purlin_harness::Result<Values> {
        let (n, k) = (self.w_rows(), self.k);
        Values::from_fn(self.dtype, w.len(), |index| match layout {
            Layout::Kn => w.get(self.w_index(0, index % n, index / n)),
            _ => w.get(self.w_index(0, index / k, index % k)),
        })
    }

    fn layer(&self) -> Dense {
        let layer = match self.layout {
            Layout::Nk => Dense::new(self.n, self.k),
            Layout::Kn => Dense::new(self.n, self.k).weights_layout(WeightsLayout::Kn),
            Layout::Channels(shape) => Dense::channels(shape),
        };
        layer
            .dtype(self.dtype)
            .output_dtype(self.output)
            .precision(self.precision)
            .activation(self.epilogue().activation)
            .gated(self.epilogue().gated)
    }

    pub(super) fn product(&self) -> Product {
        let General { batch, transpose_x, broadcast_x, broadcast_w, bias, activation, .. } = self.general();
        let product =
            Product::new(self.m, self.n, self.k).batch(batch).broadcast_a(broadcast_x).broadcast_b(broadcast_w);
        let product = product.transpose_a(transpose_x).transpose_b(self.layout == Layout::Nk);
        product.bias(bias).activation(activation).dtype(self.dtype).output_dtype(self.output).precision(self.precision)
    }

    pub(super) fn schedule(&self, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
        match self.form {
            Form::Layer(_) => layer_schedule(&self.layer(), self.m, card, options),
            Form::Product(_) => product_schedule(&self.product(), card, options),
        }
    }

    pub(super) fn ranked(&self, card: &GpuInfo) -> Result<Vec<Schedule>> {
        match self.form {
            Form::Layer(_) => layer_schedules(&self.layer(), self.m, card),
            Form::Product(_) => product_schedules(&self.product(), card),
        }
    }

    fn teaching_plan(&self, device: &AnyDevice, options: &PlanOptions) -> Option<Result<Plan>> {
        let layer = match (self.layout, self.dtype) {
            (Layout::Channels(weights), DType::F32) => {
                Some(teaching::Layer { rows: self.m, weights, epilogue: self.epilogue() })
            }
            _ => None,
        };
        Some(teaching::forced(options)?.plan(device, layer, options).map(Plan::Teaching))
    }

    /// Passes on the planner's refusal of a forced variant, without the operands that packing needs.
    pub(super) fn check_suits(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        if let Some(plan) = self.teaching_plan(device, options) {
            return plan.map(drop);
        }
        match device.as_gpu() {
            Some(gpu) => self.schedule(gpu.info(), options).map(drop),
            None => self.product().plan_with(device, &options.clone().caller_scratch()).map(drop),
        }
    }

    /// Nothing for a general product.
    pub(super) fn pack(&self, device: &AnyDevice, inputs: &Inputs<View<'_>>) -> Result<Option<Packed>> {
        matches!(self.form, Form::Layer(_)).then(|| self.layer().pack(device, inputs.weights())).transpose()
    }

    pub(super) fn plan_packed(
        &self,
        device: &AnyDevice,
        packed: Option<Packed>,
        options: &PlanOptions,
    ) -> Result<Plan> {
        if let Some(plan) = self.teaching_plan(device, options) {
            return plan;
        }
        Ok(match packed {
            Some(packed) => Plan::Layer(packed.plan_with(self.m, options)?, self.epilogue()),
            None => Plan::Product(self.product().plan_with(device, options)?, self.general()),
        })
    }

    /// The value and the tolerance of each output, by its row-major index.
    pub(super) fn expected(&self, inputs: Inputs<&Values>) -> Result<impl Fn(usize) -> (f64, f64) + Sync + use<>> {
        let views = inputs.map(Values::view);
        let reference = match self.form {
            Form::Layer(epilogue) => {
                Reference::layer(&self.layer(), views.weights(), self.m, views.x, views.addend.zip(epilogue.residual))?
            }
            Form::Product(General { alpha, beta, .. }) => Reference::product(
                &self.product(),
                views.x,
                views.w,
                alpha,
                views.bias,
                views.addend.map(|old| (beta, old)),
            )?,
        };
        Ok(move |index| {
            let exact = reference.at(index);
            (exact.value, exact.tolerance)
        })
    }

    /// An output that is within `tolerance` of `value` before it is rounded.
    pub(super) fn rounded(&self, (value, tolerance): (f64, f64)) -> Expected {
        Expected::within(value, tolerance).rounded_to(self.output)
    }

    /// The largest relative L2 error on uniform random inputs.
    pub(super) fn rel_error_limit(&self) -> f64 {
        // An activation can shrink the outputs by more than it shrinks their errors.
        let slack =
            if self.epilogue().activation == Activation::Identity && !self.epilogue().gated { 1.0 } else { 10.0 };
        slack * rel_error_limit([self.dtype, self.output], self.precision, self.k, self.outputs())
    }
}

#[derive(Debug)]
pub(super) enum Plan {
    Layer(purlin_dense::Plan, Epilogue),
    Product(purlin_dense::ProductPlan, General),
    Teaching(teaching::Plan),
}

impl Plan {
    pub(super) fn variant(&self) -> &str {
        match self {
            Self::Layer(plan, _) => plan.variant(),
            Self::Product(plan, _) => plan.variant(),
            Self::Teaching(plan) => plan.name,
        }
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        match self {
            Self::Layer(plan, _) => plan.scratch_bytes(),
            Self::Product(plan, _) => plan.scratch_bytes(),
            Self::Teaching(_) => 0,
        }
    }

    /// A product finds its addend in `y`.
    pub(super) fn run<'a>(
        &mut self,
        inputs: Inputs<View<'a>>,
        y: ViewMut<'a>,
        scratch: Option<ViewMut<'a>>,
    ) -> Result<()> {
        match self {
            Self::Layer(plan, epilogue) => {
                let operands = epilogue.add_residual(Operands::new(inputs.x, y), inputs.addend);
                plan.run_with(scratch.into_iter().fold(operands, Operands::scratch))
            }
            Self::Teaching(plan) => plan.run([inputs.x, inputs.w], [inputs.bias, inputs.addend], y),
            Self::Product(plan, general) => {
                let operands = ProductOperands::new(inputs.x, inputs.w, y).alpha(general.alpha).beta(general.beta);
                let operands = inputs.bias.into_iter().fold(operands, ProductOperands::bias);
                plan.run_with(scratch.into_iter().fold(operands, ProductOperands::scratch))
            }
        }
    }
}
