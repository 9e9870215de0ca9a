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
        y.flatten_from(2)?.mean(2)?.apply(&candle_nn::Linear::new(weight, bias))
    }

    pub fn logits(&self, x: &Tensor) -> Result<Tensor> {
        let mut layers = self.convolutions.iter().map(convolution);
        self.classify(&layers.try_fold(x.clone(), |x, layer| x.apply(&layer.activation(Activation::Relu)))?)
    }

    fn classify(&self, features: &Tensor) -> Result<Tensor> {
        let (weight, bias) = tensors(&self.classifier);
        features.flatten_from(2)?.mean(2)?.apply(&Linear::new(weight, bias))
    }

    /// candle's graph keeps every activation. Here a graph spans one layer, so only the stashes outlive the forward pass.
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
        let mut gradients = GradStore::default();
        // Notes a layer's gradients, and returns that of the sums before the ReLU that gave its input.
        let mut step_back = |input: Tensor, variables: &[Var; 2], objective: &dyn Fn(&Tensor) -> Result<Tensor>| {
            let input = Var::from_tensor(&input)?;
            let mut found = objective(&input)?.backward()?;
            let mut take = |variable: &Var| found.remove(variable).expect("the objective depends on it");
            variables.iter().for_each(|variable| drop(gradients.insert(variable, take(variable))));
            input.gt(0.0)?.detach().where_cond(&take(&input).detach(), &input.zeros_like()?)
        };
        let mut gradient = step_back(y, &self.classifier, &|y| loss::cross_entropy(&self.classify(y)?, classes))?;
        for (variables, input) in self.convolutions.iter().zip(inputs).rev() {
            gradient = step_back(input.values()?, variables, &|x| x.apply(&convolution(variables))? * &gradient)?;
        }
        Ok(gradients)
    }
}
