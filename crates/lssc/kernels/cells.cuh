// Moves one block's cells between registers and a plane, in global or shared memory.
//
// `VECTOR` cells (1, 2 or 4) move at once. It divides the plane's width, and every row is aligned to it. `step` is the
// distance between columns, and can differ from 1 only if `VECTOR` is 1. Nothing outside the extent is touched.
#pragma once

#include "block.cuh"

template <int VECTOR, class Stride>
__device__ __forceinline__ Cells load_cells(const f16* corner, Extent extent, Stride pitch, Stride step = 1) {
  Cells cells;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    uint32_t &left = cells.pairs[2 * r], &right = cells.pairs[2 * r + 1];
    const f16* row = corner + uint64_t{pitch} * static_cast<uint32_t>(min(r, extent.rows - 1));
    if constexpr (VECTOR == 4) {
      const uint2 both = *reinterpret_cast<const uint2*>(row);
      left = both.x, right = both.y;
    } else if constexpr (VECTOR == 2) {
      left = *reinterpret_cast<const uint32_t*>(row);
      right = *reinterpret_cast<const uint32_t*>(row + (extent.columns - 2));
    } else {
      // Predicated loads share the row's address. Clamped columns would need one each, and ten more registers.
      const auto at = [&](int c) { return c == 0 || c < extent.columns ? __half_as_ushort(row[c * step]) : 0u; };
      const auto pair = [&](int c) {
        return permute_bytes(at(c), at(c + 1), c + 1 < extent.columns ? 0x5410 : 0x1010);
      };
      left = pair(0);
      const uint32_t beyond = pair(2);
      right = extent.columns > 2 ? beyond : left;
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
