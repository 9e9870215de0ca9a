//! What is refused, and in which words.

use purlin_core::internal::cards;
use purlin_stencil::internal::{Problem, schedule};
use purlin_stencil::{Boundary, Cpu, DType, Operands, PlanOptions, Result, Stencil, Sweep};

fn refusal<T>(outcome: Result<T>) -> String {
    outcome.err().expect("it was accepted").to_string()
}

#[test]
fn errors() {
    let (cpu, slope) = (Cpu::new(), || Stencil::slope(2).unwrap().boundary(Boundary::Keep));
    let plan = |stencil: Stencil, sweep: Sweep| stencil.pack(&cpu)?.plan(sweep);
    let plan_with = |sweep: Sweep, options| slope().pack(&cpu)?.plan_with(sweep, &options);
    let force = |name, stencil: Stencil, shape: &[usize]| {
        schedule(&Problem::new(&stencil, &shape.into())?, &cards()[0], &PlanOptions::new().variant(name))
    };
    let (x, mut y) = ([0.0f32; 6], [0.0f32; 6]);
    let refusals = [
        refusal(Stencil::from_array(&[3, 2], &[1.0; 6])),
        refusal(Stencil::from_array(&[0], &[1.0; 0])),
        refusal(Stencil::from_array(&[], &[1.0])),
        refusal(Stencil::from_array(&[3, 3], &[1.0; 8])),
        refusal(Stencil::from_array(&[usize::MAX, 3], &[1.0])),
        refusal(Stencil::from_array(&[257, 257], &Vec::from_iter((1..=257 * 257).map(f64::from)))),
        refusal(Stencil::from_offsets(&[([0; 4], 1.0)])),
        refusal(Stencil::from_offsets(&[([isize::MIN], 1.0)])),
        refusal(Stencil::slope(1025)),
        refusal(Stencil::laplacian(3, &[1.0])),
        refusal(Stencil::laplacian(usize::MAX - 1, &[1.0])),
        refusal(Stencil::laplacian(2, &[])),
        refusal(Stencil::laplacian(2, &[1.0, -1.0])),
        refusal(Stencil::heat(f64::NAN, &[1.0])),
        refusal("periodic".parse::<Boundary>()),
        refusal(Stencil::laplacian(2, &[1e-30]).unwrap().pack(&cpu)),
        refusal(slope().fill(1e300).pack(&cpu)),
        refusal(slope().dtype(DType::F16).pack(&cpu)),
        refusal(slope().boundaries(&[Boundary::Wrap; 3]).pack(&cpu)),
        refusal(plan(slope(), [4, 4, 4].into())),
        refusal(plan(slope(), Sweep::new(&[1 << 30, 1 << 30]).batch(1 << 30))),
        refusal(plan(slope().boundary(Boundary::Valid), [9, 4].into())),
        refusal(plan(slope().boundary(Boundary::Valid), Sweep::new(&[9, 9]).steps(2))),
        refusal(plan(slope(), [2, 4].into()).unwrap().run(&x, &mut y)),
        refusal(plan(slope(), Sweep::new(&[2, 3]).steps(2)).unwrap().run(&x, &mut y[..5])),
        refusal(plan(slope(), [2, 3].into()).unwrap().run(&[0.0f64; 6], &mut y)),
        refusal(plan_with(Sweep::new(&[2, 3]).steps(2), PlanOptions::new().caller_scratch()).unwrap().run(&x, &mut y)),
        refusal(plan_with([2, 3].into(), PlanOptions::new().variant("general"))),
        refusal(plan(slope(), Sweep::new(&[9, 9]).within(&[0..9, 4..10]))),
        refusal(plan(slope(), Sweep::new(&[9, 9]).within(&[0..9, 0..9, 0..9]))),
        refusal(plan(slope(), Sweep::new(&[9, 9]).within(&[0..9, 0..4]).steps(2))),
        refusal(plan(slope(), [2, 3].into()).unwrap().run_with(Operands::new(&x, &mut y).scale(&x[..5]))),
        refusal(plan(slope(), [2, 3].into()).unwrap().run_with(Operands::new(&x, &mut y).plus(1.0, &[0.0f64; 6]))),
        refusal(plan(slope(), [2, 3].into()).unwrap().run_with(Operands::new(&x, &mut y).plus_input(1e300))),
        refusal(force("fused-2d", slope(), &[9, 9])),
        refusal(force("generated", Stencil::heat(0.1, &[1.0; 3]).unwrap().boundary(Boundary::Mirror), &[1, 9, 9])),
        refusal(force("tiled", Stencil::slope(200).unwrap(), &[999, 999])),
        refusal(force("fastest", slope(), &[9, 9])),
        refusal(force("tuned-2d", Stencil::slope(9).unwrap(), &[19, 19])),
        refusal(force("tuned-2d", Stencil::from_offsets(&[([4, 4], 1.0)]).unwrap(), &[9, 9])),
        refusal(force("tuned-2d", Stencil::heat(0.1, &[1.0]).unwrap(), &[9])),
        refusal(force("axis-by-axis", slope(), &[9, 9])),
        refusal(force("general", Stencil::uniform(&[300, 300]).unwrap(), &[9, 9])),
        refusal(Stencil::separable::<f32>(&[])),
        refusal(Stencil::separable(&[&[1.0; 3], &[1.0; 2]])),
        refusal(Stencil::separable(&[&[f64::INFINITY; 301], &[1.0; 301]])),
        refusal(Stencil::separable(&[&[1e30; 301], &[1e30; 301]]).unwrap().pack(&cpu)),
        refusal(Stencil::along(2, 2, &[1.0])),
        refusal(Stencil::gaussian(&[f64::NAN])),
        refusal(Stencil::gaussian(&[1.0, 1e9])),
        refusal(Stencil::uniform(&[0])),
        refusal(Stencil::sobel(usize::MAX, 0)),
    ];
    insta::assert_snapshot!(refusals.join("\n"));
}
