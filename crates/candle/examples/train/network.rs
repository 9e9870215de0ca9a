//! Six 3x3 convolutions with ReLUs, a mean over the pixels, and a dense layer.

use candle_core::backprop::GradStore;
use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{Conv2dConfig, loss};
use fastrand::Rng;
use purlin_candle::{Activation, Conv2d, Linear};

use crate::stash::Stash;

pub const CLASSES: usize = 8;
const LAYERS: usize = 6;
const CONFIG: Conv2dConfig = Conv2dConfig { padding: 1, stride: 1, dilation: 1, groups: 1, cudnn_fwd_algo: None };

/// Each layer's weight and bias.
pub struct Network {
    convolutions: Vec<[Var; 2]>,
    classifier: [Var; 2],
}

fn initialise(shape: &[usize], generator: &mut Rng, device: &Device) -> Result<[Var; 2]> {
    let terms: usize = shape[1..].iter().product();
    let values = (0..shape[0] * terms).map(|_| (6.0 / terms as f32).sqrt() * (2.0 * generator.f32() - 1.0)).collect();
    Ok([Var::from_vec(values, shape, device)?, Var::from_vec(vec![0.01f32; shape[0]], shape[0], device)?])
}

fn tensors([weight, bias]: &[Var; 2]) -> (Tensor, Option<Tensor>) {
    (weight.as_tensor().clone(), Some(bias.as_tensor().clone()))
}

fn convolution(variables: &[Var; 2]) -> Conv2d {
    let (weight, bias) = tensors(variables);
    Conv2d::new(weight, bias, CONFIG)
}

fn pool(images: &Tensor) -> Result<Tensor> {
    images.flatten_from(2)?.mean(2)
}

impl Network {
    pub fn new(width: usize, generator: &mut Rng, device: &Device) -> Result<Self> {
        let layer = |index| initialise(&[width, if index == 0 { 1 } else { width }, 3, 3], generator, device);
        let convolutions = (0..LAYERS).map(layer).collect::<Result<_>>()?;
        Ok(Self { convolutions, classifier: initialise(&[CLASSES, width], generator, device)? })
    }

    pub fn variables(&self) -> Vec<Var> {
        [self.convolutions.as_flattened(), &self.classifier].concat()
    }

    pub fn logits_in_candle(&self, x: &Tensor) -> Result<Tensor> {
        let mut layers = self.convolutions.iter().map(tensors);
        let y = layers
            .try_fold(x.clone(), |x, (weight, bias)| x.apply(&candle_nn::Conv2d::new(weight, bias, CONFIG))?.relu())?;
        let (weight, bias) = tensors(&self.classifier);
        pool(&y)?.apply(&candle_nn::Linear::new(weight, bias))
    }

    pub fn logits(&self, x: &Tensor) -> Result<Tensor> {
        let mut layers = self.convolutions.iter().map(convolution);
        self.classify(&pool(&layers.try_fold(x.clone(), |x, layer| x.apply(&layer.activation(Activation::Relu)))?)?)
    }

    fn classify(&self, means: &Tensor) -> Result<Tensor> {
        let (weight, bias) = tensors(&self.classifier);
        means.apply(&Linear::new(weight, bias))
    }

    /// candle's graph keeps every activation. Here it spans only the classifier, so the stashes alone outlive the forward pass.
    pub fn gradients_by_layer(
        &self,
        x: &Tensor,
        classes: &Tensor,
        keep: impl Fn(&Tensor) -> Result<Stash>,
    ) -> Result<GradStore> {
        let (mut y, mut inputs) = (x.clone(), Vec::new());
        for layer in self.convolutions.iter().map(convolution) {
            inputs.push(if inputs.is_empty() { Stash::Whole(y.clone()) } else { keep(&y)? });
            y = y.apply(&layer.activation(Activation::Relu))?.detach();
        }
        let means = Var::from_tensor(&pool(&y)?)?;
        let mut gradients = loss::cross_entropy(&self.classify(&means)?, classes)?.backward()?;
        let pixels = y.elem_count() / means.elem_count();
        let mut gradient = (gradients.remove(&means).expect("the loss depends on them").detach() / pixels as f64)?;
        gradient = gradient.unsqueeze(2)?.unsqueeze(3)?.broadcast_as(y.shape())?;
        for (variables @ [weight, bias], input) in self.convolutions.iter().zip(inputs).rev() {
            let zeros = Tensor::zeros((), y.dtype(), y.device())?.broadcast_as(y.shape())?;
            gradient = y.gt(&zeros)?.where_cond(&gradient, &zeros)?;
            y = input.values()?;
            let found = convolution(variables).gradients(&y, &gradient)?;
            gradients.insert(weight, found.weight);
            gradients.insert(bias, found.bias.expect("the layer has one"));
            gradient = found.input;
        }
        Ok(gradients)
    }
}
