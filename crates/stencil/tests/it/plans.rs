//! What the planner decides, and what the kernels need.

use std::fmt::Write;

use purlin_core::internal::cards;
use purlin_stencil::internal::{Problem, schedule};
use purlin_stencil::{DType, PlanOptions, Stencil, Sweep};

#[test]
fn plans() {
    let slope = |radius| Stencil::slope(radius).unwrap();
    let padded = Stencil::from_offsets(&[([0, 2], 1.0), ([20, 20], 0.0)]).unwrap();
    let problems = [
        ("slope, 1024x1024", slope(5), Sweep::new(&[1024, 1024])),
        ("slope, 8191x8193", slope(5), Sweep::new(&[8191, 8193])),
        ("slope, 8192x8192, f64", slope(5).dtype(DType::F64), Sweep::new(&[8192, 8192])),
        ("slope, 100000x100000", slope(5), Sweep::new(&[100_000, 100_000])),
        ("slope, 1000 grids of 12x12", slope(5), Sweep::new(&[12, 12]).batch(1000)),
        ("slope, 64x2^31", slope(5), Sweep::new(&[64, 1 << 31])),
        ("slope of radius 9, 1024x1024", slope(9), Sweep::new(&[1024, 1024])),
        ("one tap in a wide window, 1024x1024", padded, Sweep::new(&[1024, 1024])),
        ("box, 1024x1024", Stencil::from_array(&[3, 3], &[1.0; 9]).unwrap(), Sweep::new(&[1024, 1024])),
        ("heat, 64x64x64", Stencil::heat(0.1, &[1.0; 3]).unwrap(), Sweep::new(&[64, 64, 64])),
    ];
    let mut text = String::new();
    for (name, stencil, sweep) in problems {
        writeln!(text, "{name}").unwrap();
        let problem = Problem::new(&stencil, &sweep).unwrap();
        for card in cards() {
            let schedule = schedule(&problem, &card, &PlanOptions::new()).unwrap();
            writeln!(text, "  {:8}  {schedule}", card.name).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}

#[test]
fn kernels() {
    insta::assert_snapshot!(purlin_harness::kernel_rows(include_str!("../../kernels/built/manifest.txt")));
}
