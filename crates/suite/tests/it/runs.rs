//! What the families promise of every run, apart from its result.

use purlin_core::{AnyDevice, Cpu, Device, Gpu, PlanOptions};
use purlin_harness::{Draw, Effort, OperandSet, Result, Values};
use purlin_suite::{Bench, Selection, Setup, Workload, parse};

const WORKLOADS: [&str; 16] = [
    "dense:m=200,n=136,k=2100,bias=yes,activation=gelu,residual=before",
    "dense:m=3,n=70,k=333,dtype=bf16",
    "dense:m=90,n=70,k=333,packed=no,transpose=both,batch=2",
    "conv:shape=2x3x30x30,out=16,filter=3,pad=1",
    "conv:shape=2x48x14x14,out=64,filter=3,pad=1,dtype=f16,residual=after",
    "conv:shape=2x16x14x14,out=16,filter=5,pad=2,groups=16",
    "conv:shape=2x16x50,out=8,filter=4,stride=2,pad=1,transposed=yes,bias=yes",
    "conv:shape=1x8x6x7x8,out=16,filter=3,stride=1x2x2,pad=1,pass=input",
    "conv:shape=2x16x14x14,out=24,filter=3,pad=1,pass=weights,layout=nhwc",
    "conv-layout:shape=2x16x14x14,to=nhwc",
    "stencil:shape=100x90,taps=star,radius=2,steps=5",
    "stencil:shape=20x30x40,taps=box,radius=1",
    "lssc-encode:shape=2x8x14x14",
    "lssc-decode:shape=2x8x14x14",
    "lssc-encode:shape=2x8x14x14,dtype=f32,signs=yes,full-range=yes,layout=nhwc",
    "lssc-decode:shape=2x8x14x14,dtype=f32,signs=yes,full-range=yes,layout=nhwc",
];

fn runs_allocate_nothing(device: AnyDevice) -> Result<()> {
    for name in WORKLOADS {
        let (_, workload) = parse(name)?;
        let mut set = OperandSet::many(&device, &workload.inputs()?, workload.output(), 1)?.remove(0);
        let new_plan = || workload.plan(&mut Setup::new(&device, PlanOptions::new()), &set);
        let (mut other, mut plan) = (new_plan()?, new_plan()?);
        // A process looks each of the driver's functions up once.
        (other.run)(&mut set)?;
        let allocations = allocation_counter::measure(|| (plan.run)(&mut set).unwrap());
        assert_eq!(allocations.count_total, 0, "{name}");
        device.synchronize()?;
    }
    Ok(())
}

#[test]
fn runs_on_one_thread_allocate_nothing() -> Result<()> {
    runs_allocate_nothing(Cpu::new().with_threads(1)?.to_any())
}

#[test]
#[ignore = "needs a GPU"]
fn runs_on_a_gpu_allocate_nothing() -> Result<()> {
    runs_allocate_nothing(Gpu::new(0)?.to_any())
}

#[test]
#[ignore = "needs a GPU"]
fn all_groups_share_their_launches() -> Result<()> {
    let mut bench = Bench::new(&Gpu::new(0)?.to_any(), Effort::Quick, Selection::default());
    for channels in [500, 2000, 8000] {
        assert!(bench.run(&format!("conv:shape=1x{channels}x8x8,out={channels},filter=3,groups=500")).is_empty());
    }
    for outcome in bench.report().results {
        // At most a copy of the input, the product, and the sum of its slices.
        let launches: usize = outcome.kernels.iter().map(|kernel| kernel.launches).sum();
        assert!((1..=3).contains(&launches), "{}: {launches}", outcome.workload);
    }
    Ok(())
}

#[test]
fn variants_without_tensor_cores_get_the_ceiling_of_the_fma_units() -> Result<()> {
    let dense = ("dense:m=8,n=8,k=8", ["dot-1x1", "stream-1x4", "fma-64x64"], ["direct-16x16", "wgmma-128x64"]);
    let conv =
        ("conv:shape=1x3x8x8,out=8,filter=3", ["direct-3x3", "depthwise-rows", "dot-1x1"], ["direct-16x16", "patch"]);
    for (name, on_fma_units, on_tensor_cores) in [dense, conv] {
        let (_, workload) = parse(name)?;
        assert!(on_fma_units.iter().all(|variant| workload.variant_cost(variant) != workload.cost()));
        assert!(on_tensor_cores.iter().all(|variant| workload.variant_cost(variant) == workload.cost()));
    }
    Ok(())
}

