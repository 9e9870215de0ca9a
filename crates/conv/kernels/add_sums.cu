// Ends the gradient of the weights or of the bias: target = (its old value +) the sum of the slices' f32 partial sums,
// rounded once, with any strides.
//
// A block's threads form rows. Each row adds some of the slices for the same consecutive values, and the rows are then
// added in a fixed order. Memory limits it.

#include "block_sum.cuh"
#include "core/kernels/element.cuh"
#include "core/kernels/grid.cuh"

MIRRORED constexpr int AXES = 5;

MIRRORED struct AddParams {
  const float* sums;  // [slice][value]
  void* target;
  uint64_t slices, values;
  int64_t strides[AXES];  // of the target, in the order of a slice's axes
  uint32_t sizes[AXES];
  uint32_t rows;  // a power of two
  uint32_t accumulates;
  DType type;
};

extern "C" __global__ void __launch_bounds__(SUM_THREADS) add_sums(const __grid_constant__ AddParams p) {
  wait_for_previous_kernel();
  const uint32_t width = SUM_THREADS / p.rows, row = threadIdx.x / width;
  for (uint64_t first = uint64_t{blockIdx.x} * width; first < p.values; first += uint64_t{gridDim.x} * width) {
    const uint64_t value = first + threadIdx.x % width;
    float sum[1] = {};
    if (value < p.values) {
#pragma unroll 4
      for (uint64_t slice = row; slice < p.slices; slice += p.rows) sum[0] += p.sums[slice * p.values + value];
    }
    sum_columns(sum, p.rows, width);
    if (row > 0 || value >= p.values) continue;
    int64_t at = 0;
    uint64_t rest = value;
#pragma unroll
    for (int axis = AXES - 1; axis >= 0; axis--) at += rest % p.sizes[axis] * p.strides[axis], rest /= p.sizes[axis];
    store_from_f32(p.target, at, p.type, p.accumulates ? sum[0] + load_as_f32(p.target, at, p.type) : sum[0]);
  }
}
