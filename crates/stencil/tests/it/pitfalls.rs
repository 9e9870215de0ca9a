//! Small cases for the faults that stencil libraries tend to have, on grids of each rank that a variant may need.

use purlin_harness::DeviceValues;
use purlin_stencil::{Boundary, DType, Device, Operands, Stencil, Sweep};

use crate::backend::{Backend, for_ranks_and_steps, on_each_device};

on_each_device!(
    it_correlates_and_names_boundaries_as_scipy_does,
    any_number_of_steps_ends_in_the_output,
    no_steps_copy_every_bit,
    a_nan_under_a_zero_weight_does_not_spread,
    an_infinite_weight_over_padding_gives_nan,
    zeros_at_the_window_s_edge_still_count_for_keep,
    empty_grids_and_stencils_work,
);

/// Weights in the rows and columns of a stencil of `rank`, which is 2 or 3.
fn planar(rank: usize, weights: &[([isize; 2], f64)]) -> Stencil {
    let lifted: Vec<_> = weights.iter().map(|&([y, x], weight)| ([0, y, x], weight)).collect();
    if rank == 2 { Stencil::from_offsets(weights) } else { Stencil::from_offsets(&lifted) }.unwrap()
}

fn one_plane(rank: usize, [rows, columns]: [usize; 2]) -> Sweep {
    Sweep::new(&[1, rows, columns][3 - rank..])
}

fn it_correlates_and_names_boundaries_as_scipy_does(backends: &[Backend]) {
    let (ahead, two_back) = (&[0.0, 1.0, 0.5], &[1.0, 0.0, 0.0, 0.0, 0.0]);
    // After one step, and after two.
    let cases: [(&[f32], _, [&[f32]; 2]); 8] = [
        (ahead, Boundary::Constant, [&[2.0, 3.5, 5.0, 4.0], &[3.75, 6.0, 7.0, 4.0]]),
        (ahead, Boundary::Keep, [&[1.0, 3.5, 5.0, 4.0], &[1.0, 6.0, 7.0, 4.0]]),
        (ahead, Boundary::Valid, [&[3.5, 5.0], &[]]),
        (two_back, Boundary::Reflect, [&[2.0, 1.0, 1.0, 2.0], &[1.0, 2.0, 2.0, 1.0]]),
        (two_back, Boundary::Mirror, [&[3.0, 2.0, 1.0, 2.0], &[1.0, 2.0, 3.0, 2.0]]),
        (two_back, Boundary::Nearest, [&[1.0, 1.0, 1.0, 2.0], &[1.0, 1.0, 1.0, 1.0]]),
        (two_back, Boundary::Wrap, [&[3.0, 4.0, 1.0, 2.0], &[1.0, 2.0, 3.0, 4.0]]),
        (two_back, Boundary::Keep, [&[1.0, 2.0, 3.0, 4.0], &[1.0, 2.0, 3.0, 4.0]]),
    ];
    for_ranks_and_steps(backends, |backend, rank, steps| {
        for (weights, boundary, expected) in cases.into_iter().filter(|case| !case.2[steps - 1].is_empty()) {
            for axis in 0..rank {
                let along = |len| (0..rank).map(|other| if other == axis { len } else { 1 }).collect::<Vec<_>>();
                let stencil = Stencil::from_array(&along(weights.len()), weights).unwrap().boundary(boundary);
                let y = backend.apply(&stencil, Sweep::new(&along(4)).steps(steps), &[1.0, 2.0, 3.0, 4.0])?;
                assert_eq!(y, expected[steps - 1], "{boundary} along axis {axis} of {rank}, {backend:?}");
            }
        }
        Some(())
    });
}

