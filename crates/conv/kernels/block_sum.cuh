// Adds the values of a block's threads in a fixed order.
#pragma once

#include "core/kernels/mirrored.cuh"

MIRRORED constexpr int SUM_THREADS = 256;

// The threads form `rows` rows of `width`. Those of the first row get the sums of their columns. All threads call it.
template <int N>
__device__ __forceinline__ void sum_columns(float (&values)[N], uint32_t rows, uint32_t width) {
  __shared__ float shared[N][SUM_THREADS];
  const uint32_t row = threadIdx.x / width;
  for (; rows > 1; rows = (rows + 1) / 2) {
    const uint32_t kept = (rows + 1) / 2;
#pragma unroll
    for (int i = 0; i < N; i++) shared[i][threadIdx.x] = values[i];
    __syncthreads();  // the lower rows' values are written before the upper rows read them
    if (row + kept < rows) {
#pragma unroll
      for (int i = 0; i < N; i++) values[i] += shared[i][threadIdx.x + kept * width];
    }
    __syncthreads();  // and are read before they are written again
  }
}
