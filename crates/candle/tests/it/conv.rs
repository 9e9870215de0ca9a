use candle_core::{DType, Device, Module, ModuleT, Result, Tensor, Var};
use candle_nn::{BatchNorm, Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, VarBuilder};
use purlin_candle::{
    Activation, Conv1d, Conv2d, Conv3d, Conv3dConfig, ConvTranspose1d, ConvTranspose2d, Padding, Residual, conv2d,
    conv3d,
};

use crate::{
    assert_close, assert_gradient_by_steps, assert_refused, assert_same_gradients, assert_within, on_every_device,
    random, variable,
};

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
fn batch_normalisation_is_absorbed_before_the_activation() -> Result<()> {
    on_every_device(|device| {
        let (values, x) = (|seed| random(&[4], seed, device), random(&[2, 3, 5, 6], 1, device)?);
        let norm = BatchNorm::new(4, values(2)?, (values(3)? + 1.5)?, values(4)?, values(5)?, 1e-5)?;
        let layer = Conv2d::new(random(&[4, 3, 3, 3], 6, device)?, Some(values(7)?), Conv2dConfig::default());
        let expected = norm.forward_t(&plain(&layer, &x)?, false)?.relu()?;
        assert_close(&layer.activation(Activation::Relu).absorb_bn(&norm)?.freeze()?.forward(&x)?, &expected);

        let config = ConvTranspose2dConfig { stride: 2, ..Default::default() };
        let layer = ConvTranspose2d::new(random(&[6, 2, 2, 2], 8, device)?, None, config).groups(2);
        let (norm, x) =
            (BatchNorm::new_no_bias(4, values(2)?, (values(3)? + 1.5)?, 1e-5)?, random(&[2, 6, 3, 2], 9, device)?);
        assert_close(&x.apply(&layer.absorb_bn(&norm)?)?, &norm.forward_t(&x.apply(&layer)?, false)?);
        Ok(())
    })
}

#[test]
fn the_result_is_contiguous_unless_channels_last_is_chosen() -> Result<()> {
    on_every_device(|device| {
        let layer = Conv2d::new(random(&[6, 4, 1, 1], 1, device)?, None, Conv2dConfig::default());
        let permuted = random(&[2, 3, 5, 4], 2, device)?.permute((0, 3, 1, 2))?;
        for x in [permuted.contiguous()?, permuted] {
            for (is_last, strides) in [(false, [90, 15, 5, 1]), (true, [90, 1, 30, 6])] {
                let chosen = layer.clone().channels_last(is_last);
                for y in [x.apply(&chosen)?, x.apply(&chosen.freeze()?)?] {
                    assert_eq!(y.stride(), strides);
                    assert_close(&y, &plain(&layer, &x)?);
                }
            }
        }
        Ok(())
    })
}

#[test]
fn images_of_one_pixel() -> Result<()> {
    on_every_device(|device| {
        let (x, added) = (variable(&[3, 8, 1, 1], 1, device)?, random(&[6, 1, 1], 2, device)?);
        let (weight, bias) = (variable(&[6, 8, 1, 1], 3, device)?, random(&[6], 4, device)?);
        for (values, is_last) in [([0, 1, 1, 1], false), ([0, 2, 1, 1], true), ([1, 3, 1, 1], false)] {
            let layer = Conv2d::new(weight.clone(), Some(bias.clone()), config(values)).channels_last(is_last);
            // With the padding, the one window misses the pixel.
            let seen = x.flatten_from(1)?.broadcast_mul(&Tensor::new(1.0 - values[0] as f32, device)?)?;
            let sum = seen.matmul(&weight.flatten_from(1)?.t()?)?;
            let expected = sum.broadcast_add(&bias)?.reshape((3, 6, 1, 1))?.broadcast_add(&added)?.silu()?;
            let found = layer.activation(Activation::Silu).forward_with(&x, Residual::BeforeActivation(&added))?;
            assert_same_gradients(&found, &expected, &[&x, &weight]);
        }
        Ok(())
    })
}

#[test]
fn wide_layers_on_small_images() -> Result<()> {
    on_every_device(|device| {
        let (weights, bias) = ((random(&[300, 230, 2, 3], 1, device)? * 0.05)?, random(&[300], 2, device)?);
        let (images, added) = (random(&[5, 230, 3, 5], 3, device)?, random(&[300, 1, 7], 4, device)?);
        let point = weights.narrow(2, 0, 1)?.narrow(3, 0, 1)?.contiguous()?;
        for (weight, bias, geometry, is_last) in [
            (&point, None, [0, 1, 1, 1], false),
            (&point, Some(&bias), [0, 1, 1, 1], false),
            (&point, Some(&bias), [0, 1, 1, 1], true),
            (&point, None, [0, 2, 1, 1], false),
            (&point, None, [1, 1, 1, 1], false),
            (&weights, None, [1, 1, 1, 1], false),
            (&weights, Some(&bias), [2, 2, 2, 1], false),
            (&weights, Some(&bias), [1, 1, 1, 1], true),
        ] {
            let layer = Conv2d::new(weight.clone(), bias.cloned(), config(geometry)).channels_last(is_last);
            let pixel = images.narrow(0, 2, 1)?.narrow(2, 1, 1)?.narrow(3, 2, 1)?;
            for x in [images.clone(), images.narrow(0, 3, 2)?, images.narrow(0, 1, 1)?.narrow(3, 1, 4)?, pixel] {
                let (sum, layer) = (plain(&layer, &x)?, layer.clone().activation(Activation::Silu));
                assert_close(&layer.forward(&x)?, &sum.silu()?);
                let added = added.narrow(2, 0, sum.dim(3)?)?;
                let found = layer.forward_with(&x, Residual::BeforeActivation(&added))?;
                assert_close(&found, &sum.broadcast_add(&added)?.silu()?);
            }
        }
        Ok(())
    })
}

