//! Least-squares endpoints, with one block in each vector lane. The steps are those of the reference.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::prelude::*;

use super::lanes::{Unit, inner_levels, narrow, widen};
use crate::problem::Rounding;

/// The two words of each lane's packed block.
#[derive(Clone, Copy)]
pub(super) struct Blocks<S: Simd> {
    pub(super) endpoints: S::i32s,
    pub(super) indices: S::i32s,
}

/// For each index: how many cells inside the plane have it, and the sum of their heights above `lo`.
struct Groups<S: Simd> {
    unit: Unit<S>,
    lo: S::f32s,
    count: [S::f32s; 4],
    sum: [S::f32s; 4],
}

/// `cells` are in units, and `inside` has the index bits of those inside the plane. The others get any index.
// Not inlined, so that it leaves the default quality its registers.
#[inline(never)]
pub(super) fn refit<S: Simd>(cells: &[S::f32s; 16], inside: S::i32s, unit: Unit<S>, plain: Blocks<S>) -> Blocks<S> {
    inside.token().vectorize(
        #[inline(always)]
        || choose(cells, inside, unit, plain),
    )
}

#[inline(always)]
fn choose<S: Simd>(cells: &[S::f32s; 16], inside: S::i32s, unit: Unit<S>, plain: Blocks<S>) -> Blocks<S> {
    let (lo, hi) = (unit.widen(plain.endpoints), unit.widen(plain.endpoints >> 16));
    let groups = Groups::new(cells, inside, plain.indices, unit, lo);
    let endpoints = groups.fit(plain.endpoints);
    let span = hi - lo;
    let is_better = span.simd_gt(unit.format.tiny_span().0)
        & unit.widen(endpoints).simd_lt(unit.widen(endpoints >> 16))
        & groups.error_growth(plain.endpoints, endpoints).simd_lt(span * span * (-1.0 / 4096.0));
    let indices = move_indices::<S>(cells, unit, Blocks { endpoints, ..plain });
    Blocks {
        endpoints: is_better.select(endpoints, plain.endpoints),
        indices: is_better.select(indices, plain.indices),
    }
}

impl<S: Simd> Groups<S> {
    #[inline(always)]
    fn new(cells: &[S::f32s; 16], inside: S::i32s, indices: S::i32s, unit: Unit<S>, lo: S::f32s) -> Self {
        let zero = S::f32s::splat(lo.token(), 0.0);
        let mut groups = Self { unit, lo, count: [zero; 4], sum: [zero; 4] };
        for index in 0..4 {
            let differences = indices ^ 0x5555_5555i32.wrapping_mul(index as i32);
            let mut members = inside & 0x5555_5555 & !(differences | differences >> 1);
            groups.count[index] = members.count_ones().to_float();
            for &cell in cells {
                groups.sum[index] += (members & 1).simd_eq(0).select(zero, cell - lo);
                members >>= 2;
            }
        }
        groups
    }

    #[inline(always)]
    fn nearest(&self, value: S::f32s) -> S::i32s {
        narrow::<S>(self.unit.format, self.unit.unscale(value).min(self.unit.format.largest()), Rounding::Nearest)
    }

    #[inline(always)]
    fn fit(&self, endpoints: S::i32s) -> S::i32s {
        let (n, s, lo, simd) = (&self.count, &self.sum, self.lo, self.lo.token());
        let (index_sum, square_sum) = (n[1] + n[2] * 2.0 + n[3] * 3.0, n[1] + n[2] * 4.0 + n[3] * 9.0);
        let determinant = (n[0] + n[1] + n[2] + n[3]) * square_sum - index_sum * index_sum;
        let (height_sum, product_sum) = (s[0] + s[1] + s[2] + s[3], s[1] + s[2] * 2.0 + s[3] * 3.0);
        let rise = (square_sum * height_sum - index_sum * product_sum).max(0.0);
        let raised = self.nearest(lo + rise * (S::f32s::splat(simd, 1.0) / determinant));
        let low = lo.simd_eq(0.0).select(endpoints & 0xffff, raised);
        let new_lo = self.unit.widen(low);
        let reach = (product_sum - index_sum * (new_lo - lo)).max(0.0);
        low | self.nearest(new_lo + reach * (S::f32s::splat(simd, 3.0) / square_sum)) << 16
    }

    /// From level `index` having the bits `from` to its having the bits `to`.
    #[inline(always)]
    fn level_growth(&self, index: usize, from: S::i32s, to: S::i32s) -> S::f32s {
        let (from, to) = (self.unit.widen(from), self.unit.widen(to));
        (to - from) * (self.count[index] * ((to - self.lo) + (from - self.lo)) - self.sum[index] * 2.0)
    }

    #[inline(always)]
    fn inner_growth(&self, from: &[S::f32s; 2], to: &[S::f32s; 2], rounding: Rounding) -> S::f32s {
        let format = self.unit.format;
        self.level_growth(1, narrow::<S>(format, from[0], rounding), narrow::<S>(format, to[0], rounding))
            + self.level_growth(2, narrow::<S>(format, from[1], rounding), narrow::<S>(format, to[1], rounding))
    }

    #[inline(always)]
    fn error_growth(&self, before: S::i32s, after: S::i32s) -> S::f32s {
        let format = self.unit.format;
        let from = inner_levels::<S>(format, widen::<S>(format, before), widen::<S>(format, before >> 16));
        let to = inner_levels::<S>(format, widen::<S>(format, after), widen::<S>(format, after >> 16));
        let outer = self.level_growth(0, before, after) + self.level_growth(3, before >> 16, after >> 16);
        outer
            + self.inner_growth(&from, &to, Rounding::TowardZero).max(self.inner_growth(&from, &to, Rounding::Nearest))
    }
}

#[inline(always)]
fn move_indices<S: Simd>(cells: &[S::f32s; 16], unit: Unit<S>, blocks: Blocks<S>) -> S::i32s {
    let (format, simd) = (unit.format, blocks.indices.token());
    let (lo, hi) = (widen::<S>(format, blocks.endpoints), widen::<S>(format, blocks.endpoints >> 16));
    let pull = unit.scale(lo.abs().max(hi.abs()).max(format.least_normal())) * (2.25 * format.relative_step());
    let (lo, zero) = (unit.scale(lo), S::f32s::splat(simd, 0.0));
    let inverse_span = S::f32s::splat(simd, 1.0) / ((unit.scale(hi) - lo) + pull * 3.0);
    let (mut old, mut indices) = (blocks.indices, S::i32s::splat(simd, 0));
    for &cell in cells.iter().rev() {
        let height = cell - lo + (old << 1).simd_lt(0).select(pull, zero) + old.simd_lt(0).select(pull + pull, zero);
        let share = height * inverse_span;
        // The f32 nearest to 1/6 lies above it, and that nearest to 5/6 below.
        let upper = share.simd_gt(5.0 / 6.0).select(S::i32s::splat(simd, 3), S::i32s::splat(simd, 2));
        let lower = share.simd_ge(1.0 / 6.0).select(S::i32s::splat(simd, 1), S::i32s::splat(simd, 0));
        indices = indices << 2 | share.simd_ge(0.5).select(upper, lower);
        old <<= 2;
    }
    indices
}
