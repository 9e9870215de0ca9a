//! Seeded sweeps over what the kernels branch on: pattern, type, boundary, tile edges, pitch, alignment and steps.

use fastrand::Rng;
use purlin_harness::{Expected, Placement, Values, compare, compare_bits, coordinates};
use purlin_stencil::internal::{Problem, reference};
use purlin_stencil::{Boundary, DType, Device, Stencil, Sweep};

use crate::backend::{Backend, on_each_device, seeded};

on_each_device!(every_pattern_keeps_the_error_bound, long_rows_are_right, steps_equal_single_runs);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Form {
    Star,
    Box,
    /// A star near the identity, whose weights sum to 1.
    Flux,
}

/// The rank, the radius and the form: in 2-D all that have a tuned kernel, and the first that have none.
fn patterns() -> impl Iterator<Item = (usize, usize, Form, DType)> {
    use Form::*;
    let widest =
        [(1, 2, Star), (2, 9, Star), (2, 4, Box), (3, 5, Star), (3, 2, Box), (1, 2, Flux), (2, 2, Flux), (3, 2, Flux)];
    let each = widest.into_iter().flat_map(|(rank, most, form)| (1..=most).map(move |radius| (rank, radius, form)));
    each.flat_map(|(rank, radius, form)| [DType::F32, DType::F64].map(|dtype| (rank, radius, form, dtype)))
}

fn stencil_of(rank: usize, radius: usize, form: Form, rng: &mut Rng) -> Stencil {
    if form != Form::Flux {
        return seeded(rank, radius, form == Form::Box, rng);
    }
    let window = vec![2 * radius + 1; rank];
    let is_tap = |index| coordinates(index, &window).iter().filter(|&&at| at != radius).count() == 1;
    let weight = |index| if is_tap(index) { 0.01 * rng.f64() } else { 0.0 };
    let mut weights: Vec<f64> = (0..window.iter().product()).map(weight).collect();
    let centre = weights.len() / 2;
    weights[centre] = 1.0 - weights.iter().sum::<f64>();
    let stencil = Stencil::from_array(&window, &weights).unwrap().fill(0.75);
    assert!(Problem::new(&stencil, &Sweep::new(&window)).unwrap().is_flux);
    stencil
}

/// `boundary` on a random axis, and one of `others` on each of the rest.
fn modes(rank: usize, boundary: Boundary, others: &[Boundary], rng: &mut Rng) -> Vec<Boundary> {
    let chosen = rng.usize(..rank);
    (0..rank).map(|axis| if axis == chosen { boundary } else { others[rng.usize(..others.len())] }).collect()
}

/// One of the ways to lay out operands that kernels tell apart.
pub fn random_layout(rng: &mut Rng) -> impl Fn(&[usize]) -> Placement + use<> {
    let (layout, offset) = (rng.u8(..12), rng.usize(..4));
    move |shape| {
        let (mut gaps, last) = (vec![0; shape.len()], shape.len() - 1);
        match layout {
            0 => gaps[last] = 1,
            1..=3 => {}
            _ => gaps[last - 1] = shape[last].wrapping_neg() % 4,
        }
        Placement::new(shape).padded(&gaps).misaligned(if layout < 6 { offset } else { 0 })
    }
}

/// Checks every backend that takes the problem against the reference, and that GPU variants give plain taps the same bits.
pub fn check(backends: &[Backend], stencil: &Stencil, sweep: &Sweep, place: impl Fn(&[usize]) -> Placement) {
    let problem = Problem::new(stencil, sweep).unwrap();
    let x = Values::random(problem.dtype, problem.input_len(), -1.0..1.0, 1).unwrap();
    let whole = problem.written.clone().map(Vec::from_iter);
    let of_grid = |grid| reference(&problem, &|index| x.get(index), None, grid, &whole);
    let expected: Vec<_> = (0..problem.input_sizes()[0]).flat_map(of_grid).collect();
    let run = |backend| Some((backend, Backend::run_placed(backend, stencil, sweep, &x, &place)?));
    let results: Vec<_> = backends.iter().filter_map(run).collect();
    assert!(!results.is_empty());
    for (backend, y) in &results {
        let (shape, place) = (problem.output_shape(), place(&problem.input_shape()));
        let outcome = compare(y, &shape, |index| Expected::within(expected[index].value, expected[index].tolerance));
        outcome.unwrap_or_else(|error| panic!("{:?}, {place:?}, {backend:?}: {error}", problem.axes));
        if backend.device.as_gpu().is_some() && problem.factors.is_none() {
            compare_bits(y, &shape, &results[0].1).unwrap();
        }
    }
}

