// What happens to a finished sum: the residual and the activation. `epilogue.rs` mirrors the parameter.
#pragma once

#include <cstdint>

enum class Activation : uint32_t { Identity, Relu, Relu6, LeakyRelu, Silu, Gelu, GeluTanh };

struct Epilogue {
  const float* bias;     // null if there is none
  const void* residual;  // in the output's type; null if there is none
  Activation activation;
  float slope;
  uint32_t residual_after;
  uint32_t padding;
};
static_assert(sizeof(Epilogue) == 32);

// Out of line, so that an unrolled epilogue holds one copy of erfc and exp.
static __device__ __noinline__ float smooth_activation(float x, Activation activation) {
  // All three have underflowed by there, and minus infinity would make a NaN of that.
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(-128.0f));
  if (activation == Activation::Gelu) return 0.5f * x * erfcf(-0.70710678f * x);
  const float exponent = activation == Activation::Silu ? x : 1.59576912f * (x + 0.044715f * x * x * x);
  return x / (1.0f + expf(-exponent));
}

// Limits `x` to [0, top]. fmaxf would drop a NaN, and two comparisons compile to a divergent branch.
__device__ __forceinline__ float clamp_keeping_nan(float x, float top) {
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(top));
  return x;
}

// Applies the activation to N values with one test of its kind.
template <int N>
__device__ __forceinline__ void activate(float (&values)[N], const Epilogue& epilogue) {
  if (epilogue.activation == Activation::Identity) return;
  if (epilogue.activation == Activation::LeakyRelu) {
#pragma unroll
    for (float& x : values) x = x < 0.0f ? x * epilogue.slope : x;
  } else if (epilogue.activation <= Activation::Relu6) {
    const float top = epilogue.activation == Activation::Relu6 ? 6.0f : __int_as_float(0x7F800000);
#pragma unroll
    for (float& x : values) x = clamp_keeping_nan(x, top);
  } else {
#pragma unroll
    for (float& x : values) x = smooth_activation(x, epilogue.activation);
  }
}

// Turns N sums that include their bias into outputs. `residual_at(i)` is called only if there is a residual.
template <int N, class ResidualAt>
__device__ __forceinline__ void finish(float (&values)[N], const Epilogue& epilogue, ResidualAt residual_at) {
  if (epilogue.residual && !epilogue.residual_after) {
#pragma unroll
    for (int i = 0; i < N; i++) values[i] += residual_at(i);
  }
  activate(values, epilogue);
  if (epilogue.residual && epilogue.residual_after) {
#pragma unroll
    for (int i = 0; i < N; i++) values[i] += residual_at(i);
  }
}
