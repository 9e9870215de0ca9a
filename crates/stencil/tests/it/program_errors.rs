//! Which programs and calls are refused, as which error and in which words.

use std::fmt::Write;
use std::time::{Duration, Instant};

use purlin_stencil::{
    AnyDevice, Boundary, Cpu, DType, Device, Domain, Error, Expr, Field, Gpu, PlanOptions, Program, Result,
};

/// It is given a 2-D program and its one field.
type Mistake = fn(&mut Program, Field);

fn line<T>(text: &mut String, name: &str, outcome: Result<T>) {
    let error = outcome.err().unwrap_or_else(|| panic!("{name} was accepted"));
    let kind = match error {
        Error::InvalidArgument { .. } => "invalid",
        Error::TooLarge { .. } => "too large",
        other => panic!("{name}: {other:?}"),
    };
    writeln!(text, "{name} ({kind}): {error}").unwrap();
}

fn foreign() -> Field {
    Program::new(2).field("foreign")
}

const MISTAKES: &[(&str, Mistake)] = &[
    ("its own next level", |p, u| p.update(u, u.next().at(&[0, 1]))),
    ("a cycle", |p, u| {
        let [a, b, c] = ["a", "b\n", "c"].map(|name| p.field(name));
        [(u, a), (a, b), (b, c), (c, a)].into_iter().for_each(|(field, read)| p.update(field, field + read.next()));
    }),
    ("a read of a dropped program", |p, u| p.update(u, u + foreign())),
    ("a read of a living program", |p, u| p.update(u, Program::new(2).field("v") * u)),
    ("a foreign value", |p, u| p.update(u, foreign())),
    ("an update of a foreign field", |p, u| p.update(foreign(), u)),
    ("receivers of a foreign field", |p, _| _ = p.receivers(foreign())),
    ("a foreign reduction", |p, _| _ = p.sum(foreign())),
    ("two updates", |p, u| (0..2).for_each(|_| p.update(u, u))),
    ("an update of the past", |p, u| p.update(u.before(1), u)),
    ("an update of a coefficient", |p, u| {
        let c = p.coefficient("c");
        p.update(c, u);
    }),
    ("the past of a fixed field", |p, u| _ = p.sum(u.before(1))),
    ("receivers of a fixed field", |p, u| _ = p.receivers(u)),
    ("a reduction of a next level", |p, u| {
        p.update(u, u);
        p.sum(u.next());
    }),
    ("shifted sources", |p, u| {
        let sources = p.sources();
        p.update(u, (u + sources).laplacian(2));
    }),
    ("three offsets", |p, u| p.update(u, u.at(&[0, 0, 1]))),
    ("a third axis", |p, u| p.update(u, u.derivative(2, 2))),
    ("a profile along it", |p, _| _ = p.profile("d", 2)),
    ("an odd order", |p, u| p.update(u, u.laplacian(3))),
    ("a huge order", |p, u| p.update(u, u.laplacian(usize::MAX - 1))),
    ("a shrinking grid", |p, u| p.boundary(u, Boundary::Valid)),
    ("three modes", |p, u| p.boundaries(u, &[Boundary::Wrap; 3])),
    ("a number beyond f32", |p, u| p.update(u, 1e39 * u)),
    ("a far offset", |p, u| p.update(u, u.at(&[isize::MIN, 0]))),
    ("offsets that add up", |p, u| p.update(u, u.at(&[1000, 0]).at(&[1000, 0]))),
    ("a distant past", |p, u| p.update(u, u.before(usize::MAX))),
    ("many fields", |p, _| (0..Program::MAX_GRIDS).for_each(|_| _ = p.field("v"))),
    ("many levels", |p, u| {
        let v = p.field("v");
        p.update(u, u.before(Program::MAX_GRIDS - 1) + v);
    }),
    ("many sets", |p, _| (0..=Program::MAX_POINT_SETS).for_each(|_| _ = p.sources())),
    ("many uniforms", |p, u| {
        let rate = p.parameter("rate");
        p.update(u, (0..=Program::MAX_UNIFORMS).map(|nth| (rate + nth as f64) * u).sum::<Expr>());
    }),
    ("many operations", |p, u| p.update(u, (0..Program::MAX_OPERATIONS).fold(*u, |value, _| value * u))),
    ("many expressions", |p, u| p.update(u, (0..1_000_000).fold(*u, |value, _| -value))),
    ("nested Laplacians", |p, u| p.update(u, (0..200).fold(*u, |value, _| value.laplacian(8)))),
    ("shifts that double", |p, u| {
        let double = |value: Expr, nth: usize| value + value.along(nth % 2, 1 << (nth / 2 % 10));
        p.update(u, (0..60).fold(*u, double));
    }),
];

