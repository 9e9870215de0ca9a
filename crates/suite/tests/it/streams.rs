//! Plans of all families on other streams than that of their weights, and in graphs.

use cudarc::driver::sys;
use purlin_conv::{Conv2d, Padding};
use purlin_core::internal::pause;
use purlin_core::{Buffer, Cpu, Device, Gpu, Result, View, cudarc_0_19};
use purlin_dense::{Activation, Dense, Operands, Product, Weights};
use purlin_stencil::Stencil;

/// Long enough that work on another stream would overtake it.
const HELD_CYCLES: u32 = 20_000_000;

fn filled(gpu: &Gpu, value: f32, len: usize) -> Result<Buffer<f32>> {
    gpu.upload(&vec![value; len])
}

#[test]
#[ignore = "needs a GPU"]
fn a_refill_waits_for_runs_on_other_streams_and_they_for_it() -> Result<()> {
    let home = Gpu::new(0)?;
    let (guest, [ones, twos, threes]) =
        (home.new_stream()?, [1.0, 2.0, 3.0].map(|value| filled(&home, value, 64 * 64)));
    let (x, mut y) = (filled(&guest, 1.0, 64)?, guest.zeros::<f32>(64)?);
    let packed = Dense::new(64, 64).pack(&home, Weights::new(&ones?))?;
    let mut plan = packed.plan(1)?;
    assert!(plan.run(&x, &mut y).is_err(), "the operands are another stream's");
    plan.move_to(&guest)?;

    let (twos, threes) = (twos?, threes?);
    pause(&guest, HELD_CYCLES)?;
    plan.run(&x, &mut y)?;
    packed.refill(Weights::new(&twos))?;
    assert_eq!(y.to_vec()?, [64.0; 64]);

    pause(&home, HELD_CYCLES)?;
    packed.refill(Weights::new(&threes))?;
    plan.run(&x, &mut y)?;
    assert_eq!(y.to_vec()?, [192.0; 64]);

    // The weights' memory goes to the next allocation of their stream.
    pause(&guest, HELD_CYCLES)?;
    plan.run(&x, &mut y)?;
    drop((plan, packed));
    let _reused = [(); 4].map(|()| home.zeros::<f32>(64 * 64));
    assert_eq!(y.to_vec()?, [192.0; 64]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_chain_of_layers_is_captured_on_a_foreign_stream() -> anyhow::Result<()> {
    let home = Gpu::new(0)?;
    let foreign = cudarc_0_19::stream(&home).context().new_stream()?;
    // SAFETY: the stream is of that context, and is dropped after all that follows.
    let gpu = unsafe { home.with_raw_stream(foreign.cu_stream().cast()) }?;
    let (filters, weights) = (filled(&home, 0.25, 16 * 16)?, filled(&home, 0.5, 64 * 64)?);
    let conv = Conv2d::new([16, 16, 1, 1])
        .padding(Padding::Same)
        .activation(Activation::Relu)
        .pack(&home, Weights::new(&filters))?;
    let (mut conv, mut dense) =
        (conv.plan([1, 16, 8, 8])?, Dense::new(64, 64).pack(&home, Weights::new(&weights))?.plan(16)?);
    let mut blur = Stencil::heat(0.1, &[1.0; 2])?.pack(&home)?.plan(purlin_stencil::Sweep::new(&[16, 64]).steps(3))?;
    let mut gram = Product::new(16, 16, 64).transpose_b(true).plan(&home)?;
    conv.move_to(&gpu)?;
    dense.move_to(&gpu)?;
    blur.move_to(&gpu)?;
    gram.move_to(&gpu)?;

    let [x, a, b] = [(); 3].map(|()| gpu.zeros::<f32>(1024));
    let (mut x, mut a, mut b, mut y) = (x?, a?, b?, gpu.zeros::<f32>(256)?);
    foreign.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    conv.run(&x, &mut a)?;
    dense.run(&a, &mut b)?;
    blur.run(&b, &mut a)?;
    gram.run(&a, &a, &mut y)?;
    assert!(dense.tune(&a, &mut b).unwrap_err().to_string().contains("capture"));
    let graph = foreign.end_capture(sys::CUgraphInstantiate_flags(0))?.expect("the capture holds four layers");
    for value in [1.0f32, -1.0, 0.5] {
        x.write(&[value; 1024])?;
        graph.launch()?;
        assert_eq!(y.to_vec()?, [64.0 * (128.0 * value.max(0.0)).powi(2); 256]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_captured_refill_reaches_every_plan_that_is_not_refused() -> anyhow::Result<()> {
    let gpu = Gpu::new(0)?.new_stream()?;
    let (mut w, x, mut y) = (filled(&gpu, 1.0, 16 * 16)?, filled(&gpu, 1.0, 16 * 64)?, gpu.zeros::<f32>(16 * 64)?);
    let (packed, shape) = (Conv2d::new([16, 16, 1, 1]).pack(&gpu, Weights::new(&w))?, [1, 16, 8, 8]);
    let early = packed.plan(shape)?;

    let stream = cudarc_0_19::stream(&gpu);
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    packed.refill(Weights::new(&w))?;
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0))?.expect("the capture holds the refill");
    let late = packed.plan(shape)?;
    assert!(packed.plan_input_gradient(shape).unwrap_err().to_string().contains("after the capture of a refill"));

    w.write(&[2.0; 16 * 16])?;
    graph.launch()?;
    for mut plan in [early, late] {
        y.write(&[0.0; 16 * 64])?;
        plan.run(&x, &mut y)?;
        assert_eq!(y.to_vec()?, [32.0; 16 * 64]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_plan_tells_which_variant_its_operands_get() -> Result<()> {
    let gpu = Gpu::new(0)?;
    let (x, w, mut y) = (filled(&gpu, 1.0, 513 * 512)?, filled(&gpu, 1.0, 512 * 512)?, gpu.zeros::<f32>(512 * 512)?);
    let options = purlin_core::PlanOptions::new().variant("mma-128x64");
    let plan = Dense::new(512, 512).pack(&gpu, Weights::new(&w))?.plan_with(512, &options)?;
    for (offset, is_chosen) in [(0, true), (1, false)] {
        let variant = plan.variant_for(Operands::new(View::from(&x).slice(offset, 512 * 512)?, &mut y))?;
        assert_eq!(variant == plan.variant(), is_chosen, "{variant}");
    }
    let mut on_cpu = Product::new(2, 2, 2).plan(&Cpu::new())?;
    assert!(on_cpu.move_to(&gpu).unwrap_err().to_string().contains("on the CPU"));
    Ok(())
}
