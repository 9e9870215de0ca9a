//! Draws the problems of `purlin check dense`.
#![forbid(unsafe_code)]

use fastrand::Rng;
use purlin_core::DType;
use purlin_dense::Precision;
use purlin_dense::internal::ResidualOrder;
use purlin_harness::Placement;

use super::case::{Data, DenseCase};
use super::problem::{Form, General, Layout, Problem};
use crate::product::Epilogue;

/// Sixteen bytes of the narrowest type, which is what the fast paths ask of rows.
const VECTOR: usize = 8;

pub(super) fn random_case(rng: &mut Rng) -> DenseCase {
    // Half of the cases are tidy, or most variants would only ever be seen falling back.
    let (tidy, chained) = (rng.bool(), rng.usize(..6) == 0);
    let [m, mut n, mut k] = sizes(rng).map(|limit| size(rng, limit));
    if tidy {
        (n, k) = (n.next_multiple_of(VECTOR), k.next_multiple_of(VECTOR));
    }
    if chained {
        k = k.min(1024);
        n = k;
    }
    let dtype = pick(rng, [DType::F32, DType::F32, DType::F16, DType::BF16]);
    let output = if chained { dtype } else { pick(rng, [dtype, dtype, DType::F32]) };
    let precision = pick(rng, [Precision::F32, Precision::F32, Precision::F32, Precision::Strict, Precision::Tf32]);
    let data = match chained {
        true => Data::Signed,
        false => {
            pick(rng, [Data::Signed, Data::Signed, Data::Signed, Data::Positive, Data::WideRange, Data::NotFinite])
        }
    };
    let (mut layout, epilogue) = (pick(rng, [Layout::Nk, Layout::Kn]), Epilogue::random(rng));
    let form = match rng.usize(..7) {
        0 | 1 if chained => Form::Product(General::PLAIN),
        0 | 1 => Form::Product(general(rng, m * n * k, epilogue)),
        // The product of two sums of the other data could overflow, or be 0 times infinity.
        3 if data == Data::Signed && !chained => {
            let residual = epilogue.residual.map(|_| ResidualOrder::AfterActivation);
            Form::Layer(Epilogue { gated: true, residual, ..epilogue })
        }
        2 => {
            let (out_channels, in_channels) = (divisor(rng, n), divisor(rng, k));
            layout = Layout::Channels([out_channels, in_channels, k / in_channels, n / out_channels]);
            Form::Layer(epilogue)
        }
        _ => Form::Layer(epilogue),
    };
    // Some teaching kernels are compiled for just one of these shapes.
    let fixed_shape = (rng.usize(..150) == 0).then(|| pick(rng, [[20, 32], [52, 48]]));
    let (m, dtype, output, chained, form) = match fixed_shape {
        Some([channels, neurons]) => {
            (n, k, layout) =
                (channels * neurons, channels * neurons, Layout::Channels([channels, channels, neurons, neurons]));
            (200, DType::F32, DType::F32, false, Form::Layer(epilogue))
        }
        None => (m, dtype, output, chained, form),
    };
    let m = if tidy && matches!(form, Form::Product(General { transpose_x: true, .. })) {
        m.next_multiple_of(VECTOR)
    } else {
        m
    };
    let problem = Problem { m, n, k, dtype, output, precision, layout, form };
    DenseCase {
        placements: problem.input_shapes().map(|(_, shape)| placement(rng, &shape, tidy)),
        output_placement: placement(rng, &problem.output_shape(), tidy),
        problem,
        data,
        chained,
        caller_scratch: rng.usize(..3) == 0,
        seed: rng.u64(..),
        truth: Default::default(),
    }
}

fn pick<T: Copy, const COUNT: usize>(rng: &mut Rng, choices: [T; COUNT]) -> T {
    choices[rng.usize(..COUNT)]
}

/// The limits of M, N and K, for one of the regimes that kernels are written for.
fn sizes(rng: &mut Rng) -> [usize; 3] {
    match rng.usize(..40) {
        // More tiles than a card has multiprocessors.
        0 => [2100, 2100, 80],
        // A stream over the weights.
        1..8 => [pick(rng, [1, 4, 16]), 600, 3000],
        // Few tiles and long sums, so that K is split.
        8..16 => [140, 140, 4200],
        16..26 => [420, 420, 330],
        26..33 => [140, 140, 140],
        _ => [12, 12, 12],
    }
}

/// Mostly in the upper part of the range, often at or beside the edge of a tile, and now and then 0 or 1.
fn size(rng: &mut Rng, limit: usize) -> usize {
    let large = rng.usize(limit.div_ceil(2)..=limit);
    match rng.usize(..50) {
        0 => 0,
        1 | 2 => 1,
        3..20 if large >= 64 => large / 64 * 64 + rng.usize(..3) - 1,
        20..28 => rng.usize(1..=limit),
        _ => large,
    }
}

fn divisor(rng: &mut Rng, number: usize) -> usize {
    let divisors: Vec<usize> = (1..=number).filter(|&candidate| number.is_multiple_of(candidate)).collect();
    rng.choice(divisors).unwrap_or(1)
}

fn general(rng: &mut Rng, terms: usize, Epilogue { bias, activation, .. }: Epilogue) -> General {
    let largest_batch = if terms < 1 << 22 { 5 } else { 2 };
    General {
        batch: if rng.bool() { 1 } else { size(rng, largest_batch) },
        transpose_x: rng.usize(..3) == 0,
        broadcast_x: rng.usize(..4) == 0,
        broadcast_w: rng.usize(..4) == 0,
        alpha: pick(rng, [1.0, 1.0, -0.75]),
        beta: pick(rng, [0.0, 0.0, 1.0, -0.5]),
        bias,
        activation,
    }
}

/// A tidy operand keeps its rows aligned and without gaps inside them.
fn placement(rng: &mut Rng, shape: &[usize], tidy: bool) -> Placement {
    let unit = if tidy { VECTOR } else { 1 };
    let mut gaps: Vec<usize> = shape.iter().map(|_| if rng.bool() { 0 } else { unit * rng.usize(1..4) }).collect();
    gaps[shape.len() - 1] = usize::from(!tidy && rng.usize(..8) == 0);
    let placement = Placement::new(shape).padded(&gaps).misaligned(if rng.bool() { 0 } else { unit * rng.usize(1..8) });
    match *shape {
        [_, rows, columns] if !tidy && rng.usize(..8) == 0 => placement.strides(&[rows * columns + 1, 1, rows]),
        _ => placement,
    }
}
