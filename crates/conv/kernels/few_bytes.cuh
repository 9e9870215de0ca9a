// cp.async for less than 16 bytes.
#pragma once

#include <cstdint>

// Copies `bytes` bytes, which are 0 or BYTES, and fills up to BYTES with zeros.
template <int BYTES>
__device__ __forceinline__ void copy_few_async(uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source), "n"(BYTES), "r"(bytes) : "memory");
}
