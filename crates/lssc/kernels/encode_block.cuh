// From a block's cells to its packed form.
#pragma once

#include "refit.cuh"

// The least and the greatest cell, with -0 below +0. A NaN is either skipped or returned.
template <class Format, class Form, bool SKIP_NAN>
__device__ __forceinline__ uint32_t extremes(const Cells& cells) {
  using Pair = typename Format::Pair;
  const auto min = [](Pair a, Pair b) { return SKIP_NAN ? __hmin2(a, b) : __hmin2_nan(a, b); };
  const auto max = [](Pair a, Pair b) { return SKIP_NAN ? __hmax2(a, b) : __hmax2_nan(a, b); };
  Pair lo = cast_bits<Pair>(cells.pairs[0]), hi = lo;
#pragma unroll
  for (int i = 1; i < 8; ++i) {
    if (!Form::has(2 * i)) continue;
    lo = min(lo, cast_bits<Pair>(cells.pairs[i]));
    hi = max(hi, cast_bits<Pair>(cells.pairs[i]));
  }
  return cast_bits<uint32_t>(Pair{min(lo, __lowhigh2highlow(lo)).x, max(hi, __lowhigh2highlow(hi)).y});
}

// All ones in each half that is a zero, whose bits are the same in both formats.
__device__ __forceinline__ uint32_t zero_halves(uint32_t pair) { return __heq2_mask(cast_bits<half2>(pair), half2{}); }

// Gives an endpoint that is zero the sign of the earliest zero cell.
template <class Form>
__device__ __forceinline__ uint32_t with_earliest_zero(uint32_t ends, const Cells& cells) {
  // Both signs can only be present if `lo` is -0, or if `hi` is +0 above a negative `lo`.
  if ((ends & 0xffff) != 0x8000 && (ends & 0xffff8000) != 0x8000) return ends;
  uint32_t pair = 0;
#pragma unroll
  for (int i = 7; i >= 0; --i) {
    if (Form::has(2 * i) && zero_halves(cells.pairs[i])) pair = cells.pairs[i];
  }
  const uint32_t zeros = __byte_perm(pair, 0, pair & 0x7fff ? 0x3232 : 0x1010);
  return (zeros & zero_halves(ends)) | (ends & ~zero_halves(ends));
}

// The indices between finite endpoints. That of a NaN cell is arbitrary.
template <class Format, class Form>
__device__ __forceinline__ uint32_t choose_indices(const Cells& cells, Extent extent, uint32_t ends) {
  const Unit unit = Format::unit(ends);
  const auto [lo, hi] = widen<Format>(ends, unit);
  const float base = sixth(__fmul_rn(7.0f, lo)) - sixth(hi), span = hi - lo;
  const float scale = span > Format::TINY_SPAN ? three_over(span) : Format::TINY_SPAN_SCALE;
  // Fusing the unit changes nothing: the product is exact, or else far too small to count beside `base`.
  const auto level = [&](int k) { return __fmul_rn(__fmaf_rn(cells.value<Format>(k), unit.inverse, -base), scale); };
  // Adding 2^23 toward zero leaves the integer part in the lowest bits.
  const auto truncated = [](float t) { return __float_as_uint(__fadd_rz(t, 0x1p23f)); };

  uint32_t indices = 0;
#pragma unroll
  for (int k = 1; k < 16; ++k) indices = __funnelshift_r(indices, Form::has(k) ? truncated(level(k)) : 0, 2);
  // Only a flat block has levels outside [0, 4). Its cells all take cell 0's index, as do cells outside the plane.
  const uint32_t first = truncated(fminf(fmaxf(level(0), 0.0f), 3.0f)) & 3;
  const uint32_t own = extent.index_mask() & (span > 0.0f ? ~3u : 0);
  return (indices & own) | (first * LOW_INDEX_BITS & ~own);
}

// Adds 1 to `*non_finite_blocks`, unless that is null, if a cell is NaN or infinite. At full range the block is then NaN.
template <class Format, class Form>
__device__ __forceinline__ Block encode_block(const Cells& cells, Extent extent, Quality quality,
                                              unsigned long long* non_finite_blocks, bool is_full_range = false) {
  // The sum carries into a half's sign bit from an infinity up.
  const auto is_finite = [](uint32_t pair) {
    return !((pair & 0x7fff7fff) + (0x8000 - Format::INFINITY_BITS) * 0x10001 & 0x80008000);
  };
  const auto is_nan = [&](int k) { return (cells.bits(k) & 0x7fffu) > Format::INFINITY_BITS; };
  constexpr bool IS_ONE_CELL = Form::ROWS * Form::COLUMNS == 1;
  uint32_t ends = IS_ONE_CELL ? cells.pairs[0] : extremes<Format, Form, false>(cells), cleared = 0;
  if (!is_finite(ends)) [[unlikely]] {
    if (non_finite_blocks) atomicAdd(non_finite_blocks, 1);
    if (is_full_range) return {0x7fff7fff, 0};
    if (is_nan(0)) return {__byte_perm(cells.pairs[0], 0, 0x1010), 0};
    ends = extremes<Format, Form, true>(cells);
#pragma unroll
    for (int k = 1; k < 16; ++k) cleared |= Form::has(k) && is_nan(k) ? 3u << 2 * k : 0;
    cleared = is_finite(ends) ? cleared & extent.index_mask() : ~0u;
  }
  const uint32_t indices = choose_indices<Format, Form>(cells, extent, ends);
  if (IS_ONE_CELL) return {ends, indices & ~cleared};
  const Block plain{with_earliest_zero<Form>(ends, cells), indices & ~cleared};
  return quality == Quality::Refit && !cleared ? refit_block<Format, Form>(cells, extent, plain) : plain;
}
