// How `patch.cu` sees a layer, and the order of its packed weights.
//
// Narrow groups are merged into bundles, whose weights are zero between groups. A bundle's channels are cut into
// units: one f32, or four 16-bit values. K runs over the taps and, within each, over the units. A step of K is 32 bytes,
// of which each lane of a quad holds 8. Filters are cut into chunks of `blocks` blocks of 8, in an order that leaves
// each lane with consecutive filters. The weights are [bundle][chunk][step][block][lane], 8 bytes each.
#pragma once

#include "params.cuh"

MIRRORED struct Bundles {
  uint32_t channels, filters;  // of one bundle
  uint32_t blocks, steps;
  Divisor chunks, units;
};

// The filter, within its chunk, in column `column` of block `block`.
__device__ __forceinline__ uint32_t filter_of(uint32_t blocks, uint32_t block, uint32_t column) {
  return column / 2 * 2 * blocks + 2 * block + column % 2;
}
