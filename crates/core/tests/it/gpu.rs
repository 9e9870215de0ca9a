//! Streams, memory of other streams, and working beside cudarc.

use cudarc::driver::{CudaContext, sys};
use purlin_core::cudarc_0_19::{self, lend, lend_mut, lend_view, lend_view_mut};
use purlin_core::internal::{Input, copy, fence};
use purlin_core::{Cpu, DType, Device, Error, Gpu, View};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn refusal(view: View<'_>, device: &impl Device) -> Option<String> {
    Input::bind("x", view, device, DType::F32, [1]).err().map(|error| error.to_string())
}

#[test]
fn a_gpu_that_is_not_there_is_an_error_with_or_without_a_driver() {
    let error = Gpu::new(1000).unwrap_err();
    assert!(matches!(error, Error::Unavailable { .. }) && error.to_string().starts_with("no GPU: "), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_description_is_consistent() -> Result {
    let gpu = Gpu::new(0)?;
    let info = gpu.info();
    assert!((1..=info.memory_bytes).contains(&gpu.free_bytes()?));
    assert_eq!(info.clusters[0], info.sms);
    for (size, count) in (1..).zip(info.clusters).skip(1) {
        assert!(
            size * count <= info.sms && (count > 0) == (info.architecture == purlin_core::Architecture::Sm90a),
            "{info:?}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn memory_belongs_to_its_stream() -> Result {
    let (gpu, other) = (Gpu::new(0)?, Gpu::new(0)?);
    let buffer = gpu.upload(&[1.0f32])?;
    assert_eq!(refusal((&buffer).into(), &gpu.clone()), None);
    assert!(refusal((&buffer).into(), &other).is_some_and(|text| text.contains("another stream")));
    assert_eq!(refusal((&buffer).into(), &Cpu::new()).unwrap(), "x is on a GPU, but must be in host memory");
    assert_eq!(refusal((&[1.0f32]).into(), &gpu).unwrap(), "x is in host memory, but must be on the GPU");
    assert!(copy(&other, (&buffer).into(), (&mut [0f32]).into()).is_err());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_outlives_its_gpu_and_moves_to_another_thread() -> Result {
    let gpu = Gpu::new(0)?;
    let buffer = gpu.upload(&[1u64, 2, 3])?;
    fence(&gpu)?;
    drop(gpu);
    assert_eq!(std::thread::spawn(move || buffer.to_vec()).join().unwrap()?, [1, 2, 3]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_buffers_are_lent_without_a_copy() -> Result {
    let context = CudaContext::new(0)?;
    for stream in [context.default_stream(), context.new_stream()?] {
        let gpu = cudarc_0_19::gpu(stream.clone())?;
        let (source, mut target) = (stream.clone_htod(&[1u32, 2, 3, 4])?, stream.alloc_zeros::<u32>(4)?);
        copy(&gpu, (&lend(&gpu, &source)?).into(), (&mut lend_mut(&gpu, &mut target)?).into())?;
        let (tail, mut head) = (source.slice(2..), target.slice_mut(..2));
        copy(&gpu, (&lend_view(&gpu, &tail)?).into(), (&mut lend_view_mut(&gpu, &mut head)?).into())?;
        assert_eq!(stream.clone_dtoh(&target)?, [3, 4, 3, 4]);
    }
    assert!(context.is_event_tracking());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_buffers_of_other_streams_and_wrappers_are_refused() -> Result {
    let context = CudaContext::new(0)?;
    let gpu = cudarc_0_19::gpu(context.default_stream())?;
    for stream in [context.new_stream()?, CudaContext::new(0)?.default_stream()] {
        assert!(lend(&gpu, &stream.alloc_zeros::<f32>(1)?).is_err());
    }
    assert!(cudarc_0_19::gpu(context.per_thread_stream()).is_err());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_buffers_are_lent_before_and_during_a_capture() -> Result {
    let stream = CudaContext::new(0)?.new_stream()?;
    let gpu = cudarc_0_19::gpu(stream.clone())?;
    let (mut source, mut target) = (stream.clone_htod(&[1u32, 2])?, stream.alloc_zeros::<u32>(2)?);
    let lent_before = lend(&gpu, &source)?;
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    copy(&gpu, (&lent_before).into(), (&mut lend_mut(&gpu, &mut target)?).into())?;
    drop(lent_before);
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0))?.unwrap();
    assert_eq!(stream.clone_dtoh(&target)?, [0, 0]);
    stream.memcpy_htod(&[3, 4], &mut source)?;
    graph.launch()?;
    assert_eq!(stream.clone_dtoh(&target)?, [3, 4]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_drop_frees_its_buffer_and_keeps_a_deferred_error() -> Result {
    let gpu = Gpu::new(0)?;
    let (context, bytes) = (cudarc_0_19::stream(&gpu).context(), gpu.free_bytes()? / 8);
    // Were the buffers leaked, the card would run out.
    for _ in 0..9 {
        let buffer = gpu.zeros::<u8>(bytes)?;
        context.record_err(sys::CUresult::CUDA_ERROR_INVALID_VALUE.result());
        drop(buffer);
        assert!(matches!(gpu.synchronize(), Err(Error::Driver { code: 1, .. })));
    }
    Ok(())
}
