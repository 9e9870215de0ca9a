//! Separable weights: when they get factors, and that those keep the rules of plain taps.

use fastrand::Rng;
use purlin_core::internal::cards;
use purlin_harness::{Expected, Placement, Values, compare, compare_bits, coordinates};
use purlin_stencil::internal::{Problem, schedule};
use purlin_stencil::{Boundary, Cpu, DType, Device, Float, Operands, PlanOptions, Stencil, Sweep};

use crate::backend::{Backend, on_each_device};
use crate::properties::{check, random_layout};

on_each_device!(
    of_gpu_with_factors: factors_keep_the_error_bound,
    channels_get_the_same_bits_with_and_without_gaps_between_pixels,
    a_nan_spreads_only_under_weights_that_are_not_zero,
    whole_numbers_stay_exact,
    a_box_and_an_update_get_the_sums_of_a_whole_sweep,
    steps_equal_single_runs,
);

pub fn seeded_lines(radii: &[usize], has_zeros: bool, rng: &mut Rng) -> Vec<Vec<f64>> {
    let mut weight =
        |radius: usize| if has_zeros && rng.u8(..4) == 0 { 0.0 } else { (rng.f64() - 0.4) / (radius + 1) as f64 };
    radii.iter().map(|&radius| (0..=2 * radius).map(|_| weight(radius)).collect()).collect()
}

