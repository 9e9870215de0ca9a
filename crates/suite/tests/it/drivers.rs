//! The benchmark and check drivers, on a family that copies floats and has faulty variants.

use std::fmt;

use purlin_core::internal::{Variant, choose_variant, copy};
use purlin_core::{AnyDevice, Cpu, DType, Gpu, PlanOptions};
use purlin_harness::report::Report;
use purlin_harness::*;
use purlin_suite::peers::{Entrant, Peer};
use purlin_suite::{Bench, Case, Check, Family, Planned, Selection, Setback, Setup, Workload};

static COPIES: Family = Family {
    name: "copies",
    kinds: &[],
    parse: |_, _| Err(Error::foreign("copies have no names")),
    variants: || vec!["right", "short", "rare", "never"],
    random_case: |rng| Box::new(Copying { len: rng.usize(1..100), fault: Fault::None }),
};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// The last element is not written.
    Short,
    /// Nothing is written after the first call.
    Tires,
}

struct Copying {
    len: usize,
    fault: Fault,
}

fn copy_first(device: &AnyDevice, set: &mut OperandSet, len: usize) -> purlin_core::Result<()> {
    copy(device, set.inputs[0].view().slice(0, len)?, set.output.view_mut().slice(0, len)?)
}

impl Workload for Copying {
    fn cost(&self) -> Cost {
        Cost::bytes(8 * self.len)
    }

    fn inputs(&self) -> Result<Vec<Values>> {
        Ok(vec![Values::random(DType::F32, self.len, 1.0..2.0, 1)?])
    }

    fn output(&self) -> (DType, usize) {
        (DType::F32, self.len)
    }

    fn plan(&self, setup: &mut Setup, _: &OperandSet) -> Result<Planned> {
        let device = setup.pack(|device| Ok(device.clone()))?;
        let fault = self.fault;
        let mut len = self.len - usize::from(fault == Fault::Short);
        Ok(Planned::new("plain", move |set| {
            copy_first(&device, set, len)?;
            len = if fault == Fault::Tires { 1 } else { len };
            Ok(())
        }))
    }

    fn reference(&self, inputs: &[Values], samples: usize) -> Result<Reference> {
        // The sample leaves out the last element, which must be found unwritten all the same.
        let indices: Vec<usize> = (0..samples.min(self.len - 1)).collect();
        Ok(Reference::at(&[self.len], &indices, |index| Expected::exactly(inputs[0].get(index))))
    }

    fn cross_check(&self, inputs: &[Values], output: &Values) -> Result<()> {
        compare_bits(output, &[self.len], &inputs[0])
    }

    fn peers(&self, device: &AnyDevice, _: &[Values], _: &[OperandSet]) -> Vec<Entrant> {
        let absent: Result<Rival> = Err(Error::foreign("it is not installed"));
        vec![Entrant::new("absent", absent), Entrant::new("rival", Ok(Rival(device.clone(), self.len))).less_precise()]
    }
}

/// Its first algorithm fails, its second is fast and wrong, and its third is right.
struct Rival(AnyDevice, usize);

impl Peer for Rival {
    fn algorithms(&self) -> usize {
        3
    }

    fn run(&mut self, algorithm: usize, _: usize, set: &mut OperandSet) -> Result<()> {
        Ok(copy_first(&self.0, set, [usize::MAX, 1, self.1][algorithm])?)
    }
}

fn bench(device: AnyDevice, effort: Effort, workloads: &[(usize, Fault)]) -> (Report, Vec<Setback>) {
    let mut bench = Bench::new(&device, effort, Selection::default());
    let run = |&(len, fault)| bench.run_workload("copy", &COPIES, &Copying { len, fault });
    let setbacks = workloads.iter().flat_map(run).collect();
    (bench.report(), setbacks)
}

