// Moves one block's cells between registers and a plane, in global or shared memory.
//
// `VECTOR` cells (1, 2 or 4) move at once. It divides the plane's width, and every row is aligned to it. `step` is the
// distance between columns, and can differ from 1 only if `VECTOR` is 1. Nothing outside the extent is touched.
#pragma once

#include "block.cuh"

template <int VECTOR, class Stride>
__device__ __forceinline__ Cells load_cells(const f16* corner, Extent extent, Stride pitch, Stride step = 1) {
  Cells cells;
  const f16* row = corner;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    uint32_t &left = cells.pairs[2 * r], &right = cells.pairs[2 * r + 1];
    if (r > 0 && r < extent.rows) row += pitch;
    if constexpr (VECTOR == 4) {
      const uint2 both = *reinterpret_cast<const uint2*>(row);
      left = both.x, right = both.y;
    } else if constexpr (VECTOR == 2) {
      left = *reinterpret_cast<const uint32_t*>(row);
      right = *reinterpret_cast<const uint32_t*>(row + (extent.columns - 2));
    } else {
      const auto at = [&](int c) { return row[min(c, extent.columns - 1) * step]; };
      left = as_bits({row[0], at(1)}), right = as_bits({at(2), at(3)});
    }
  }
  return cells;
}

template <int VECTOR, class Stride>
__device__ __forceinline__ void store_cells(const Cells& cells, f16* corner, Extent extent, Stride pitch,
                                            Stride step = 1) {
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    f16* row = corner + r * pitch;
#pragma unroll
    for (int c = 0; c < 4; c += VECTOR) {
      if ((r > 0 && r >= extent.rows) || (c > 0 && c >= extent.columns)) continue;
      const uint32_t* pairs = &cells.pairs[2 * r + c / 2];
      if constexpr (VECTOR == 4) *reinterpret_cast<uint2*>(row) = {pairs[0], pairs[1]};
      else if constexpr (VECTOR == 2) *reinterpret_cast<uint32_t*>(row + c) = pairs[0];
      else row[c * step] = cell(cells, 4 * r + c);
    }
  }
}
