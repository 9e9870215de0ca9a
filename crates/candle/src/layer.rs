//! What dense and convolution layers share: a sum, and the bias, residual and activation after it, in both passes.

use std::fmt::Debug;

use candle_core::{Storage, Tensor};
use purlin_dense::{Operands, Precision, Weights};

use crate::Activation;
use crate::error::{Result, invalid, shown};
use crate::graph;
use crate::plans::Plans;
use crate::site::{Site, check_type};

/// A tensor that a layer adds to its result. It has the result's type, and a shape that broadcasts to the result's.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Residual<'a> {
    /// `activation(sum + residual)`, as in ResNet.
    BeforeActivation(&'a Tensor),
    /// `activation(sum) + residual`.
    AfterActivation(&'a Tensor),
}

/// The gradients of a layer's sum and bias, without its activation.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Gradients {
    /// Of the input.
    pub input: Tensor,
    /// Of the weight.
    pub weight: Tensor,
    /// Of the bias, if the layer has one.
    pub bias: Option<Tensor>,
}

/// The operands of one pass, with their axes in the order in which the kernel takes them.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) x: Tensor,
    /// Of the output's shape.
    pub(crate) residual: Option<Tensor>,
    pub(crate) adds_after_activation: bool,
    pub(crate) output_shape: Vec<usize>,
}

impl Call {
    pub(crate) fn new(x: &Tensor, output_shape: Vec<usize>) -> Self {
        Self { x: x.clone(), residual: None, adds_after_activation: false, output_shape }
    }

