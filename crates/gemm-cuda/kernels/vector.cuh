// Loads of 16 bytes that may lie past the end of an operand.
#pragma once

#include <cstdint>

struct Vector {
  uint32_t words[4];
};

// The 16 bytes at `address` if `index < count`, and otherwise zeros.
__device__ __forceinline__ Vector load_vector(const void* address, int index, int count) {
  Vector vector = {};
  asm volatile("{.reg .pred inside; setp.lt.s32 inside, %5, %6; @inside ld.global.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];}"
               : "+r"(vector.words[0]), "+r"(vector.words[1]), "+r"(vector.words[2]), "+r"(vector.words[3])
               : "l"(address), "r"(index), "r"(count));
  return vector;
}