fn any_number_of_steps_ends_in_the_output(backends: &[Backend]) {
    for_ranks_and_steps(backends, |backend, rank, least| {
        let Backend { device, options } = backend;
        let mean = planar(rank, &[[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offset| (offset, 0.25)));
        let (mean, sweep) = (mean.boundary(Boundary::Constant), |steps| one_plane(rank, [5, 5]).steps(steps));
        backend.plan(&mean, &sweep(least))?;
        let x = device.upload(&std::array::from_fn::<f32, 25, _>(|index| f32::from(index == 12))).unwrap();
        let centres_and_sums = [(1.0, 1.0), (0.0, 1.0), (0.25, 1.0), (0.0, 0.9375)];
        for (steps, expected) in centres_and_sums.into_iter().enumerate().skip(2 * (least - 1)) {
            let mut plan =
                mean.pack(device).unwrap().plan_with(sweep(steps), &options.clone().caller_scratch()).unwrap();
            let mut scratch = DeviceValues::poisoned(device, DType::U8, plan.scratch_bytes()).unwrap();
            let mut y = device.upload(&[f32::NAN; 25]).unwrap();
            plan.run_with(Operands::new(&x, &mut y).scratch(scratch.view_mut())).unwrap();
            let y = y.to_vec().unwrap();
            assert_eq!((y[12], y.iter().sum::<f32>()), expected, "{steps} steps, {options:?}");
        }
        Some(())
    });
}

fn no_steps_copy_every_bit(backends: &[Backend]) {
    let x = [-0.0, f32::from_bits(0x7fc0_1234), f32::INFINITY, 1e-42, 5.0, 6.0];
    for rank in [2, 3] {
        let stencil = planar(rank, &[([0, 2], 0.5), ([-1, 0], 0.5)]).boundary(Boundary::Wrap);
        let results =
            backends.iter().filter_map(|backend| backend.apply(&stencil, one_plane(rank, [2, 3]).steps(0), &x));
        let bits: Vec<Vec<u32>> = results.map(|y| y.into_iter().map(f32::to_bits).collect()).collect();
        assert!(!bits.is_empty() && bits.iter().all(|y| *y == x.map(f32::to_bits)), "{bits:x?}");
    }
}

fn a_nan_under_a_zero_weight_does_not_spread(backends: &[Backend]) {
    let x: [f32; 49] = std::array::from_fn(|index| if index == 24 { f32::NAN } else { 1.0 });
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let stencil = planar(rank, &[([0, -2], 1.0), ([0, -1], 0.0), ([1, 0], 1.0), ([-1, 0], 1e-60)]);
        let y = backend.apply(&stencil.boundary(Boundary::Wrap), one_plane(rank, [7, 7]).steps(steps), &x)?;
        let expected = [&[17, 26][..], &[10, 19, 21]][steps - 1];
        assert_eq!((0..49).filter(|&index| y[index].is_nan()).collect::<Vec<_>>(), expected, "{backend:?}");
        Some(())
    });
}

fn an_infinite_weight_over_padding_gives_nan(backends: &[Backend]) {
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let stencil = planar(rank, &[([0, 1], f64::INFINITY)]).boundary(Boundary::Constant);
        let y = backend.apply(&stencil, one_plane(rank, [1, 3]).steps(steps), &[1.0, 2.0, 3.0])?;
        let (infinite, nan) = y.split_at(3 - steps);
        assert!(infinite.iter().all(|&y| y == f32::INFINITY) && nan.iter().all(|y| y.is_nan()), "{y:?} {backend:?}");
        Some(())
    });
}

fn zeros_at_the_window_s_edge_still_count_for_keep(backends: &[Backend]) {
    let is_summed = |index: usize| (40..60).contains(&(index / 400)) && (150..250).contains(&(index % 400));
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let stencil = planar(rank, &[([0, 0], 2.0), ([40, 150], 0.0)]);
        let y = backend.apply(&stencil, one_plane(rank, [100, 400]).steps(steps), &vec![1.0; 40_000])?;
        let expected = (0..40_000).map(|index| if is_summed(index) { 2.0f32.powi(steps as i32) } else { 1.0 });
        assert!(y.into_iter().eq(expected), "{backend:?}");
        Some(())
    });
}

fn empty_grids_and_stencils_work(backends: &[Backend]) {
    for_ranks_and_steps(backends, |backend, rank, steps| {
        let (none, shift) = (planar(rank, &[]), planar(rank, &[([0, 1], 1.0)]).boundary(Boundary::Nearest));
        assert_eq!(backend.apply(&none, one_plane(rank, [1, 2]).steps(steps), &[f32::NAN, 1.0])?, [0.0, 0.0]);
        for sweep in [one_plane(rank, [0, 7]), one_plane(rank, [7, 0]), one_plane(rank, [3, 3]).batch(0)] {
            assert_eq!(backend.apply(&shift, sweep.steps(usize::MAX), &[]), Some(Vec::new()));
        }
        Some(())
    });
}
