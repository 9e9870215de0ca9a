// What happens to a finished sum: the residual and the activation.
#pragma once

#include "activation.cuh"

MIRRORED struct Epilogue {
  const float* bias;     // null if there is none
  const void* residual;  // in the output's type; null if there is none
  Activation activation;
  float factor;
  uint32_t residual_after;
  uint32_t is_gated;  // each two columns of sums make one output: the first's activation times the second
};

template <Curves CURVES = Curves::ByFours, int N>
__device__ __forceinline__ void activate(float (&values)[N], const Epilogue& epilogue) {
  activate<CURVES>(values, epilogue.activation, epilogue.factor);
}

// Turns N sums that include their bias into outputs. `add_residual()` is called only if there is one.
template <Curves CURVES = Curves::ByFours, int N, class AddResidual>
__device__ __forceinline__ void finish_together(float (&values)[N], const Epilogue& epilogue, AddResidual add_residual) {
  // A loop, so that the kernel holds one copy of the residual's loads.
#pragma unroll 1
  for (uint32_t after = 0; after < 2; after++) {
    if (epilogue.residual && epilogue.residual_after == after) add_residual();
    if (!after) activate<CURVES>(values, epilogue);
  }
}

// The same, where `residual_at(i)` gives each value's residual.
template <int N, class ResidualAt>
__device__ __forceinline__ void finish(float (&values)[N], const Epilogue& epilogue, ResidualAt residual_at) {
  const auto add_residual = [&](bool after) {
    if (!epilogue.residual || epilogue.residual_after != after) return;
#pragma unroll
    for (int i = 0; i < N; i++) values[i] += residual_at(i);
  };
  add_residual(false);
  activate(values, epilogue);
  add_residual(true);
}
