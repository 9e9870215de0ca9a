// The decoder for contiguous tensors. A thread block decodes one tile into shared memory, and writes it out 16 bytes
// at a time: storing each block's rows directly leaves L2 with partial sectors, and measured half as fast.
//
// A tile is either whole strips, which are one gapless run of values, or part of one wide strip, which is a run for
// each of its rows. A run has the same alignment to 16 bytes in shared memory as in global memory. Memory is the limit.
#include "cells.cuh"
#include "core/kernels/grid.cuh"
#include "planes.cuh"

constexpr int THREADS = 128;
constexpr int BLOCKS_PER_THREAD = 2;
// Values in 16 bytes.
constexpr uint32_t CHUNK = sizeof(uint4) / sizeof(f16);
// A tile's cells, and up to a chunk before each of four runs for its alignment.
constexpr int STAGED_VALUES = THREADS * BLOCKS_PER_THREAD * 16 + 4 * CHUNK;

struct Params {
  const Block* packed;
  f16* values;
  Planes planes;
  Rounding rounding;
  Divisor tiles_per_strip;
  // With one tile a strip, a whole number of strips, and otherwise even. At most `THREADS * BLOCKS_PER_THREAD`.
  uint32_t tile_blocks;
};
static_assert(sizeof(Params) == 72);

struct Tile {
  uint32_t first_block, blocks;
  Corner origin;
  uint32_t runs, run_len;
  uint32_t pitch;  // between rows in shared memory
};

__device__ __forceinline__ Tile this_tile(const Params& p) {
  const Planes& planes = p.planes;
  if (p.tiles_per_strip.value == 1) {
    const uint32_t first = blockIdx.x * p.tile_blocks, blocks = min(p.tile_blocks, planes.blocks - first);
    const Corner origin = planes.corner(first);
    return {first, blocks, origin, 1, (planes.corner(first + blocks).row - origin.row) * planes.width, planes.width};
  }
  const uint32_t strip = p.tiles_per_strip.quotient(blockIdx.x), strip_blocks = planes.blocks_per_strip.value;
  const uint32_t skipped = (blockIdx.x - strip * p.tiles_per_strip.value) * p.tile_blocks;
  const uint32_t first = strip * strip_blocks + skipped, blocks = min(p.tile_blocks, strip_blocks - skipped);
  const Corner origin = planes.corner(first);
  const uint32_t rows = origin.extent.rows, pitch = 4 * p.tile_blocks + planes.width % CHUNK;
  return {first, blocks, origin, rows, min(4 * blocks, planes.width - origin.column), pitch};
}

__device__ __forceinline__ uint32_t values_past_chunk(const f16* address) {
  return reinterpret_cast<uintptr_t>(address) / sizeof(f16) % CHUNK;
}

// Copies whole chunks, and the values before and after them one by one. Both ends are equally aligned.
__device__ __forceinline__ void copy_run(const f16* from, f16* to, uint32_t len) {
  const uint32_t head = min(len, -values_past_chunk(to) % CHUNK), body = (len - head) / CHUNK * CHUNK;
#pragma unroll 2
  for (uint32_t i = CHUNK * threadIdx.x; i < body; i += CHUNK * THREADS) {
    *reinterpret_cast<uint4*>(to + head + i) = *reinterpret_cast<const uint4*>(from + head + i);
  }
  const uint32_t loose = threadIdx.x < head ? threadIdx.x : threadIdx.x + body;
  if (loose < len) to[loose] = from[loose];
}

// The compiler would move a plain load down into the branch that uses it, and a thread's loads would then take turns.
__device__ __forceinline__ Block load_now(const Block* address) {
  Block block;
  asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(block.endpoints), "=r"(block.indices) : "l"(address));
  return block;
}

template <int VECTOR>
__device__ __forceinline__ void decode(const Params& p) {
  __shared__ alignas(uint4) f16 staging[STAGED_VALUES];
  const Tile tile = this_tile(p);
  f16* const target = p.values + p.planes.offset(tile.origin);
  f16* const staged = staging + values_past_chunk(target);
  wait_for_previous_kernel();

  Block blocks[BLOCKS_PER_THREAD];
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    blocks[k] = load_now(&p.packed[tile.first_block + min(k * THREADS + threadIdx.x, tile.blocks - 1)]);
  }
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    if (k * THREADS + threadIdx.x >= tile.blocks) continue;
    const Corner corner = p.planes.corner(tile.first_block + k * THREADS + threadIdx.x);
    const uint32_t offset = (corner.row - tile.origin.row) * tile.pitch + corner.column - tile.origin.column;
    store_cells<VECTOR>(decode_block(blocks[k], p.rounding), staged + offset, corner.extent, tile.pitch);
  }
  // Orders every block's stores before the copies, which read other threads' cells.
  __syncthreads();
#pragma unroll 1
  for (uint32_t run = 0; run < tile.runs; ++run) {
    copy_run(staged + run * tile.pitch, target + uint64_t{run} * p.planes.width, tile.run_len);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) decode_by_1(const __grid_constant__ Params p) { decode<1>(p); }
extern "C" __global__ void __launch_bounds__(THREADS) decode_by_2(const __grid_constant__ Params p) { decode<2>(p); }
extern "C" __global__ void __launch_bounds__(THREADS) decode_by_4(const __grid_constant__ Params p) { decode<4>(p); }
