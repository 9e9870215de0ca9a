use candle_core::{DType, Module, Result, Tensor, Var};
use candle_nn::{Optimizer, VarBuilder, VarMap};
use purlin_candle::{Activation, Linear, Residual, linear};
use rayon::prelude::*;

use crate::{assert_close, assert_refused, assert_same_gradients, assert_within, on_every_device, random};

fn plain(layer: &Linear, x: &Tensor) -> Result<Tensor> {
    let sum = x.unsqueeze(x.rank() - 1)?.broadcast_mul(layer.weight())?.sum(x.rank())?;
    layer.bias().map_or(Ok(sum.clone()), |bias| sum.broadcast_add(bias))
}

#[test]
fn any_batch_offset_and_strides() -> Result<()> {
    on_every_device(|device| {
        let weight = random(&[21, 9], 1, device)?.narrow(0, 1, 19)?.narrow(1, 2, 7)?.t()?;
        let layer = Linear::new(weight, Some(random(&[8], 2, device)?.narrow(0, 1, 7)?));
        let frozen = layer.freeze()?;
        let inputs = [
            random(&[19], 3, device)?,
            random(&[19, 2], 3, device)?.get_on_dim(1, 1)?,
            random(&[5, 19], 3, device)?,
            random(&[19, 33], 3, device)?.t()?,
            random(&[4, 3, 22], 3, device)?.narrow(0, 1, 2)?.narrow(2, 3, 19)?,
            random(&[4, 3, 19], 3, device)?.transpose(0, 1)?,
            random(&[2, 1, 3, 2, 19], 3, device)?,
            random(&[19], 3, device)?.broadcast_left(6)?,
        ];
        for x in inputs.iter().chain(&inputs) {
            assert_close(&layer.forward(x)?, &plain(&layer, x)?);
            assert_close(&frozen.forward(x)?, &plain(&layer, x)?);
        }
        assert_eq!(layer.forward(&inputs[2].narrow(0, 5, 0)?)?.dims(), [0, 7]);
        Ok(())
    })
}

#[test]
fn half_precision() -> Result<()> {
    on_every_device(|device| {
        for dtype in [DType::F16, DType::BF16] {
            let (weight, x) =
                (random(&[8, 40], 1, device)?.to_dtype(dtype)?, random(&[3, 40], 2, device)?.to_dtype(dtype)?);
            let y = Linear::new(weight.clone(), None).forward(&x)?;
            assert_eq!(y.dtype(), dtype);
            assert_within(
                4e-3,
                &y,
                &plain(&Linear::new(weight.to_dtype(DType::F32)?, None), &x.to_dtype(DType::F32)?)?,
            );
        }
        Ok(())
    })
}

#[test]
fn fused_and_tracked_epilogues_agree() -> Result<()> {
    use Activation::*;
    on_every_device(|device| {
        let (x, added) = ((random(&[2, 6, 12], 1, device)? * 4.0)?, random(&[6, 2, 5], 2, device)?.transpose(0, 1)?);
        let layer = Linear::new(random(&[5, 12], 3, device)?, Some(random(&[5], 4, device)?));
        for activation in [Identity, Relu, Relu6, LeakyRelu(0.1), Silu, Gelu, GeluTanh] {
            for residual in [Residual::BeforeActivation(&added), Residual::AfterActivation(&added)] {
                let layer = layer.clone().activation(activation);
                assert_close(
                    &layer.forward_with(&x, residual)?,
                    &layer.forward_with(&Var::from_tensor(&x)?.into_inner(), residual)?,
                );
            }
        }
        let found = layer.clone().activation(Relu).forward_with(&x, Residual::BeforeActivation(&added))?;
        assert_close(&found, &(plain(&layer, &x)? + &added)?.relu()?);
        Ok(())
    })
}

