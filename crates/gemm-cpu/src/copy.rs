//! Copies between blocks, which widen, narrow and transpose on the way.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::internal::vector::{MAX_LANES, load, store};
use purlin_core::{DType, Float, bf16, f16};

use crate::block::{Block, BlockMut, Tensor};

/// Copies between blocks of one size, which have one type unless one of them is f32.
pub fn copy(level: Level, mut from: Block<'_>, mut to: BlockMut<'_>) {
    assert!(from.sizes() == to.sizes());
    if from.sizes().contains(&0) {
        return;
    }
    let [row_step, column_step] = to.as_block().steps();
    if from.sizes()[1] == 1 || from.sizes()[0] > 1 && row_step < column_step {
        (from, to) = (from.transposed(), to.transposed());
    }
    match (from.dtype(), to.dtype()) {
        (DType::F16, DType::F16) => dispatch!(level, simd => copy_as::<_, f16, f16>(simd, from, to)),
        (DType::BF16, DType::BF16) => dispatch!(level, simd => copy_as::<_, bf16, bf16>(simd, from, to)),
        (DType::F16, _) => dispatch!(level, simd => copy_as::<_, f16, f32>(simd, from, to)),
        (DType::BF16, _) => dispatch!(level, simd => copy_as::<_, bf16, f32>(simd, from, to)),
        (_, DType::F16) => dispatch!(level, simd => copy_as::<_, f32, f16>(simd, from, to)),
        (_, DType::BF16) => dispatch!(level, simd => copy_as::<_, f32, bf16>(simd, from, to)),
        _ => dispatch!(level, simd => copy_as::<_, f32, f32>(simd, from, to)),
    }
}

/// Fills f32 rows with the elements of an input from `first` on, which are `steps` apart.
pub fn read(level: Level, input: &Tensor<'_>, first: [usize; 4], steps: [usize; 2], to: BlockMut<'_>) {
    let [rows, columns] = to.sizes();
    if steps[1] != 2 || steps[0] == 1 || columns < 2 {
        return copy(level, input.block(first, [rows, columns], steps), to);
    }
    // The elements in between belong to the input too, so they can be loaded and dropped.
    let from = input.block(first, [rows, 2 * columns - 1], [steps[0], 1]);
    match from.dtype() {
        DType::F16 => dispatch!(level, simd => copy_even_columns::<_, f16>(simd, from, to)),
        DType::BF16 => dispatch!(level, simd => copy_even_columns::<_, bf16>(simd, from, to)),
        _ => dispatch!(level, simd => copy_even_columns::<_, f32>(simd, from, to)),
    }
}

#[inline(always)]
fn copy_as<S: Simd, From: Float, To: Float>(simd: S, from: Block<'_>, mut to: BlockMut<'_>) {
    let [rows, columns] = from.sizes();
    if to.as_block().has_rows() && from.has_rows() && columns <= S::f32s::LEN {
        for row in 0..rows {
            store::<S, To>(simd, load::<S, From>(simd, from.row(row)), to.row(row));
        }
    } else if to.as_block().has_rows() && from.has_rows() {
        for row in 0..rows {
            copy_row::<S, From, To>(simd, from.row(row), to.row(row));
        }
    } else if to.as_block().has_rows() && from.steps()[0] == 1 && rows > 1 && rows * columns > MAX_LANES {
        transpose::<S, From, To>(simd, from.transposed(), to);
    } else {
        for row in 0..rows {
            for column in 0..columns {
                to.set([row, column], To::from_f32(from.get::<From>([row, column]).to_f32()));
            }
        }
    }
}

#[inline(always)]
pub(super) fn copy_row<S: Simd, From: Float, To: Float>(simd: S, from: &[From], to: &mut [To]) {
    let lanes = S::f32s::LEN;
    let Some(last) = from.len().checked_sub(lanes) else { return store(simd, load(simd, from), to) };
    // Stores that straddle cache lines cost more than loads that do, so the ends overlap an aligned middle.
    let first = 1 + !(to.as_ptr().addr() / size_of::<To>()) % lanes;
    store(simd, load(simd, &from[..lanes]), &mut to[..lanes]);
    for (from, to) in from[first..].chunks_exact(lanes).zip(to[first..].chunks_exact_mut(lanes)) {
        store(simd, load(simd, from), to);
        // Keeps the compiler from making the loop a call of `memcpy`, which costs more than a short row.
        std::hint::black_box(());
    }
    store(simd, load(simd, &from[last..]), &mut to[last..]);
}

#[inline(always)]
fn copy_even_columns<S: Simd, From: Float>(simd: S, from: Block<'_>, mut to: BlockMut<'_>) {
    let lanes = S::f32s::LEN;
    for row in 0..from.sizes()[0] {
        let (mut from, mut to) = (from.row::<From>(row), to.row::<f32>(row));
        while let (Some(pair), Some(slots)) = (from.get(..2 * lanes), to.get_mut(..lanes)) {
            store(simd, load(simd, pair).unzip_low(load(simd, &pair[lanes..])), slots);
            (from, to) = (&from[2 * lanes..], &mut to[lanes..]);
        }
        let (front, back) = from.split_at(lanes.min(from.len()));
        store(simd, load(simd, front).unzip_low(load(simd, back)), to);
    }
}

/// Makes the rows of `from` the columns of `to`, in squares of one vector a side.
#[inline(always)]
fn transpose<S: Simd, From: Float, To: Float>(simd: S, from: Block<'_>, mut to: BlockMut<'_>) {
    let (lanes, [rows, columns]) = (S::f32s::LEN, from.sizes());
    let zeros = [S::f32s::splat(simd, 0.0); MAX_LANES];
    // A last square that overlaps the one before it is cheaper than a partial one.
    let corners = |len: usize| (0..len.div_ceil(lanes)).map(move |nth| (nth * lanes).min(len.saturating_sub(lanes)));
    for left in corners(columns) {
        for top in corners(rows) {
            let mut square = zeros;
            if rows >= lanes && columns >= lanes {
                let (from, mut to) = (
                    from.part([top..top + lanes, left..left + lanes]),
                    to.part([left..left + lanes, top..top + lanes]),
                );
                for (row, vector) in square[..lanes].iter_mut().enumerate() {
                    *vector = load(simd, from.row::<From>(row));
                }
                for (column, &vector) in transposed::<S>(square)[..lanes].iter().enumerate() {
                    store(simd, vector, to.row::<To>(column));
                }
                continue;
            }
            for (row, vector) in (top..rows).zip(&mut square[..lanes]) {
                *vector = load(simd, &from.row::<From>(row)[left..]);
            }
            for (column, &vector) in (left..columns).zip(&transposed::<S>(square)[..lanes]) {
                store(simd, vector, &mut to.row::<To>(column)[top..]);
            }
        }
    }
}

/// Each perfect shuffle moves one bit of an element's row number into its column number.
#[inline(always)]
fn transposed<S: Simd>(square: [S::f32s; MAX_LANES]) -> [S::f32s; MAX_LANES] {
    let twice = shuffle::<S>(shuffle::<S>(square));
    match S::f32s::LEN {
        16 => shuffle::<S>(shuffle::<S>(twice)),
        8 => shuffle::<S>(twice),
        _ => twice,
    }
}

#[inline(always)]
fn shuffle<S: Simd>(square: [S::f32s; MAX_LANES]) -> [S::f32s; MAX_LANES] {
    let (half, mut shuffled) = (S::f32s::LEN / 2, square);
    for pair in 0..half {
        (shuffled[2 * pair], shuffled[2 * pair + 1]) = square[pair].interleave(square[half + pair]);
    }
    shuffled
}
