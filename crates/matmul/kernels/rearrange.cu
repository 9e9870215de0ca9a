// Copies a batch of matrices between any two layouts and floating-point types, through f32.
//
// It packs weights, and gives operands the aligned rows that TMA and cp.async need. A block moves tiles of 64x64
// through shared memory, reading and writing along whichever axis is nearer in memory. Memory is the limit.
#include "core/kernels/element.cuh"
#include "core/kernels/grid.cuh"

// An axis may be two axes of the tensor, of which the inner has `inner_size` indices.
struct Axis {
  int64_t outer_stride, inner_stride;
};

struct Side {
  void* base;
  int64_t batch_stride;
  Axis rows, columns;
  DType type;
  uint32_t along_rows;  // neighbouring lanes take neighbouring rows
};

struct RearrangeParams {
  Side source, target;
  uint32_t rows, columns, inner_rows, inner_columns;
  uint32_t tiles_down, tiles_across;
  uint64_t tiles;
};
static_assert(sizeof(RearrangeParams) == 144);

constexpr int TILE = 64, THREADS = 256, PASSES = TILE * TILE / THREADS;

__device__ __forceinline__ int64_t offset_along(const Axis& axis, uint32_t index, uint32_t inner_size) {
  if (index < inner_size) return index * axis.inner_stride;
  return index / inner_size * axis.outer_stride + index % inner_size * axis.inner_stride;
}

// Calls `visit(pass, row in the tile, column in the tile, offset)` for this thread's elements of a tile.
template <class Visit>
__device__ __forceinline__ void for_each_element(const RearrangeParams& p, const Side& side, uint32_t batch, uint2 corner, Visit visit) {
  const bool flip = side.along_rows;
  const uint32_t lane_place = threadIdx.x % TILE, lane_index = (flip ? corner.y : corner.x) + lane_place;
  if (lane_index >= (flip ? p.rows : p.columns)) return;
  const int64_t base = batch * side.batch_stride + offset_along(flip ? side.rows : side.columns, lane_index, flip ? p.inner_rows : p.inner_columns);
  const Axis axis = flip ? side.columns : side.rows;
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) {
    const uint32_t place = pass * (THREADS / TILE) + threadIdx.x / TILE, index = (flip ? corner.x : corner.y) + place;
    if (index < (flip ? p.columns : p.rows))
      visit(pass, flip ? lane_place : place, flip ? place : lane_place, base + offset_along(axis, index, flip ? p.inner_columns : p.inner_rows));
  }
}

// The type is tested once, outside, so that all of a thread's loads are in flight together.
template <class T>
__device__ __forceinline__ void read_tile(float (&tile)[TILE][TILE + 1], const RearrangeParams& p, uint32_t batch, uint2 corner) {
  T values[PASSES];
  for_each_element(p, p.source, batch, corner, [&](int pass, int, int, int64_t at) { values[pass] = static_cast<const T*>(p.source.base)[at]; });
  for_each_element(p, p.source, batch, corner, [&](int pass, int row, int column, int64_t) { tile[row][column] = static_cast<float>(values[pass]); });
}

extern "C" __global__ void __launch_bounds__(THREADS) rearrange(const __grid_constant__ RearrangeParams p) {
  __shared__ float tile[TILE][TILE + 1];
  wait_for_previous_kernel();
  for (uint64_t index = blockIdx.x; index < p.tiles; index += gridDim.x) {
    const uint64_t tile_row = index / p.tiles_across;
    const uint32_t batch = tile_row / p.tiles_down;
    const uint2 corner = {uint32_t(index % p.tiles_across) * TILE, uint32_t(tile_row % p.tiles_down) * TILE};
    if (p.source.type == DType::F32) read_tile<float>(tile, p, batch, corner);
    else if (p.source.type == DType::F16) read_tile<f16>(tile, p, batch, corner);
    else if (p.source.type == DType::BF16) read_tile<bf16>(tile, p, batch, corner);
    else read_tile<double>(tile, p, batch, corner);
    __syncthreads();  // the tile has been written
    for_each_element(p, p.target, batch, corner,
                     [&](int, int row, int column, int64_t at) { store_from_f32(p.target.base, at, p.target.type, tile[row][column]); });
    __syncthreads();  // and read
  }
}
