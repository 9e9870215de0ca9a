//! The weights and orders of programs' derivatives, and the errors of their functions.

use std::f64::consts::{FRAC_PI_2, TAU};

use fastrand::Rng;
use purlin_harness::{Expected, Result, Values, compare};
use purlin_stencil::{Boundary, DType, Domain, Expr, Field, Program, Run};

use crate::backend::{Backend, for_each_run, on_each_device};

on_each_device!(
    of_gpu_programs: derivatives_have_the_published_weights,
    derivatives_converge_at_their_order,
    functions_meet_their_bounds,
    quotients_of_any_size_are_within_two_units,
    special_values_follow_ieee,
);

type Derivative = fn(Expr, usize, usize) -> Expr;

/// A new field for each value, which one step gives it.
fn outputs(program: &mut Program, values: impl IntoIterator<Item = Expr>) -> Vec<Field> {
    let output = |value| {
        let field = program.field("output");
        program.update(field, value);
        field
    };
    values.into_iter().map(output).collect()
}

fn read(run: &Run, field: Field) -> Result<Values> {
    let view = run.view(field)?;
    Values::filled(view.dtype(), view.len(), |target| run.read(field, target))
}

fn derivatives_have_the_published_weights(backends: &[Backend]) {
    // Each has its order, its first weight's offset, and the weights' numerators and denominator.
    let known: [(Derivative, usize, isize, &[f64], f64); 11] = [
        (Expr::derivative, 2, -1, &[-1.0, 0.0, 1.0], 2.0),
        (Expr::derivative, 4, -2, &[1.0, -8.0, 0.0, 8.0, -1.0], 12.0),
        (Expr::derivative, 6, -3, &[-1.0, 9.0, -45.0, 0.0, 45.0, -9.0, 1.0], 60.0),
        (Expr::second_derivative, 2, -1, &[1.0, -2.0, 1.0], 1.0),
        (Expr::second_derivative, 4, -2, &[-1.0, 16.0, -30.0, 16.0, -1.0], 12.0),
        (
            Expr::second_derivative,
            8,
            -4,
            &[-9.0, 128.0, -1008.0, 8064.0, -14350.0, 8064.0, -1008.0, 128.0, -9.0],
            5040.0,
        ),
        (Expr::forward_derivative, 2, 0, &[-1.0, 1.0], 1.0),
        (Expr::forward_derivative, 4, -1, &[1.0, -27.0, 27.0, -1.0], 24.0),
        (Expr::forward_derivative, 6, -2, &[-9.0, 125.0, -2250.0, 2250.0, -125.0, 9.0], 1920.0),
        (Expr::backward_derivative, 2, -1, &[-1.0, 1.0], 1.0),
        (Expr::backward_derivative, 4, -2, &[1.0, -27.0, 27.0, -1.0], 24.0),
    ];
    let (mut program, shape) = (Program::new(3).dtype(DType::F64), [11; 3]);
    let u = program.field("u");
    let derivatives = known.iter().enumerate().map(|(nth, &(derivative, order, ..))| derivative(*u, nth % 3, order));
    let fields = outputs(&mut program, derivatives.chain([u.laplacian(4)]));
    // The weight that reaches from a cell to an impulse in the middle.
    let weight = |nth: usize, axis: usize, index: usize| {
        let (_, _, first, numerators, denominator) = known[nth];
        let offsets = [index / 121, index / 11 % 11, index % 11].map(|at| 5 - at as isize);
        let is_on_the_axis = (0..3).all(|other| other == axis || offsets[other] == 0);
        let numerator = numerators.get((offsets[axis] - first) as usize).filter(|_| is_on_the_axis);
        numerator.map_or(0.0, |numerator| numerator / denominator)
    };
    for_each_run(backends, &program, shape, |run| {
        run.write(u, &Vec::from_iter((0..1331).map(|index| f64::from(index == 665))))?;
        run.advance(1)?;
        for (nth, &field) in fields.iter().enumerate() {
            let laplacian = |index| (0..3).map(|axis| weight(4, axis, index)).sum();
            let expected = |index| if nth < known.len() { weight(nth, nth % 3, index) } else { laplacian(index) };
            compare(&read(run, field)?, &shape, |index| Expected::within(expected(index), 2e-15))?;
        }
        Ok(())
    });
}