#[test]
fn a_gradient_over_many_pixels_that_lacks_one_is_refused() -> Result<()> {
    let (device, (_, workload)) = (Cpu::new().to_any(), parse("conv:shape=1x3x300x300,out=2,filter=3,pass=weights")?);
    let mut inputs = workload.inputs()?;
    let reference = workload.reference(&inputs, 1000)?;
    for is_whole in [true, false] {
        let mut set = OperandSet::many(&device, &inputs, workload.output(), 1)?.remove(0);
        (workload.plan(&mut Setup::new(&device, PlanOptions::new()), &set)?.run)(&mut set)?;
        assert_eq!(reference.verify(&set.output.read()?).is_ok(), is_whole);
        inputs[1].set(0, 0.0);
    }
    Ok(())
}

#[test]
fn candle_judges_every_pass_and_is_timed_on_those_that_it_has() -> Result<()> {
    for (layer, pass) in ["shape=2x48x1100", "shape=2x24x36x41,layout=nhwc", "shape=2x8x12x17x14,dilation=1x2x1"]
        .into_iter()
        .flat_map(|layer| ["", ",transposed=yes", ",pass=input", ",pass=weights"].map(|pass| (layer, pass)))
    {
        let name = format!("conv:{layer},out=64,filter=3,stride=2,pad=1,groups=2{pass}");
        let mut bench = Bench::new(&Cpu::new().to_any(), Effort::Quick, Selection::default());
        assert!(bench.run(&name).is_empty(), "{name}");
        assert_eq!(bench.report().results[0].peers[0].time_us.is_some(), pass != ",pass=weights", "{name}");
        let (_, workload) = parse(&name)?;
        let zeros = Values::zeros(workload.output().0, workload.output().1)?;
        assert!(workload.cross_check(&workload.inputs()?, &zeros).is_err(), "{name}");
    }
    Ok(())
}

#[test]
fn many_steps_are_checked_by_their_last_and_a_lost_step_shows() -> Result<()> {
    let device = Cpu::new().to_any();
    for update in ["", ",update=wave"] {
        let workload = |steps: usize| parse(&format!("stencil:shape=200x200,taps=star,radius=1,steps={steps}{update}"));
        let (_, wanted) = workload(1000)?;
        let mut inputs = wanted.inputs()?;
        // Positive weights make a wave grow, so its velocities are turned.
        if let Some(field) = inputs.get_mut(2) {
            field.as_mut_slice::<f32>().iter_mut().for_each(|factor| *factor *= -0.01);
        }
        let output = |workload: &dyn Workload| {
            let mut set = OperandSet::many(&device, &inputs, workload.output(), 1)?.remove(0);
            (workload.plan(&mut Setup::new(&device, PlanOptions::new()), &set)?.run)(&mut set)?;
            set.output.read()
        };
        let (last, before_last) = wanted.stand_in(&device, &inputs)?.unwrap();
        let reference = last.reference(&before_last, 1000)?;
        reference.verify(&output(&*wanted)?)?;
        assert!(reference.verify(&output(&*workload(999)?.1)?).is_err());
    }
    Ok(())
}

#[test]
fn a_report_says_how_each_input_was_drawn_and_leaves_out_a_slow_peer() {
    let mut bench = Bench::new(&Cpu::new().to_any(), Effort::Quick, Selection::default());
    for name in
        ["dense-layer:shape=2x3x4,out=2x2", "lssc-decode:shape=8x8", "conv:shape=1x1x300x300,out=1,filter=81,pad=40"]
    {
        assert!(bench.run(name).is_empty());
    }
    let results = bench.report().results;
    assert_eq!(results[0].inputs, [Some(Draw::uniform(0.0..1.0, 1)), Some(Draw::uniform(-0.5..0.5, 2))]);
    assert_eq!(results[1].inputs, [Some(Draw::uniform(-1.0..1.0, 1))]);
    assert!(results[2].ok && results[2].peers[0].reason.as_ref().is_some_and(|reason| reason.contains("seconds")));
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_run_gives_the_sustained_time_of_ours_and_of_each_peer() {
    let mut bench = Bench::new(&Gpu::new(0).unwrap().to_any(), Effort::Full, Selection::default());
    assert!(bench.run("dense:m=256,n=256,k=256").is_empty());
    let row = bench.report().results.remove(0);
    assert_eq!(row.sustained_us.is_some(), row.nvml.is_some(), "{row:?}");
    let mut timed_peers = row.peers.iter().filter(|peer| peer.time_us.is_some());
    assert!(timed_peers.all(|peer| peer.sustained_us.is_some() == row.nvml.is_some()), "{row:?}");
}
