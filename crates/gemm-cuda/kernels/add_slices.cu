// Finishes a product whose K was cut into slices: adds the slices' f32 sums in a fixed order, and writes Y.
//
// A thread takes four columns at a time. The sums come from L2, whose latency is the limit, so where slices are many and
// outputs few, several lanes of a warp share the slices of the same columns.
#include "product.cuh"

MIRRORED constexpr int LOADS_IN_FLIGHT = 8;

MIRRORED struct AddSlicesParams {
  Shape shape;
  Matrix sums;  // one matrix for each slice of each product, with rows padded to four columns
  Destination to;
  int64_t quads;
  uint32_t sharers_log2;
};

extern "C" __global__ void __launch_bounds__(128, 10) add_slices(const __grid_constant__ AddSlicesParams p) {
  const uint32_t quads_a_row = div_ceil(p.shape.n, 4);
  const int sharers = 1 << p.sharers_log2, quads_a_warp = 32 >> p.sharers_log2;
  const int own_quad = lane_index() & (quads_a_warp - 1), first_slice = lane_index() >> (5 - p.sharers_log2);
  const int64_t warp = blockIdx.x * int64_t(blockDim.x / 32) + threadIdx.x / 32, warps = gridDim.x * int64_t(blockDim.x / 32);
  wait_for_previous_kernel();
  for (int64_t first = warp * quads_a_warp; first < p.quads; first += warps * quads_a_warp) {
    // Lanes past the end repeat the last quad, and do not write it.
    const int64_t index = min(first + own_quad, p.quads - 1), row = index / quads_a_row;
    const Quad quad(p.shape, row / p.shape.m, row % p.shape.m, index % quads_a_row * 4, first_slice == 0 && index == first + own_quad);
    const float4 residual = p.to.is_spread() ? float4{} : load_residual(p.to, quad);
    const float* source = p.sums.at<float>(quad.batch * p.shape.slices + first_slice, quad.row, quad.column);
    const int64_t step = sharers * p.sums.batch_stride;
    float4 total = {};
#pragma unroll 1
    for (int slices_left = p.shape.slices - first_slice; slices_left > 0; slices_left -= LOADS_IN_FLIGHT * sharers) {
      float4 terms[LOADS_IN_FLIGHT] = {};
#pragma unroll
      for (int i = 0; i < LOADS_IN_FLIGHT; i++, source += step)
        if (i * sharers < slices_left) terms[i] = *reinterpret_cast<const float4*>(source);
#pragma unroll
      for (const float4& term : terms) total += term;
    }
#pragma unroll 1
    for (int distance = quads_a_warp; distance < 32; distance *= 2) {
      const auto other = [&](float sum) { return __shfl_xor_sync(ALL_LANES, sum, distance); };
      total += float4{other(total.x), other(total.y), other(total.z), other(total.w)};
    }
    if (p.to.is_spread()) spread_quad(p.to, quad, total);
    else write_quad(p.to, quad, total, residual);
  }
}