fn derivatives_converge_at_their_order(backends: &[Backend]) {
    // How often each differentiates, and how far from the cell.
    let kinds: [(Derivative, i32, f64); 4] = [
        (Expr::derivative, 1, 0.0),
        (Expr::forward_derivative, 1, 0.5),
        (Expr::backward_derivative, 1, -0.5),
        (Expr::second_derivative, 2, 0.0),
    ];
    let cases: Vec<_> =
        kinds.into_iter().flat_map(|kind| [2, 4, 6, 8, 12, Expr::MAX_ORDER].map(|order| (kind, order))).collect();
    let mut program = Program::new(1).dtype(DType::F64);
    let u = program.field("u");
    program.boundary(u, Boundary::Wrap);
    let fields = outputs(&mut program, cases.iter().map(|&((derivative, ..), order)| derivative(*u, 0, order)));
    // The second shot's wave has twice the cells.
    let (len, wave_numbers) = (96, [TAU / 16.0, TAU / 32.0]);
    let wave = |index: usize, shift: f64, times: i32| {
        (wave_numbers[index / len] * ((index % len) as f64 + shift) + f64::from(times) * FRAC_PI_2).sin()
    };
    for_each_run(backends, &program, Domain::new(&[len]).batch(2), |run| {
        run.write(u, &Vec::from_iter((0..2 * len).map(|index| wave(index, 0.0, 0))))?;
        run.advance(1)?;
        for (&((_, times, shift), order), &field) in cases.iter().zip(&fields) {
            let found = run.to_vec::<f64>(field)?;
            let error = |i: usize| (found[i] / wave_numbers[i / len].powi(times) - wave(i, shift, times)).abs();
            let [coarse, fine] = [0..len, len..2 * len].map(|shot| shot.map(error).fold(0.0, f64::max));
            // Beyond order 8 the finer wave leaves only rounding.
            let is_right = if order > 8 {
                coarse < 3e-9 && fine < 1e-12
            } else {
                ((coarse / fine).log2() - order as f64).abs() < 0.1
            };
            assert!(is_right, "derivative {times} at {shift}, order {order}: {coarse:e} and {fine:e}");
        }
        Ok(())
    });
}

/// The distance from `value` to the next number of the type.
fn ulp(dtype: DType, value: f64) -> f64 {
    let (narrow, wide) = (value.abs() as f32, value.abs());
    if dtype == DType::F32 { f64::from(narrow.next_up()) - f64::from(narrow) } else { wide.next_up() - wide }
}