#[test]
fn wide_layers_keep_their_geometry_on_each_axis() -> Result<()> {
    on_every_device(|device| {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            // Sums of these few small integers are exact in each type.
            let draw = |shape: &[usize], seed| (random(shape, seed, device)? * 0.7)?.round()?.to_dtype(dtype);
            let volume = Conv3d::new(draw(&[96, 64, 2, 3, 2], 1)?, None, Default::default());
            let (volume, x) = (volume.stride([1, 2, 3]).dilation([2, 1, 1]), draw(&[2, 64, 4, 4, 5], 2)?);
            for padding in [Padding::Same, Padding::SameLower, Padding::Faces([0, 2, 1, 1, 0, 0])] {
                let layer = volume.clone().padding(padding);
                assert_within(0.0, &x.apply(&layer)?, &x.apply(&layer.freeze()?)?);
            }
        }
        Ok(())
    })
}

#[test]
fn batch_normalisation_is_candles() -> Result<()> {
    on_every_device(|device| {
        let (gain, offset) = (variable(&[4], 1, device)?, variable(&[4], 2, device)?);
        let (mean, variance) = (random(&[4], 3, device)?, (random(&[4], 4, device)? + 1.5)?);
        let ours = purlin_candle::BatchNorm::new(4, mean, variance, gain.clone(), offset.clone(), 1e-5)?;
        for shape in [&[3, 4][..], &[3, 4, 1, 1], &[2, 4, 5], &[2, 4, 7, 7], &[2, 4, 2, 3, 2]] {
            let x = variable(shape, 5, device)?;
            // This moves the statistics.
            x.apply_t(&ours, true)?;
            let y = x.apply_t(&ours, false)?;
            assert!(y.is_contiguous());
            assert_same_gradients(&y, &x.apply_t(&*ours, false)?, &[&x, &gain, &offset]);
        }
        assert_refused(gain.apply_t(&ours, false), "the input's shape is 4, but must be one whose second axis is 4");
        Ok(())
    })
}

/// The wider layers' packed weights last only for a call.
#[test]
fn each_call_sees_its_own_layers_newest_filters() -> Result<()> {
    on_every_device(|device| {
        for width in [3, 96] {
            let filters = |count, seed| random(&[count, width, 3, 3], seed, device)? * 0.1;
            let layers =
                [filters(width, 1)?, filters(width, 2)?].map(|weight| Conv2d::new(weight, None, config([1, 1, 1, 1])));
            let x = variable(&[1, width, 5, 6], 3, device)?;
            for (seed, layer) in (4..8).zip(layers.iter().cycle()) {
                assert_same_gradients(&layer.forward(&x)?, &plain(layer, &x)?, &[&x]);
                layer.weight().slice_set(&filters(1, seed)?, 0, 1)?;
            }
        }
        Ok(())
    })
}

#[test]
fn gradients_reach_every_variable() -> Result<()> {
    on_every_device(|device| {
        let (weight, bias) = (variable(&[4, 3, 3, 3], 1, device)?, variable(&[4], 2, device)?);
        let (x, added) = (variable(&[2, 3, 6, 6], 3, device)?, variable(&[2, 4, 1, 1], 4, device)?);
        for is_last in [false, true] {
            let layer = Conv2d::new(weight.clone(), Some(bias.clone()), config([1, 2, 1, 1])).channels_last(is_last);
            let (sum, layer) = (plain(&layer, &x)?, layer.activation(Activation::Silu));
            assert_same_gradients(&layer.forward(&x)?, &sum.silu()?, &[&weight, &bias, &x]);
            assert_same_gradients(&layer.freeze()?.forward(&x)?, &sum.silu()?, &[&x]);
            for (residual, expected) in [
                (Residual::BeforeActivation(&added), sum.broadcast_add(&added)?.silu()?),
                (Residual::AfterActivation(&added), sum.silu()?.broadcast_add(&added)?),
            ] {
                assert_same_gradients(&layer.forward_with(&x, residual)?, &expected, &[&weight, &bias, &x, &added]);
            }
            let gradient = random(sum.dims(), 5, device)?;
            let (found, expected) = (layer.gradients(&x, &gradient)?, (&sum * &gradient)?.backward()?);
            for (found, operand) in [(found.input, &x), (found.weight, &weight), (found.bias.unwrap(), &bias)] {
                assert_close(&found, expected.get(operand).unwrap());
            }
            assert_refused(layer.gradients(&x, &x), "the gradient's shape is 2x3x6x6, but must be 2x4x3x3");
            let fused = layer.freeze()?.forward_with(&x.detach(), Residual::AfterActivation(&added.detach()))?;
            assert_close(&fused, &sum.silu()?.broadcast_add(&added)?);
        }
        Ok(())
    })
}

