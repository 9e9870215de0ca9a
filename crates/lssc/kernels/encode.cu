// The encoder for contiguous tensors. One thread encodes one block, straight from global memory.
//
// A warp's blocks are neighbours, so its loads cover a few gapless runs, and L1 merges them however small or
// misaligned the planes are. That measured faster than staging in shared memory. Memory is the limit, except on planes
// whose blocks are mostly padding, where the 200 or so instructions a block are.
#include "cells.cuh"
#include "core/kernels/grid.cuh"
#include "planes.cuh"

constexpr int THREADS = 256;

struct Params {
  const f16* values;
  Block* packed;
  unsigned long long* non_finite_blocks;
  Planes planes;
};
static_assert(sizeof(Params) == 64);

template <int VECTOR>
__device__ __forceinline__ void encode(const Params& p) {
  const uint32_t block = blockIdx.x * THREADS + threadIdx.x;
  const Corner corner = p.planes.corner(block);
  wait_for_previous_kernel();
  if (block >= p.planes.blocks) return;
  const Cells cells = load_cells<VECTOR>(p.values + p.planes.offset(corner), corner.extent, p.planes.width);
  p.packed[block] = encode_block(cells, corner.extent, p.non_finite_blocks);
}

extern "C" __global__ void __launch_bounds__(THREADS) encode_by_1(const __grid_constant__ Params p) { encode<1>(p); }
extern "C" __global__ void __launch_bounds__(THREADS) encode_by_2(const __grid_constant__ Params p) { encode<2>(p); }
extern "C" __global__ void __launch_bounds__(THREADS) encode_by_4(const __grid_constant__ Params p) { encode<4>(p); }
