//! What the planner decides, and what the kernels need.

use std::fmt::Write;

use purlin_core::internal::{Dims, cards};
use purlin_lssc::internal::{Direction, schedule};
use purlin_lssc::{Lssc, PlanOptions};

#[test]
fn schedules() {
    let shapes: [&[usize]; 10] = [
        &[128, 512, 7, 7],
        &[128, 512, 14, 14],
        &[128, 256, 28, 28],
        &[128, 64, 113, 114],
        &[4099, 4099],
        &[4096, 1, 3000],
        &[128, 2048, 2, 2],
        &[1, 1],
        &[0, 7, 7],
        &[1 << 30, 1, 1],
    ];
    let mut text = String::new();
    for card in cards() {
        writeln!(text, "{}", card.name).unwrap();
        for shape in shapes {
            for direction in [Direction::Encode, Direction::Decode] {
                let schedule = schedule(&Lssc::new(shape).unwrap(), direction, &card, &PlanOptions::new()).unwrap();
                writeln!(text, "  {direction:?} {}: {schedule}", Dims(shape)).unwrap();
            }
        }
    }
    insta::assert_snapshot!(text);
}

#[test]
fn kernel_resources() {
    insta::assert_snapshot!(purlin_harness::kernel_rows(include_str!("../../kernels/built/manifest.txt")));
}
