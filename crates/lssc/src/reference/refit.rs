//! The format page's section on refitting.

use std::array;

use super::{Block, Cells, levels, pack, unpack};
use crate::format::Format;
use crate::problem::Rounding;

/// Improves `plain`, the default encoding of the finite `cells`, or else returns it.
pub(super) fn refit_block(format: Format, cells: &Cells, is_inside: &[bool; 16], plain: Block) -> Block {
    let (endpoints, indices) = unpack(plain);
    let unit = format.unit(endpoints);
    let in_units = |bits: u16| format.widen(bits) / unit;
    let (x, [lo, hi]) = (cells.map(in_units), endpoints.map(in_units));
    let span = hi - lo;
    if span <= format.tiny_span().0 {
        return plain;
    }

    let (mut n, mut s) = ([0f32; 4], [0f32; 4]);
    for k in (0..16).filter(|&k| is_inside[k]) {
        n[indices[k]] += 1.0;
        s[indices[k]] += x[k] - lo;
    }
    let (count, index_sum, square_sum) =
        (n[0] + n[1] + n[2] + n[3], n[1] + 2.0 * n[2] + 3.0 * n[3], n[1] + 4.0 * n[2] + 9.0 * n[3]);
    let (height_sum, product_sum) = (s[0] + s[1] + s[2] + s[3], s[1] + 2.0 * s[2] + 3.0 * s[3]);

    let nearest = |value: f32| format.narrow((value * unit).min(format.largest()), Rounding::Nearest);
    let rise = (square_sum * height_sum - index_sum * product_sum).max(0.0);
    let determinant = count * square_sum - index_sum * index_sum;
    let low = if lo == 0.0 { endpoints[0] } else { nearest(lo + rise * (1.0 / determinant)) };
    let new_lo = in_units(low);
    let high = nearest(new_lo + (product_sum - index_sum * (new_lo - lo)).max(0.0) * (3.0 / square_sum));
    let new_hi = in_units(high);

    let [toward_zero, to_nearest] = [Rounding::TowardZero, Rounding::Nearest].map(|rounding| {
        let [from, to] = [endpoints, [low, high]].map(|ends| levels(format, ends, rounding).map(in_units));
        let growth = |j: usize| (to[j] - from[j]) * (n[j] * ((to[j] - lo) + (from[j] - lo)) - 2.0 * s[j]);
        (growth(0) + growth(3)) + (growth(1) + growth(2))
    });
    if new_lo >= new_hi || toward_zero.max(to_nearest) >= -(span * span) / 4096.0 {
        return plain;
    }

    let magnitude = format.widen(low).abs().max(format.widen(high).abs()).max(format.least_normal());
    let pull = magnitude / unit * (2.25 * format.relative_step());
    let inverse_span = 1.0 / ((new_hi - new_lo) + 3.0 * pull);
    let index = |k: usize| {
        let height = (x[k] - new_lo) + (indices[k] & 1) as f32 * pull + (indices[k] & 2) as f32 * pull;
        (3.0 * f64::from(height * inverse_span)).round().clamp(0.0, 3.0) as usize
    };
    pack([low, high], array::from_fn(index))
}
