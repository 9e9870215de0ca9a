// A kernel's parameter starts cold in the constant cache, and each line that is first read late stalls its warp.
#pragma once

#include <cstdint>

// The block's warps share out the reading of `parameter`, so that its misses overlap.
template <class Parameter>
__device__ __forceinline__ void warm_up(const Parameter& parameter) {
  constexpr uint32_t LINE_WORDS = 16;
#pragma unroll 1
  for (uint32_t word = threadIdx.x / 32 * LINE_WORDS; word < sizeof(Parameter) / 4; word += blockDim.x / 32 * LINE_WORDS)
    if (reinterpret_cast<const uint32_t*>(&parameter)[word] == 0x7FC5A5A5u) __nanosleep(0);  // keeps the read alive
}
