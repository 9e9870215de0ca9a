//! Keeps the sum of the weights through rounding. A sum that is off by 3e-8 scales the grid by that in every step.
#![forbid(unsafe_code)]

use purlin_core::DType;

use crate::stencil::{AXES, Tap};

/// Weights that were typed or stored with seven digits miss their sum by about this share of their magnitudes.
const TYPED_ERROR: f64 = 1e-6;
/// How far [`balance`] may move a weight, as a share of it. The accuracy promise has room for that.
const MOST_SHIFT: f64 = 4.0 * f32::EPSILON as f64;

pub(crate) fn sum(taps: &[Tap]) -> f64 {
    taps.iter().map(|tap| tap.weight).sum()
}

pub(crate) fn magnitude<'a>(taps: impl IntoIterator<Item = &'a Tap>) -> f64 {
    taps.into_iter().map(|tap| tap.weight.abs()).sum()
}

fn sums_to(taps: &[Tap], target: f64, error: f64) -> bool {
    magnitude(taps).is_finite() && (sum(taps) - target).abs() <= error * magnitude(taps)
}

/// Whether the weights take a constant grid to 0, as those of a derivative do.
pub(crate) fn is_derivative(taps: &[Tap]) -> bool {
    !taps.is_empty() && sums_to(taps, 0.0, TYPED_ERROR)
}

/// The whole number that the weights sum to, as far as `dtype` can tell.
pub(crate) fn whole_sum(taps: &[Tap], dtype: DType) -> Option<f64> {
    let error = if dtype == DType::F64 { taps.len() as f64 * f64::EPSILON } else { f32::EPSILON.into() };
    [0.0, sum(taps).round()].into_iter().find(|&whole| sums_to(taps, whole, error))
}

/// Whether weights that sum to 1 are summed in flux form: `u + sum of w * (x - u)` over the neighbours `x`.
///
/// That is exact on a constant grid, but needs a centre that outweighs the rest to be as accurate as the plain sum. It
/// takes twice the instructions, so wider stencils take it only where [`balance`] has no room.
pub(crate) fn suits_flux_form(taps: &[Tap]) -> bool {
    magnitude(taps.iter().filter(|tap| tap.offset != [0; AXES])) <= if are_nearest(taps) { 0.5 } else { 0.125 }
}

/// Whether no tap lies beyond the centre's nearest neighbours.
pub(crate) fn are_nearest(taps: &[Tap]) -> bool {
    taps.iter().all(|tap| tap.offset.iter().map(|along| along.unsigned_abs()).sum::<usize>() <= 1)
}

/// Moves weights that were rounded to f32 by a few units in their last place, so that they sum to `target`.
///
/// The largest go first, and leave what they cannot hold to the finer ones. Equal weights on opposite sides of the
/// centre move together, which keeps a symmetric stencil symmetric.
pub(crate) fn balance(taps: &mut [Tap], target: f64) {
    let opposite = |taps: &[Tap], index: usize| {
        let Tap { offset, weight } = taps[index];
        let found = taps.binary_search_by_key(&offset.map(|along| -along), |tap| tap.offset).ok();
        found.filter(|&other| taps[other].weight == weight).unwrap_or(index)
    };
    let mut pairs: Vec<_> = (0..taps.len()).map(|index| [index, opposite(taps, index)]).collect();
    pairs.retain(|[first, second]| first <= second);
    pairs.sort_by(|a, b| taps[b[0]].weight.abs().total_cmp(&taps[a[0]].weight.abs()));
    let mut excess = sum(taps) - target;
    for [first, second] in pairs {
        let (weight, count) = (taps[first].weight, if first == second { 1.0 } else { 2.0 });
        let most = MOST_SHIFT * weight.abs();
        let moved = f64::from((weight - (excess / count).clamp(-most, most)) as f32);
        if moved.is_normal() {
            (taps[first].weight, taps[second].weight) = (moved, moved);
            excess += count * (moved - weight);
        }
    }
}
