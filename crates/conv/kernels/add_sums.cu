// Ends the gradient of the weights or of the bias: target = (its old value +) the sum of the slices' f32 partial sums,
// rounded once, with any strides.
//
// The values form a matrix, whose columns are a slice's inner axes and whose rows are the others, in the target's
// order. A block reads a tile along its rows, and may write it along its columns, so that both sides have runs. Where
// the slices are many its warps form layers: each adds some of them, and the layers are added in a fixed order. Memory
// limits it.

#include "core/kernels/divisor.cuh"
#include "core/kernels/element.cuh"
#include "core/kernels/grid.cuh"

MIRRORED constexpr int AXES = 6, SIDE = 32, MOST_WARPS = 32;
// The rows that a warp adds, where slices are many and where they are few.
MIRRORED constexpr int SHORT_BAND = 4, TALL_BAND = 16;

// The rows or the columns, with their axes from the innermost on.
MIRRORED struct Lines {
  uint64_t count;
  int64_t sums_strides[AXES], target_strides[AXES];
  Divisor sizes[AXES];
  uint32_t axes;
};

MIRRORED struct AddParams {
  const float* sums;
  void* target;
  uint64_t slice_stride;
  Lines rows, columns;
  Divisor tiles_across, layers;
  Divisor tile_rows;  // a band for each warp of a layer, and at most SIDE
  uint32_t slices, writes_down, accumulates;
  DType type;
};

struct Offsets {
  int64_t sums, target;
};

// Of a row or a column. Those past the last start again from the first.
__device__ __forceinline__ Offsets offsets_of(const Lines& lines, uint64_t number) {
  Offsets offsets = {};
#pragma unroll 1
  for (uint32_t axis = 0; axis < lines.axes; axis++) {
    const Divisor& size = lines.sizes[axis];
    const uint64_t rest = number >> 31 ? number / size.value : size.divide(number);
    const uint32_t index = number - rest * size.value;
    offsets.sums += index * lines.sums_strides[axis], offsets.target += index * lines.target_strides[axis];
    number = rest;
  }
  return offsets;
}

template <int WARP_ROWS, int WARPS>
__device__ __forceinline__ void add(const AddParams& p) {
  __shared__ float tile[WARPS * WARP_ROWS][SIDE + 1];
  __shared__ Offsets row_offsets[SIDE], column_offsets[SIDE];
  const uint32_t lane = threadIdx.x % SIDE, layers = p.layers.value, tile_rows = p.tile_rows.value;
  uint32_t down = blockIdx.x, band = threadIdx.x / SIDE;
  const uint64_t first_column = uint64_t{p.tiles_across.peel(down)} * SIDE, first_row = uint64_t{down} * tile_rows;
  if (band == 0) row_offsets[lane] = offsets_of(p.rows, first_row + lane);
  if (band == 1) column_offsets[lane] = offsets_of(p.columns, first_column + lane);
  const uint32_t columns = min(p.columns.count - first_column, uint64_t{SIDE});
  const uint32_t rows = min(p.rows.count - first_row, uint64_t{tile_rows}), layer = p.layers.peel(band);
  __syncthreads();  // the offsets are written before all warps read them
  wait_for_previous_kernel();

  if (lane < columns && band * WARP_ROWS < rows) {
    constexpr int IN_FLIGHT = 16 / WARP_ROWS;  // for each row
    const float* source = p.sums + layer * p.slice_stride + column_offsets[lane].sums;
    float sums[WARP_ROWS] = {};
#pragma unroll 1
    for (uint32_t slice = layer; slice < p.slices;) {
      float terms[WARP_ROWS][IN_FLIGHT] = {};
#pragma unroll
      for (int step = 0; step < IN_FLIGHT && slice < p.slices; step++, slice += layers, source += layers * p.slice_stride) {
#pragma unroll
        for (int i = 0; i < WARP_ROWS; i++) terms[i][step] = source[row_offsets[band * WARP_ROWS + i].sums];
      }
#pragma unroll
      for (int i = 0; i < WARP_ROWS * IN_FLIGHT; i++) sums[i / IN_FLIGHT] += terms[i / IN_FLIGHT][i % IN_FLIGHT];
    }
#pragma unroll
    for (int i = 0; i < WARP_ROWS; i++) tile[layer * tile_rows + band * WARP_ROWS + i][lane] = sums[i];
  }
  __syncthreads();  // the tile is written before it is read in another order

#pragma unroll 1
  for (uint32_t cell = threadIdx.x; cell < tile_rows * SIDE; cell += blockDim.x) {
    uint32_t x = cell % SIDE, y = cell / SIDE;
    if (p.writes_down) x = cell, y = p.tile_rows.peel(x);
    if (x >= columns || y >= rows) continue;
    float sum = tile[y][x];
#pragma unroll 4
    for (uint32_t other = 1; other < layers; other++) sum += tile[other * tile_rows + y][x];
    const int64_t at = row_offsets[y].target + column_offsets[x].target;
    store_from_f32(p.target, at, p.type, p.accumulates ? sum + load_as_f32(p.target, at, p.type) : sum);
  }
}

// More registers would leave too few blocks on an SM to keep memory busy.
extern "C" __global__ void __maxnreg__(48) add_many_sums(const __grid_constant__ AddParams p) { add<SHORT_BAND, MOST_WARPS>(p); }
extern "C" __global__ void __maxnreg__(64) add_few_sums(const __grid_constant__ AddParams p) { add<TALL_BAND, SIDE / TALL_BAND>(p); }