pub fn separable(lines: &[Vec<f64>]) -> Stencil {
    Stencil::separable(&lines.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap().fill(0.75)
}

/// The window and its weights, rounded to `T`.
fn outer<T: Float>(lines: &[Vec<f64>]) -> (Vec<usize>, Vec<T>) {
    let window: Vec<usize> = lines.iter().map(Vec::len).collect();
    let product = |index| coordinates(index, &window).iter().zip(lines).map(|(&at, line)| line[at]).product();
    let weights = (0..window.iter().product()).map(|index| T::from_f64(product(index))).collect();
    (window, weights)
}

fn problem(stencil: &Stencil) -> Problem {
    Problem::new(stencil, &Sweep::new(&vec![4096; stencil.radii().len()])).unwrap()
}

#[test]
fn outer_products_are_recognised_where_they_save_work_and_keep_the_bound() {
    let mut rng = Rng::with_seed(1);
    for radii in [&[4, 5][..], &[2, 20], &[3, 2, 3], &[0, 6, 6], &[200, 300], &[28, 30, 32]] {
        let lines = seeded_lines(radii, radii[1] > 5, &mut rng);
        let ((window, wide), (_, mut narrow)) = (outer::<f64>(&lines), outer::<f32>(&lines));
        let has_taps = wide.iter().filter(|&&weight| weight != 0.0).count() <= Stencil::MAX_TAPS;
        let found = |stencil: &Stencil, dtype| {
            let problem = problem(&stencil.clone().dtype(dtype));
            assert_eq!(problem.has_taps(), has_taps);
            problem.factors.is_some()
        };
        let [of_wide, of_narrow] =
            [Stencil::from_array(&window, &wide), Stencil::from_array(&window, &narrow)].map(Result::unwrap);
        assert!(found(&of_wide, DType::F32) && found(&of_wide, DType::F64) && found(&of_narrow, DType::F32));
        // In f64, the roundings of f32 are part of the weights.
        assert_eq!(found(&of_narrow, DType::F64), !has_taps);
        let given = wide.iter().filter(|&&weight| weight != 0.0);
        let taps = problem(&of_wide.dtype(DType::F64));
        assert!(taps.plain_taps().zip(given).all(|(tap, weight)| (tap.weight / weight - 1.0).abs() < 4e-15));

        let last = narrow.iter().rposition(|&weight| weight != 0.0).unwrap();
        for spoilt in [narrow[last] * 1.00001, 0.0, f32::NAN, f32::INFINITY] {
            narrow[last] = spoilt;
            let factors = Stencil::from_array(&window, &narrow).map(|stencil| problem(&stencil).factors);
            assert_eq!(factors.ok(), has_taps.then_some(None), "{radii:?} with {spoilt}");
        }
    }
    let plain = [Stencil::sobel(3, 0), Stencil::uniform(&[5, 5]), Stencil::gaussian(&[0.0, 50.0])];
    assert!(plain.iter().all(|stencil| problem(stencil.as_ref().unwrap()).factors.is_none()));
}

#[test]
fn factors_keep_a_whole_sum_and_are_of_one_size() {
    let mut stencils = vec![Stencil::from_array(&[7, 9], &[1.0f32 / 63.0; 63]).unwrap()];
    stencils.extend((7..40).map(|size| Stencil::uniform(&[size, size + 1]).unwrap()));
    stencils.extend((6..40).map(|tenths| Stencil::gaussian(&[f64::from(tenths) / 10.0; 3]).unwrap()));
    stencils.push(separable(&[vec![1e60 / 7.0; 7], vec![1e-60 / 9.0; 9]]));
    for stencil in stencils {
        let sums = problem(&stencil).factors.unwrap().map(|factor| factor.iter().map(|tap| tap.1).sum::<f64>());
        assert!((sums.iter().product::<f64>() - 1.0).abs() < 1e-8, "{sums:?} of {:?}", stencil.radii());
        assert!(sums.iter().all(|sum| (0.5..2.0).contains(sum)), "{sums:?}");
    }
}

#[test]
fn a_derivative_with_too_many_taps_has_a_border_of_zeros() {
    let slope = (-150..=150).map(f64::from).collect();
    assert!(problem(&separable(&[vec![1.0; 301], slope])).clears_border);
    assert!(!problem(&separable(&[vec![1.0; 301], vec![1.0; 301]])).clears_border);
}

#[test]
fn weights_go_along_any_axis() {
    let along = Stencil::along(3, 1, &[1.0, 0.0, 2.0]);
    assert_eq!(along, Stencil::from_offsets(&[([0, -1, 0], 1.0), ([0, 1, 0], 2.0)]));
}

#[test]
fn one_step_still_runs_if_the_caller_brings_no_scratch() {
    let options = PlanOptions::new().caller_scratch();
    let run = |size| {
        let (mut y, packed) = ([0.0f32; 4], Stencil::uniform(&[size; 2])?.pack(&Cpu::new())?);
        packed.plan_with([2, 2], &options)?.run(&[1.0f32; 4], &mut y).map(|()| y)
    };
    assert_eq!(run(8), Ok([1.0; 4]));
    assert!(run(512).unwrap_err().to_string().contains("scratch"));
}

fn channels_get_the_same_bits_with_and_without_gaps_between_pixels(backends: &[Backend]) {
    let mut rng = Rng::with_seed(6);
    for (&boundary, channels) in Boundary::ALL.iter().zip([3, 4, 1, 3, 2, 16, 3]) {
        // The first are summed axis by axis, and the second as plain taps.
        for radii in [[3, 9, 0], [1, 2, 0]] {
            let stencil = separable(&seeded_lines(&radii, false, &mut rng)).boundary(boundary).fill(0.75);
            let shape = [40, rng.usize(400..404), channels];
            check(backends, &stencil, &Sweep::new(&shape).batch(2), Placement::new);
            let x = Values::random(DType::F32, shape.iter().product(), -1.0..1.0, 7).unwrap();
            for backend in backends {
                let [dense, padded] = [0, 1].map(|gap| {
                    backend.run_placed(&stencil, &shape.into(), &x, |shape| Placement::new(shape).padded(&[0, gap, 0]))
                });
                assert_eq!(dense, padded, "{boundary}, {backend:?}");
            }
        }
    }
}

#[test]
fn a_gpu_sums_factors_or_not_whatever_the_steps_and_the_box() {
    for (card, side, sigma) in cards()
        .iter()
        .flat_map(|card| [16, 64, 4096].map(|side| [0.75, 1.0, 8.0].map(|sigma| (card, side, sigma))))
        .flatten()
    {
        let (stencil, whole) = (Stencil::gaussian(&[sigma; 2]).unwrap(), Sweep::new(&[side; 2]));
        let boxes = [0, 4, side].map(|end| whole.clone().within(&[0..end, 0..side]));
        let by_axis = boxes.into_iter().chain([whole.steps(100)]).map(|sweep| {
            let schedule = schedule(&Problem::new(&stencil, &sweep).unwrap(), card, &PlanOptions::new()).unwrap();
            schedule.to_string().starts_with("axis-by-axis")
        });
        let by_axis: Vec<bool> = by_axis.collect();
        assert_eq!(by_axis, [by_axis[0]; 4]);
    }
}

#[test]
fn a_blur_takes_one_pass_unless_it_is_too_wide_for_the_chip() {
    for (sigma, variant) in [(1.5, "generated"), (8.0, "generated"), (50.0, "axis-by-axis")] {
        let (blur, shape) = (Stencil::gaussian(&[sigma; 2]).unwrap(), [720, 1280]);
        let chosen = schedule(&Problem::new(&blur, &Sweep::new(&shape)).unwrap(), &cards()[0], &PlanOptions::new());
        assert_eq!(chosen.unwrap().to_string(), format!("{variant},steps=1"));
    }
}

/// Which weights are equal is part of a generated kernel, so a new sigma would compile one.
#[test]
fn a_gaussian_has_the_same_weights_along_each_axis() {
    for sigma in (0..100).map(|nth| 1.0 + 0.07 * f64::from(nth)) {
        let [planes, rows, columns] = problem(&Stencil::gaussian(&[sigma; 3]).unwrap()).factors.unwrap();
        assert!(planes == rows && rows == columns, "{sigma}");
    }
}

fn factors_keep_the_error_bound(backends: &[Backend]) {
    let mut rng = Rng::with_seed(2);
    let cases: [(&[usize], &[usize]); 7] = [
        (&[3, 4], &[30, 150]),
        (&[2, 19], &[9, 90]),
        (&[140, 170], &[4, 5]),
        (&[2, 1, 3], &[14, 11, 40]),
        (&[0, 4, 4], &[3, 20, 24]),
        (&[5, 0, 5], &[24, 3, 40]),
        (&[5, 5, 0], &[24, 20, 6]),
    ];
    for (radii, longest) in cases.into_iter().cycle().take(12 * cases.len()) {
        let mut lines = seeded_lines(radii, rng.u8(..3) == 0, &mut rng);
        // A lone tap need not be the centre's.
        lines.iter_mut().filter(|line| line.len() == 1 && rng.bool()).for_each(|line| *line = vec![0.0, 0.0, -3.0]);
        let shape: Vec<usize> = longest.iter().map(|&most| rng.usize(1..=most)).collect();
        let mode = |(line, size): (&Vec<f64>, &usize)| match Boundary::ALL[rng.usize(..Boundary::ALL.len())] {
            Boundary::Valid | Boundary::Keep if *size < line.len() => Boundary::Constant,
            mode => mode,
        };
        let modes: Vec<Boundary> = lines.iter().zip(&shape).map(mode).collect();
        let stencil = separable(&lines).boundaries(&modes).dtype([DType::F32, DType::F64][rng.usize(..2)]);
        check(backends, &stencil, &Sweep::new(&shape).batch(rng.usize(1..3)), random_layout(&mut rng));
    }
}

fn a_nan_spreads_only_under_weights_that_are_not_zero(backends: &[Backend]) {
    let lines = seeded_lines(&[9, 20], true, &mut Rng::with_seed(3));
    let ((window, weights), stencil) = (outer::<f32>(&lines), separable(&lines).boundary(Boundary::Constant));
    let mut x = vec![1.0; weights.len()];
    x[weights.len() / 2] = f32::NAN;
    for y in backends.iter().filter_map(|backend| backend.apply(&stencil, &window[..], &x)) {
        assert!(y.iter().zip(weights.iter().rev()).all(|(cell, &weight)| cell.is_nan() == (weight != 0.0)));
    }
}

fn whole_numbers_stay_exact(backends: &[Backend]) {
    let lines = [vec![3.0, 18.0, 45.0, 60.0, 45.0, 18.0, 3.0], vec![7.0, 5.0, 5.0, 11.0, 5.0, 5.0, 7.0]];
    let (window, weights) = outer::<f32>(&lines);
    let stencil = Stencil::from_array(&window, &weights).unwrap().boundary(Boundary::Constant);
    assert!(problem(&stencil).factors.is_some());
    let mut x = [0.0; 49];
    x[24] = 13.0;
    for y in backends.iter().filter_map(|backend| backend.apply(&stencil, [7, 7], &x)) {
        assert!(y.into_iter().eq(weights.iter().map(|weight| 13.0 * weight)));
    }
}

fn a_box_and_an_update_get_the_sums_of_a_whole_sweep(backends: &[Backend]) {
    let mut rng = Rng::with_seed(4);
    for (backend, shape) in backends.iter().flat_map(|backend| [&[45, 200][..], &[19, 21, 40]].map(|it| (backend, it)))
    {
        for &boundary in Boundary::ALL.iter().filter(|&&boundary| boundary != Boundary::Valid) {
            let stencil = separable(&seeded_lines(&vec![3; shape.len()], false, &mut rng)).boundary(boundary);
            let x: Vec<f32> = (0..shape.iter().product()).map(|_| rng.f32()).collect();
            let Some(mut whole) = backend.plan(&stencil, &Sweep::new(shape)) else { continue };
            let ranges: Vec<_> = shape.iter().map(|&size| rng.usize(..5)..size - rng.usize(..5)).collect();
            let mut part = backend.plan(&stencil, &Sweep::new(shape).within(&ranges)).unwrap();
            // With an update, a GPU may take the axes in another order.
            for has_update in [false, true] {
                let [u, mut sums, mut y] = [&x, &x, &vec![7.0; x.len()]].map(|it| backend.device.upload(it).unwrap());
                let (mut to_sums, mut to_y) = (Operands::new(&u, &mut sums), Operands::new(&u, &mut y));
                if has_update {
                    (to_sums, to_y) = (to_sums.scale(0.5), to_y.scale(0.5).plus_output(-2.0).plus_input(4.0));
                }
                whole.run_with(to_sums).and_then(|()| part.run_with(to_y)).unwrap();
                let sums = sums.to_vec().unwrap();
                let expected = |index: usize| {
                    let place = coordinates(index, shape);
                    let is_kept = place.iter().zip(shape).any(|(at, size)| !(3..size - 3).contains(at));
                    Expected::exactly(f64::from(match () {
                        () if !place.iter().zip(&ranges).all(|(at, range)| range.contains(at)) => 7.0,
                        () if is_kept && boundary == Boundary::Keep => x[index],
                        () if has_update => sums[index] - 14.0 + 4.0 * x[index],
                        () => sums[index],
                    }))
                };
                compare(&Values::from_slice(&y.to_vec().unwrap()), shape, expected).unwrap();
            }
        }
    }
}

fn steps_equal_single_runs(backends: &[Backend]) {
    for (backend, shape) in backends.iter().flat_map(|backend| [&[33, 70][..], &[12, 9, 21]].map(|it| (backend, it))) {
        let (stencil, sweep) = (Stencil::gaussian(&vec![1.0; shape.len()]).unwrap(), Sweep::new(shape));
        let x = Values::random(DType::F32, shape.iter().product(), -1.0..1.0, 5).unwrap();
        let Some(single) = (0..3).try_fold(x.clone(), |x, _| backend.run(&stencil, &sweep, &x)) else { continue };
        let y = backend.run_placed(&stencil, &sweep.steps(3), &x, Placement::new).unwrap();
        compare_bits(&y, shape, &single).unwrap();
    }
}
