//! What the planner decides for programs, and the PTX that it writes.

use std::fmt::Write;

use purlin_core::internal::cards;
use purlin_stencil::internal::{ProgramSchedule, program_variant_names};
use purlin_stencil::{Boundary, DType, Domain, PlanOptions, Program};

fn gray_scott(rank: usize, boundary: Boundary, [u, v, feed]: [&str; 3]) -> Program {
    let mut program = Program::new(rank);
    let (u, v, feed) = (program.field(u), program.field(v), program.parameter(feed));
    let reaction = u * v * v;
    program.update(u, u + 0.16 * u.laplacian(2) - reaction + feed * (1.0 - u));
    program.update(v, v + 0.08 * v.laplacian(2) + reaction - (feed + 0.06) * v);
    [u, v].into_iter().for_each(|field| program.boundary(field, boundary));
    program.norm(v);
    program
}

fn wave(rank: usize, order: usize) -> Program {
    let mut program = Program::new(rank);
    let (u, c, sources) = (program.field("u"), program.coefficient("c"), program.sources());
    program.update(u, 2.0 * u - u.before(1) + c * u.laplacian(order) + sources);
    program.receivers(u);
    program
}

#[test]
fn plans() {
    let reaction = |rank, boundary| gray_scott(rank, boundary, ["u", "v", "feed"]);
    let problems: [(_, _, &[usize]); _] = [
        ("gray-scott", reaction(1, Boundary::Constant), &[1 << 24]),
        ("gray-scott", reaction(2, Boundary::Constant), &[8192, 8192]),
        ("gray-scott, f64", reaction(2, Boundary::Constant).dtype(DType::F64), &[8192, 8192]),
        ("gray-scott, reflect", reaction(2, Boundary::Reflect), &[8192, 8192]),
        ("gray-scott, wrap", reaction(2, Boundary::Wrap), &[224, 224]),
        ("gray-scott, wrap", reaction(2, Boundary::Wrap), &[1, 1]),
        ("gray-scott, wrap", reaction(3, Boundary::Wrap), &[256, 256, 256]),
        ("wave of order 8", wave(2, 8), &[8192, 8192]),
        ("wave of order 8", wave(3, 8), &[512, 512, 512]),
        ("wave of order 64", wave(3, 64), &[512, 512, 512]),
    ];
    let mut text = String::new();
    for (name, program, shape) in problems {
        writeln!(text, "{name}, {shape:?}").unwrap();
        for card in cards() {
            let schedule = ProgramSchedule::of(&program, &Domain::new(shape), &card, &PlanOptions::new()).unwrap();
            writeln!(text, "  {:16}  {schedule}", card.name).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}

fn ptx(program: &Program, variant: &str) -> Vec<String> {
    let options = PlanOptions::new().variant(variant);
    let schedule = ProgramSchedule::of(program, &Domain::new(&[100, 100]), &cards()[0], &options).unwrap();
    schedule.ptx().into_iter().map(String::from).collect()
}

#[test]
fn a_single_step() {
    insta::assert_snapshot!(ptx(&wave(2, 2), "single")[0]);
}

#[test]
fn names_never_reach_the_ptx() {
    for variant in program_variant_names() {
        let [plain, hostile] = [["u", "v", "feed"], ["%r1", "a;\n\ttrap;\n} //", "\0"]]
            .map(|names| ptx(&gray_scott(2, Boundary::Wrap, names), variant));
        assert!(plain.len() > 1 && plain == hostile, "{variant}");
    }
}
