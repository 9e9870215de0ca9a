//! What only the CPU path has: its pieces, tasks and threads, at every level.

use fastrand::Rng;
use purlin_harness::{Expected, Placement, Values, compare_at, compare_bits, coordinates, sample_indices};
use purlin_stencil::internal::{Problem, reference};
use purlin_stencil::{Boundary, Cpu, DType, Device, Isa, Operands, PlanOptions, Stencil, Sweep, View};

use crate::backend::{Backend, seeded};
use crate::separable::{seeded_lines, separable};

/// Checks one thread against the reference, and three threads on other alignments against the bits of one.
fn check(stencil: &Stencil, shape: &[usize], isas: impl Iterator<Item = Isa>) {
    let sweep = Sweep::new(shape);
    let problem = Problem::new(stencil, &sweep).unwrap();
    let (x, shape) =
        (Values::random(problem.dtype, problem.input_len(), -1.0..1.0, 1).unwrap(), problem.output_shape());
    let expected = |index| {
        let place = coordinates(index, &problem.output_sizes()[1..]);
        let exact = reference(&problem, &|index| x.get(index), None, 0, &[0, 1, 2].map(|axis| vec![place[axis]]));
        Expected::within(exact[0].value, exact[0].tolerance)
    };
    for isa in isas {
        let [alone, shared] = [(1, 0), (3, 5)].map(|(threads, misalignment)| {
            let device = Cpu::new().with_isa(isa).unwrap().with_threads(threads).unwrap().to_any();
            let place = |shape: &[usize]| Placement::new(shape).misaligned(misalignment);
            Backend { device, options: PlanOptions::new() }.run_placed(stencil, &sweep, &x, place).unwrap()
        });
        let outcome = compare_at(&alone, &shape, &sample_indices(&shape, 200, 0), expected);
        let outcome = outcome.and(compare_bits(&shared, &shape, &alone));
        outcome.unwrap_or_else(|error| panic!("{:?} with {isa}: {error}", problem.axes));
    }
}

#[test]
fn bits_depend_on_neither_threads_nor_alignment() {
    let mut rng = Rng::with_seed(3);
    let cases: [(&[usize], usize, bool); 6] = [
        (&[47, 2300], 5, false),
        (&[130, 640], 8, false),
        (&[30, 1100], 5, true),
        (&[9, 70, 128], 1, false),
        (&[7, 14, 720], 2, true),
        (&[100_003], 6, false),
    ];
    for (nth, (shape, radius, is_box)) in cases.into_iter().enumerate() {
        for (turn, boundary) in [Boundary::Keep, Boundary::ALL[nth + 1]].into_iter().enumerate() {
            let stencil =
                seeded(shape.len(), radius, is_box, &mut rng).dtype([DType::F32, DType::F64][(nth + turn) % 2]);
            check(&stencil.boundary(boundary), shape, Isa::available());
        }
    }
}

#[test]
fn bits_of_factors_depend_on_neither_threads_nor_alignment() {
    let mut rng = Rng::with_seed(7);
    let cases: [(&[usize], &[usize]); 5] = [
        (&[70, 2300], &[4, 17]),
        (&[9000, 19], &[9, 3]),
        (&[300, 1030], &[12, 3]),
        (&[40, 150, 270], &[9, 2, 2]),
        (&[170, 30, 20], &[2, 3, 1]),
    ];
    for (nth, (shape, radii)) in cases.into_iter().enumerate() {
        for (turn, boundary) in [Boundary::Wrap, Boundary::ALL[nth], Boundary::ALL[6 - nth]].into_iter().enumerate() {
            let stencil =
                separable(&seeded_lines(radii, false, &mut rng)).dtype([DType::F32, DType::F64][(nth + turn) % 2]);
            check(&stencil.boundary(boundary), shape, Isa::available().skip(turn).step_by(3));
        }
    }
}

#[test]
fn short_rows_are_right_in_any_number_of_boxes() {
    let mut rng = Rng::with_seed(7);
    let cases: [(&[usize], usize, bool); 6] = [
        (&[150, 160, 3], 1, false),
        (&[8000, 3, 3], 1, true),
        (&[40, 41, 50], 3, false),
        (&[30, 31, 9], 2, true),
        (&[9001, 11], 5, false),
        (&[500, 150], 2, true),
    ];
    for (nth, (shape, radius, is_box)) in cases.into_iter().enumerate() {
        for (turn, &boundary) in Boundary::ALL.iter().enumerate() {
            let stencil =
                seeded(shape.len(), radius, is_box, &mut rng).dtype([DType::F32, DType::F64][(nth + turn) % 2]);
            check(&stencil.boundary(boundary), shape, Isa::available().skip(turn % 2).step_by(2));
        }
    }
}

