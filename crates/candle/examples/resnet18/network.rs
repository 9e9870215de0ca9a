//! ResNet-18, with the tensor names of timm and torchvision, from either library's layers.

use candle_core::{Module, Result, Tensor};
use candle_nn::{BatchNorm, Conv2dConfig, VarBuilder};
use purlin_candle::{Activation, Conv2d, Frozen, Linear, Residual};

const CLASSES: usize = 1000;
const COLOURS: usize = 3;
const WIDTHS: [usize; 4] = [64, 128, 256, 512];
const EPSILON: f64 = 1e-5;

/// A convolution, its batch normalisation, an optional residual, and perhaps a ReLU.
pub trait Unit: Sized {
    fn new(conv: candle_nn::Conv2d, norm: BatchNorm, has_relu: bool) -> Result<Self>;
    fn run(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor>;
    fn classifier(layer: candle_nn::Linear) -> Result<Box<dyn Module>>;
}

/// candle-nn's convolution with the normalisation folded into it, as ours is, and then the rest one after the other.
pub struct Plain(candle_nn::Conv2d, bool);

impl Unit for Plain {
    fn new(conv: candle_nn::Conv2d, norm: BatchNorm, has_relu: bool) -> Result<Self> {
        // The running statistics are variables, whose graph would keep every activation alive.
        let folded = conv.absorb_bn(&norm)?;
        let (weight, bias) = (folded.weight().detach(), folded.bias().map(Tensor::detach));
        Ok(Self(candle_nn::Conv2d::new(weight, bias, *folded.config()), has_relu))
    }

    fn run(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let Self(conv, has_relu) = self;
        let y = x.apply(conv)?;
        let y = residual.map_or(Ok(y.clone()), |residual| y + residual)?;
        if *has_relu { y.relu() } else { Ok(y) }
    }

    fn classifier(layer: candle_nn::Linear) -> Result<Box<dyn Module>> {
        Ok(Box::new(layer))
    }
}

/// All of it in one of Purlin's layers.
impl Unit for Frozen {
    fn new(conv: candle_nn::Conv2d, norm: BatchNorm, has_relu: bool) -> Result<Self> {
        let activation = if has_relu { Activation::Relu } else { Activation::Identity };
        // On a GPU the channels go last, but for the first layer's, whose result goes to candle's pooling.
        let channels_last = !conv.weight().device().is_cpu() && conv.weight().dim(1)? > COLOURS;
        Conv2d::from(conv).absorb_bn(&norm)?.activation(activation).channels_last(channels_last).freeze()
    }

    fn run(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        residual.map_or_else(|| self.forward(x), |residual| self.forward_with(x, Residual::BeforeActivation(residual)))
    }

    fn classifier(layer: candle_nn::Linear) -> Result<Box<dyn Module>> {
        Ok(Box::new(Linear::from(layer).freeze()?))
    }
}

/// `names` are those of the convolution and of the normalisation.
fn load<U: Unit>(
    weights: &VarBuilder<'_>,
    names: [&str; 2],
    [inputs, outputs, size, stride]: [usize; 4],
    has_relu: bool,
) -> Result<U> {
    let config = Conv2dConfig { padding: size / 2, stride, ..Conv2dConfig::default() };
    let conv = candle_nn::conv2d_no_bias(inputs, outputs, size, config, weights.pp(names[0]))?;
    U::new(conv, candle_nn::batch_norm(outputs, EPSILON, weights.pp(names[1]))?, has_relu)
}

struct Block<U> {
    name: String,
    first: U,
    second: U,
    shortcut: Option<U>,
}

impl<U: Unit> Block<U> {
    fn load(weights: &VarBuilder<'_>, name: String, inputs: usize, outputs: usize) -> Result<Self> {
        let (weights, stride) = (weights.pp(&name), outputs / inputs);
        let shortcut = || load(&weights, ["downsample.0", "downsample.1"], [inputs, outputs, 1, stride], false);
        Ok(Self {
            name,
            first: load(&weights, ["conv1", "bn1"], [inputs, outputs, 3, stride], true)?,
            second: load(&weights, ["conv2", "bn2"], [outputs, outputs, 3, 1], true)?,
            shortcut: (stride > 1).then(shortcut).transpose()?,
        })
    }
}

pub struct ResNet<U> {
    stem: U,
    blocks: Vec<Block<U>>,
    classifier: Box<dyn Module>,
}

impl<U: Unit> ResNet<U> {
    pub fn load(weights: &VarBuilder<'_>) -> Result<Self> {
        let (mut blocks, mut inputs) = (Vec::new(), WIDTHS[0]);
        for (stage, width) in (1..).zip(WIDTHS) {
            for index in 0..2 {
                blocks.push(Block::load(weights, format!("layer{stage}.{index}"), inputs, width)?);
                inputs = width;
            }
        }
        let classifier = U::classifier(candle_nn::linear(inputs, CLASSES, weights.pp("fc"))?)?;
        Ok(Self { stem: load(weights, ["conv1", "bn1"], [COLOURS, WIDTHS[0], 7, 2], true)?, blocks, classifier })
    }

    pub fn logits(&self, images: &Tensor) -> Result<Tensor> {
        self.logits_watched(images, |_, _| Ok(()))
    }

    /// Shows `watch` the name and the result of each ReLU.
    pub fn logits_watched(
        &self,
        images: &Tensor,
        mut watch: impl FnMut([&str; 2], &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let x = self.stem.run(images, None)?;
        watch(["", "conv1"], &x)?;
        // After a ReLU, zeros pad as well as minus infinity would.
        let mut x = x.pad_with_zeros(2, 1, 0)?.pad_with_zeros(3, 1, 0)?.max_pool2d_with_stride(3, 2)?;
        for Block { name, first, second, shortcut } in &self.blocks {
            let inner = first.run(&x, None)?;
            watch([name, ".conv1"], &inner)?;
            let skipped = shortcut.as_ref().map_or(Ok(x.clone()), |shortcut| shortcut.run(&x, None))?;
            x = second.run(&inner, Some(&skipped))?;
            watch([name, ".conv2"], &x)?;
        }
        self.classifier.forward(&x.mean((2, 3))?)
    }
}
