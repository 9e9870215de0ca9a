//! What the planner decides, and what the kernels need.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;
use purlin_core::internal::cards;
use purlin_stencil::internal::{Problem, schedule, tuned_entries};
use purlin_stencil::{Boundary, DType, PlanOptions, Stencil, Sweep};

use crate::backend::seeded;

const MANIFEST: &str = include_str!("../../kernels/built/manifest.txt");

#[test]
fn plans() {
    let slope = |radius| Stencil::slope(radius).unwrap();
    let gaussian = |sigma: &[f64]| Stencil::gaussian(sigma).unwrap();
    let padded = Stencil::from_offsets(&[([0, 2], 1.0), ([20, 20], 0.0)]).unwrap();
    let pattern = |rank, radius, is_box| seeded(rank, radius, is_box, &mut Rng::with_seed(1));
    let (square, cube) = (|| Sweep::new(&[8192, 8192]), || Sweep::new(&[512, 512, 512]));
    let problems = [
        ("slope, 1024x1024", slope(5), Sweep::new(&[1024, 1024])),
        ("slope, 8191x8193", slope(5), Sweep::new(&[8191, 8193])),
        ("slope, 8192x8192, f64", slope(5).dtype(DType::F64), square()),
        ("slope, 100000x100000", slope(5), Sweep::new(&[100_000, 100_000])),
        ("slope, 100000 grids of 12x12", slope(5), Sweep::new(&[12, 12]).batch(100_000)),
        ("slope, 64x2^31", slope(5), Sweep::new(&[64, 1 << 31])),
        ("slope of radius 9, 1024x1024", slope(9), Sweep::new(&[1024, 1024])),
        ("slope of radius 200, 1024x1024", slope(200), Sweep::new(&[1024, 1024])),
        ("one tap in a wide window, 1024x1024", padded, Sweep::new(&[1024, 1024])),
        ("box 2, 8192x8192", pattern(2, 2, true), square()),
        ("box 32, 8192x8192", pattern(2, 32, true), square()),
        ("star 1, 8192x8192, 64 steps", pattern(2, 1, false), square().steps(64)),
        ("star 1, 8192x8192, 64 steps, mirror", pattern(2, 1, false).boundary(Boundary::Mirror), square().steps(64)),
        ("star 5, 8192x8192, 64 steps", pattern(2, 5, false), square().steps(64)),
        ("star 1, 64x64, 1000 steps", pattern(2, 1, false), Sweep::new(&[64, 64]).steps(1000)),
        ("heat, 8192x8192, 64 steps", Stencil::heat(0.1, &[1.0; 2]).unwrap(), square().steps(64)),
        ("star 1, 2^26, 64 steps", pattern(1, 1, false), Sweep::new(&[1 << 26]).steps(64)),
        ("star 1, 512x512x512", pattern(3, 1, false), cube()),
        ("star 4, 512x512x512", pattern(3, 4, false), cube()),
        ("star 8, 512x512x512", pattern(3, 8, false), cube()),
        ("star 1, 512x512x512, 32 steps", pattern(3, 1, false), cube().steps(32)),
        ("gaussian 3, 64x64", gaussian(&[0.75; 2]), Sweep::new(&[64, 64])),
        ("gaussian 8, 1080x1920 of 3 colours", gaussian(&[2.0, 2.0, 0.0]), Sweep::new(&[1080, 1920, 3])),
        ("gaussian 32, 8192x8192", gaussian(&[8.0; 2]), square()),
        ("gaussian 200, 8192x8192, keep", gaussian(&[50.0; 2]).boundary(Boundary::Keep), square()),
        ("gaussian 64, 512x512x512", gaussian(&[16.0; 3]), cube()),
    ];
    let mut text = String::new();
    for (name, stencil, sweep) in problems {
        writeln!(text, "{name}").unwrap();
        let problem = Problem::new(&stencil, &sweep).unwrap();
        for card in cards() {
            let schedule = schedule(&problem, &card, &PlanOptions::new()).unwrap();
            writeln!(text, "  {:16}  {schedule:#}", card.name).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}

#[test]
fn the_tiled_kernel_takes_the_stated_radii_on_every_card() {
    let options = PlanOptions::new().variant("tiled");
    for (card, dtype) in cards().into_iter().flat_map(|card| [(card.clone(), DType::F32), (card, DType::F64)]) {
        let widest_cube = if card.architecture == purlin_core::Architecture::Sm90a { 8 } else { 4 };
        for (shape, radius) in [(&[1 << 20][..], 1024), (&[4096, 4096], 32), (&[256, 256, 256], widest_cube)] {
            let stencil = seeded(shape.len(), radius, true, &mut Rng::with_seed(1)).dtype(dtype);
            schedule(&Problem::new(&stencil, &shape.into()).unwrap(), &card, &options).unwrap();
        }
    }
}

#[test]
fn the_table_lists_exactly_the_tuned_kernels_that_are_built() {
    let names = MANIFEST.lines().filter_map(|line| line.strip_prefix("kernel ")?.split(' ').next());
    let built: BTreeSet<&str> = names.filter(|name| name.starts_with("tile_") || name.starts_with("march_")).collect();
    let listed = [DType::F32, DType::F64].map(tuned_entries).concat();
    assert_eq!(built, listed.iter().map(String::as_str).collect());
}

#[test]
fn kernels() {
    insta::assert_snapshot!(purlin_harness::kernel_rows(MANIFEST));
}