    /// Has `run` compute a new output. `arrange` gives the input and the residual strides that suit the kernel.
    pub(crate) fn fill_output(
        &self,
        site: &Site<'_>,
        scratch_bytes: usize,
        arrange: impl Fn(&Tensor) -> Result<Tensor>,
        run: impl FnOnce(Operands<'_>) -> purlin_core::Result<()>,
    ) -> Result<Storage> {
        let (x, residual) = (arrange(&self.x)?, self.residual.as_ref().map(arrange).transpose()?);
        site.write(x.dtype(), &self.output_shape, |y| {
            site.scratch(scratch_bytes, |scratch| {
                site.read(&x, |x| {
                    site.read_optional(residual.as_ref(), |residual| {
                        let operands = Operands::new(x, y).scratch(scratch);
                        Ok(run(match residual {
                            None => operands,
                            Some(residual) if self.adds_after_activation => {
                                operands.residual_after_activation(residual)
                            }
                            Some(residual) => operands.residual(residual),
                        })?)
                    })
                })
            })
        })
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Parameters {
    pub(crate) weight: Tensor,
    pub(crate) bias: Option<Tensor>,
    pub(crate) activation: Activation,
    pub(crate) precision: Precision,
}

impl Parameters {
    pub(crate) fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, bias, activation: Activation::Identity, precision: Precision::F32 }
    }

    /// With tensors that nobody else holds. candle does not tell when one is overwritten, so only these can stay packed.
    pub(crate) fn private_copy(&self) -> Result<Self> {
        let copy = |tensor: &Tensor| tensor.detach().force_contiguous();
        Ok(Self { weight: copy(&self.weight)?, bias: self.bias.as_ref().map(copy).transpose()?, ..*self })
    }

    pub(crate) fn with_weights<R>(
        &self,
        site: &Site<'_>,
        body: impl FnOnce(Weights<'_>) -> purlin_core::Result<R>,
    ) -> Result<R> {
        site.read(&self.weight, |weight| {
            site.read_optional(self.bias.as_ref(), |bias| {
                Ok(body(bias.into_iter().fold(Weights::new(weight), Weights::bias))?)
            })
        })
    }
}

/// The sum of one kind of layer, and its gradients.
pub(crate) trait Operator: Debug + Copy + Send + Sync + 'static {
    /// The axes that follow the output's channels.
    const SPATIAL_AXES: usize;
    /// Whether [`Self::run`] can add a residual after the activation.
    const ADDS_AFTER_ACTIVATION: bool;
    type Packed: Debug + Send + Sync;

    /// Whether the kernels get the channels moved behind the spatial axes.
    fn moves_channels_last(&self) -> bool {
        false
    }

    /// Checks the input's shape. Both are as the user sees them.
    fn output_shape(&self, parameters: &Parameters, input_shape: &[usize]) -> Result<Vec<usize>>;

    /// The output, from the weights as they are now.
    fn run(&self, parameters: &Parameters, call: &Call) -> Result<Storage>;

    fn pack(&self, parameters: &Parameters, site: &Site<'_>) -> Result<Self::Packed>;

    fn run_packed(packed: &Self::Packed, plans: &Plans, site: &Site<'_>, call: &Call) -> Result<Storage>;

    fn input_gradient(&self, parameters: &Parameters, input_shape: &[usize], gradient: &Tensor) -> Result<Storage>;

    /// The gradients of the weight and of the bias, as far as they are `wanted`.
    fn parameter_gradients(
        &self,
        parameters: &Parameters,
        x: &Tensor,
        gradient: &Tensor,
        wanted: [bool; 2],
    ) -> Result<[Option<Storage>; 2]>;
}

#[derive(Debug, Clone)]
pub(crate) struct Layer<O> {
    pub(crate) operator: O,
    pub(crate) parameters: Parameters,
}

/// What computes the output of a frozen layer.
pub(crate) type Shortcut<'a> = &'a dyn Fn(&Call) -> Result<Storage>;

impl<O: Operator> Layer<O> {
    /// The `shortcut` serves the calls of whose result no gradient can be asked.
    pub(crate) fn forward(
        &self,
        x: &Tensor,
        residual: Option<Residual<'_>>,
        shortcut: Option<Shortcut<'_>>,
    ) -> Result<Tensor> {
        let Parameters { weight, bias, .. } = &self.parameters;
        let mut call = self.checked_call(x, residual)?;
        let is_tracked = [x, weight].into_iter().chain(bias).chain(&call.residual).any(Tensor::track_op);
        let fuses_all = !is_tracked && (O::ADDS_AFTER_ACTIVATION || shortcut.is_some());
        let unfused = call.residual.take_if(|_| call.adds_after_activation && !fuses_all);
        let y = match shortcut {
            _ if is_tracked => self.run_tracked(call),
            Some(shortcut) => shortcut(&call).map(|y| graph::untracked(y, &call.output_shape)),
            None => self.operator.run(&self.parameters, &call).map(|y| graph::untracked(y, &call.output_shape)),
        }?;
        self.as_the_user_sees(unfused.map_or(Ok(y.clone()), |residual| y + residual)?)
    }

    fn as_the_kernel_sees(&self, images: &Tensor) -> Result<Tensor> {
        if !self.operator.moves_channels_last() {
            return Ok(images.clone());
        }
        Ok(images.permute([0].into_iter().chain(2..images.rank()).chain([1]).collect::<Vec<_>>())?)
    }

    fn as_the_user_sees(&self, images: Tensor) -> Result<Tensor> {
        if !self.operator.moves_channels_last() {
            return Ok(images);
        }
        Ok(images.permute([0, images.rank() - 1].into_iter().chain(1..images.rank() - 1).collect::<Vec<_>>())?)
    }

    fn checked_call(&self, x: &Tensor, residual: Option<Residual<'_>>) -> Result<Call> {
        let mut call = Call::new(x, self.operator.output_shape(&self.parameters, x.dims())?);
        check_type("the input", x, self.parameters.weight.dtype())?;
        if let Some(order @ (Residual::BeforeActivation(residual) | Residual::AfterActivation(residual))) = residual {
            check_type("the residual", residual, x.dtype())?;
            call.residual = Some(broadcast(residual, &call.output_shape)?);
            call.adds_after_activation =
                matches!(order, Residual::AfterActivation(_)) && self.parameters.activation != Activation::Identity;
        }
        if self.operator.moves_channels_last() {
            call.x = self.as_the_kernel_sees(x)?;
            call.residual = call.residual.map(|residual| self.as_the_kernel_sees(&residual)).transpose()?;
            call.output_shape[1..].rotate_left(1);
        }
        Ok(call)
    }

    /// The same kernel as without a gradient, as one node of the graph. Any residual comes before the activation.
    fn run_tracked(&self, mut call: Call) -> Result<Tensor> {
        let mut layer = self.clone();
        // A node has at most three operands, so a bias that needs a gradient joins the residual.
        if let Some(residual) = &mut call.residual
            && let Some(bias) = layer.parameters.bias.take_if(|bias| bias.track_op())
        {
            let trailing = if self.operator.moves_channels_last() { 0 } else { O::SPATIAL_AXES };
            let channels = [vec![call.output_shape[residual.rank() - 1 - trailing]], vec![1; trailing]].concat();
            *residual = residual.broadcast_add(&bias.reshape(channels)?.to_dtype(residual.dtype())?)?;
        }
        let y = layer.operator.run(&layer.parameters, &call)?;
        let third = call.residual.as_ref().or(layer.parameters.bias.as_ref()).unwrap_or(&call.x).clone();
        let (x, shape) = (call.x.clone(), call.output_shape.clone());
        let backward = move |y: &Tensor, gradient: &Tensor| layer.backward(&call, y, gradient);
        Ok(graph::tracked(y, &shape, [&x, &self.parameters.weight, &third], backward)?)
    }

    fn backward(&self, call: &Call, y: &Tensor, gradient: &Tensor) -> Result<graph::Gradients> {
        let Parameters { weight, bias, activation, .. } = &self.parameters;
        // Computing the sum again saves keeping it beside the result.
        let sum = || {
            let linear = Parameters { activation: Activation::Identity, ..self.parameters.clone() };
            Ok(graph::untracked(self.operator.run(&linear, call)?, y.dims()))
        };
        let gradient = activation.backward(y, gradient, sum)?;
        let wanted = [call.x.track_op(), weight.track_op(), bias.as_ref().is_some_and(Tensor::track_op)];
        let [of_x, of_weight, of_bias] = self.sum_gradients(&call.x, &gradient, wanted)?;
        Ok([of_x, of_weight, of_bias.or(call.residual.as_ref().is_some_and(Tensor::track_op).then_some(gradient))])
    }

    /// Those of the input, the weight and the bias, as far as they are `wanted`.
    fn sum_gradients(&self, x: &Tensor, gradient: &Tensor, wanted: [bool; 3]) -> Result<graph::Gradients> {
        let (Parameters { weight, bias, .. }, [wants_x, wanted @ ..]) = (&self.parameters, wanted);
        let bare = Parameters { bias: None, activation: Activation::Identity, ..self.parameters.clone() };
        let of_x = wants_x.then(|| self.operator.input_gradient(&bare, x.dims(), gradient)).transpose()?;
        let [of_weight, of_bias] = self.operator.parameter_gradients(&bare, x, gradient, wanted)?;
        let like = |operand: &Tensor, storage| graph::untracked(storage, operand.dims()).to_dtype(operand.dtype());
        Ok([
            of_x.map(|storage| like(x, storage)).transpose()?,
            of_weight.map(|storage| like(weight, storage)).transpose()?,
            of_bias.zip(bias.as_ref()).map(|(storage, bias)| like(bias, storage)).transpose()?,
        ])
    }

    pub(crate) fn gradients(&self, x: &Tensor, gradient: &Tensor) -> Result<Gradients> {
        let (shape, bias) = (self.operator.output_shape(&self.parameters, x.dims())?, self.parameters.bias.as_ref());
        if gradient.dims() != shape {
            return Err(invalid("the gradient's shape", shown(gradient.dims()), shown(&shape)));
        }
        let channels = shape[shape.len() - 1 - O::SPATIAL_AXES];
        if let Some(bias) = bias.filter(|bias| bias.elem_count() != channels) {
            return Err(invalid("the bias's shape", shown(bias.dims()), channels));
        }
        check_type("the input", x, self.parameters.weight.dtype())?;
        check_type("the gradient", gradient, x.dtype())?;
        let (x, gradient) = (self.as_the_kernel_sees(x)?, self.as_the_kernel_sees(gradient)?);
        let [Some(input), Some(weight), bias] = self.sum_gradients(&x, &gradient, [true, true, bias.is_some()])? else {
            unreachable!("both were wanted")
        };
        Ok(Gradients { input: self.as_the_user_sees(input)?, weight, bias })
    }
}

fn broadcast(residual: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if residual.dims() == shape {
        return Ok(residual.clone());
    }
    residual.broadcast_as(shape).map_err(|_| {
        invalid("the residual's shape", shown(residual.dims()), format_args!("one that broadcasts to {}", shown(shape)))
    })
}

/// The public methods of a type whose field `layer` is a [`Layer`].
macro_rules! layer_methods {
    () => {
        /// What is applied to each output, after the bias.
        #[must_use]
        pub fn activation(mut self, activation: $crate::Activation) -> Self {
            self.layer.parameters.activation = activation;
            self
        }

        /// How f32 products may be computed. The default keeps f32's accuracy.
        #[must_use]
        pub fn precision(mut self, precision: $crate::Precision) -> Self {
            self.layer.parameters.precision = precision;
            self
        }

        /// The weight that the layer was given.
        pub fn weight(&self) -> &Tensor {
            &self.layer.parameters.weight
        }

        /// The bias that the layer was given.
        pub fn bias(&self) -> Option<&Tensor> {
            self.layer.parameters.bias.as_ref()
        }

        /// Like `forward`, and adds a residual.
        pub fn forward_with(&self, x: &Tensor, residual: $crate::Residual<'_>) -> candle_core::Result<Tensor> {
            Ok(self.layer.forward(x, Some(residual), None)?)
        }

        /// A backward pass outside candle's graph, from the input and the gradient of the activation's argument.
        pub fn gradients(&self, x: &Tensor, gradient: &Tensor) -> candle_core::Result<$crate::Gradients> {
            Ok(self.layer.gradients(x, gradient)?)
        }
    };
}
pub(crate) use layer_methods;
