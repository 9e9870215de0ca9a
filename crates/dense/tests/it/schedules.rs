//! A forced variant runs only its cheapest schedule, but the planner and `tune` may pick any.

use std::collections::HashSet;
use std::thread;

use purlin_core::Result;
use purlin_core::internal::{cards, with_rank};
use purlin_dense::internal::{Reference, Schedule, layer_schedules, product_schedules};
use purlin_dense::{
    Activation, DType, Dense, Gpu, Operands, PlanOptions, Precision, Product, ProductOperands, Weights,
};
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

use crate::runner::signed;

const CLUSTERED_SIZES: [usize; 3] = [250, 256, 2100];
/// Its last group of rows and its last chunk are partial.
const CHUNKED_SIZES: [usize; 3] = [72, 70, 7601];

/// What decides how a cluster's blocks wait for each other, if its loaders also have to wait for free stages.
fn cluster_kind(schedule: &Schedule) -> Option<([usize; 2], usize, bool)> {
    let text = format!("{schedule:#}");
    let words: Vec<_> = text.split([',', ':', '=', ' ']).filter(|word| !word.is_empty()).collect();
    let beside =
        |key: &str, step: isize| Some(words[words.iter().position(|word| *word == key)?.checked_add_signed(step)?]);
    let number = |word: &str| word.parse::<usize>().unwrap();
    let (down, across) = beside("multicast", 1).unwrap_or("1x1").split_once('x')?;
    let splits = beside("split-k", 1).map_or(1, number);
    let refills = schedule.problem().k / splits > 64 * number(beside("stages", -1)?);
    refills.then_some(([down, across].map(number), splits.min(3), text.contains("own slots")))
}

fn ranked(schedules: Result<Vec<Schedule>>) -> Vec<(usize, Schedule)> {
    schedules.unwrap().into_iter().enumerate().collect()
}

/// Runs each schedule twice in a row, since a block that leaves too early shows in the next launch.
fn check_all<P>(
    gpu: &Gpu,
    schedules: &[(usize, Schedule)],
    plan: impl Fn(&PlanOptions) -> Result<P>,
    reference: &Reference,
    dtype: DType,
    shape: &[usize],
    run: impl Fn(&mut P, &mut Guarded),
) {
    let exact = (0..shape.iter().product()).map(|index| reference.at(index));
    let expected: Vec<_> =
        exact.map(|exact| Expected::within(exact.value, exact.tolerance).rounded_to(dtype)).collect();
    assert!(schedules.len() > 10);
    for (rank, schedule) in schedules {
        println!("{schedule}");
        let mut plan = plan(&with_rank(*rank)).unwrap();
        let mut output = Guarded::output(gpu, dtype, &Placement::new(shape)).unwrap();
        (0..2).for_each(|_| run(&mut plan, &mut output));
        compare(&output.read().unwrap(), shape, |index| expected[index])
            .unwrap_or_else(|error| panic!("{shape:?} in {dtype} with {schedule}: {error}"));
    }
}

