// Least-squares endpoints for a finite block, and new indices for them. The format page says why no block gets worse.
#pragma once

#include "decode_block.cuh"

constexpr uint32_t LOW_INDEX_BITS = 0x55555555;

// For each index: how many cells inside the plane have it, and the sum of their heights above `lo`.
struct Groups {
  float count[4], sum[4];
};

template <class Format, class Form>
__device__ __forceinline__ Groups group_cells(const Cells& cells, Extent extent, uint32_t indices, float lo,
                                              Unit unit) {
  Groups groups;
#pragma unroll
  for (int index = 0; index < 4; ++index) {
    const uint32_t differences = indices ^ index * LOW_INDEX_BITS;
    const uint32_t members = extent.index_mask() & LOW_INDEX_BITS & ~(differences | differences >> 1);
    groups.count[index] = __popc(members);
    groups.sum[index] = 0.0f;
#pragma unroll
    for (int k = 0; k < 16; ++k) {
      const float height = cells.value<Format>(k, unit) - lo;
      if (Form::has(k) && members & 1u << 2 * k) groups.sum[index] += height;
    }
  }
  return groups;
}

template <class Format>
__device__ __forceinline__ uint32_t fit_endpoints(const Groups& groups, uint32_t endpoints, float lo, Unit unit) {
  const auto& [n, s] = groups;
  // Small whole numbers, so these are exact however they are fused.
  const float cells = n[0] + n[1] + n[2] + n[3], index_sum = n[1] + 2 * n[2] + 3 * n[3];
  const float square_sum = n[1] + 4 * n[2] + 9 * n[3], determinant = cells * square_sum - index_sum * index_sum;
  const float height_sum = s[0] + s[1] + s[2] + s[3], product_sum = s[1] + __fmul_rn(2, s[2]) + __fmul_rn(3, s[3]);
  const auto nearest = [&](float value) {
    return Format::narrow(fminf(Format::scaled(value, unit.size), Format::LARGEST), 0.0f, Rounding::Nearest);
  };

  const float rise = __fmul_rn(square_sum, height_sum) - __fmul_rn(index_sum, product_sum);
  const uint32_t low = lo == 0.0f ? endpoints : nearest(lo + __fmul_rn(fmaxf(rise, 0.0f), three_over(3 * determinant)));
  const float new_lo = widen<Format>(low, unit).x;
  const float reach = product_sum - __fmul_rn(index_sum, new_lo - lo);
  return __byte_perm(low, nearest(new_lo + __fmul_rn(fmaxf(reach, 0.0f), three_over(square_sum))), 0x5410);
}

// How much the squared error grows from `before` to `after` with the same indices, under the worse rounding.
template <class Format>
__device__ __forceinline__ float error_growth(const Groups& groups, uint32_t before, uint32_t after, Unit unit) {
  const float lo = widen<Format>(before, unit).x;
  const auto of_level = [&](int index, float from, float to) {
    const float both = __fmul_rn(groups.count[index], (to - lo) + (from - lo));
    return __fmul_rn(to - from, __fmaf_rn(-2.0f, groups.sum[index], both));
  };
  const auto of_pair = [&](int first, uint32_t from_pair, uint32_t to_pair) {
    const float2 from = widen<Format>(from_pair, unit), to = widen<Format>(to_pair, unit);
    return of_level(first, from.x, to.x) + of_level(3 - first, from.y, to.y);
  };
  const auto of_inner = [&](Rounding rounding) {
    return of_pair(1, inner_levels<Format>(before, rounding), inner_levels<Format>(after, rounding));
  };
  return of_pair(0, before, after) + fmaxf(of_inner(Rounding::TowardZero), of_inner(Rounding::Nearest));
}

// A cell leaves its old index only for a level that is nearer under either rounding.
template <class Format, class Form>
__device__ __forceinline__ uint32_t move_indices(const Cells& cells, Extent extent, Block block, Unit unit) {
  const float2 ends = widen<Format>(block.endpoints, unit), unscaled = widen<Format>(block.endpoints);
  const float magnitude = fmaxf(fmaxf(fabsf(unscaled.x), fabsf(unscaled.y)), Format::LEAST_NORMAL);
  const float pull = __fmul_rn(Format::scaled(magnitude, unit.inverse), 2.25f * Format::RELATIVE_STEP);
  const float inverse_span = __frcp_rn((ends.y - ends.x) + __fmul_rn(3.0f, pull));
  uint32_t indices = 0;
#pragma unroll
  for (int k = 0; k < 16; ++k) {
    float height = cells.value<Format>(k, unit) - ends.x;
    if (block.indices & 1u << 2 * k) height += pull;
    if (block.indices & 2u << 2 * k) height += pull + pull;
    // Adding 2^23 leaves the nearest integer in the lowest bits.
    const float nearest = __fmaf_rn(__saturatef(__fmul_rn(height, inverse_span)), 3.0f, 0x1p23f);
    indices = __funnelshift_r(indices, Form::has(k) ? __float_as_uint(nearest) : 0, 2);
  }
  return (indices & extent.index_mask()) | ((indices & 3) * LOW_INDEX_BITS & ~extent.index_mask());
}

template <class Format, class Form>
__device__ __forceinline__ Block refit_block(const Cells& cells, Extent extent, Block plain) {
  const Unit unit = Format::unit(plain.endpoints);
  const auto [lo, hi] = widen<Format>(plain.endpoints, unit);
  const float span = hi - lo;
  if (span <= Format::TINY_SPAN) return plain;
  const Groups groups = group_cells<Format, Form>(cells, extent, plain.indices, lo, unit);
  const uint32_t endpoints = fit_endpoints<Format>(groups, plain.endpoints, lo, unit);
  const auto [new_lo, new_hi] = widen<Format>(endpoints, unit);
  const float least_gain = __fmul_rn(__fmul_rn(span, span), 0x1p-12f);
  if (!(new_lo < new_hi && error_growth<Format>(groups, plain.endpoints, endpoints, unit) < -least_gain)) return plain;
  return {endpoints, move_indices<Format, Form>(cells, extent, {endpoints, plain.indices}, unit)};
}
