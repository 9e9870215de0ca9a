use std::thread;

use candle_core::{DType, Module, Result, Tensor};
use candle_nn::{Conv1dConfig, Conv2dConfig};
use purlin_candle::{Conv2d, Linear};
use rayon::prelude::*;

use crate::{assert_close, assert_refused, on_every_device, random};

#[test]
fn freezing_checks_the_layer_and_keeps_its_description() -> Result<()> {
    on_every_device(|device| {
        let (weight, bias) = (random(&[4, 3, 1, 1], 1, device)?, random(&[4], 2, device)?);
        let config = Conv2dConfig { stride: 2, ..Default::default() };
        let frozen = Conv2d::new(weight.clone(), Some(bias.clone()), config).freeze()?;
        assert_eq!((frozen.config(), frozen.config::<Conv1dConfig>()), (Some(&config), None));
        assert_close(frozen.weight(), &weight);
        assert_close(frozen.bias().unwrap(), &bias);
        let still = Conv2dConfig { stride: 0, ..config };
        assert_refused(Conv2d::new(weight.clone(), None, still).freeze(), "stride is 0x0, but must be at least 1");
        let short = Linear::new(weight.flatten_from(1)?, Some(bias.narrow(0, 0, 3)?));
        assert_refused(short.freeze(), "the bias is 3 elements, but must be 4 (4)");
        Ok(())
    })
}

#[test]
fn threads_share_layers() -> Result<()> {
    on_every_device(|device| {
        let (linear, conv) = (random(&[96, 64], 1, device)?, random(&[32, 64, 1, 1], 2, device)?);
        let (linear, conv) = (Linear::new(linear, None), Conv2d::new(conv, None, Default::default()));
        let frozen = [linear.freeze()?, conv.freeze()?];
        (1..64usize).into_par_iter().try_for_each(|rows| {
            let x = (random(&[rows, 64], 3, device)? * 0.2)?;
            let (images, weights) =
                (x.reshape((rows, 64, 1, 1))?, [linear.weight().t()?, conv.weight().flatten_from(1)?.t()?]);
            for (y, weight) in
                [x.apply(&linear)?, images.apply(&conv)?, x.apply(&frozen[0])?, images.apply(&frozen[1])?]
                    .iter()
                    .zip(weights.iter().cycle())
            {
                assert_close(&y.flatten_from(1)?, &x.matmul(weight)?);
            }
            Ok(())
        })
    })
}

/// On a GPU, the stream of the freezing thread is still busy with the weights when `freeze` is called.
#[test]
fn a_layer_that_one_thread_froze_is_ready_on_another() -> Result<()> {
    on_every_device(|device| {
        let (size, rounds) = if device.is_cuda() { (2048, 100) } else { (16, 2) };
        let (x, mean) = (
            Tensor::ones((1, size), DType::F32, device)?,
            Tensor::full(1.0 / size as f32, (size, size), device)?.contiguous()?,
        );
        let weight = (0..rounds).try_fold(mean.clone(), |weight, _| weight.matmul(&mean))?;
        let frozen = Linear::new(weight, None).freeze()?;
        thread::scope(|scope| scope.spawn(|| frozen.forward(&x).map(|y| assert_close(&y, &x))).join().unwrap())
    })
}
