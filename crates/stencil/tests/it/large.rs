//! Grids of more than 2^32 cells.

use purlin_core::internal::copy;
use purlin_stencil::{Boundary, Device, Operands, Stencil, Sweep, View, ViewMut};

use crate::backend::Backend;

/// Two steps of heat spread a marker from the last cell, on every variant.
#[test]
#[ignore = "needs a GPU with 52 GB"]
fn a_marker_beyond_2_to_the_32_is_processed() {
    let shapes: [&[usize]; 3] = [&[(1 << 32) + 4100], &[65_540, 65_540], &[1027, 2048, 2052]];
    let mut backends = Backend::of_gpu();
    // Its axis is limited to 2^30 cells.
    backends.retain(|backend| !backend.is_for_lines());
    let (device, most) = (&backends[0].device, shapes.iter().map(|shape| shape.iter().product()).max().unwrap());
    let (mut x, mut y) = (device.zeros::<f32>(most).unwrap(), device.zeros::<f32>(most).unwrap());
    let (mut scratch, mut cell) = (device.zeros::<f32>(most + 64).unwrap(), device.zeros::<f32>(1).unwrap());
    let mut taken = vec![false; backends.len()];
    for shape in shapes {
        let (len, rank): (usize, _) = (shape.iter().product(), shape.len());
        let marker = device.upload(&[1024.0f32]).unwrap();
        copy(device, (&marker).into(), ViewMut::from(&mut x).slice(len - 1, 1).unwrap()).unwrap();
        let stencil = Stencil::heat(0.125, &vec![1.0; rank]).unwrap().boundary(Boundary::Wrap);
        // What two steps leave at the marker, and bring to the first cell of the row or plane that wraps round to it.
        let centre = 1.0 - 0.25 * rank as f32;
        let expected = [1024.0 * (centre * centre + rank as f32 / 32.0), 256.0 * centre, 0.0];
        let places = [len - 1, len / shape[0] - 1, len / 2];
        for (backend, taken) in backends.iter().zip(&mut taken) {
            let options = backend.options.clone().caller_scratch();
            let Ok(mut plan) = stencil.pack(device).unwrap().plan_with(Sweep::new(shape).steps(2), &options) else {
                continue;
            };
            assert!(plan.scratch_bytes() <= 4 * len + 256);
            for place in places {
                copy(device, (&marker).into(), ViewMut::from(&mut y).slice(place, 1).unwrap()).unwrap();
            }
            let (input, output) = (View::from(&x).slice(0, len).unwrap(), ViewMut::from(&mut y).slice(0, len).unwrap());
            plan.run_with(Operands::new(input, output).scratch(&mut scratch)).unwrap();
            let found = places.map(|place| {
                copy(device, View::from(&y).slice(place, 1).unwrap(), (&mut cell).into()).unwrap();
                cell.to_vec().unwrap()[0]
            });
            assert_eq!(found, expected, "{shape:?}, {backend:?}");
            *taken = true;
        }
        copy(device, (&device.zeros::<f32>(1).unwrap()).into(), ViewMut::from(&mut x).slice(len - 1, 1).unwrap())
            .unwrap();
    }
    assert!(taken.iter().all(|&taken| taken), "{taken:?}");
}
