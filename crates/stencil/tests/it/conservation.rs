//! What many steps must keep, and what a stencil does when no boundary is given.

use purlin_harness::Values;
use purlin_stencil::internal::Problem;
use purlin_stencil::{Boundary, Cpu, DType, Operands, Stencil, Sweep};

use crate::backend::{Backend, for_ranks_and_steps, on_each_device};

on_each_device!(a_constant_grid_stays_constant, many_steps_keep_the_mean, a_derivative_has_a_border_of_zeros);

fn a_constant_grid_stays_constant(backends: &[Backend]) {
    let typed = Stencil::from_array(&[3, 3], &[0.0, 0.1f32, 0.0, 0.1, 0.6, 0.1, 0.0, 0.1, 0.0]).unwrap();
    let wide = Stencil::from_array(&[5], &[-1e-4, 16e-4, 1.0 - 30e-4, 16e-4, -1e-4]).unwrap();
    let heats = [(0.1, &[1.0][..]), (0.001, &[1.0, 1.0]), (0.25, &[1.0, 1.0]), (0.03, &[0.7, 0.3]), (0.16, &[1.0; 3])];
    let stencils = heats.map(|(alpha_dt, spacing)| Stencil::heat(alpha_dt, spacing).unwrap());
    for (stencil, dtype) in stencils.iter().chain([&typed, &wide]).flat_map(|it| [(it, DType::F32), (it, DType::F64)]) {
        // Weights that were typed in f32 do not sum to 1 in f64.
        if stencil == &typed && dtype == DType::F64 {
            continue;
        }
        let (stencil, shape) = (stencil.clone().boundary(Boundary::Wrap).dtype(dtype), vec![12; stencil.radii().len()]);
        let cells: usize = shape.iter().product();
        let x = Values::from_fn(dtype, 64 * cells, |index| 273.15 + 3.7 * (index / cells) as f64).unwrap();
        let results = backends.iter().filter_map(|it| it.run(&stencil, &Sweep::new(&shape).batch(64).steps(9), &x));
        assert!(results.inspect(|y| assert_eq!(y, &x, "{stencil:?}")).count() > 0);
    }
}

fn many_steps_keep_the_mean(backends: &[Backend]) {
    const SIDE: usize = 64;
    let angle = |at: usize| std::f64::consts::TAU * at as f64 / SIDE as f64;
    let x =
        Values::from_fn(DType::F32, SIDE * SIDE, |at| 300.0 + 10.0 * angle(at / SIDE).sin() * angle(at % SIDE).cos());
    let mean_of_nine = Stencil::from_array(&[3, 3], &[1.0 / 9.0; 9]);
    let mean_of_five = Stencil::from_array(&[3, 3], &[0.0, 0.2, 0.0, 0.2, 0.2, 0.2, 0.0, 0.2, 0.0]);
    // Plain sums still round, and move a grid that has become flat by some units until they meet a value that they keep.
    let heats = [Stencil::heat(0.1, &[1.0, 1.0]), Stencil::heat(0.002, &[1.0, 0.9])].map(|heat| (heat, 5e-4));
    for (stencil, limit) in heats.into_iter().chain([(mean_of_nine, 4e-3), (mean_of_five, 4e-3)]) {
        let (stencil, sweep) = (stencil.unwrap().boundary(Boundary::Wrap), Sweep::new(&[SIDE, SIDE]).steps(5000));
        for y in backends.iter().filter_map(|backend| backend.run(&stencil, &sweep, x.as_ref().unwrap())) {
            let mean = y.to_f64().iter().sum::<f64>() / y.len() as f64;
            assert!((mean - 300.0).abs() < limit, "{mean} by {stencil:?}");
        }
    }
}

fn a_derivative_has_a_border_of_zeros(backends: &[Backend]) {
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let (shape, laplacian) = (&[5, 9, 70][3 - rank..], Stencil::laplacian(2, &vec![1.0; rank]).unwrap());
        let (x, sweep) = (vec![300.0; shape.iter().product()], Sweep::new(shape).steps(steps));
        assert_eq!(backend.apply(&laplacian, sweep.clone(), &x)?, vec![0.0; x.len()]);
        assert_eq!(backend.apply(&laplacian.boundary(Boundary::Keep), sweep, &x)?[0], 300.0);
        Some(())
    });
}

#[test]
fn an_update_and_no_steps_keep_a_derivatives_border() {
    let packed = Stencil::laplacian(2, &[1.0]).unwrap().pack(&Cpu::new()).unwrap();
    let (x, mut y) = ([3.0f32, 5.0, 3.0], [0.0f32; 3]);
    packed.plan([3]).unwrap().run_with(Operands::new(&x, &mut y).scale(0.25).plus_input(1.0)).unwrap();
    assert_eq!(y, [3.0, 4.0, 3.0]);
    packed.plan(Sweep::new(&[3]).steps(0)).unwrap().run(&x, &mut y).unwrap();
    assert_eq!(y, x);
}

#[test]
fn a_grid_with_no_cell_to_compute_needs_a_boundary() {
    let laplacian = Stencil::laplacian(8, &[1.0, 1.0]).unwrap();
    for shape in [[3, 4], [100, 8]] {
        let error = Problem::new(&laplacian, &shape.into()).unwrap_err().to_string();
        assert!(error.contains("at least 9x9"), "{error}");
        Problem::new(&laplacian.clone().boundary(Boundary::Keep), &shape.into()).unwrap();
    }
    Problem::new(&laplacian, &[9, 9].into()).unwrap();
}

#[test]
fn several_unstable_steps_are_refused_with_the_limit() {
    let refusal = |alpha_dt, spacing: &[f64], shape: &[usize], steps| {
        let heat = Stencil::heat(alpha_dt, spacing).unwrap().boundary(Boundary::Wrap);
        Problem::new(&heat, &Sweep::new(shape).steps(steps)).err().map(|error| error.to_string())
    };
    assert!(refusal(0.2, &[1.0; 3], &[8; 3], 100).unwrap().contains("from 0 to 0.16666667,"));
    assert!(refusal(0.2, &[1.0, 0.5], &[8; 2], 2).unwrap().contains("from 0 to 0.1,"));
    assert!(refusal(-0.1, &[1.0], &[8], 2).unwrap().contains("from 0 to 0.5,"));
    assert_eq!(refusal(0.2, &[1.0; 3], &[8; 3], 1), None);
    assert_eq!(refusal(0.1666667, &[1.0; 3], &[8; 3], 100), None);
    assert_eq!(refusal(0.2, &[1.0; 3], &[1, 8, 8], 100), None);
}

#[test]
fn rounded_weights_keep_a_whole_sum_and_their_symmetry() {
    let wave = Stencil::from_array(&[5], &[-0.01, 0.16, 1.7, 0.16, -0.01]).unwrap();
    let laplacians = [2, 4, 8, 16].map(|order| (Stencil::laplacian(order, &[0.3, 0.7, 1.1]).unwrap(), 0.0));
    for (stencil, sum) in laplacians.into_iter().chain([(wave, 2.0)]) {
        let taps = Problem::new(&stencil, &Sweep::new(&vec![20; stencil.radii().len()])).unwrap().taps;
        let (found, largest) =
            taps.iter().fold((0.0, 0f64), |(all, most), tap| (all + tap.weight, most.max(tap.weight.abs())));
        assert!((found - sum).abs() <= 2e-9 * largest, "{found:e} of {taps:?}");
        assert!(taps.iter().zip(taps.iter().rev()).all(|(tap, opposite)| tap.weight == opposite.weight));
    }
}
