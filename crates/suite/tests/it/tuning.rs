//! Tunings that are saved and loaded, in all families.

use purlin_conv::Conv2d;
use purlin_core::internal::cards;
use purlin_core::{Cpu, Device, Gpu, PlanOptions, Result, Tuning};
use purlin_dense::{Dense, Weights};
use purlin_stencil::{Stencil, Sweep};

fn descriptions() -> Result<(Dense, Conv2d, Stencil, Sweep)> {
    Ok((
        Dense::new(256, 256),
        Conv2d::new([16, 16, 3, 3]),
        Stencil::heat(0.1, &[1.0; 2])?,
        Sweep::new(&[256, 256]).steps(8),
    ))
}

#[test]
fn the_frozen_file_opens_whole_and_decides_the_plans() -> Result<()> {
    let path = purlin_harness::fixtures_dir().join("tuning/v1.txt");
    let text = std::fs::read_to_string(&path).unwrap();
    let tuning: Tuning = text.parse()?;
    assert_eq!((tuning.len(), tuning.to_string()), (3, text.replace("\r\n", "\n")));

    let ((dense, conv, heat, sweep), [h100, ..], options) =
        (descriptions()?, cards(), PlanOptions::new().tuning(&tuning));
    let (conv, heat) = (
        purlin_conv::internal::Problem::new(&conv, [1, 16, 8, 8])?,
        purlin_stencil::internal::Problem::new(&heat, &sweep)?,
    );
    assert_eq!(purlin_dense::internal::layer_schedule(&dense, 256, &h100, &options)?.to_string(), "fma-64x64");
    assert_eq!(purlin_conv::internal::schedule(&conv, &h100, &options)?.to_string(), "general");
    assert_eq!(purlin_stencil::internal::schedule(&heat, &h100, &options)?.to_string(), "fused-tiled,steps=2");

    let refusal = |path| Tuning::load(path, &Cpu::new()).unwrap_err().to_string();
    assert_eq!(refusal(path.clone()), "the tuning is for H100 with 132 SMs as sm_90a, but must be for the CPU");
    assert!(refusal(path.with_extension("missing")).contains("v1.missing"));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn what_was_tuned_is_planned_again_from_its_text() -> Result<()> {
    let (gpu, (dense, conv, heat, sweep)) = (Gpu::new(0)?, descriptions()?);
    let (ones, mut y, mut small) =
        (gpu.upload(&[1.0f32; 1 << 16])?, gpu.zeros::<f32>(1 << 16)?, gpu.zeros::<f32>(16 * 36)?);
    let (filters, image) = (gpu.upload(&[1.0f32; 16 * 16 * 9])?, gpu.upload(&[1.0f32; 1024])?);
    let packed = (dense.pack(&gpu, Weights::new(&ones))?, conv.pack(&gpu, Weights::new(&filters))?, heat.pack(&gpu)?);
    let plans = |tuning: &Tuning| -> Result<_> {
        let options = PlanOptions::new().tuning(tuning);
        Ok((
            packed.0.plan_with(256, &options)?,
            packed.1.plan_with([1, 16, 8, 8], &options)?,
            packed.2.plan_with(sweep.clone(), &options)?,
        ))
    };
    let tuning = Tuning::new(&gpu);
    let mut tuned = plans(&tuning)?;
    tuned.0.tune(&ones, &mut y)?;
    tuned.1.tune(&image, &mut small)?;
    tuned.2.tune(&ones, &mut y)?;
    assert_eq!(tuning.len(), 3);

    let path = std::env::temp_dir().join(format!("purlin-{}.tuning", std::process::id()));
    let loaded = tuning.save(&path).and_then(|()| Tuning::load(&path, &gpu));
    std::fs::remove_file(path).unwrap();
    let mut again = plans(&loaded?)?;
    assert_eq!(
        [again.0.variant(), again.1.variant(), again.2.variant()],
        [tuned.0.variant(), tuned.1.variant(), tuned.2.variant()]
    );
    again.0.run(&ones, &mut y)?;
    again.1.run(&image, &mut small)?;
    assert!(y.to_vec()?.iter().all(|&sum| sum == 256.0) && small.to_vec()?.iter().all(|&sum| sum == 144.0));
    again.2.run(&ones, &mut y)?;
    assert!(y.to_vec()?.iter().all(|&cell| cell == 1.0));
    Ok(())
}
