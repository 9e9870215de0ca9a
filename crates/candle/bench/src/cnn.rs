//! Six 3x3 convolutions with ReLUs on 32x32 images, a max pool after each pair, and a dense layer.

use candle_core::{Result, Tensor, Var};
use candle_nn::{Conv2dConfig, VarBuilder, loss};
use purlin_candle::{Activation, Conv2d, Linear};

use crate::random;

pub const CONFIG: Conv2dConfig = Conv2dConfig { padding: 1, stride: 1, dilation: 1, groups: 1, cudnn_fwd_algo: None };
const CHANNELS: [usize; 7] = [3, 32, 32, 64, 64, 128, 128];
const CLASSES: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Layers {
    Plain,
    Converted,
    /// With the ReLU in the convolution.
    Fused,
}

impl Layers {
    pub fn convolve(self, x: &Tensor, [weight, bias]: &[Var; 2]) -> Result<Tensor> {
        let layer = candle_nn::Conv2d::new(weight.as_tensor().clone(), Some(bias.as_tensor().clone()), CONFIG);
        match self {
            Self::Plain => x.apply(&layer),
            Self::Converted => x.apply(&Conv2d::from(layer)),
            Self::Fused => x.apply(&Conv2d::from(layer).activation(Activation::Relu)),
        }
    }
}

pub struct Cnn {
    layers: Layers,
    /// Each layer's weight and bias.
    pub parameters: Vec<[Var; 2]>,
    images: Tensor,
    classes: Tensor,
}

impl Cnn {
    pub fn new(layers: Layers, variables: &VarBuilder, batch: usize) -> Result<Self> {
        let shapes = CHANNELS.windows(2).map(|pair| vec![pair[1], pair[0], 3, 3]).chain([vec![CLASSES, 128 * 4 * 4]]);
        let load = |(index, shape): (usize, Vec<usize>)| {
            let get = |shape: &[usize], name| Var::from_tensor(&variables.pp(index).get(shape, name)?);
            Ok([get(&shape, "weight")?, get(&shape[..1], "bias")?])
        };
        let (parameters, device) = (shapes.enumerate().map(load).collect::<Result<_>>()?, variables.device());
        let images = random::input((batch, 3, 32, 32), device)?.to_dtype(variables.dtype())?;
        Ok(Self { layers, parameters, images, classes: random::indices(batch, CLASSES as u32, device)? })
    }

    /// `watch` gets each convolution's input and output, and returns the output to go on with.
    pub fn loss(&self, mut watch: impl FnMut(&Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let ([weight, bias], convolutions) = self.parameters.split_last().expect("there are seven");
        let mut x = self.images.clone();
        for (index, parameters) in convolutions.iter().enumerate() {
            x = watch(&x, self.layers.convolve(&x, parameters)?)?;
            x = if self.layers == Layers::Fused { x } else { x.relu()? };
            x = if index % 2 == 1 { x.max_pool2d(2)? } else { x };
        }
        let (x, dense) =
            (x.flatten_from(1)?, candle_nn::Linear::new(weight.as_tensor().clone(), Some(bias.as_tensor().clone())));
        let logits = if self.layers == Layers::Plain { x.apply(&dense) } else { x.apply(&Linear::from(dense)) }?;
        loss::cross_entropy(&logits, &self.classes)
    }
}
