//! The named stencils, against what they mean.

use purlin_harness::{DeviceValues, Expected, Values, compare};
use purlin_stencil::{Boundary, DType, Device, Stencil};

use crate::backend::{Backend, on_each_device};

on_each_device!(the_slope_of_row_plus_column_is_two, a_laplacian_is_exact_on_polynomials_up_to_its_order);

fn the_slope_of_row_plus_column_is_two(backends: &[Backend]) {
    // The other instruction sets differ in nothing that depends on the size.
    let at_full_size = |index: usize| index == 0 || backends[index].device.as_gpu().is_some();
    let slope = Stencil::slope(5).unwrap().boundary(Boundary::Keep);
    for (index, backend) in backends.iter().enumerate() {
        for side in [10, 11, 1023, 1024, 8192].into_iter().filter(|&side| side <= 1024 || at_full_size(index)) {
            let Some(mut plan) = backend.plan(&slope, &[side, side].into()) else { continue };
            let ramp = |index: usize| (index / side + index % side) as f64;
            let x = Values::from_fn(DType::F32, side * side, ramp).unwrap().upload(&backend.device).unwrap();
            let mut y = DeviceValues::poisoned(&backend.device, DType::F32, side * side).unwrap();
            plan.run(x.view(), y.view_mut()).unwrap();
            let is_interior = |index: usize| [index / side, index % side].iter().all(|at| (5..side - 5).contains(at));
            let expected =
                |index| if is_interior(index) { Expected::within(2.0, 0.0015) } else { Expected::exactly(ramp(index)) };
            compare(&y.read().unwrap(), &[side, side], expected).unwrap();
        }
    }
}

fn a_laplacian_is_exact_on_polynomials_up_to_its_order(backends: &[Backend]) {
    let (side, spacing) = (19, [0.05, 0.04]);
    let place = |row: usize, column: usize| [row as f64 * spacing[0], column as f64 * spacing[1]];
    for (backend, order) in backends.iter().flat_map(|backend| [2, 4, 8, 16].map(|order| (backend, order))) {
        let (radius, power) = (order / 2, order as i32 + 1);
        let stencil = Stencil::laplacian(order, &spacing).unwrap().boundary(Boundary::Valid).dtype(DType::F64);
        let sum = |[y, x]: [f64; 2], power| y.powi(power) + 3.0 * x.powi(power);
        let x = Values::from_fn(DType::F64, side * side, |i| sum(place(i / side, i % side), power)).unwrap();
        let inner = side - order;
        let exact = |i| f64::from(power * (power - 1)) * sum(place(i / inner + radius, i % inner + radius), power - 2);
        let Some(y) = backend.run(&stencil, &[side, side].into(), &x) else { continue };
        compare(&y, &[inner, inner], |index| Expected::within(exact(index), 1e-10)).unwrap();
    }
}

#[test]
fn heat_is_the_identity_plus_a_multiple_of_the_laplacian() {
    let weights = [0.0, 0.125, 0.0, 0.03125, 0.6875, 0.03125, 0.0, 0.125, 0.0];
    let (heat, mut impulse) = (Stencil::heat(0.125, &[1.0, 2.0]).unwrap().boundary(Boundary::Constant), [0.0; 9]);
    impulse[4] = 1.0;
    assert_eq!(Backend::of_cpu()[0].apply(&heat, [3, 3], &impulse).unwrap(), weights);
}

#[test]
fn offsets_may_come_in_any_order_and_twice() {
    let offsets = Stencil::from_offsets(&[([1], 3.0), ([-1], 1.0), ([1], 0.5)]);
    assert_eq!(offsets, Stencil::from_array(&[3], &[1.0, 0.0, 3.5]));
}
