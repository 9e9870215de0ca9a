//! A program of its own, since it counts all that the process allocates.

#[path = "../examples/train/memory.rs"]
mod memory;

use std::sync::Barrier;
use std::thread;

use candle_core::{DType, Device, Result, Tensor};
use purlin_candle::Linear;

const SIZE: usize = 2048;
const THREADS: usize = 8;

#[test]
fn no_thread_gets_a_copy_of_the_weights() -> Result<()> {
    let device = Device::cuda_if_available(0)?;
    let layer = Linear::new(Tensor::ones((SIZE, SIZE), DType::F32, &device)?, None);
    let (frozen, x, start) = (layer.freeze()?, Tensor::ones((1, SIZE), DType::F32, &device)?, Barrier::new(THREADS));
    device.synchronize()?;
    let work = || {
        start.wait();
        (0..4).try_for_each(|_| (x.apply(&frozen)? + x.apply(&layer)?)?.to_vec2::<f32>().map(drop))
    };
    let ((), peak_bytes) = memory::with_peak(&device, || {
        thread::scope(|scope| {
            [(); THREADS].map(|()| scope.spawn(work)).into_iter().try_for_each(|done| done.join().unwrap())
        })
    })?;
    assert!(peak_bytes < SIZE * SIZE * size_of::<f32>() / 2, "{peak_bytes}");
    Ok(())
}
