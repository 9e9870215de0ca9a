use candle_core::{DType, Module, Result, Tensor, Var};
use candle_nn::{Optimizer, VarBuilder, VarMap};
use purlin_candle::{Activation, GatedMlp, Linear, Residual, gated_mlp, linear};

use crate::{assert_close, assert_refused, assert_same_gradients, assert_within, on_every_device, random, variable};

type Order = fn(&Tensor) -> Residual<'_>;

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
fn residuals_broadcast_and_gradients_are_candles() -> Result<()> {
    on_every_device(|device| {
        let (weight, bias) = (variable(&[5, 12], 1, device)?, variable(&[5], 2, device)?);
        let layer = Linear::new(weight.clone(), Some(bias.clone())).activation(Activation::Silu);
        let (x, frozen) = (variable(&[3, 2, 12], 3, device)?, layer.freeze()?);
        let (turned, untracked) = (x.transpose(0, 1)?, Linear::new(weight.detach(), Some(bias.detach())));
        let (sum, untracked) = (plain(&layer, &turned)?, untracked.activation(Activation::Silu));
        assert_same_gradients(&turned.apply(&layer)?, &sum.silu()?, &[&weight, &bias, &x]);
        for shape in [&[2, 3, 5][..], &[3, 5], &[2, 1, 5], &[3, 1], &[]] {
            let added = variable(shape, 4, device)?;
            let orders: [(Order, _); 2] = [
                (|added| Residual::BeforeActivation(added), sum.broadcast_add(&added)?.silu()?),
                (|added| Residual::AfterActivation(added), sum.silu()?.broadcast_add(&added)?),
            ];
            for (order, expected) in orders {
                assert_same_gradients(
                    &layer.forward_with(&turned, order(&added))?,
                    &expected,
                    &[&weight, &bias, &x, &added],
                );
                assert_same_gradients(&layer.forward_with(&turned, order(&added.detach()))?, &expected, &[&bias]);
                assert_same_gradients(&frozen.forward_with(&turned.detach(), order(&added))?, &expected, &[&added]);
                assert_same_gradients(&frozen.forward_with(&turned, order(&added))?, &expected, &[&x]);
                assert_close(&frozen.forward_with(&turned.detach(), order(&added.detach()))?, &expected);
                assert_close(&untracked.forward_with(&turned.detach(), order(&added.detach()))?, &expected);
            }
        }
        Ok(())
    })
}

#[test]
fn a_16_bit_bias_gradient_is_summed_in_f32() -> Result<()> {
    on_every_device(|device| {
        let bias = Var::zeros(2, DType::BF16, device)?;
        let layer = Linear::new(Tensor::ones((2, 8), DType::BF16, device)?, Some(bias.as_tensor().clone()));
        let gradients = Tensor::ones((1024, 8), DType::BF16, device)?.apply(&layer)?.backward()?;
        assert_close(gradients.get(&bias).unwrap(), &Tensor::new(&[1024f32; 2], device)?);
        Ok(())
    })
}

#[test]
fn a_gated_mlp_is_its_three_layers() -> Result<()> {
    on_every_device(|device| {
        let (gate, up, down) =
            (variable(&[9, 6], 1, device)?, variable(&[6, 9], 2, device)?, variable(&[6, 9], 3, device)?);
        let layers = [(gate.clone(), None), (up.t()?, Some(random(&[9], 4, device)?)), (down.clone(), None)];
        let ([g, u, d], x) = (layers.map(|(weight, bias)| Linear::new(weight, bias)), variable(&[2, 4, 6], 5, device)?);
        let expected = (plain(&d, &(plain(&g, &x)?.silu()? * plain(&u, &x)?)?)? + &x)?;
        let mlp = GatedMlp::new(g.clone(), u, d.clone(), Activation::Silu);
        assert_same_gradients(
            &mlp.forward_with(&x, Residual::AfterActivation(&x))?,
            &expected,
            &[&gate, &up, &down, &x],
        );
        let frozen = mlp.freeze()?;
        assert_same_gradients(&frozen.forward_with(&x, Residual::AfterActivation(&x))?, &expected, &[&x]);
        assert_close(&(x.detach().apply(&frozen)? + &x)?, &expected);

        let variables = VarMap::new();
        let loaded = gated_mlp(6, 9, Activation::Gelu, VarBuilder::from_varmap(&variables, DType::F32, device))?;
        assert_close(&x.detach().apply(&loaded.freeze()?)?, &x.apply(&loaded)?);
        assert_eq!(variables.data().lock().unwrap()["down_proj.weight"].dims(), [6, 9]);
        let unlike = GatedMlp::new(g, d.clone(), d, Activation::Silu);
        assert_refused(unlike.freeze(), "the shape of up's weight is 6x9, but must be the gate's, 9x6");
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
fn refusals() -> Result<()> {
    on_every_device(|device| {
        let (weight, x) = (random(&[4, 6], 1, device)?, random(&[3, 6], 2, device)?);
        let layer = Linear::new(weight.clone(), None);
        assert_refused(layer.forward(&x.t()?), "the input's shape is 6x3, but must be one that ends in 6");
        assert_refused(layer.forward(&x.to_dtype(DType::F16)?), "the input is f16, but must be f32");
        assert_refused(
            layer.forward_with(&x, Residual::AfterActivation(&x)),
            "the residual's shape is 3x6, but must be one that broadcasts to 3x4",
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
