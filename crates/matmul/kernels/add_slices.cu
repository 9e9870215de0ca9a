// Finishes a product whose K was cut into slices: adds the slices' f32 sums in order, and writes Y.
//
// A thread takes four columns at a time. The sums come from L2, whose latency is the limit.
#include "product.cuh"

struct AddSlicesParams {
  Shape shape;
  Matrix sums;  // one matrix for each slice of each product, with rows padded to four columns
  Destination to;
  int64_t quads;
};
static_assert(sizeof(AddSlicesParams) == 216);

extern "C" __global__ void __launch_bounds__(128) add_slices(const __grid_constant__ AddSlicesParams p) {
  const uint32_t quads_a_row = div_ceil(p.shape.n, 4);
  wait_for_previous_kernel();
  for (int64_t index = blockIdx.x * int64_t(blockDim.x) + threadIdx.x; index < p.quads; index += gridDim.x * int64_t(blockDim.x)) {
    const int64_t row = index / quads_a_row;
    const Quad quad(p.shape, row / p.shape.m, row % p.shape.m, index % quads_a_row * 4);
    const float4 residual = load_residual(p.to, quad);
    const float* const first = p.sums.at<float>(quad.batch * p.shape.slices, quad.row, quad.column);
    float4 total = {};
#pragma unroll 8
    for (int slice = 0; slice < p.shape.slices; slice++) total += *reinterpret_cast<const float4*>(first + slice * p.sums.batch_stride);
    write_quad(p.to, quad, total, residual);
  }
}