#[test]
fn every_change_to_the_weights_is_seen_until_they_are_frozen() -> Result<()> {
    on_every_device(|device| {
        let (weight, bias) = (Var::from_tensor(&random(&[4, 6], 1, device)?)?, random(&[4], 2, device)?);
        let (layer, x) = (Linear::new(weight.as_detached_tensor(), Some(bias.clone())), random(&[3, 6], 3, device)?);
        let (before, frozen) = (layer.forward(&x)?, layer.freeze()?);
        weight.set(&random(&[4, 6], 4, device)?)?;
        bias.slice_set(&random(&[2], 5, device)?, 0, 1)?;
        assert_close(&layer.forward(&x)?, &plain(&layer, &x)?);
        assert_close(&frozen.forward(&x)?, &before);
        Ok(())
    })
}

#[test]
fn gradients_are_candles() -> Result<()> {
    on_every_device(|device| {
        let variable = |shape: &[usize], seed| Var::from_tensor(&random(shape, seed, device)?);
        let (weight, bias, x, added) =
            (variable(&[5, 12], 1)?, variable(&[5], 2)?, variable(&[2, 3, 12], 3)?, variable(&[2, 3, 5], 4)?);
        let layer =
            Linear::new(weight.as_tensor().clone(), Some(bias.as_tensor().clone())).activation(Activation::Silu);
        let (residual, expected) = (Residual::BeforeActivation(&added), plain(&layer, &x)?.add(&added)?.silu()?);
        assert_same_gradients(&layer.forward_with(&x, residual)?, &expected, &[&weight, &bias, &x, &added]);
        assert_same_gradients(&layer.freeze()?.forward_with(&x.detach(), residual)?, &expected, &[&added]);
        assert_same_gradients(&layer.freeze()?.forward_with(&x, residual)?, &expected, &[&x]);
        Ok(())
    })
}

#[test]
fn an_optimiser_trains_a_loaded_layer() -> Result<()> {
    on_every_device(|device| {
        let (variables, truth, x) = (VarMap::new(), random(&[2, 3], 1, device)?, random(&[32, 3], 2, device)?);
        let layer = linear(3, 2, VarBuilder::from_varmap(&variables, DType::F32, device))?;
        let mut optimiser = candle_nn::SGD::new(variables.all_vars(), 0.8)?;
        for _ in 0..100 {
            optimiser.backward_step(&candle_nn::loss::mse(&layer.forward(&x)?, &x.matmul(&truth.t()?)?)?)?;
        }
        assert_within(1e-3, layer.weight(), &truth);
        Ok(())
    })
}

#[test]
fn threads_share_a_layer() -> Result<()> {
    on_every_device(|device| {
        let layer = Linear::new(random(&[96, 64], 1, device)?, None);
        let frozen = layer.freeze()?;
        device.synchronize()?;
        (1..64usize).into_par_iter().try_for_each(|rows| {
            let x = random(&[rows, 64], 2, device)?;
            assert_close(&frozen.forward(&x)?, &plain(&layer, &x)?);
            Ok(())
        })
    })
}

#[test]
fn refusals() -> Result<()> {
    on_every_device(|device| {
        let (weight, x) = (random(&[4, 6], 1, device)?, random(&[3, 6], 2, device)?);
        let layer = Linear::new(weight.clone(), None);
        assert_refused(layer.forward(&x.t()?), "the input's shape is 6x3, but must be one that ends in 6");
        assert_refused(layer.forward(&x.to_dtype(DType::F16)?), "the input is f16, but must be f32");
        assert_refused(
            layer.forward_with(&x, Residual::AfterActivation(&x)),
            "the residual's shape is 3x6, but must be 3x4",
        );
        let narrow = random(&[3, 4], 3, device)?.to_dtype(DType::F16)?;
        assert_refused(
            layer.forward_with(&x, Residual::AfterActivation(&narrow)),
            "the residual is f16, but must be f32",
        );
        assert_refused(Linear::new(weight, Some(x.get(0)?)).forward(&x), "the bias is 6 elements, but must be 4 (4)");
        Ok(())
    })
}
