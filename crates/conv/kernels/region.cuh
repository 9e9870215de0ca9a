// Copies a box of a tensor with any strides to shared memory, in the tensor's own type, with zeros outside the tensor.
#pragma once

#include "core/kernels/divisor.cuh"
#include "few_bytes.cuh"
#include "gemm-cuda/kernels/mma.cuh"

MIRRORED constexpr int REGION_AXES = 5, TILE_THREADS = 256;
// A walk should have about this many, since its set-up costs as much as ten.
MIRRORED constexpr int WALK_COPIES = 16;

MIRRORED struct RegionAxis {
  int64_t stride;  // in bytes, from one position to the next
  Divisor copies;
  uint32_t step, pitch;  // from one copy to the next: in positions, and in bytes of shared memory
  // The first position is that coordinate of the corner * scale - back. One before the start wraps to one past the
  // limit.
  uint32_t coordinate, scale, back, limit;
};

// A thread works out its place on the other axes once, and then walks along the last, which `abreast` threads share.
MIRRORED struct Region {
  const void* tensor;
  RegionAxis axes[REGION_AXES];
  uint32_t walks, abreast;
  uint32_t copy_bytes;  // each copy is aligned, and lies wholly inside or outside
};

template <class T>
__device__ __forceinline__ T& shared_at(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// What one thread has left to copy.
struct Walk {
  const char* source;
  int64_t stride;
  uint32_t position, step, limit, target, pitch, end;

  template <int BYTES>
  __device__ void copy() {
#pragma unroll 1
    while (target < end) {
#pragma unroll
      for (int i = 0; i < 4; i++, source += stride, position += step, target += pitch) {
        if (target >= end) continue;
        if constexpr (BYTES == 16)
          copy_async(target, source, position < limit ? BYTES : 0);
        else
          copy_few_async<BYTES>(target, source, position < limit ? BYTES : 0);
      }
    }
  }

  // cp.async has no such size.
  __device__ void copy_halves() {
#pragma unroll 1
    while (target < end) {
      uint16_t halves[WALK_COPIES];
#pragma unroll
      for (int i = 0; i < WALK_COPIES; i++, source += stride, position += step) {
        halves[i] = position < limit && target + i * pitch < end ? *reinterpret_cast<const uint16_t*>(source) : 0;
      }
#pragma unroll
      for (int i = 0; i < WALK_COPIES; i++, target += pitch) {
        if (target < end) shared_at<uint16_t>(target) = halves[i];
      }
    }
  }
};

// Each lane has one coordinate of the `corner`: unlike registers, lanes can be chosen by a parameter.
template <class T>
__device__ __forceinline__ void copy_region(const Region& region, uint32_t corner, uint32_t start, uint32_t thread) {
  if (thread / 32 * 32 >= region.walks) return;
  uint32_t first[REGION_AXES];
#pragma unroll
  for (int a = 0; a < REGION_AXES; a++) {
    first[a] = __shfl_sync(~0u, corner, region.axes[a].coordinate) * region.axes[a].scale - region.axes[a].back;
  }
#pragma unroll 1
  for (uint32_t number = thread; number < region.walks; number += TILE_THREADS) {
    const char* line = static_cast<const char*>(region.tensor);
    uint32_t rest = number, target = start;
    bool is_inside = true;
#pragma unroll
    for (int a = 0; a < REGION_AXES - 1; a++) {
      const RegionAxis& axis = region.axes[a];
      const uint32_t index = axis.copies.peel(rest), position = first[a] + index * axis.step;
      line += position * axis.stride, target += index * axis.pitch, is_inside &= position < axis.limit;
    }
    const RegionAxis& last = region.axes[REGION_AXES - 1];
    const uint32_t position = first[REGION_AXES - 1] + rest * last.step, step = region.abreast * last.step;
    Walk walk = {.source = line + int32_t(position) * last.stride,
                 .stride = step * last.stride,
                 .position = position,
                 .step = step,
                 .limit = is_inside ? last.limit : 0,
                 .target = target + rest * last.pitch,
                 .pitch = region.abreast * last.pitch,
                 .end = target + last.copies.value * last.pitch};
    if (region.copy_bytes == 16)
      walk.copy<16>();
    else if (region.copy_bytes == 8)
      walk.copy<8>();
    else if (sizeof(T) == 4 || region.copy_bytes == 4)
      walk.copy<4>();
    else
      walk.copy_halves();
  }
}
