// The arithmetic of one 4x4 block, in registers, bit for bit as in docs/lssc-format.md.
//
// Every f32 operation is an intrinsic with a rounding mode, which the compiler neither fuses nor reorders.
#pragma once

#include "core/kernels/element.cuh"

// Sixteen f16 values in row-major order, two to a word. When encoding, a cell outside the plane repeats an earlier
// cell, which changes neither endpoint.
struct Cells {
  uint32_t pairs[8];
};

// How many of a block's rows and columns lie inside the plane: 1 to 4 of each.
struct Extent {
  int rows, columns;

  // From how far the plane goes on, counted from the block's first cell.
  template <class Size>
  __device__ static Extent of(Size rows_left, Size columns_left) {
    return {static_cast<int>(min(rows_left, Size{4})), static_cast<int>(min(columns_left, Size{4}))};
  }

  // The index bits of the cells inside.
  __device__ uint32_t index_mask() const {
    const uint32_t row_starts = __funnelshift_lc(0x01010101, 0, 8 * rows);
    return (row_starts << 2 * columns) - row_starts;
  }
};

struct alignas(8) Block {
  uint32_t endpoints;  // `lo` in the low half
  uint32_t indices;
};

// The discriminants of Rust's `Rounding`.
enum class Rounding : uint32_t { TowardZero, Nearest };

__device__ __forceinline__ half2 as_half2(uint32_t bits) { return reinterpret_cast<const half2&>(bits); }
__device__ __forceinline__ uint32_t as_bits(half2 pair) { return reinterpret_cast<const uint32_t&>(pair); }

__device__ __forceinline__ f16 cell(const Cells& cells, int k) {
  const half2 pair = as_half2(cells.pairs[k / 2]);
  return k % 2 ? __high2half(pair) : __low2half(pair);
}

// These three round as a division does, for the arguments that the format has.
__device__ __forceinline__ float third(float a) { return __fmaf_rn(a, 0x1.555554p-2f, __fmul_rn(a, 0x1.555556p-26f)); }
__device__ __forceinline__ float sixth(float a) { return __fmaf_rn(a, 0x1.555554p-3f, __fmul_rn(a, 0x1.555556p-27f)); }
__device__ __forceinline__ float three_over(float span) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(span));
  inverse = __fmaf_rn(__fmaf_rn(-span, inverse, 1.0f), inverse, inverse);
  const float quotient = __fmul_rn(3.0f, inverse);
  return __fmaf_rn(__fmaf_rn(-span, quotient, 3.0f), inverse, quotient);
}

// The least and the greatest cell, with -0 below +0. A NaN is either skipped or returned.
template <bool SKIP_NAN>
__device__ __forceinline__ half2 extremes(const Cells& cells) {
  const auto min = [](half2 a, half2 b) { return SKIP_NAN ? __hmin2(a, b) : __hmin2_nan(a, b); };
  const auto max = [](half2 a, half2 b) { return SKIP_NAN ? __hmax2(a, b) : __hmax2_nan(a, b); };
  half2 lo = as_half2(cells.pairs[0]), hi = lo;
#pragma unroll
  for (int i = 1; i < 8; ++i) {
    lo = min(lo, as_half2(cells.pairs[i]));
    hi = max(hi, as_half2(cells.pairs[i]));
  }
  return {min(__low2half2(lo), __high2half2(lo)).x, max(__low2half2(hi), __high2half2(hi)).x};
}

// Gives an endpoint that is zero the sign of the earliest zero cell.
__device__ __forceinline__ uint32_t with_earliest_zero(uint32_t ends, const Cells& cells) {
  // Both signs can only be present if `lo` is -0, or if `hi` is +0 above a negative `lo`.
  if ((ends & 0xffff) != 0x8000 && (ends & 0xffff8000) != 0x8000) return ends;
  uint32_t pair = cells.pairs[7];
#pragma unroll
  for (int i = 6; i >= 0; --i) {
    if (__heq2_mask(as_half2(cells.pairs[i]), half2{})) pair = cells.pairs[i];
  }
  const uint32_t zeros = __byte_perm(pair, 0, pair & 0x7fff ? 0x3232 : 0x1010);
  const uint32_t replaced = __heq2_mask(as_half2(ends), half2{});
  return (zeros & replaced) | (ends & ~replaced);
}