fn functions_meet_their_bounds(backends: &[Backend]) {
    type Function = (&'static str, fn(Expr) -> Expr, fn(f64) -> f64, f64);
    // The last is the bound in units of the last place. In f64 it includes the error of the host's library.
    let functions: [Function; 6] = [
        ("sqrt", Expr::sqrt, f64::sqrt, 0.5),
        ("exp", Expr::exp, f64::exp, 1.0),
        ("log", Expr::log, f64::ln, 3.0),
        ("tanh", Expr::tanh, f64::tanh, 4.0),
        ("sin", Expr::sin, f64::sin, 2.0),
        ("cos", Expr::cos, f64::cos, 2.0),
    ];
    for (dtype, exponents, largest_angle) in [(DType::F32, -149..128, 1e6), (DType::F64, -1074..1024, 1e14)] {
        let mut rng = Rng::with_seed(1);
        let draw = |nth: usize| {
            let magnitude = match nth % 6 {
                0 => (f64::from(rng.i32(exponents.clone())) + rng.f64()).exp2(),
                1 => rng.f64() * f64::from(-exponents.start) * 0.71,
                2 => 1.0 + (rng.f64() - 0.5) * (-20.0 * rng.f64()).exp2(),
                3 => (f64::powf(largest_angle, rng.f64()) / FRAC_PI_2).floor() * FRAC_PI_2,
                4 => f64::powf(largest_angle, rng.f64()),
                _ => 4.0 * rng.f64(),
            };
            if rng.bool() { magnitude } else { -magnitude }
        };
        let x = Values::from_f64(dtype, &Vec::from_iter((0..60_000).map(draw))).unwrap();
        let mut program = Program::new(1).dtype(dtype);
        let input = program.field("x");
        let fields = outputs(&mut program, functions.map(|(_, function, ..)| function(*input)));
        for_each_run(backends, &program, [x.len()], |run| {
            run.write(input, x.view())?;
            run.advance(1)?;
            for ((name, _, exact, ulps), &field) in functions.into_iter().zip(&fields) {
                let found = read(run, field)?;
                let expected = |index| match (name, x.get(index)) {
                    ("sin" | "cos", angle) if angle.abs() > largest_angle => Expected::within(0.0, 1.0),
                    (_, x) if dtype == DType::F32 && (exact(x) as f32).is_infinite() => {
                        Expected::exactly((exact(x) as f32).into())
                    }
                    (_, x) => Expected::within(exact(x), ulps * ulp(dtype, exact(x))),
                };
                compare(&found, &[x.len()], expected)
                    .map_err(|error| error.context(format_args!("{name} in {dtype}")))?;
            }
            Ok(())
        });
    }
}

fn quotients_of_any_size_are_within_two_units(backends: &[Backend]) {
    let (mut rng, shape) = (Rng::with_seed(2), [500; 2]);
    for (dtype, powers) in [(DType::F32, -149..128), (DType::F64, -1074..1024)] {
        let mut draw = |index: usize| {
            let inward = rng.i32(..).rem_euclid(if index < 100 { 60 } else { powers.len() as i32 });
            let power = [powers.start + inward, powers.end - 1 - inward][index % 2];
            (1.0 + 0.99 * rng.f64()) * f64::from(power).exp2() * [1.0, -1.0][rng.usize(..2)]
        };
        let sides = shape.map(|len| Values::from_f64(dtype, &(0..len).map(&mut draw).collect::<Vec<_>>()).unwrap());
        let mut program = Program::new(2).dtype(dtype);
        let (a, b) = (program.profile("a", 0), program.profile("b", 1));
        let quotient = outputs(&mut program, [a / b])[0];
        for_each_run(backends, &program, shape, |run| {
            [a, b].into_iter().zip(&sides).try_for_each(|(profile, values)| run.write(profile, values.view()))?;
            run.advance(1)?;
            let expected = |index: usize| {
                let exact = sides[0].get(index / shape[1]) / sides[1].get(index % shape[1]);
                let rounded = if dtype == DType::F32 { (exact as f32).into() } else { exact };
                Expected::within(rounded, if rounded.is_finite() { 2.0 * ulp(dtype, rounded) } else { 0.0 })
            };
            compare(&read(run, quotient)?, &shape, expected).map(drop)
        });
    }
}

fn special_values_follow_ieee(backends: &[Backend]) {
    type Operation = (&'static str, fn(Expr, Expr) -> Expr, fn(f64, f64) -> f64);
    let operations: [Operation; 14] = [
        ("neg", |a, _| -a, |a, _| -a),
        ("abs", |a, _| a.abs(), |a, _| a.abs()),
        ("sqrt", |a, _| a.sqrt(), |a, _| a.sqrt()),
        ("exp", |a, _| a.exp(), |a, _| a.exp()),
        ("log", |a, _| a.log(), |a, _| a.ln()),
        ("sin", |a, _| a.sin(), |a, _| a.sin()),
        ("cos", |a, _| a.cos(), |a, _| a.cos()),
        ("tanh", |a, _| a.tanh(), |a, _| a.tanh()),
        ("div", |a, b| a / b, |a, b| a / b),
        ("min", |a, b| a.min(b), |a, b| if a.is_nan() || a < b { a } else { b }),
        ("max", |a, b| a.max(b), |a, b| if a.is_nan() || a > b { a } else { b }),
        ("less", |a, b| a.less_than(b), |a, b| f64::from(a < b)),
        ("at least", |a, b| a.at_least(b), |a, b| f64::from(a >= b)),
        ("select", |a, b| a.select(b, 7.0), |a, b| if a == 0.0 { 7.0 } else { b }),
    ];
    let specials = [0.0, -0.0, 1.0, -1.0, 1000.0, -1000.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let shape = [specials.len(); 2];
    for (dtype, epsilon) in [(DType::F32, f32::EPSILON.into()), (DType::F64, f64::EPSILON)] {
        let (mut program, values) = (Program::new(2).dtype(dtype), Values::from_f64(dtype, &specials).unwrap());
        let (a, b) = (program.profile("a", 0), program.profile("b", 1));
        let fields = outputs(&mut program, operations.map(|(_, operation, _)| operation(*a, *b)));
        for_each_run(backends, &program, shape, |run| {
            [a, b].into_iter().try_for_each(|profile| run.write(profile, values.view()))?;
            run.advance(1)?;
            for ((name, _, exact), &field) in operations.into_iter().zip(&fields) {
                let expected = |index: usize| {
                    let value = exact(specials[index / shape[1]], specials[index % shape[1]]);
                    Expected::within(value, if value.fract() == 0.0 { 0.0 } else { 3.0 * epsilon * value.abs() })
                };
                compare(&read(run, field)?, &shape, expected)
                    .map_err(|error| error.context(format_args!("{name} in {dtype}")))?;
            }
            Ok(())
        });
    }
}
