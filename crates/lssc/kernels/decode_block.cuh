// From a packed block to its cells.
#pragma once

#include "block.cuh"

// Levels 1 and 2.
template <class Format>
__device__ __forceinline__ uint32_t inner_levels(uint32_t endpoints, Rounding rounding) {
  const Unit unit = Format::unit(endpoints);
  const float2 ends = widen<Format>(endpoints, unit);
  const float lo = third(ends.x), hi = third(ends.y);
  // Doubling is exact, so each of these is one rounded sum of two rounded quotients.
  const float lower = __fmaf_rn(2.0f, lo, hi), upper = __fmaf_rn(2.0f, hi, lo);
  return Format::narrow(Format::scaled(lower, unit.size), Format::scaled(upper, unit.size), rounding);
}

template <class Format>
__device__ __forceinline__ Cells decode_block(Block block, Rounding rounding) {
  const uint32_t inner = inner_levels<Format>(block.endpoints, rounding);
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
