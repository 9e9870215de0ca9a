use candle_core::{DType, Module, ModuleT, Result, Tensor, Var};
use candle_nn::{BatchNorm, Conv2dConfig, VarBuilder};
use purlin_candle::{Activation, Conv2d, Residual, conv2d};

use crate::{assert_close, assert_refused, assert_same_gradients, on_every_device, random};

fn config([padding, stride, dilation, groups]: [usize; 4]) -> Conv2dConfig {
    Conv2dConfig { padding, stride, dilation, groups, ..Conv2dConfig::default() }
}

fn plain(layer: &Conv2d, x: &Tensor) -> Result<Tensor> {
    candle_nn::Conv2d::new(layer.weight().contiguous()?, layer.bias().cloned(), *layer.config())
        .forward(&x.contiguous()?)
}

#[test]
fn any_configuration_offset_and_strides() -> Result<()> {
    on_every_device(|device| {
        let inputs = [
            random(&[1, 8, 7, 9], 1, device)?,
            random(&[4, 11, 9, 12], 1, device)?.narrow(0, 1, 3)?.narrow(1, 3, 8)?.narrow(3, 1, 10)?,
            random(&[2, 8, 9, 7], 1, device)?.transpose(2, 3)?,
            random(&[2, 7, 9, 8], 1, device)?.permute((0, 3, 1, 2))?,
        ];
        for values in [[0, 1, 1, 1], [1, 2, 1, 1], [2, 1, 2, 2], [1, 1, 1, 8]] {
            let weight = random(&[16, 8 / values[3], 2, 3], 2, device)?.transpose(2, 3)?;
            let layer =
                Conv2d::new(weight, Some(random(&[16], 3, device)?), config(values)).activation(Activation::Relu);
            let frozen = layer.freeze()?;
            for x in &inputs {
                let sum = plain(&layer, x)?;
                let added = random(sum.dims(), 4, device)?;
                assert_close(&layer.forward(x)?, &sum.relu()?);
                assert_close(&frozen.forward_with(x, Residual::BeforeActivation(&added))?, &(sum + &added)?.relu()?);
            }
        }
        Ok(())
    })
}

#[test]
fn the_result_lies_as_the_input_does() -> Result<()> {
    on_every_device(|device| {
        let layer = Conv2d::new(random(&[6, 4, 1, 1], 1, device)?, None, Conv2dConfig::default());
        let x = random(&[2, 3, 5, 4], 2, device)?.permute((0, 3, 1, 2))?;
        assert_eq!(layer.forward(&x)?.stride(), [90, 1, 30, 6]);
        assert_eq!(layer.forward(&x.contiguous()?)?.stride(), [90, 15, 5, 1]);
        Ok(())
    })
}

#[test]
fn a_change_to_the_filters_is_seen() -> Result<()> {
    on_every_device(|device| {
        let layer = Conv2d::new(random(&[2, 3, 3, 3], 1, device)?, None, Conv2dConfig::default());
        let x = random(&[1, 3, 5, 6], 2, device)?;
        layer.forward(&x)?;
        layer.weight().slice_set(&random(&[1, 3, 3, 3], 3, device)?, 0, 1)?;
        assert_close(&layer.forward(&x)?, &plain(&layer, &x)?);
        Ok(())
    })
}

#[test]
fn batch_normalisation_is_absorbed_before_the_activation() -> Result<()> {
    on_every_device(|device| {
        let (values, x) = (|seed| random(&[4], seed, device), random(&[2, 3, 5, 6], 1, device)?);
        let norm = BatchNorm::new(4, values(2)?, (values(3)? + 1.5)?, values(4)?, values(5)?, 1e-5)?;
        let layer = Conv2d::new(random(&[4, 3, 3, 3], 6, device)?, Some(values(7)?), Conv2dConfig::default());
        let expected = norm.forward_t(&plain(&layer, &x)?, false)?.relu()?;
        assert_close(&layer.activation(Activation::Relu).absorb_bn(&norm)?.freeze()?.forward(&x)?, &expected);
        Ok(())
    })
}

#[test]
fn gradients_reach_every_variable() -> Result<()> {
    on_every_device(|device| {
        let [weight, bias, x] =
            [&[4, 3, 3, 3][..], &[4], &[2, 3, 6, 6]].map(|shape| Var::from_tensor(&random(shape, 1, device)?));
        let (weight, bias, x) = (weight?, bias?, x?);
        let layer = Conv2d::new(weight.as_tensor().clone(), Some(bias.as_tensor().clone()), config([1, 2, 1, 1]));
        let (expected, layer) = (plain(&layer, &x)?.silu()?, layer.activation(Activation::Silu));
        assert_same_gradients(&layer.forward(&x)?, &expected, &[&weight, &bias, &x]);
        assert_same_gradients(&layer.freeze()?.forward(&x)?, &expected, &[&x]);
        Ok(())
    })
}

#[test]
fn what_would_make_candle_panic_is_refused() -> Result<()> {
    on_every_device(|device| {
        let x = Var::from_tensor(&random(&[1, 2, 2, 4], 1, device)?)?;
        let run = |size, values| conv2d(2, 2, size, config(values), VarBuilder::zeros(DType::F32, device))?.forward(&x);
        assert_refused(run(1, [0, 0, 1, 1]), "stride is 0x0, but must be at least 1");
        assert_refused(run(1, [0, 1, 1, 0]), "groups is 0, but must be at least 1");
        let too_tall = "the filter's height, with dilation, is 3, but must be at most the padded input's height, 2";
        assert_refused(run(3, [0, 1, 1, 1]), too_tall);
        Ok(())
    })
}