fn only_right_results_are_timed(device: AnyDevice) -> Report {
    let (report, setbacks) =
        bench(device, Effort::Quick, &[(1 << 20, Fault::Short), (1 << 55, Fault::None), (1 << 20, Fault::None)]);
    use Setback::Failed;
    assert!(
        matches!(setbacks[..], [Failed(Error::Wrong { .. }), Failed(Error::Core(purlin_core::Error::TooLarge { .. }))]),
        "{setbacks:?}"
    );
    let [wrong, huge, right] = &report.results[..] else { panic!("{report}") };
    assert_eq!([wrong, huge].map(|result| (result.ok, result.time_us)), [(false, None); 2]);
    assert!(right.ok && right.rel_error == Some(0.0));
    for time_us in
        [right.time_us, right.hot_us, right.eager_us, right.copy_us, right.roofline_us, right.peers[1].time_us]
    {
        assert!(time_us > Some(0.5), "{right:?}");
    }
    assert_eq!(right.peers[0].reason.as_deref(), Some("it is not installed"));
    assert_eq!((right.peers[1].rel_error, right.peers[1].like_for_like), (Some(0.0), false));
    report
}

#[test]
fn the_cpu_times_only_right_results() {
    let mut report = only_right_results_are_timed(AnyDevice::Cpu(Cpu::new()));
    report.results.remove(1);
    let varying = r#""(\w+_us|noise|samples|arithmetic|issue|data|\w+_per_second|\w+_flops|threads)": \d[\d.e+-]*"#;
    let filters = vec![
        (varying, r#""$1": "[measured]""#),
        (r#""name": ".*",(\s+"threads")"#, r#""name": "[model]",$1"#),
        (r#""settled": \w+"#, r#""settled": "[measured]""#),
        (r#""isa": ".*""#, r#""isa": "[level]""#),
    ];
    insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(report.to_json()) });
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_times_only_right_results() -> Result<()> {
    assert_eq!(only_right_results_are_timed(AnyDevice::Gpu(Gpu::new(0)?)).device.kind, "cuda");
    Ok(())
}

#[test]
fn a_kernel_that_goes_wrong_while_it_is_timed_gets_no_time() {
    let (report, _) = bench(AnyDevice::Cpu(Cpu::new()), Effort::Full, &[(1000, Fault::Tires)]);
    assert!(
        report.results[0].error.as_ref().is_some_and(|error| error.starts_with("after the timed calls")),
        "{report}"
    );
}

struct Row(&'static str);

impl Variant for Row {
    fn name(&self) -> &str {
        self.0
    }
}

impl fmt::Display for Copying {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a copy of {}", self.len)
    }
}

impl Case for Copying {
    fn run(&self, device: &AnyDevice, options: &PlanOptions) -> Result<()> {
        let table: Vec<Row> = (COPIES.variants)().into_iter().map(Row).collect();
        let len = choose_variant(&table, options, |row| match row.0 {
            "never" => Err("it needs the moon".into()),
            "rare" if self.len != 64 => Err("it needs 64".into()),
            name => Ok((0.0, self.len - usize::from(name == "short" && self.len.is_multiple_of(7)))),
        })?;
        let mut set = OperandSet::many(device, &self.inputs()?, self.output(), 1)?.remove(0);
        copy_first(device, &mut set, len)?;
        self.cross_check(&self.inputs()?, &set.output.read()?)
    }
}

#[test]
fn a_check_reaches_rare_variants_and_its_failures_repeat() {
    let check = |seed, cases, variants: &[&'static str]| {
        Check { device: AnyDevice::Cpu(Cpu::new()), seed, cases }.run(&COPIES, variants, || ())
    };
    let [right, short, rare, never] = &check(5, 40, &(COPIES.variants)())[..] else { panic!("one tally a variant") };
    assert_eq!((right.passed, right.failure.is_none()), (40, true));
    assert!(rare.passed >= 1 && rare.failure.is_none());
    assert!(never.failure.as_ref().is_some_and(|(_, error)| error.to_string().contains("it needs the moon")));
    let seed = 5 + short.passed;
    let (command, _) = short.failure.as_ref().unwrap();
    assert!(command.starts_with(&format!("purlin check copies --seed {seed} --cases 1 --variant short --device cpu")));
    assert_eq!(check(seed, 1, &["short"])[0].failure, short.failure);
}