// The indices between finite endpoints. That of a NaN cell is arbitrary.
__device__ __forceinline__ uint32_t choose_indices(const Cells& cells, Extent extent, float lo, float hi) {
  const float base = __fsub_rn(sixth(__fmul_rn(7.0f, lo)), sixth(hi));
  const float span = __fsub_rn(hi, lo);
  const float scale = span > 1e-6f ? three_over(span) : 3e6f;
  const auto level = [&](int k) { return __fmul_rn(__fsub_rn(__half2float(cell(cells, k)), base), scale); };
  // Adding 2^23 toward zero leaves the integer part in the lowest bits.
  const auto truncated = [](float t) { return __float_as_uint(__fadd_rz(t, 0x1p23f)); };

  uint32_t indices = 0;
#pragma unroll
  for (int k = 1; k < 16; ++k) indices = __funnelshift_r(indices, truncated(level(k)), 2);
  // Only a flat block has levels outside [0, 4). Its cells all take cell 0's index, as do cells outside the plane.
  const uint32_t first = truncated(fminf(fmaxf(level(0), 0.0f), 3.0f)) & 3;
  const uint32_t own = extent.index_mask() & (span > 0.0f ? ~3u : 0);
  return (indices & own) | (first * 0x55555555u & ~own);
}

// Adds 1 to `*non_finite_blocks`, unless that is null, if a cell is NaN or infinite.
__device__ __forceinline__ Block encode_block(const Cells& cells, Extent extent,
                                              unsigned long long* non_finite_blocks) {
  const auto is_finite = [](half2 ends) { return __hblt2(__habs2(ends), as_half2(0x7c007c00)); };
  half2 ends = extremes<false>(cells);
  uint32_t cleared = 0;
  if (!is_finite(ends)) [[unlikely]] {
    if (non_finite_blocks) atomicAdd(non_finite_blocks, 1);
    if (__hisnan(cell(cells, 0))) return {__byte_perm(cells.pairs[0], 0, 0x1010), 0};
    ends = extremes<true>(cells);
#pragma unroll
    for (int k = 1; k < 16; ++k) cleared |= __hisnan(cell(cells, k)) ? 3u << 2 * k : 0;
    cleared = is_finite(ends) ? cleared & extent.index_mask() : ~0u;
  }
  const uint32_t indices = choose_indices(cells, extent, __low2float(ends), __high2float(ends));
  return {with_earliest_zero(as_bits(ends), cells), indices & ~cleared};
}

// `__byte_perm` without its masking of the selector.
__device__ __forceinline__ uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

__device__ __forceinline__ uint32_t narrow_pair(float low, float high, Rounding rounding) {
  if (rounding == Rounding::Nearest) return as_bits(__floats2half2_rn(low, high));
  uint32_t pair;
  asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ __forceinline__ Cells decode_block(Block block, Rounding rounding) {
  const half2 ends = as_half2(block.endpoints);
  const float lo = third(__low2float(ends)), hi = third(__high2float(ends));
  // Doubling is exact, so each of these is one rounded sum of two rounded quotients.
  const uint32_t inner = narrow_pair(__fmaf_rn(2.0f, lo, hi), __fmaf_rn(2.0f, hi, lo), rounding);
  const uint32_t levels01 = __byte_perm(block.endpoints, inner, 0x5410);
  const uint32_t levels23 = __byte_perm(block.endpoints, inner, 0x3276);

  // Byte r of a column's word selects bytes 2i and 2i + 1 of the levels, where i is the index in row r.
  const auto column = [&](int c) { return (block.indices >> 2 * c & 0x03030303) * 0x22 + 0x10101010; };
  Cells cells;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
#pragma unroll
    for (int row = 0; row < 4; row += 2) {
      const uint32_t two_rows = __byte_perm(column(2 * side), column(2 * side + 1), row ? 0x7362 : 0x5140);
      cells.pairs[2 * row + side] = permute_bytes(levels01, levels23, two_rows);
      cells.pairs[2 * row + 2 + side] = permute_bytes(levels01, levels23, two_rows >> 16);
    }
  }
  return cells;
}