fn refusals_of_programs(device: &AnyDevice) -> String {
    let mut text = String::new();
    for (name, mistake) in MISTAKES {
        let (mut program, start) = (Program::new(2), Instant::now());
        let u = program.field("u");
        mistake(&mut program, u);
        line(&mut text, name, program.plan(device, [8, 8]));
        // They take milliseconds, and would take hours without their limits.
        assert!(start.elapsed() < Duration::from_secs(5), "{name}");
    }
    for rank in [0, 4] {
        let mut program = Program::new(rank);
        let u = program.field("u");
        program.update(u, u.laplacian(2));
        line(&mut text, "a rank", program.plan(device, vec![8; rank]));
    }
    line(&mut text, "halves", Program::new(1).dtype(DType::F16).plan(device, [8]));
    let domains = [
        [8].into(),
        [8, 0].into(),
        Domain::new(&[8, 8]).batch(0),
        [1, usize::MAX].into(),
        Domain::new(&[1 << 30; 2]).batch(1 << 30),
    ];
    for domain in domains {
        line(&mut text, "a grid", Program::new(2).plan(device, domain));
    }
    text
}

/// After each, the run is as it was.
fn refusals_of_calls(device: &AnyDevice) -> Result<String> {
    let describe = || {
        let mut program = Program::new(1);
        let (u, rate, sources) = (program.field("u"), program.parameter("rate"), program.sources());
        program.update(u, rate * u + sources);
        (u, rate, sources, program.receivers(u), program.sum(rate * u), program)
    };
    let ((u, rate, sources, receivers, sum, program), other) = (describe(), describe());
    let (mut run, mut text) = (program.plan(device, Domain::new(&[3]).batch(2))?, String::new());
    let mut refuse = |name, outcome: Result<()>| line(&mut text, name, outcome);
    run.write(u, &[1.0f32; 6])?;
    run.inject(sources, &[1.0, 2.0], &[5.0f32])?;
    refuse("steps without a parameter", run.advance(1));
    refuse("a sum without it", run.reduce(sum).map(drop));
    run.set(rate, 2.0)?;
    refuse("a parameter beyond f32", run.set(rate, 1e39));
    refuse("a foreign field", run.write(other.0, &[0.0f32; 6]));
    refuse("a foreign parameter", run.set(other.1, 0.0));
    refuse("foreign sources", run.inject(other.2, &[0.0; 2], &[0.0f32]));
    refuse("foreign receivers", run.record(other.3, &[0.0; 2], 1));
    refuse("a foreign reduction", run.reduce(other.4).map(drop));
    refuse("a level that is not kept", run.view(u.before(1)).map(drop));
    refuse("few values", run.write(u, &[0.0f32; 5]));
    refuse("doubles", run.write(u, &[0.0f64; 6]));
    refuse("a long target", run.read(u, &mut [0.0f32; 7]));
    for point in [[0.0, -0.001], [0.0, 2.001], [0.0, f64::NAN], [2.0, 0.0], [0.5, 0.0]] {
        refuse("a source outside", run.inject(sources, &point, &[0.0f32]));
    }
    refuse("a receiver outside", run.record(receivers, &[0.0, f64::INFINITY], 1));
    refuse("half a point", run.record(receivers, &[0.0; 3], 1));
    refuse("an endless record", run.record(receivers, &[0.0; 2], usize::MAX));
    refuse("half a row", run.inject(sources, &[0.0; 4], &[0.0f32; 3]));
    refuse("a series of doubles", run.inject(sources, &[0.0; 2], &[0.0f64]));
    refuse("a range outside", run.reduce_within(sum, 1..4).map(drop));
    run.advance(1)?;
    assert_eq!((run.steps(), run.to_vec::<f32>(u)?), (1, vec![2.0, 2.0, 2.0, 2.0, 2.0, 7.0]));
    Ok(text)
}

fn refusals(device: &impl Device) -> String {
    refusals_of_programs(&device.to_any()) + &refusals_of_calls(&device.to_any()).unwrap()
}

#[test]
fn errors() {
    insta::assert_snapshot!(refusals(&Cpu::new()));
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_refuses_the_same() {
    assert_eq!(refusals(&Gpu::new(0).unwrap()), refusals(&Cpu::new()));
}

#[test]
fn the_cpu_refuses_the_variants_of_a_gpu() {
    let force = |name| Program::new(1).plan_with(&Cpu::new(), [8], &PlanOptions::new().variant(name));
    assert!(matches!(force("fused"), Err(Error::UnsuitableVariant { .. })));
    assert!(matches!(force("fast"), Err(Error::InvalidArgument { argument: "variant", .. })));
}

#[test]
fn an_expression_that_is_shared_or_deep_costs_only_its_operations() -> Result<()> {
    let mut program = Program::new(1);
    let (u, v) = (program.field("u"), program.field("v"));
    program.update(u, (0..100).fold(*u, |value, _| value + value));
    program.update(v, (0..20_000).fold(v + u, |value, nth| value.at(&[1 - nth % 2 * 2])));
    let mut run = program.plan(&Cpu::new(), [1])?;
    run.write(u, &[1.0f32])?;
    run.advance(1)?;
    assert_eq!([run.to_vec::<f32>(u)?, run.to_vec(v)?], [[2f32.powi(100)], [1.0]]);
    Ok(())
}