#[test]
fn rows_that_share_the_sets_of_a_cache_are_right() {
    let mut rng = Rng::with_seed(8);
    // The box has more taps than a pass takes.
    let cases = [([67, 2048], 5, false), ([41, 1025], 3, false), ([50, 512], 8, false), ([31, 1024], 5, true)];
    for (nth, (shape, radius, is_box)) in cases.into_iter().enumerate() {
        for (turn, &boundary) in Boundary::ALL.iter().enumerate() {
            let stencil = seeded(2, radius, is_box, &mut rng).dtype([DType::F32, DType::F64][(nth + turn) % 2]);
            check(&stencil.boundary(boundary), &shape, Isa::available());
        }
    }
}

/// On short, long and aliasing rows. Small whole numbers make every result exact.
#[test]
fn an_update_within_a_box_adds_its_terms_to_the_plain_sums() {
    let mut rng = Rng::with_seed(9);
    let taps: Vec<_> = (-4..=4isize).flat_map(|dy| [([dy, 0], 1.0), ([dy, dy.signum()], 2.0)]).collect();
    for (shape @ [rows, columns], boundary) in [[2100, 5], [60, 45], [30, 300], [30, 1024]]
        .into_iter()
        .flat_map(|shape| [Boundary::Keep, Boundary::Mirror].map(|boundary| (shape, boundary)))
    {
        let [x, a, old] = [(); 3].map(|()| (0..rows * columns).map(|_| f32::from(rng.i8(..))).collect::<Vec<_>>());
        let stencil = Stencil::from_offsets(&taps).unwrap().boundary(boundary);
        let is_kept = |[row, column]: [usize; 2]| {
            boundary == Boundary::Keep && !((4..rows - 4).contains(&row) && (1..columns - 1).contains(&column))
        };
        for cpu in Isa::available().map(|isa| Cpu::new().with_isa(isa).unwrap()) {
            let (packed, mut sums) = (stencil.pack(&cpu).unwrap(), old.clone());
            packed.plan(shape).unwrap().run(&x, &mut sums).unwrap();
            for (strides, left) in [([columns, 1], 0), ([0, 1], 0), ([1, 0], 0), ([columns, 1], 2)] {
                let (field, mut y) = (View::from(&a).strided(0, &shape, &strides).unwrap(), old.clone());
                let mut plan = packed.plan(Sweep::new(&shape).within(&[1..rows, left..columns])).unwrap();
                plan.run_with(Operands::new(&x, &mut y).scale(field).plus_output(-1.0).plus_input(2.0)).unwrap();
                let expected = (0..y.len()).map(|at| match [at / columns, at % columns] {
                    [row, column] if row < 1 || column < left => old[at],
                    place if is_kept(place) => x[at],
                    [row, column] => a[row * strides[0] + column * strides[1]] * sums[at] - old[at] + 2.0 * x[at],
                });
                assert!(y.iter().copied().eq(expected), "{shape:?}, {boundary}, {strides:?}, {cpu:?}");
            }
        }
    }
}

#[test]
fn wide_stars_are_right_with_any_one_tap_missing() {
    let mut rng = Rng::with_seed(6);
    for radius in 3..=9isize {
        // Without its centre a star is still one; without a tap of its row, or with that moved out, it is not.
        for (missing, added) in [(None, None), (Some(0), None), (Some(-2), None), (Some(1), Some(radius + 1))] {
            let row = (-radius..=radius).filter(|&column| Some(column) != missing).chain(added);
            let column = (-radius..=radius).filter(|&row| row != 0).map(|row| [row, 0]);
            let taps: Vec<_> = row.map(|column| [0, column]).chain(column).map(|at| (at, rng.f64() + 0.5)).collect();
            let stencil = Stencil::from_offsets(&taps).unwrap().dtype([DType::F32, DType::F64][rng.usize(..2)]);
            check(&stencil.boundary([Boundary::Keep, Boundary::Wrap][rng.usize(..2)]), &[29, 139], Isa::available());
        }
    }
}

#[test]
fn scattered_taps_are_right() {
    let mut rng = Rng::with_seed(4);
    for (reach, count) in [(3, 20), (8, 150), (90, 300)] {
        let taps: Vec<_> =
            (0..count).map(|_| ([rng.isize(-4..=4), rng.isize(-reach..=reach)], rng.f64() - 0.5)).collect();
        for boundary in [Boundary::Keep, Boundary::Mirror] {
            check(&Stencil::from_offsets(&taps).unwrap().boundary(boundary), &[21, 700], Isa::available());
        }
    }
}

#[test]
fn an_output_that_is_written_past_the_caches_is_right() {
    for (radius, shape) in [(2, [1030, 4104]), (1, [22_001, 192])] {
        let stencil = seeded(2, radius, false, &mut Rng::with_seed(5)).dtype(DType::F64);
        check(&stencil, &shape, Isa::available().filter(|isa| matches!(isa, Isa::Avx2 | Isa::Avx512)));
    }
}
