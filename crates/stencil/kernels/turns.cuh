// What a marching block counts from turn to turn, in forms that cost few instructions.
#pragma once

#include "vector.cuh"

// Some turns in a row. One comparison tests it.
struct Stretch {
  int first;
  uint32_t count;

  static __device__ __forceinline__ Stretch of(int first, int end) {
    return {opaque(first), opaque(static_cast<uint32_t>(max(end, first) - first))};
  }
  __device__ __forceinline__ Stretch only_if(bool condition) const { return {first, opaque(condition ? count : 0)}; }
  __device__ __forceinline__ bool holds(int turn) const { return static_cast<uint32_t>(turn - first) < count; }
};

// A place in a ring of SLOTS planes in shared memory, as bytes from its start, so that an address costs one addition.
template <int SLOTS, int PLANE_BYTES>
struct RingPlace {
  static constexpr int BYTES = SLOTS * PLANE_BYTES;
  int bytes;

  // `age` is at most SLOTS.
  __device__ __forceinline__ RingPlace before(int age) const {
    const int back = bytes - age * PLANE_BYTES;
    return {back < 0 ? back + BYTES : back};
  }

  __device__ __forceinline__ RingPlace next() const { return {bytes == BYTES - PLANE_BYTES ? 0 : bytes + PLANE_BYTES}; }
};
