use candle_core::{Result, Tensor, Var};
use purlin_candle::Activation::{self, *};
use purlin_candle::{Conv1d, Linear};

use crate::{assert_close, assert_refused, assert_within, on_every_device, random};

const ALL: [Activation; 13] = [
    Identity,
    Relu,
    Relu6,
    LeakyRelu(0.1),
    LeakyRelu(0.0),
    LeakyRelu(-0.5),
    Silu,
    Gelu,
    GeluTanh,
    Sigmoid,
    Tanh,
    Elu(0.7),
    HardSwish,
];

/// The activation alone, of a column, by each kind of layer.
fn applied(activation: Activation, x: &Tensor) -> Result<[Tensor; 2]> {
    let one = Tensor::new(&[[1f32]], x.device())?;
    let conv = Conv1d::new(one.unsqueeze(0)?, None, Default::default()).activation(activation);
    Ok([x.apply(&Linear::new(one, None).activation(activation))?, x.unsqueeze(2)?.apply(&conv)?.squeeze(2)?])
}

#[test]
fn a_gradient_changes_no_bit_of_the_result() -> Result<()> {
    on_every_device(|device| {
        let x = Tensor::new(&[f32::NAN, f32::NEG_INFINITY, -90.0, -1.3, 0.0, 0.7, 7.0, f32::INFINITY], device)?
            .unsqueeze(1)?;
        for activation in ALL {
            let tracked = applied(activation, &*Var::from_tensor(&x)?)?;
            for pair in tracked.into_iter().zip(applied(activation, &x)?) {
                let [found, expected] = <[_; 2]>::from(pair).map(|y| y.flatten_all()?.to_vec1::<f32>());
                let [found, expected] = [found?, expected?];
                assert!(found[0].is_nan(), "{activation}");
                assert!(found.iter().zip(&expected).all(|(a, b)| a.to_bits() == b.to_bits()), "{activation}");
            }
        }
        Ok(())
    })
}

#[test]
fn gradients_are_the_slopes() -> Result<()> {
    on_every_device(|device| {
        let x = Var::from_tensor(&(random(&[200, 1], 1, device)? * 8.0)?)?;
        for activation in ALL {
            let exact = |x: f32, step: f64| purlin_dense::Activation::from(activation).apply(f64::from(x) + step);
            let slopes =
                x.flatten_all()?.to_vec1()?.into_iter().map(|x| ((exact(x, 1e-6) - exact(x, -1e-6)) / 2e-6) as f32);
            let slopes = Tensor::from_iter(slopes, device)?.unsqueeze(1)?;
            for y in applied(activation, &x)? {
                assert_close(y.backward()?.get(&x).unwrap(), &slopes);
            }
        }
        Ok(())
    })
}

#[test]
fn candles_activations_convert() -> Result<()> {
    use candle_nn::Activation::*;
    let x = (random(&[50, 1], 1, &candle_core::Device::Cpu)? * 8.0)?;
    for theirs in
        [Gelu, NewGelu, GeluPytorchTanh, Relu, Relu6, Silu, Swish, Sigmoid, HardSwish, Elu(0.5), LeakyRelu(0.2)]
    {
        assert_within(1e-5, &applied(theirs.try_into()?, &x)?[0], &x.apply(&theirs)?);
    }
    let refusal = "the activation is Mish, but must be applied after the layer, since no kernel fuses it";
    assert_refused(Activation::try_from(Mish), refusal);
    assert_eq!(ALL.map(|activation| activation.to_string().parse().ok()), ALL.map(Some));
    Ok(())
}
