//! The workloads and the random cases of stencil programs.

use purlin_core::{Cpu, Device, Gpu, PlanOptions};
use purlin_harness::{Effort, OperandSet, Result, Values};
use purlin_suite::{Bench, Check, Selection, Setup, Workload, parse};

const WORKLOADS: [&str; 9] = [
    "program:name=diffusion,shape=40x50",
    "program:name=diffusion,shape=500,steps=9,boundary=reflect,batch=3",
    "program:name=gray-scott,shape=37x61,steps=7,boundary=wrap",
    "program:name=fdtd,shape=40x50,steps=5,dtype=f64",
    "program:name=fdtd,shape=9x17x20,steps=2",
    "program:name=acoustic,shape=40x50,steps=20,start=rest",
    "program:name=acoustic,shape=12x17x20,steps=3,batch=2,receivers=7,boundary=keep",
    "program:name=acoustic,shape=30x30,receivers=0",
    "program:name=acoustic,shape=1x1,steps=2",
];

fn output_of(workload: &dyn Workload, inputs: &[Values], calls_before: usize) -> Result<Values> {
    let device = Cpu::new().to_any();
    let mut set = OperandSet::many(&device, inputs, workload.output(), 1)?.remove(0);
    let mut plan = workload.plan(&mut Setup::new(&device, PlanOptions::new()), &set)?;
    (0..calls_before).try_for_each(|_| (plan.run)(&mut set))?;
    plan.write_output(&mut set)?;
    set.output.read()
}

#[test]
fn workloads_and_cases_pass_on_the_cpu() {
    let device = Cpu::new().to_any();
    let mut bench = Bench::new(&device, Effort::Quick, Selection::default());
    for name in WORKLOADS {
        let setbacks = bench.run(name);
        assert!(setbacks.is_empty(), "{name}: {setbacks:?}");
    }
    let (family, _) = parse(WORKLOADS[0]).unwrap();
    for tally in (Check { device: device.clone(), seed: 0, cases: 20 }).run(family, &family.variants_on(&device), || ())
    {
        assert!(tally.failure.is_none(), "{tally:?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn workloads_pass_on_a_gpu() {
    // A small grid gets hundreds of operand sets, and a plan for each.
    let device = Gpu::new(0).unwrap().to_any();
    let mut bench = Bench::new(&device, Effort::Quick, Selection::default());
    for name in ["gray-scott,shape=3000x3001,steps=9", "acoustic,shape=150x200x250,steps=3,batch=2"] {
        let setbacks = bench.run(&format!("program:name={name}"));
        assert!(setbacks.is_empty(), "{name}: {setbacks:?}");
    }
}

#[test]
fn the_output_is_of_a_fresh_start_and_a_lost_step_shows_to_both_judges() -> Result<()> {
    for name in ["diffusion", "gray-scott", "fdtd", "acoustic,receivers=0", "acoustic,receivers=0,start=rest"] {
        let workload = |steps: usize| parse(&format!("program:name={name},shape=30x40,steps={steps}"));
        let (_, wanted) = workload(12)?;
        let inputs = wanted.inputs()?;
        let (last, before_last) = wanted.stand_in(&Cpu::new().to_any(), &inputs)?.unwrap();
        let reference = last.reference(&before_last, 1000)?;
        for (output, is_right) in
            [(output_of(&*wanted, &inputs, 2)?, true), (output_of(&*workload(11)?.1, &inputs, 0)?, false)]
        {
            assert_eq!(reference.verify(&output).is_ok(), is_right, "{name}");
            assert_eq!(last.cross_check(&before_last, &output).is_ok(), is_right, "{name}");
        }
    }
    Ok(())
}

#[test]
fn a_large_grid_repeats_its_inputs() -> Result<()> {
    let (_, workload) = parse("program:name=diffusion,shape=700x900,batch=2")?;
    let inputs = workload.inputs()?;
    assert!(inputs[0].len() < workload.output().1);
    workload.reference(&inputs, 1000)?.verify(&output_of(&*workload, &inputs, 0)?).map(drop)
}

/// Subnormals would slow the CPU down.
#[test]
fn long_runs_stay_normal() -> Result<()> {
    for name in [
        "diffusion,shape=32x32",
        "gray-scott,shape=32x32",
        "fdtd,shape=16x16",
        "fdtd,shape=6x6x6",
        "acoustic,shape=16x16",
        "acoustic,shape=8x8x8",
    ] {
        let (_, workload) = parse(&format!("program:name={name},steps=3000"))?;
        let output = output_of(&*workload, &workload.inputs()?, 0)?;
        assert!(output.as_slice::<f32>().iter().all(|&value| value.is_normal() && value.abs() < 1e4), "{name}");
    }
    Ok(())
}

#[test]
fn bad_programs_are_named() {
    let fields = [
        "name=heat,shape=8x8",
        "name=fdtd,shape=8",
        "name=fdtd,shape=8x0",
        "name=fdtd,shape=8x8,batch=0",
        "name=fdtd,shape=8x8,steps=0",
        "name=fdtd,shape=8x8,dtype=f16",
        "name=fdtd,shape=8x8,boundary=valid",
        "name=fdtd,shape=8x8,receivers=3",
        "name=fdtd,shape=999999999x999999999x999999999",
        "name=acoustic,shape=8x8,receivers=999999,batch=2",
        "name=acoustic,shape=8x8,start=hot",
    ];
    let refusal = |fields| format!("{fields}: {}", parse(&format!("program:{fields}")).err().unwrap());
    insta::assert_snapshot!(fields.map(refusal).join("\n"));
}
