//! The planner's network as candle tensors, through which gradients can flow.

use candle_core::{Device, Result, Tensor, Var};
use fastrand::Rng;
use purlin_matmul::engine::correction::{FEATURES, WIDTHS};

use crate::timings::{Problem, Timing};

/// Keeps a rare flag from being blown up.
const LEAST_SPREAD: f64 = 0.5;

pub struct Network {
    /// Each has a row for each input, and then one of biases.
    pub layers: Vec<Var>,
    /// What is taken off each feature, and what it is then multiplied by, so that all are learnt equally fast.
    means: Vec<f32>,
    scales: Vec<f32>,
}

/// A vector of `value` of each timing.
pub fn column(timings: &[&Timing], value: impl Fn(&Timing) -> f32) -> Result<Tensor> {
    Tensor::from_iter(timings.iter().map(|&timing| value(timing)), &Device::Cpu)
}

impl Network {
    /// One whose corrections are all near none.
    pub fn untrained(problems: &[Problem], rng: &mut Rng) -> Result<Self> {
        let count = problems.iter().map(Vec::len).sum::<usize>() as f64;
        let (means, scales) = (0..FEATURES)
            .map(|index| {
                let values = || problems.iter().flatten().map(|timing| f64::from(timing.features[index]));
                let mean = values().sum::<f64>() / count;
                let spread = (values().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
                (mean as f32, spread.max(LEAST_SPREAD).recip() as f32)
            })
            .unzip();
        let layer = |&[inputs, outputs]: &[usize; 2]| {
            let limit = (2.0 / inputs as f32).sqrt() * if outputs == 1 { 0.1 } else { 1.0 };
            let weights = (0..inputs * outputs).map(|_| limit * (2.0 * rng.f32() - 1.0));
            Var::from_vec(weights.chain(vec![0.0; outputs]).collect(), (inputs + 1, outputs), &Device::Cpu)
        };
        Ok(Self { layers: WIDTHS.array_windows().map(layer).collect::<Result<_>>()?, means, scales })
    }

    /// The logarithms of the corrected estimates.
    pub fn log_costs(&self, timings: &[&Timing]) -> Result<Tensor> {
        let mut features = Vec::with_capacity(timings.len() * FEATURES);
        for timing in timings {
            let each = timing.features.iter().zip(&self.means).zip(&self.scales);
            features.extend(each.map(|((feature, mean), scale)| (feature - mean) * scale));
        }
        let mut values = Tensor::from_vec(features, (timings.len(), FEATURES), &Device::Cpu)?;
        // A product adds the biases faster than a broadcast does, above all backwards.
        let ones = column(timings, |_| 1.0)?.unsqueeze(1)?;
        for (layer, inputs) in self.layers.iter().zip(WIDTHS) {
            values = (values.matmul(&layer.narrow(0, 0, inputs)?)? + ones.matmul(&layer.narrow(0, inputs, 1)?)?)?;
            values = if layer.dim(1)? > 1 { values.relu()? } else { values.tanh()? };
        }
        (values.squeeze(1)? * column(timings, |timing| timing.reach)?)? + column(timings, |timing| timing.log_estimate)?
    }

    /// The contents of `network.bin`, whose first layer takes the features as they are.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut layers = self.layers.iter().map(|layer| layer.to_vec2::<f32>()).collect::<Result<Vec<_>>>()?;
        let (weights, biases) = layers[0].split_at_mut(FEATURES);
        for ((row, mean), scale) in weights.iter_mut().zip(&self.means).zip(&self.scales) {
            for (weight, bias) in row.iter_mut().zip(&mut biases[0]) {
                *weight *= scale;
                *bias -= *weight * mean;
            }
        }
        Ok(layers.into_iter().flatten().flatten().flat_map(f32::to_le_bytes).collect())
    }
}
