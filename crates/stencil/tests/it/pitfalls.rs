//! Small cases for the faults that stencil libraries tend to have.

use purlin_harness::DeviceValues;
use purlin_stencil::{Boundary, DType, Device, Operands, Stencil, Sweep, View, ViewMut};

use crate::backend::{Backend, on_each_device};

on_each_device!(
    it_correlates_and_names_boundaries_as_scipy_does,
    any_number_of_steps_ends_in_the_output,
    no_steps_copy_every_bit,
    a_nan_under_a_zero_weight_does_not_spread,
    an_infinite_weight_over_padding_gives_nan,
    zeros_at_the_window_s_edge_still_count_for_keep,
    empty_grids_and_stencils_work,
    slabs_with_halos_equal_the_whole,
);

fn it_correlates_and_names_boundaries_as_scipy_does(backends: &[Backend]) {
    let two_back = &[1.0, 0.0, 0.0, 0.0, 0.0];
    let cases: [(&[f32], _, &[f32]); 8] = [
        (&[0.0, 1.0, 0.5], Boundary::Constant, &[2.0, 3.5, 5.0, 4.0]),
        (&[0.0, 1.0, 0.5], Boundary::Keep, &[1.0, 3.5, 5.0, 4.0]),
        (&[0.0, 1.0, 0.5], Boundary::Valid, &[3.5, 5.0]),
        (two_back, Boundary::Reflect, &[2.0, 1.0, 1.0, 2.0]),
        (two_back, Boundary::Mirror, &[3.0, 2.0, 1.0, 2.0]),
        (two_back, Boundary::Nearest, &[1.0, 1.0, 1.0, 2.0]),
        (two_back, Boundary::Wrap, &[3.0, 4.0, 1.0, 2.0]),
        (two_back, Boundary::Keep, &[1.0, 2.0, 3.0, 4.0]),
    ];
    for backend in backends {
        for (weights, boundary, expected) in cases {
            for (window, grid) in [([1, weights.len()], [1, 4]), ([weights.len(), 1], [4, 1])] {
                let stencil = Stencil::from_array(&window, weights).unwrap().boundary(boundary);
                assert_eq!(backend.apply(&stencil, grid, &[1.0, 2.0, 3.0, 4.0]), expected, "{boundary} {backend:?}");
            }
        }
    }
}

fn any_number_of_steps_ends_in_the_output(backends: &[Backend]) {
    let mean = Stencil::from_offsets(&[[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offset| (offset, 0.25))).unwrap();
    for Backend { device, options } in backends {
        let packed = mean.clone().boundary(Boundary::Constant).pack(device).unwrap();
        let x = device.upload(&std::array::from_fn::<f32, 25, _>(|index| f32::from(index == 12))).unwrap();
        for (steps, expected) in [(1.0, 1.0), (0.0, 1.0), (0.25, 1.0), (0.0, 0.9375)].into_iter().enumerate() {
            let sweep = Sweep::new(&[5, 5]).steps(steps);
            let mut plan = packed.plan_with(sweep, &options.clone().caller_scratch()).unwrap();
            let mut scratch = DeviceValues::poisoned(device, DType::U8, plan.scratch_bytes()).unwrap();
            let mut y = device.upload(&[f32::NAN; 25]).unwrap();
            plan.run_with(Operands::new(&x, &mut y).scratch(scratch.view_mut())).unwrap();
            let y = y.to_vec().unwrap();
            assert_eq!((y[12], y.iter().sum::<f32>()), expected, "{steps} steps, {options:?}");
        }
    }
}

fn no_steps_copy_every_bit(backends: &[Backend]) {
    let x = [-0.0, f32::from_bits(0x7fc0_1234), f32::INFINITY, 1e-42, 5.0, 6.0];
    let stencil = Stencil::slope(2).unwrap().boundary(Boundary::Wrap);
    for backend in backends {
        let y = backend.apply(&stencil, Sweep::new(&[2, 3]).steps(0), &x);
        assert_eq!(y.into_iter().map(f32::to_bits).collect::<Vec<_>>(), x.map(f32::to_bits), "{backend:?}");
    }
}

fn a_nan_under_a_zero_weight_does_not_spread(backends: &[Backend]) {
    let stencil = Stencil::from_offsets(&[([0, -2], 1.0), ([0, -1], 0.0), ([1, 0], 1.0), ([-1, 0], 1e-60)]).unwrap();
    let x: [f32; 49] = std::array::from_fn(|index| if index == 24 { f32::NAN } else { 1.0 });
    for backend in backends {
        let y = backend.apply(&stencil.clone().boundary(Boundary::Wrap), [7, 7], &x);
        assert_eq!((0..49).filter(|&index| y[index].is_nan()).collect::<Vec<_>>(), [17, 26], "{backend:?}");
    }
}

fn an_infinite_weight_over_padding_gives_nan(backends: &[Backend]) {
    let stencil = Stencil::from_offsets(&[([0, 1], f64::INFINITY)]).unwrap().boundary(Boundary::Constant);
    for backend in backends {
        let y = backend.apply(&stencil, [1, 2], &[1.0, 2.0]);
        assert!(y[0] == f32::INFINITY && y[1].is_nan(), "{y:?} {backend:?}");
    }
}

fn zeros_at_the_window_s_edge_still_count_for_keep(backends: &[Backend]) {
    let stencil = Stencil::from_offsets(&[([0, 0], 2.0), ([40, 150], 0.0)]).unwrap();
    let is_summed = |index: usize| (40..60).contains(&(index / 400)) && (150..250).contains(&(index % 400));
    let expected: Vec<f32> = (0..40_000).map(|index| 1.0 + f32::from(is_summed(index))).collect();
    for backend in backends {
        assert!(backend.apply(&stencil, [100, 400], &vec![1.0; 40_000]) == expected, "{backend:?}");
    }
}

fn empty_grids_and_stencils_work(backends: &[Backend]) {
    let slope = Stencil::slope(5).unwrap().boundary(Boundary::Mirror);
    for backend in backends {
        for sweep in [Sweep::new(&[0, 7]), Sweep::new(&[7, 0]).steps(usize::MAX), Sweep::new(&[3, 3]).batch(0)] {
            assert_eq!(backend.apply(&slope, sweep, &[]), []);
        }
        assert_eq!(backend.apply(&Stencil::from_offsets::<2>(&[]).unwrap(), [1, 2], &[f32::NAN, 1.0]), [0.0, 0.0]);
    }
}

fn slabs_with_halos_equal_the_whole(backends: &[Backend]) {
    let stencil = Stencil::slope(2).unwrap().boundary(Boundary::Valid);
    let cells: Vec<f32> = (0..9 * 24).map(|index| (index * index % 31) as f32).collect();
    for backend in backends {
        let (x, mut y) = (backend.device.upload(&cells).unwrap(), backend.device.zeros::<f32>(5 * 20).unwrap());
        let mut plan = backend.plan(&stencil, &[9, 9].into()).unwrap();
        for left in [0, 5, 10, 15] {
            let slab = View::from(&x).strided(left, &[9, 9], &[24, 1]).unwrap();
            plan.run(slab, ViewMut::from(&mut y).strided(left, &[5, 5], &[20, 1]).unwrap()).unwrap();
        }
        assert_eq!(y.to_vec().unwrap(), backend.apply(&stencil, [9, 24], &cells), "{backend:?}");
    }
}
