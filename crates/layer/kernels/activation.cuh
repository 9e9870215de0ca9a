// The activation functions. purlin-gemm-cpu has them for the CPU, and docs/accuracy.md states their errors.
#pragma once

#include "core/kernels/mirrored.cuh"

// Those up to `LeakyRelu` take two instructions a value.
MIRRORED enum class Activation : uint32_t { Identity, Relu, Relu6, LeakyRelu, Silu, Gelu, GeluTanh, Sigmoid, Tanh, Elu, HardSwish };

constexpr float LOG2_E = 1.44269504f;

// These four are one instruction each. fmaxf would drop a NaN.
__device__ __forceinline__ float at_least(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}

__device__ __forceinline__ float at_most(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <class... Higher>
__device__ __forceinline__ float polynomial(float x, float lowest, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) return lowest;
  else return fmaf(polynomial(x, higher...), x, lowest);
}

__device__ __forceinline__ float sigmoid(float x) { return reciprocal(1.0f + power_of_two(x * -LOG2_E)); }

// Values from 1 to 2. The special function units are the limit, so four share one reciprocal.
template <int N>
__device__ __forceinline__ void invert(float (&values)[N]) {
  if constexpr (N == 4) {
    const auto [a, b, c, d] = values;
    const float ab = a * b, cd = c * d, over_all = reciprocal(ab * cd), over_ab = over_all * cd, over_cd = over_all * ab;
    values[0] = over_ab * b, values[1] = over_ab * a, values[2] = over_cd * d, values[3] = over_cd * c;
  } else {
#pragma unroll
    for (float& x : values) x = reciprocal(x);
  }
}

// x * sigmoid(u(x)) for an odd u, as max(x, 0) - |x| * sigmoid(-u(|x|)), which keeps the negative tail.
// `exponent(s)` is -u(s) * log2(e).
template <int N, class Exponent>
__device__ __forceinline__ void times_sigmoid(float (&values)[N], Exponent exponent) {
  constexpr int SHARERS = N % 4 == 0 ? 4 : 1;
#pragma unroll
  for (int first = 0; first < N; first += SHARERS) {
    float numerators[SHARERS], denominators[SHARERS];
#pragma unroll
    for (int i = 0; i < SHARERS; i++) {
      // The tail has underflowed by there. This also keeps a NaN or an infinity from its neighbours.
      const float size = fminf(fabsf(values[first + i]), 128.0f), tail = power_of_two(exponent(size));
      numerators[i] = size * tail, denominators[i] = 1.0f + tail;
    }
    invert(denominators);
#pragma unroll
    for (int i = 0; i < SHARERS; i++) values[first + i] = fmaf(-numerators[i], denominators[i], at_least(values[first + i], 0.0f));
  }
}

// The polynomial is a minimax fit to log2 of the normal distribution's tail, which has underflowed by 14.
__device__ __forceinline__ float gelu(float x) {
  const float size = fminf(fabsf(x), 14.0f);
  const float tail = power_of_two(polynomial(size, -1.0f, -1.15111446f, -0.459115654f, -5.27886637e-2f, 7.47375702e-3f,
                                             -4.24761645e-4f, -8.37386033e-5f, 2.31073191e-5f, -2.48804895e-6f,
                                             1.31089948e-7f, -2.75241341e-9f));
  return fmaf(-size, tail, at_least(x, 0.0f));
}

// exp(x) - 1 for x up to 0. Near 0 that would cancel, so a minimax fit takes over.
__device__ __forceinline__ float exp_less_one(float x) {
  const float near_zero = x * polynomial(x, 1.0f, 0.499999881f, 0.166663095f, 4.16332446e-2f, 8.19612574e-3f, 1.12823211e-3f);
  return x > -0.5f ? near_zero : power_of_two(x * LOG2_E) - 1.0f;
}

__device__ __forceinline__ float hyperbolic_tangent(float x) {
  const float less_one = exp_less_one(-2.0f * fabsf(x));
  return copysignf(less_one * reciprocal(less_one + 2.0f), x);
}

__device__ __forceinline__ float elu(float x, float alpha) { return fmaf(alpha, exp_less_one(fminf(x, 0.0f)), at_least(x, 0.0f)); }

__device__ __forceinline__ float hard_swish(float x) { return at_least(x, -3.0f) * __saturatef((x + 3.0f) * (1.0f / 6.0f)); }

// Applies the activation, if it is one of the three that large layers have, and tells whether it was.
template <int N>
__device__ __forceinline__ bool apply_if_common(float (&values)[N], Activation activation) {
  constexpr float TANH_SCALE = -1.59576912f * LOG2_E;
  if (activation == Activation::Silu) {
    times_sigmoid(values, [](float size) { return size * -LOG2_E; });
  } else if (activation == Activation::GeluTanh) {
    times_sigmoid(values, [](float size) { return size * fmaf(size * size, 0.044715f * TANH_SCALE, TANH_SCALE); });
  } else if (activation == Activation::Gelu) {
#pragma unroll
    for (float& x : values) x = gelu(x);
  } else {
    return false;
  }
  return true;
}

template <int N>
struct Floats {
  float at[N];
};

// A kernel holds one copy of this, and passes it a few values in registers. Unrolled over a tile's sums, the seven
// functions would be several times the size of all its other code.
template <int N>
static __device__ __noinline__ Floats<N> curved(Floats<N> values, Activation activation, float alpha) {
  if (apply_if_common(values.at, activation)) return values;
  const auto each = [&](auto function) {
#pragma unroll
    for (float& x : values.at) x = function(x);
    return values;
  };
  if (activation == Activation::HardSwish) return each(hard_swish);
  if (activation == Activation::Sigmoid) return each(sigmoid);
  if (activation == Activation::Tanh) return each(hyperbolic_tangent);
  return each([&](float x) { return elu(x, alpha); });
}

// How a kernel trades code and registers for the speed of the curved activations.
enum class Curves {
  ByFours,   // its many warps hide each other's latency
  ByEights,  // it has few warps
  Inline,    // the same, and its sums are so cheap that calls would be felt
};

// `factor` is the leaky ReLU's slope, or ELU's alpha.
template <Curves CURVES, int N>
__device__ __forceinline__ void activate(float (&values)[N], Activation activation, float factor) {
  if (activation == Activation::Identity) return;
  if (activation == Activation::LeakyRelu) {
#pragma unroll
    for (float& x : values) x = x < 0.0f ? x * factor : x;
  } else if (activation <= Activation::Relu6) {
    const float top = activation == Activation::Relu6 ? 6.0f : __int_as_float(0x7F800000);
#pragma unroll
    for (float& x : values) x = at_most(at_least(x, 0.0f), top);
  } else {
    if constexpr (CURVES == Curves::Inline)
      if (apply_if_common(values, activation)) return;
    constexpr int MOST_AT_ONCE = CURVES == Curves::ByFours ? 4 : 8, AT_ONCE = N < MOST_AT_ONCE ? N : MOST_AT_ONCE;
#pragma unroll
    for (int first = 0; first < N; first += AT_ONCE) {
      Floats<AT_ONCE> some = {};
#pragma unroll
      for (int i = 0; i < AT_ONCE && first + i < N; i++) some.at[i] = values[first + i];
      some = curved(some, activation, factor);
#pragma unroll
      for (int i = 0; i < AT_ONCE && first + i < N; i++) values[first + i] = some.at[i];
    }
  }
}
