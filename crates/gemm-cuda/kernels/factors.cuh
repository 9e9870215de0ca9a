// The parameter of all kernels that multiply. The first use of each line of it waits for L2, so what is seldom used stands last.
#pragma once

#include "split.cuh"
#include "window.cuh"

MIRRORED struct Factors {
  Shape shape;
  Order order;
  Matrix x, w;
  SplitWeights split;          // for split f32
  DType type;
  uint32_t w_is_settled;       // W was packed, and may be read before the previous kernel has finished
  uint32_t fma_only;
  uint32_t prefetch_bytes;     // how much of a settled W is asked for ahead of time: of each row, or on Hopper in all
  Window window;
  Images w_images;             // only where W is split
  Destination to;

  // Those of an item's rows of W, from row 0 on.
  __device__ const ColumnScale* scales_of(const Item& item) const { return split.scales_at(item.batch, item.output_batch - item.batch * shape.slices); }
};

// Adds the tiles that the block's warps have written `warp_pitch` floats apart, in a fixed order, and writes Y.
template <int ROWS, int COLUMNS, int PITCH>
__device__ __forceinline__ void add_warp_sums(const Factors& f, const Item& item, const float* sums, int warp_pitch) {
  __syncthreads();  // every warp's sums have been written
#pragma unroll 1
  for (int index = threadIdx.x; index < ROWS * COLUMNS / 4; index += blockDim.x) {
    const int row = index / (COLUMNS / 4), column = index % (COLUMNS / 4) * 4;
    const Quad quad(f.shape, item.output_batch, item.tile_m * ROWS + row, item.tile_n * COLUMNS + column);
    const float4 residual = load_residual(f.to, quad);
    float4 total = {};
#pragma unroll 4
    for (int warp = 0; warp < blockDim.x / 32; warp++) total += *reinterpret_cast<const float4*>(sums + warp * warp_pitch + row * PITCH + column);
    write_quad(f.to, quad, total, residual);
  }
}
