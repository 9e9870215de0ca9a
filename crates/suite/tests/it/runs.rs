//! What the families promise of every run, apart from its result.

use purlin_core::{AnyDevice, Cpu, Device, Gpu, PlanOptions};
use purlin_harness::{Effort, OperandSet, Result};
use purlin_suite::{Bench, Selection, Setup, parse};

const WORKLOADS: [&str; 11] = [
    "dense:m=200,n=136,k=2100,bias=yes,activation=gelu,residual=before",
    "dense:m=3,n=70,k=333,dtype=bf16",
    "dense:m=90,n=70,k=333,packed=no,transpose=both,batch=2",
    "conv:shape=2x3x30x30,out=16,filter=3,pad=1",
    "conv:shape=2x48x14x14,out=64,filter=3,pad=1,dtype=f16,residual=after",
    "conv:shape=2x16x14x14,out=16,filter=5,pad=2,groups=16",
    "conv-layout:shape=2x16x14x14,to=nhwc",
    "stencil:shape=100x90,taps=star,radius=2,steps=5",
    "stencil:shape=20x30x40,taps=box,radius=1",
    "lssc-encode:shape=2x8x14x14",
    "lssc-decode:shape=2x8x14x14",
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
