// f32 as two tf32 parts, for three products on the tensor cores.
#pragma once

#include <cstdint>

// Both parts are scaled by 2^24, which makes every f32 normal and the split exact; values past 2^90 come out as NaN.
// `rounded` has 13 bits too many, so taking them off again leaves the nearest 11-bit value (Veltkamp).
constexpr float TF32_SCALE = 0x1p24f;

__device__ __forceinline__ void split_tf32(uint32_t bits, uint32_t& high, uint32_t& low) {
  const float value = __uint_as_float(bits), rounded = __fmul_rn(value, 8193.0f * TF32_SCALE);
  const float high_part = fmaf(value, -8192.0f * TF32_SCALE, rounded);
  high = __float_as_uint(high_part);
  low = __float_as_uint(fmaf(value, TF32_SCALE, -high_part));
}
