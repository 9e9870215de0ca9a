//! Each layer against candle's own, on the CPU and, with the `cuda` feature, on both kinds of CUDA stream.

mod activation;
mod conv;
mod frozen;
mod linear;
mod operations;

use candle_core::{DType, Device, Result, Tensor, Var};

fn on_every_device(test: impl Fn(&Device) -> Result<()>) -> Result<()> {
    test(&Device::Cpu)?;
    if cfg!(feature = "cuda") {
        test(&Device::new_cuda(0)?)?;
        test(&Device::new_cuda_with_stream(0)?)?;
    }
    Ok(())
}

/// Values from -1 to 1, which depend only on the shape and the seed.
fn random(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    let mut generator = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| 2.0 * generator.f32() - 1.0).collect();
    Tensor::from_vec(values, shape, device)
}

fn variable(shape: &[usize], seed: u64, device: &Device) -> Result<Tensor> {
    Ok(Var::from_tensor(&random(shape, seed, device)?)?.into_inner())
}

#[track_caller]
fn assert_within(tolerance: f32, found: &Tensor, expected: &Tensor) {
    assert_eq!(found.dims(), expected.dims());
    let values = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>();
    for (index, (found, expected)) in values(found).unwrap().into_iter().zip(values(expected).unwrap()).enumerate() {
        assert!(
            (found - expected).abs() <= tolerance * expected.abs().max(1.0),
            "{found} is not {expected} at {index}"
        );
    }
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_within(1e-5, found, expected);
}

/// Compares two results, and their gradients for each of `variables`.
#[track_caller]
fn assert_same_gradients(found: &Tensor, expected: &Tensor, variables: &[&Tensor]) {
    assert_close(found, expected);
    let weights = random(found.dims(), 99, found.device()).unwrap();
    let [found, expected] = [found, expected].map(|y| (y * &weights).and_then(|y| y.sum_all()?.backward()).unwrap());
    for variable in variables {
        assert_within(1e-4, found.get(variable).expect("a gradient is missing"), expected.get(variable).unwrap());
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("it was not refused").to_string();
    assert_eq!(message.lines().next(), Some(expected));
}

/// For a `function` that is affine in `x`, compares the gradient with what a step in each element does to the result.
#[track_caller]
fn assert_gradient_by_steps(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
    let (tracked, zero) = (Var::from_tensor(x)?, function(&x.zeros_like()?)?);
    let weights = random(zero.dims(), 98, x.device())?.to_dtype(x.dtype())?;
    let found = (function(&tracked)? * &weights)?.sum_all()?.backward()?;
    let steps = Tensor::eye(x.elem_count(), x.dtype(), x.device())?;
    let slope = |index| ((function(&steps.get(index)?.reshape(x.shape())?)? - &zero)? * &weights)?.sum_all();
    let slopes = (0..x.elem_count()).map(slope).collect::<Result<Vec<_>>>()?;
    assert_within(1e-4, found.get(&tracked).unwrap(), &Tensor::stack(&slopes, 0)?.reshape(x.shape())?);
    Ok(())
}