fn check_layer(dtype: DType, [m, n, k]: [usize; 3], mut is_wanted: impl FnMut(&Schedule) -> bool) {
    let gpu = Gpu::new(0).unwrap();
    let [x, w, bias, residual] =
        [m * k, n * k, n, m * n].map(|len| Values::random(dtype, len, -1.0..1.0, len as u64).unwrap());
    let layer = Dense::new(n, k).dtype(dtype).activation(Activation::LeakyRelu(0.5));
    let addend = Some((residual.view(), purlin_dense::internal::ResidualOrder::BeforeActivation));
    let reference = Reference::layer(&layer, Weights::new(w.view()).bias(bias.view()), m, x.view(), addend).unwrap();
    let [x, w, bias, residual] = [x, w, bias, residual].map(|values| values.upload(&gpu).unwrap());
    let packed = layer.pack(&gpu, Weights::new(w.view()).bias(bias.view())).unwrap();
    let mut schedules = ranked(layer_schedules(&layer, m, gpu.info()));
    schedules.retain(|(_, schedule)| is_wanted(schedule));
    let plan = |options: &_| packed.plan_with(m, options);
    check_all(&gpu, &schedules, plan, &reference, dtype, &[m, n], |plan, y| {
        plan.run_with(Operands::new(x.view(), y.view_mut()).residual(residual.view())).unwrap()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_schedule_of_a_layer_is_right() {
    let sizes = [
        // An odd number of tiles leaves a block of a team empty.
        [300, 200, 616],
        // An odd width takes the scattered writer, which stores several rows at once if they are short.
        [41, 135, 1100],
        [333, 3, 40],
        // With many rows and one tile of columns, W stays in the stages.
        [30_001, 24, 72],
        // Tiles of one stage let the loads of the bias run furthest ahead.
        [2001, 776, 40],
        // Lanes share the adding of so many slices, and the last warp has outputs for only some of them.
        [9, 11, 20_002],
    ];
    // Each needs hundreds of plans and comparisons on the host.
    thread::scope(|scope| {
        for dtype in [DType::F32, DType::BF16] {
            for sizes in sizes {
                scope.spawn(move || check_layer(dtype, sizes, |_| true));
            }
        }
    });
}

/// The bundle's script runs this under compute-sanitizer, where few random cases would meet few of these kinds.
#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_cluster_is_right() {
    if Gpu::new(0).unwrap().info().architecture != purlin_core::Architecture::Sm90a {
        return;
    }
    for dtype in [DType::F32, DType::BF16] {
        let mut seen = HashSet::new();
        check_layer(dtype, CLUSTERED_SIZES, |schedule| cluster_kind(schedule).is_some_and(|kind| seen.insert(kind)));
    }
}

#[test]
fn the_clustered_layer_has_every_kind_of_cluster() {
    let ([m, n, k], [h100, ..]) = (CLUSTERED_SIZES, cards());
    for dtype in [DType::F32, DType::BF16] {
        let schedules = ranked(layer_schedules(&Dense::new(n, k).dtype(dtype), m, &h100));
        let kinds: HashSet<_> = schedules.iter().filter_map(|(_, schedule)| cluster_kind(schedule)).collect();
        for (multicast, splits) in
            [[1, 1], [2, 1], [1, 2]].into_iter().flat_map(|multicast| [1, 2, 3].map(|splits| (multicast, splits)))
        {
            assert!(kinds.iter().any(|kind| (kind.0, kind.1) == (multicast, splits)), "{dtype}: {kinds:?}");
        }
        assert!([false, true].iter().all(|&has_slots| kinds.iter().any(|kind| kind.1 > 1 && kind.2 == has_slots)));
    }
}

#[test]
fn the_chunked_product_has_whole_and_sliced_schedules() {
    let ([m, n, k], [h100, ..]) = (CHUNKED_SIZES, cards());
    let schedules = product_schedules(&Product::new(m, n, k).batch(2).transpose_a(true), &h100).unwrap();
    let texts = schedules.iter().map(|schedule| format!("{schedule:#}")).filter(|text| text.contains("in chunks"));
    let are_sliced: HashSet<bool> = texts.map(|text| text.contains("split-k")).collect();
    assert_eq!(are_sliced.len(), 2);
}

/// A batch of two products. `value(operand, matrix, row, term)` gives A for operand 0, and B's transpose for 1.
fn check_product(
    (dtype, precision): (DType, Precision),
    transposed: [bool; 2],
    [m, n, k]: [usize; 3],
    value: impl Fn(usize, usize, usize, usize) -> f64 + Sync,
) {
    let (gpu, batch) = (Gpu::new(0).unwrap(), 2);
    let product = Product::new(m, n, k).batch(batch).dtype(dtype).precision(precision);
    let product = product.transpose_a(transposed[0]).transpose_b(transposed[1]).bias(true);
    let [a, b] = [(0, m, transposed[0]), (1, n, !transposed[1])].map(|(operand, rows, k_outermost)| {
        let stored = |at: usize| {
            let (matrix, within) = (at / (rows * k), at % (rows * k));
            let (row, term) = if k_outermost { (within % rows, within / rows) } else { (within / k, within % k) };
            value(operand, matrix, row, term)
        };
        Values::from_fn(dtype, batch * rows * k, stored).unwrap()
    });
    let bias = Values::random(dtype, n, -0.01..0.01, 3).unwrap();
    let reference = Reference::product(&product, a.view(), b.view(), 1.0, Some(bias.view()), None).unwrap();
    let [a, b, bias] = [a, b, bias].map(|values| values.upload(&gpu).unwrap());
    let schedules = ranked(product_schedules(&product, gpu.info()));
    let plan = |options: &_| product.plan_with(&gpu, options);
    check_all(&gpu, &schedules, plan, &reference, dtype, &[batch, m, n], |plan, c| {
        plan.run_with(ProductOperands::new(a.view(), b.view(), c.view_mut()).bias(bias.view())).unwrap()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_schedule_of_a_product_is_right() {
    for (dtype, transposed, shape) in [
        (DType::F32, [true, false], [136, 72, 1100]),
        (DType::F32, [false, true], [136, 72, 1101]),
        (DType::F32, [true, false], CHUNKED_SIZES),
        (DType::F16, [true, false], [136, 72, 520]),
        (DType::F16, [false, false], [136, 72, 520]),
        // Rows that are aligned to four bytes, and to two.
        (DType::F16, [false, true], [136, 72, 266]),
        (DType::BF16, [false, false], [136, 72, 267]),
        // Rows of the output start at each place in a sector, and the last strip of columns is nearly whole.
        (DType::F32, [false, true], [40, 317, 72]),
        (DType::BF16, [false, true], [40, 317, 72]),
        // A lone row is the same when transposed. Its last chunk has only some of its vectors.
        (DType::F32, [true, true], [1, 72, 4108]),
        (DType::BF16, [true, true], [1, 72, 4120]),
        (DType::F16, [true, false], [72, 1, 296]),
    ] {
        // Each matrix, row and slice of K has a scale of its own, so that taking another's shows.
        check_product((dtype, Precision::F32), transposed, shape, |operand, matrix, row, term| {
            let growth = [6.0, -6.0][operand] * term as f64 / shape[2] as f64;
            signed(2 * operand + matrix, row, term) * (growth - (matrix + row % 3) as f64).exp2()
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_schedule_reads_transposed_tf32() {
    for transposed in [[true, true], [false, false], [true, false]] {
        check_product((DType::F32, Precision::Tf32), transposed, [168, 76, 332], |operand, matrix, row, term| {
            signed(2 * operand + matrix, row, term)
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_schedule_redoes_the_sums_that_a_huge_value_spoils() {
    for (precision, huge) in [(Precision::F32, 1e30), (Precision::Tf32, f32::MAX.into())] {
        let shapes =
            [([false, true], [44, 268, 540]), ([false, true], [41, 135, 331]), ([true, false], [44, 268, 123])];
        for (transposed, shape) in shapes.into_iter().chain([([true, false], CHUNKED_SIZES)]) {
            // Where the huge value meets a zero, only the others count: in all columns of one matrix, and few of the other.
            check_product((DType::F32, precision), transposed, shape, |operand, matrix, row, term| match operand {
                0 if term % 100 == 3 && row % 11 == 2 => huge,
                1 if term % 100 == 3 => f64::from(matrix == 1 && row % 90 != 37) / 64.0,
                _ => signed(2 * operand + matrix, row, term),
            });
        }
    }
}
