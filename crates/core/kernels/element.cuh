// Floating-point element types, as C++ types and as run-time codes.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "mirrored.cuh"

using f16 = __half;
using bf16 = __nv_bfloat16;

// The discriminants of Rust's `DType`.
enum class DType : uint32_t { F16, BF16, F32, F64 };

__device__ __forceinline__ int size_bytes(DType type) { return type == DType::F64 ? 8 : type == DType::F32 ? 4 : 2; }

// For code off the hot path, where one kernel serves all types.
__device__ __forceinline__ float load_as_f32(const void* base, int64_t index, DType type) {
  if (type == DType::F32) return static_cast<const float*>(base)[index];
  if (type == DType::F16) return static_cast<const f16*>(base)[index];
  if (type == DType::BF16) return static_cast<const bf16*>(base)[index];
  return static_cast<float>(static_cast<const double*>(base)[index]);
}

__device__ __forceinline__ void store_from_f32(void* base, int64_t index, DType type, float value) {
  if (type == DType::F32) static_cast<float*>(base)[index] = value;
  else if (type == DType::F16) static_cast<f16*>(base)[index] = value;
  else if (type == DType::BF16) static_cast<bf16*>(base)[index] = value;
  else static_cast<double*>(base)[index] = value;
}
