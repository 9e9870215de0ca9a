//! The update `a * stencil(u) + b * v + c * u`, against physics and against single steps.

use std::f64::consts::PI;

use fastrand::Rng;
use purlin_harness::{Expected, Values, compare};
use purlin_stencil::{Boundary, DType, Device, Operands, Stencil, Sweep, View};

use crate::backend::{Backend, for_ranks_and_steps, on_each_device, seeded};

on_each_device!(
    a_pulse_in_two_layers_is_reflected_and_then_absorbed,
    jacobi_solves_poisson_s_equation,
    wave_steps_equal_single_runs_in_place,
    a_zero_coefficient_drops_its_term_and_kept_cells_stay,
);

/// A plane pulse runs down the first axis into a medium of half the speed. It has sponges at both ends.
fn a_pulse_in_two_layers_is_reflected_and_then_absorbed(backends: &[Backend]) {
    let (depth, sponge, interface, courant) = (600, 120.0, 330, 0.4);
    let pulse = |z: f64| (-((z - 250.0) / 16.0).powi(2)).exp() * (z - 250.0) / 16.0 * (2.0 * 1f64.exp()).sqrt();
    let speed = |z: usize| if z < interface { courant } else { courant / 2.0 };
    let damping = |z: usize| 0.12 * speed(z) * ((sponge - z.min(depth - 1 - z) as f64).max(0.0) / sponge).powi(2);
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let (device, shape) = (&backend.device, &[depth, 4, 4][..rank]);
        let plane: usize = shape[1..].iter().product();
        let stencil = Stencil::laplacian(4, &vec![1.0; rank]).unwrap().boundary(Boundary::Wrap);
        let mut plan = backend.plan(&stencil, &Sweep::new(shape).steps([400, 2000][steps - 1]))?;
        let column = |value: &dyn Fn(usize) -> f64| (0..depth).map(|z| value(z) as f32).collect::<Vec<_>>();
        // (1 + d) next = speed^2 laplacian(now) - (1 - d) before + 2 now
        let profiles = [
            column(&|z| speed(z).powi(2) / (1.0 + damping(z))),
            column(&|z| (damping(z) - 1.0) / (1.0 + damping(z))),
            column(&|z| 2.0 / (1.0 + damping(z))),
        ];
        let profiles = profiles.map(|profile| device.upload(&profile).unwrap());
        let [a, b, c] = profiles.each_ref().map(|it| View::from(it).strided(0, shape, &[1, 0, 0][..rank]).unwrap());
        let level =
            |shift: f64| (0..depth * plane).map(|i| pulse((i / plane) as f64 + shift) as f32).collect::<Vec<_>>();
        let (now, mut y) = (device.upload(&level(0.0)).unwrap(), device.upload(&level(courant)).unwrap());
        plan.run_with(Operands::new(&now, &mut y).scale(a).plus_output(b).plus_input(c)).unwrap();
        let y = y.to_vec().unwrap();
        let peak = |cells: &[f32]| cells.iter().fold(0.0f32, |most, cell| most.max(cell.abs()));
        let (above, below) = y.split_at(interface * plane);
        // The amplitudes are (v2 - v1) / (v1 + v2) and 2 v2 / (v1 + v2), and later nothing is left.
        let expected = [[1.0 / 3.0, 2.0 / 3.0], [0.0, 0.0]][steps - 1];
        let found = [peak(above), peak(below)];
        assert!((0..2).all(|side| (found[side] - expected[side]).abs() < 0.02), "{found:?} {backend:?}");
        Some(())
    });
}

fn jacobi_solves_poisson_s_equation(backends: &[Backend]) {
    let (side, h) = (17, 1.0 / 16.0);
    let exact = |index: usize| (PI * h * (index / side) as f64).sin() * (PI * h * (index % side) as f64).sin();
    // The mode's eigenvalue under the discrete Laplacian.
    let eigenvalue = 8.0 * (PI * h / 2.0).sin().powi(2) / (h * h);
    let mean = Stencil::from_offsets(&[[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offset| (offset, 0.25))).unwrap();
    for backend in backends {
        let Some(mut plan) = backend.plan(&mean.clone().dtype(DType::F64), &Sweep::new(&[side, side]).steps(1201))
        else {
            continue;
        };
        let upload =
            |scale: f64| Values::from_fn(DType::F64, side * side, |i| scale * exact(i))?.upload(&backend.device);
        let [guess, source, mut y] = [0.0, eigenvalue, f64::NAN].map(|scale| upload(scale).unwrap());
        plan.run_with(Operands::new(guess.view(), y.view_mut()).plus(h * h / 4.0, source.view())).unwrap();
        compare(&y.read().unwrap(), &[side, side], |index| Expected::within(exact(index), 1e-9)).unwrap();
    }
}

fn wave_steps_equal_single_runs_in_place(backends: &[Backend]) {
    for_ranks_and_steps(backends, |backend, rank, least| {
        let (device, shape, mut rng) = (&backend.device, &[7, 35, 132][3 - rank..], Rng::with_seed(1));
        let stencil = seeded(rank, 1, false, &mut rng).boundary(Boundary::Reflect);
        let [u, v, a] = [(); 3].map(|()| (0..shape.iter().product()).map(|_| rng.f32()).collect::<Vec<_>>());
        let [input, previous, a, mut now, mut before] = [&u, &v, &a, &u, &v].map(|cells| device.upload(cells).unwrap());
        let mut single = stencil.pack(device).unwrap().plan(shape).unwrap();
        for steps in 1..=5 {
            single.run_with(Operands::new(&now, &mut before).scale(&a).plus_output(-1.0).plus_input(2.0)).unwrap();
            std::mem::swap(&mut now, &mut before);
            if steps < least {
                continue;
            }
            let mut plan = backend.plan(&stencil, &Sweep::new(shape).steps(steps))?;
            let (mut apart, mut in_place) = (device.zeros::<f32>(u.len()).unwrap(), device.upload(&v).unwrap());
            plan.run_with(Operands::new(&input, &mut apart).scale(&a).plus_previous(-1.0, &previous).plus_input(2.0))
                .unwrap();
            plan.run_with(Operands::new(&input, &mut in_place).scale(&a).plus_output(-1.0).plus_input(2.0)).unwrap();
            let [expected, apart, in_place] = [&now, &apart, &in_place].map(|cells| cells.to_vec().unwrap());
            assert!(apart == expected && in_place == expected, "{steps} steps, {backend:?}");
        }
        Some(())
    });
}

fn a_zero_coefficient_drops_its_term_and_kept_cells_stay(backends: &[Backend]) {
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let stencil = Stencil::from_array(&[1, 1, 3][3 - rank..], &[1.0, 0.0, 0.0]).unwrap();
        let mut plan = backend.plan(&stencil, &Sweep::new(&[1, 1, 4][3 - rank..]).steps(steps))?;
        let [x, mut y] = [[1.0, 2.0, f32::INFINITY, 4.0], [f32::NAN; 4]].map(|it| backend.device.upload(&it).unwrap());
        plan.run_with(Operands::new(&x, &mut y).scale(3.0).plus_output(0.0).plus_input(0.0)).unwrap();
        assert_eq!(y.to_vec().unwrap(), [[1.0, 3.0, 6.0, 4.0], [1.0, 3.0, 9.0, 4.0]][steps - 1], "{backend:?}");
        Some(())
    });
}
