// Splits an f32 W, each block some rows of one slice.
#include "split_rows.cuh"

extern "C" __global__ void __launch_bounds__(MAX_THREADS) split_weights(const __grid_constant__ SplitWeightsParams p) {
  uint32_t batch = blockIdx.x;
  const int row = p.row_groups.peel(batch) * blockDim.y + threadIdx.y, slice = p.slices.peel(batch);
  wait_for_previous_kernel();
  split_row(p, batch, row, slice);
}
