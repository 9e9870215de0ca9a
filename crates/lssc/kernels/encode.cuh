// The encoder for contiguous tensors. A thread encodes one block, or several of a thin plane, straight from global
// memory.
//
// A warp's blocks are neighbours, so its loads cover a few gapless runs, and L1 merges them however small or
// misaligned the planes are. That measured faster than staging in shared memory. Memory is the limit, except on planes
// whose blocks are mostly padding, and when refitting: there the instructions are.
#pragma once

#include "core/kernels/grid.cuh"
#include "encode_block.cuh"
#include "extras.cuh"
#include "planes.cuh"

constexpr int THREADS = 256;

struct Params {
  const void* values;
  Block* packed;
  unsigned long long* non_finite_blocks;
  Planes planes;
};
static_assert(sizeof(Params) == 64);

template <Quality QUALITY, class Value, class Form>
__device__ __forceinline__ void encode(const Params& p) {
  constexpr int BLOCKS_PER_THREAD = Form::SHRINKAGE;
  const uint32_t first = blockIdx.x * (THREADS * BLOCKS_PER_THREAD) + threadIdx.x;
  Corner corners[BLOCKS_PER_THREAD];
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    corners[k] = p.planes.corner<Form>(k == 0 ? first : min(first + k * THREADS, p.planes.blocks - 1));
  }
  wait_for_previous_kernel();
  if (first >= p.planes.blocks) return;

  Cells cells[BLOCKS_PER_THREAD];
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    const Value* corner = static_cast<const Value*>(p.values) + p.planes.offset(corners[k]);
    cells[k] = load_cells<Form>(corner, corners[k].extent, p.planes.width);
  }
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    if (first + k * THREADS >= p.planes.blocks) return;
    p.packed[first + k * THREADS] =
        encode_block<FormatOf<Value>, Form>(cells[k], corners[k].extent, QUALITY, p.non_finite_blocks);
  }
}

template <Quality QUALITY, class Value, class Form>
__device__ __forceinline__ void encode(const Extended<Params>& extended) {
  const auto& [p, extras] = extended;
  const uint32_t block = blockIdx.x * THREADS + threadIdx.x;
  const Corner corner = p.planes.corner<Form>(block);
  wait_for_previous_kernel();
  if (block >= p.planes.blocks) return;

  const Value* first = static_cast<const Value*>(p.values) + p.planes.offset(corner);
  const auto [cells, signs] = load_signed_cells<Form>(first, corner.extent, p.planes.width);
  if (extras.signs) extras.signs[block] = signs;
  p.packed[block] =
      encode_block<FormatOf<Value>, Form>(cells, corner.extent, QUALITY, p.non_finite_blocks, extras.is_full_range);
}
