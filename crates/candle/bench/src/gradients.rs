//! The CNN's gradients in f32, on both kinds of layer, beside those of candle's layers in f64.

use candle_core::{D, DType, Device, Result, Tensor, Var};
use candle_nn::VarBuilder;

use crate::cnn::{Cnn, Layers};
use crate::difference;
use crate::random::Weights;

const SIDES: [(Layers, DType); 3] =
    [(Layers::Plain, DType::F32), (Layers::Converted, DType::F32), (Layers::Plain, DType::F64)];

struct Run {
    cnn: Cnn,
    /// Each convolution's input, output, and the gradient of that.
    layers: Vec<[Tensor; 3]>,
    gradients: Vec<Tensor>,
}

impl Run {
    /// With a `leader`, each convolution's output takes that one's values, so that ReLUs and pools choose alike.
    fn new((layers, dtype): (Layers, DType), batch: usize, leader: Option<&Self>, device: &Device) -> Result<Self> {
        let variables = VarBuilder::from_backend(Box::new(Weights::default()), dtype, device.clone());
        let (cnn, mut seen) = (Cnn::new(layers, &variables, batch)?, Vec::new());
        let loss = cnn.loss(|x, y| {
            let values = leader.map_or(Ok(y.detach()), |leader| leader.layers[seen.len()][1].to_dtype(dtype))?;
            let values = Var::from_tensor(&values)?;
            seen.push((x.detach(), values.clone()));
            (&y - y.detach())? + values.as_tensor()
        })?;
        let found = loss.backward()?;
        let gradient = |variable: &Var| found.get(variable).expect("it is used").detach();
        let layers = seen.into_iter().map(|(x, y)| [x, y.detach(), gradient(&y)]).collect();
        Ok(Self { gradients: cnn.parameters.iter().flatten().map(gradient).collect(), layers, cnn })
    }

    /// At how many outputs a ReLU or a pool chooses otherwise than in `other`.
    fn flips(&self, other: &Self) -> Result<u32> {
        let choices = |run: &Self, index: usize| {
            let y = &run.layers[index][1];
            let passes = y.ge(0.0)?;
            if index.is_multiple_of(2) {
                return Ok(passes);
            }
            passes * y.eq(&y.max_pool2d(2)?.upsample_nearest2d(y.dim(2)?, y.dim(D::Minus1)?)?)?
        };
        let count = |index| choices(self, index)?.ne(&choices(other, index)?)?.to_dtype(DType::U32)?.sum_all();
        (0..self.layers.len()).map(|index| count(index)?.to_scalar::<u32>()).sum()
    }

    /// Each convolution's output and three gradients, from `leader`'s input and upstream gradient.
    fn by_layer(&self, (layers, dtype): (Layers, DType), leader: &Self) -> Result<Vec<Tensor>> {
        let mut results = Vec::new();
        for ([x, _, dy], parameters @ [weight, bias]) in leader.layers.iter().zip(&self.cnn.parameters) {
            let x = Var::from_tensor(&x.to_dtype(dtype)?)?;
            let y = layers.convolve(&x, parameters)?;
            let found = (&y * dy.to_dtype(dtype)?)?.sum_all()?.backward()?;
            results.extend([&x, weight, bias].map(|variable| found.get(variable).expect("it is used").detach()));
            results.push(y.detach());
        }
        Ok(results)
    }
}

/// Prints how far the sides are apart, and returns the larger of Purlin's two distances.
fn report(what: &str, [candle, purlin, exact]: [&[Tensor]; 3]) -> Result<f64> {
    let [theirs, ours, apart] = [difference(candle, exact)?, difference(purlin, exact)?, difference(purlin, candle)?];
    println!("  {what:14} from f64: candle {theirs:.1e}, Purlin {ours:.1e}; from each other {apart:.1e}");
    Ok(std::cmp::max_by(ours, apart, f64::total_cmp))
}

#[test]
fn they_differ_only_where_a_relu_or_a_pool_chooses_otherwise() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    for &batch in if device.is_cpu() { &[2][..] } else { &[32, 64, 128, 256] } {
        let free @ [candle, purlin, exact] = &SIDES.map(|side| Run::new(side, batch, None, &device).unwrap());
        let [theirs, ours, apart] = [candle.flips(exact)?, purlin.flips(exact)?, purlin.flips(candle)?];
        println!("Batch {batch}, flips from f64: candle {theirs}, Purlin {ours}; from each other {apart}");
        let distance = report("As they come", free.each_ref().map(|run| &run.gradients[..]))?;
        let led = SIDES.map(|side| Run::new(side, batch, Some(candle), &device).unwrap().gradients);
        let led = report("Same choices", led.each_ref().map(Vec::as_slice))?;
        let alone = [0, 1, 2].map(|side| free[side].by_layer(SIDES[side], candle).unwrap());
        let alone = report("Layer by layer", alone.each_ref().map(Vec::as_slice))?;
        assert!(led < 1e-4 && alone < 1e-4 && (distance < 1e-4 || ours + apart > 0));
    }
    Ok(())
}
