//! Seeded inputs and weights.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::Init;
use candle_nn::var_builder::SimpleBackend;
use fastrand::Rng;

fn uniform(shape: Shape, mean: f32, reach: f32, seed: usize, device: &Device) -> Result<Tensor> {
    let mut generator = Rng::with_seed(seed as u64);
    let values = (0..shape.elem_count()).map(|_| mean + reach * (2.0 * generator.f32() - 1.0)).collect();
    Tensor::from_vec(values, shape, device)
}

pub fn input(shape: impl Into<Shape>, device: &Device) -> Result<Tensor> {
    uniform(shape.into(), 0.0, 1.0, usize::MAX, device)
}

/// Tokens or classes.
pub fn indices(shape: impl Into<Shape>, count: u32, device: &Device) -> Result<Tensor> {
    let (shape, mut generator) = (shape.into(), Rng::with_seed(1));
    Tensor::from_vec((0..shape.elem_count()).map(|_| generator.u32(..count)).collect(), shape, device)
}

/// Makes each tensor when it is first asked for, at a scale that keeps activations near 1.
#[derive(Clone, Default)]
pub struct Weights(Arc<Mutex<HashMap<String, Tensor>>>);

impl Weights {
    pub fn bytes(&self) -> usize {
        self.0.lock().unwrap().values().map(|tensor| tensor.elem_count() * tensor.dtype().size_in_bytes()).sum()
    }
}

impl SimpleBackend for Weights {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        let mut made = self.0.lock().unwrap();
        if !made.contains_key(name) {
            let (mean, reach) = match shape.dims() {
                [_] if name.ends_with("weight") || name.ends_with("running_var") => (1.0, 0.1),
                [_] => (0.0, 0.1),
                dims => (0.0, (3.0 * dims[0] as f32 / shape.elem_count() as f32).sqrt()),
            };
            let tensor = uniform(shape, mean, reach, made.len(), device)?.to_dtype(dtype)?;
            made.insert(name.into(), tensor);
        }
        Ok(made[name].clone())
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("{name} needs a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}
