//! Seeded sweeps over what the kernels branch on: radius, type, boundary, tile edges, pitch and alignment.

use fastrand::Rng;
use purlin_harness::{Expected, Placement, Values, compare, compare_bits};
use purlin_stencil::internal::{Problem, reference};
use purlin_stencil::{Boundary, DType, Device, Stencil, Sweep};

use crate::backend::{Backend, on_each_device};

on_each_device!(every_star_keeps_the_error_bound, rows_longer_than_a_task_are_right, steps_equal_single_runs);

fn star(radius: isize, rng: &mut Rng) -> Stencil {
    let offsets = (-radius..=radius).flat_map(|distance| [[distance, 0], [0, distance]]);
    Stencil::from_offsets(&offsets.map(|offset| (offset, rng.f64() - 0.5)).collect::<Vec<_>>()).unwrap().fill(0.75)
}

/// Checks every backend that takes the problem against the reference, and that GPU variants give the same bits.
fn check(backends: &[Backend], stencil: &Stencil, sweep: &Sweep, place: impl Fn(&[usize]) -> Placement) {
    let problem = Problem::new(stencil, sweep).unwrap();
    let x = Values::random(problem.dtype, problem.input_len(), -1.0..1.0, 1).unwrap();
    let whole = problem.axes.map(|axis| (0..axis.output_size()).collect());
    let grids = 0..problem.input_sizes()[0];
    let expected: Vec<_> = grids.flat_map(|grid| reference(&problem, &|index| x.get(index), grid, &whole)).collect();
    let results: Vec<_> =
        backends.iter().filter_map(|backend| backend.run_placed(stencil, sweep, &x, &place)).collect();
    assert!(!results.is_empty());
    for y in &results {
        let (shape, place) = (problem.output_shape(), place(&problem.input_shape()));
        let outcome = compare(y, &shape, |index| Expected::within(expected[index].value, expected[index].tolerance));
        outcome.unwrap_or_else(|error| panic!("{:?}, {place:?}: {error}", problem.axes));
        if backends[0].device.as_gpu().is_some() {
            compare_bits(y, &shape, &results[0]).unwrap();
        }
    }
}

fn every_star_keeps_the_error_bound(backends: &[Backend]) {
    let mut rng = Rng::with_seed(1);
    for (radius, dtype) in (1..=8).flat_map(|radius| [(radius, DType::F32), (radius, DType::F64)]) {
        for &boundary in Boundary::ALL {
            let other = *rng.choice(Boundary::ALL).unwrap();
            let stencil = star(radius, &mut rng).dtype(dtype).boundaries(&[other, boundary]);
            let shape = [32 * rng.usize(1..4) + rng.usize(..10) - 3, 128 * rng.usize(1..4) + rng.usize(..10) - 3];
            let (layout, offset) = (rng.u8(..6), rng.usize(..4));
            check(backends, &stencil, &Sweep::new(&shape).batch(rng.usize(1..3)), |shape| match layout {
                0 => Placement::new(shape).strides(&[shape[1] * shape[2], 1, shape[1]]),
                1 => Placement::new(shape).misaligned(offset),
                2 => Placement::new(shape).padded(&[1, shape[2].wrapping_neg() % 4]).misaligned(offset),
                _ => Placement::new(shape).padded(&[4, shape[2].wrapping_neg() % 4]),
            });
        }
    }
}

fn rows_longer_than_a_task_are_right(backends: &[Backend]) {
    let far = Stencil::from_offsets(&[([-1024], 0.5), ([3], -2.0), ([1000], 1.0)]).unwrap();
    for &boundary in Boundary::ALL {
        check(backends, &far.clone().boundary(boundary), &[3001].into(), Placement::new);
        check(backends, &Stencil::heat(0.2, &[1.0]).unwrap().boundary(boundary), &[70_001].into(), Placement::new);
    }
}

fn steps_equal_single_runs(backends: &[Backend]) {
    let shape = [70, 300];
    for backend in backends {
        for &boundary in Boundary::ALL.iter().filter(|&&boundary| boundary != Boundary::Valid) {
            let stencil = star(3, &mut Rng::with_seed(2)).boundary(boundary);
            let x = Values::random(DType::F32, 70 * 300, -1.0..1.0, 3).unwrap();
            let mut y = x.clone();
            for steps in 1..=4 {
                y = backend.run(&stencil, &shape.into(), &y).unwrap();
                compare_bits(&backend.run(&stencil, &Sweep::new(&shape).steps(steps), &x).unwrap(), &shape, &y)
                    .unwrap();
            }
        }
    }
}
