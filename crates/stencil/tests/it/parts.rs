//! Sweeps over a part of a grid, as after splitting it among processes.

use std::ops::Range;

use fastrand::Rng;
use purlin_harness::coordinates;
use purlin_stencil::{Boundary, Device, Sweep};

use crate::backend::{Backend, on_each_device, seeded};

on_each_device!(four_slabs_with_exchanged_halos_equal_the_whole, cells_outside_the_box_are_never_written);

const RADIUS: usize = 2;

fn cells(len: usize) -> Vec<f32> {
    let mut rng = Rng::with_seed(1);
    (0..len).map(|_| rng.f32()).collect()
}

/// Each slab sums its interior while its halos are still NaN, and its two rims once they have come.
fn four_slabs_with_exchanged_halos_equal_the_whole(backends: &[Backend]) {
    let (slab, steps) = (9, 3);
    for (backend, across) in backends.iter().flat_map(|backend| [&[140][..], &[20, 136]].map(|rest| (backend, rest))) {
        let (device, plane) = (&backend.device, across.iter().product::<usize>());
        let stencil = seeded(across.len() + 1, RADIUS, false, &mut Rng::with_seed(2)).boundary(Boundary::Wrap);
        let sweep = |planes: usize| Sweep::new(&[&[planes], across].concat());
        let part = |planes: Range<usize>| {
            let ranges: Vec<_> = [planes].into_iter().chain(across.iter().map(|&size| 0..size)).collect();
            backend.plan(&stencil, &sweep(slab + 2 * RADIUS).within(&ranges))
        };
        let parts = [2 * RADIUS..slab, RADIUS..2 * RADIUS, slab..slab + RADIUS].map(part);
        let [Some(mut interior), Some(mut low), Some(mut high)] = parts else { continue };

        let (mut grid, halo, len) = (cells(4 * slab * plane), RADIUS * plane, slab * plane);
        let whole = backend.apply(&stencil, sweep(4 * slab).steps(steps), &grid).unwrap();
        for _ in 0..steps {
            let step = |number: usize| {
                let from_before = grid.iter().cycle().skip((number + 4) * len - halo);
                let exchanged: Vec<f32> = from_before.take(len + 2 * halo).copied().collect();
                let mut waiting = vec![f32::NAN; exchanged.len()];
                waiting[halo..][..len].copy_from_slice(&exchanged[halo..][..len]);
                let mut y = device.zeros::<f32>(exchanged.len()).unwrap();
                interior.run(&device.upload(&waiting).unwrap(), &mut y).unwrap();
                let x = device.upload(&exchanged).unwrap();
                low.run(&x, &mut y).and_then(|()| high.run(&x, &mut y)).unwrap();
                y.to_vec().unwrap()[halo..][..len].to_vec()
            };
            grid = (0..4).flat_map(step).collect();
        }
        assert!(grid == whole, "{backend:?}");
    }
}

fn cells_outside_the_box_are_never_written(backends: &[Backend]) {
    let mut rng = Rng::with_seed(3);
    for (backend, shape) in backends.iter().flat_map(|backend| [&[45, 300][..], &[9, 21, 140]].map(|it| (backend, it)))
    {
        let (device, x) = (&backend.device, cells(shape.iter().product()));
        for &boundary in Boundary::ALL {
            let stencil = seeded(shape.len(), 1, true, &mut rng).boundary(boundary);
            let Some(whole) = backend.apply(&stencil, shape, &x) else { continue };
            let sizes: Vec<_> = shape.iter().map(|size| size - 2 * usize::from(boundary == Boundary::Valid)).collect();
            let ranges: Vec<_> = sizes.iter().map(|&size| rng.usize(..size / 2)..rng.usize(size / 2..=size)).collect();
            let mut plan = backend.plan(&stencil, &Sweep::new(shape).within(&ranges)).unwrap();
            let (x, mut y) = (device.upload(&x).unwrap(), device.upload(&vec![7.0f32; whole.len()]).unwrap());
            plan.run(&x, &mut y).unwrap();
            let is_inside =
                |index| coordinates(index, &sizes).iter().zip(&ranges).all(|(at, range)| range.contains(at));
            let expected = (0..whole.len()).map(|index| if is_inside(index) { whole[index] } else { 7.0 });
            assert!(y.to_vec().unwrap().into_iter().eq(expected), "{boundary} within {ranges:?}, {backend:?}");
        }
    }
}