/// The gradients of the input, the weight and the bias, each with the other two held.
fn assert_all_gradients<L: Module>(operands: &[Tensor; 3], layer: impl Fn(Tensor, Option<Tensor>) -> L) -> Result<()> {
    (0..3).try_for_each(|index| {
        assert_gradient_by_steps(&operands[index], |changed| {
            let mut operands = operands.clone();
            operands[index] = changed.clone();
            let [x, weight, bias] = operands;
            x.apply(&layer(weight, Some(bias)))
        })
    })
}

fn operands(x: &[usize], weight: &[usize], filters: usize, device: &Device) -> Result<[Tensor; 3]> {
    Ok([random(x, 1, device)?, random(weight, 2, device)?, random(&[filters], 3, device)?])
}

#[test]
fn gradients_that_candle_lacks() -> Result<()> {
    on_every_device(|device| {
        let (values, layer) =
            (operands(&[1, 2, 8, 9], &[3, 2, 3, 3], 3, device)?, |w, b| Conv2d::new(w, b, config([1, 2, 1, 1])));
        assert_all_gradients(&values, layer)?;
        let gradients = |dtype| {
            let [x, weight, bias] =
                values.each_ref().map(|value| Var::from_tensor(&value.to_dtype(dtype).unwrap()).unwrap().into_inner());
            let found = x.apply(&layer(weight.clone(), Some(bias.clone()))).and_then(|y| y.backward()).unwrap();
            [x, weight, bias].map(|variable| found.get(&variable).unwrap().clone())
        };
        for (narrow, wide) in gradients(DType::BF16).iter().zip(&gradients(DType::F32)) {
            assert_within(3e-2, narrow, wide);
        }
        Ok(())
    })
}

#[test]
fn one_axis_and_transposed_layers_are_candles() -> Result<()> {
    on_every_device(|device| {
        macro_rules! compare {
            ($Layer:ident, $config:expr, $x:expr, $weight:expr, $filters:expr) => {
                let values @ [x, weight, bias] = &operands(&$x, &$weight, $filters, device)?;
                let theirs = candle_nn::$Layer::new(weight.clone(), Some(bias.clone()), $config);
                let ours = $Layer::from(theirs.clone());
                assert_close(&x.apply(&ours)?, &x.apply(&theirs)?);
                assert_close(&x.apply(&ours.channels_last(true).freeze()?)?, &x.apply(&theirs)?);
                assert_all_gradients(values, |weight, bias| $Layer::new(weight, bias, $config))?;
            };
        }
        let config = Conv1dConfig { padding: 2, stride: 2, dilation: 2, groups: 2, ..Default::default() };
        compare!(Conv1d, config, [2, 4, 9], [6, 2, 3], 6);
        let config = ConvTranspose1dConfig { padding: 1, output_padding: 1, stride: 2, dilation: 1, groups: 2 };
        compare!(ConvTranspose1d, config, [2, 4, 5], [4, 3, 3], 6);
        let config = ConvTranspose2dConfig { padding: 1, output_padding: 1, stride: 2, dilation: 1 };
        compare!(ConvTranspose2d, config, [2, 2, 3, 4], [2, 3, 3, 3], 3);
        Ok(())
    })
}

#[test]
fn three_axes_with_a_geometry_each() -> Result<()> {
    on_every_device(|device| {
        let values @ [x, weight, bias] = &operands(&[1, 2, 4, 5, 3], &[3, 2, 2, 3, 1], 3, device)?;
        let layer = |weight, bias| {
            let padding = Padding::Faces([0, 1, 0, 0, 0, 0]);
            Conv3d::new(weight, bias, Conv3dConfig::default()).padding(padding).stride([1, 2, 2]).dilation([2, 1, 1])
        };
        let padded = x.pad_with_zeros(3, 1, 0)?;
        let tap = |plane: usize, tap: usize| {
            padded.get_on_dim(2, plane + 2 * tap)?.contiguous()?.conv2d(
                &weight.get_on_dim(2, tap)?.contiguous()?,
                0,
                2,
                1,
                1,
            )
        };
        let planes = [(tap(0, 0)? + tap(0, 1)?)?, (tap(1, 0)? + tap(1, 1)?)?];
        let expected = Tensor::stack(&planes, 2)?.broadcast_add(&bias.reshape((3, 1, 1, 1))?)?;
        assert_close(&x.apply(&layer(weight.clone(), Some(bias.clone())))?, &expected);
        let loaded =
            conv3d(4, 6, 3, Conv3dConfig { groups: 2, ..Default::default() }, VarBuilder::zeros(DType::F32, device))?;
        assert_eq!((loaded.weight().dims(), loaded.bias().unwrap().dims()), (&[6, 2, 3, 3, 3][..], &[6][..]));
        assert_all_gradients(values, layer)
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
