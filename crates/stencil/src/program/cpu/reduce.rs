//! Folds a formula's values in f64, in an order that only the grid decides.

use std::ops::Range;

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::fearless_simd::{dispatch, f64x8};

use super::kernel::{Kernel, Scratch};
use super::layout::STRIP_LEN;
use super::scene::Scene;
use crate::cpu::Real;
use crate::program::system::Fold;

/// The cells of a task, which has a partial result of its own.
const TASK_LEN: usize = 1 << 17;
/// So many vectors of partial results hide an addition's latency. They have eight lanes at every level.
const VECTORS: usize = 4;

/// A shot's cells in boxes of about [`TASK_LEN`].
pub(super) fn boxes(within: [Range<usize>; 3]) -> Vec<[Range<usize>; 3]> {
    let (mut boxes, mut room) = (vec![within.clone()], TASK_LEN);
    for (axis, range) in within.into_iter().enumerate().rev() {
        let len = range.len().clamp(1, room);
        let cut = |first: usize, mut cells: [Range<usize>; 3]| {
            cells[axis] = first..range.end.min(first + len);
            cells
        };
        boxes = range
            .clone()
            .step_by(len)
            .flat_map(|first| boxes.iter().map(move |cells| cut(first, cells.clone())))
            .collect();
        room /= len;
    }
    boxes
}

/// Adds values to the lanes' partial results. Each fold has a loop of its own, which keeps them in registers.
#[inline(always)]
fn fold_rows<S: Simd, T: Real>(simd: S, fold: Fold, lanes: &mut [[f64; 8]; VECTORS], values: &[T]) {
    macro_rules! each {
        ($all:ident, $value:ident => $combined:expr) => {{
            let mut vectors = lanes.map(|lanes| f64x8::load_array(simd, lanes));
            for row in values.as_chunks::<8>().0.as_chunks::<VECTORS>().0 {
                for (vector, values) in vectors.iter_mut().zip(row) {
                    let ($all, $value) = (*vector, f64x8::load_array(simd, values.map(T::to_f64)));
                    *vector = $combined;
                }
            }
            *lanes = vectors.map(SimdBase::to_array);
        }};
    }
    match fold {
        Fold::Sum => each!(sum, value => sum + value),
        Fold::Norm => each!(sum, value => sum + value * value),
        Fold::Maximum => each!(most, value => (value.simd_gt(most) | value.is_nan()).select(value, most)),
    }
}

/// The partial result of one box.
///
/// # Safety
/// The scratch is the kernel's, the cells are within the grid, and nothing writes the grids.
pub(super) unsafe fn fold_box<T: Real>(
    scene: &Scene<'_>,
    (fold, kernel, scratch): (Fold, &Kernel, &mut Scratch),
    shot: usize,
    cells: [Range<usize>; 3],
) -> f64 {
    let (neutral, mut lanes) = (T::from_f64(fold.neutral()), [[fold.neutral(); 8]; VECTORS]);
    let mut values = [neutral; STRIP_LEN];
    for strip in scene.layout.strips(scene.layout.cuts_for(kernel.cuts, &cells[2]), shot, cells) {
        let len = scene.layout.positions(&strip).len();
        // SAFETY: the caller's promise.
        unsafe { kernel.evaluate(scene, scratch, &strip, &mut values[..len]) };
        let values = &mut values[..len.next_multiple_of(8 * VECTORS)];
        values[len..].fill(neutral);
        scene.layout.fill_gaps(values, &strip, neutral);
        dispatch!(scene.level, simd => fold_rows(simd, fold, &mut lanes, values));
    }
    lanes.into_iter().flatten().fold(fold.neutral(), |all, lane| fold.combine(all, lane))
}
