// Loads and copies of single elements and words, for operands that have no aligned vectors.
#pragma once

#include <cstdint>

// The bits of the element at `address` if `index < count`, and otherwise zeros. The rest of its line is fetched too, since
// other lanes or blocks need it. The predicate is spelled out, or the compiler would work out each address from scratch.
template <class T>
__device__ __forceinline__ uint32_t load_element(const void* address, int index, int count) {
  uint32_t bits = 0;
  asm volatile("{.reg .pred inside; setp.lt.s32 inside, %2, %3; @inside ld.global.L2::128B.u%4 %0, [%1];}"
               : "+r"(bits) : "l"(address), "r"(index), "r"(count), "n"(8 * sizeof(T)));
  return bits;
}

// Starts to copy BYTES, 4 or 8, to shared memory if `index < count`, and otherwise zeros.
// That takes half the instructions that a count of bytes would.
template <int BYTES = 4>
__device__ __forceinline__ void copy_word_async(uint32_t target, const void* address, int index, int count) {
  asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3; cp.async.ca.shared.global.L2::128B [%0], [%1], %4, outside;}"
               ::"r"(target), "l"(address), "r"(count), "r"(index), "n"(BYTES) : "memory");
}