fn every_pattern_keeps_the_error_bound(backends: &[Backend]) {
    let mut rng = Rng::with_seed(1);
    for (rank, radius, form, dtype) in patterns() {
        for &boundary in Boundary::ALL {
            let stencil = stencil_of(rank, radius, form, &mut rng).dtype(dtype);
            let stencil = stencil.boundaries(&modes(rank, boundary, Boundary::ALL, &mut rng));
            // One axis is about a tile long or two, and the others little more than the window.
            let (long, tile) = (rng.usize(..rank), &[[0, 0, 4096], [0, 32, 128], [8, 16, 128]][rank - 1][3 - rank..]);
            let size = |axis| rng.usize(..8) + if axis == long { tile[axis] * rng.usize(1..3) - 3 } else { 0 };
            let shape: Vec<usize> = (0..rank).map(size).map(|size| size.max(2 * radius + 1)).collect();
            check(backends, &stencil, &Sweep::new(&shape).batch(rng.usize(1..3)), random_layout(&mut rng));
        }
    }
}

fn long_rows_are_right(backends: &[Backend]) {
    let far = Stencil::from_offsets(&[([-1024], 0.5), ([3], -2.0), ([1000], 1.0)]).unwrap();
    for &boundary in Boundary::ALL {
        check(backends, &far.clone().boundary(boundary), &[3001].into(), Placement::new);
        // More taps than a pass of the CPU takes.
        let mut near_identity = [5e-4; 201];
        near_identity[100] = 0.9;
        check(
            backends,
            &Stencil::from_array(&[201], &near_identity).unwrap().boundary(boundary),
            &[3001].into(),
            Placement::new,
        );
        check(backends, &Stencil::heat(0.2, &[1.0]).unwrap().boundary(boundary), &[70_001].into(), Placement::new);
    }
}

/// No reference is needed here, so on a GPU the grids are large enough for many blocks and long marches.
fn steps_equal_single_runs(backends: &[Backend]) {
    let (mut rng, plainest) = (Rng::with_seed(2), backends.last().unwrap());
    let on_gpu = plainest.device.as_gpu().is_some();
    let boundaries: Vec<_> = Boundary::ALL.iter().copied().filter(|&boundary| boundary != Boundary::Valid).collect();
    for (rank, radius, form, dtype) in patterns().filter(|&(_, radius, ..)| on_gpu || radius == 1) {
        for &boundary in &boundaries {
            let stencil = stencil_of(rank, radius, form, &mut rng).dtype(dtype);
            let stencil = stencil.boundaries(&modes(rank, boundary, &boundaries, &mut rng));
            let longest = [&[20_000][..], &[150, 1100], &[24, 44, 270]][rank - 1];
            let size = |&most: &usize| rng.usize(1..=if on_gpu { most } else { most / 8 });
            let mut shape: Vec<usize> = longest.iter().map(size).collect();
            shape[rank - 1] = shape[rank - 1].next_multiple_of(if rng.bool() { 4 } else { 1 });
            let (steps, place) = (rng.usize(2..20), random_layout(&mut rng));
            let sweep = Sweep::new(&shape).batch(1);
            let x = Values::random(dtype, shape.iter().product(), -1.0..1.0, 3).unwrap();
            let on_plainest = by_single_steps(plainest, &stencil, &sweep, steps, &x);
            for backend in backends {
                let Some(y) = backend.run_placed(&stencil, &sweep.clone().steps(steps), &x, &place) else { continue };
                // Only the GPU's variants promise the same bits as each other.
                let own = (!on_gpu).then(|| by_single_steps(backend, &stencil, &sweep, steps, &x));
                let outcome = compare_bits(&y, &shape, own.as_ref().unwrap_or(&on_plainest));
                outcome.unwrap_or_else(|error| panic!("{steps} steps, {shape:?}, {stencil:?}, {backend:?}: {error}"));
            }
        }
    }
}

fn by_single_steps(backend: &Backend, stencil: &Stencil, sweep: &Sweep, steps: usize, x: &Values) -> Values {
    let mut plan = backend.plan(stencil, sweep).unwrap();
    let [mut now, mut next] = [(); 2].map(|()| x.upload(&backend.device).unwrap());
    for _ in 0..steps {
        plan.run(now.view(), next.view_mut()).unwrap();
        std::mem::swap(&mut now, &mut next);
    }
    now.read().unwrap()
}
