// What all warps of a block of the Hopper product know: its parameter, its tiles, and its shared memory.
//
// Shared memory holds the stages, perhaps slots for other blocks' sums, each multiplying warp's staging area, and the barriers.
// Where K is split, the slots or the staging areas may reuse the stages.
#pragma once

#include "factors.cuh"
#include "pipeline_sm90.cuh"

struct WgmmaParams {
  TensorMap x_map, w_map, y_map;
  Factors factors;
  int tile_rows;  // a multiple of 8, or of a box where K is outermost
  int stages, pair;
  Divisor splits;
  uint32_t staging_offset;
  uint32_t slots_offset;  // of the sums that other blocks send; 0 if they reuse the stages
  uint32_t x_k_outermost, w_k_outermost;
  uint32_t stores_by_tma;
  uint32_t prefetchers;  // about as many blocks as find a free SM while the previous kernel runs
  // With several taps a stage, X's windows are one pixel wide, and its lines are longer than Y's by the filter's reach
  // and a multiple of 16. Each tap of a filter's row then reads the same pixels, from a later one on.
  int taps, line_outputs;
  int x_rows;  // those of the tile, and those that its later taps reach
  uint32_t streams_w;  // it is large, and each of its tiles is read once
  uint32_t keeps_w;    // all items have the same W, and each stage always takes the same part of it
};
static_assert(sizeof(WgmmaParams) == 960);

// This block's part of an item.
struct Work : Item {
  int first_row, first_column, k, blocks;
};

template <class T, int COLUMNS>
struct WgmmaBlock {
  static constexpr bool SPLIT = std::is_same_v<T, float>, HALF = sizeof(T) == 2;
  static constexpr int PANELS = SPLIT ? 2 : 1, PANEL_DEPTH = PANEL_ROW_BYTES / sizeof(T), DEPTH = PANELS * PANEL_DEPTH;
  static constexpr int W_BYTES = PANELS * COLUMNS * PANEL_ROW_BYTES;
  static constexpr bool TAKES_W_K_OUTERMOST = HALF && COLUMNS % 64 == 0;

  const WgmmaParams& p;

  __device__ int pair_rank() const { return blockIdx.x & (p.pair - 1); }
  __device__ int split_rank() const { return blockIdx.x >> (p.pair - 1); }
  __device__ uint32_t x_bytes() const { return PANELS * p.x_rows * PANEL_ROW_BYTES; }
  __device__ bool has_lines() const { return HALF && p.taps > 1; }
  __device__ uint32_t w_bytes() const { return HALF ? p.taps * W_BYTES : W_BYTES; }

  __device__ Work work_of(uint32_t index) const {
    Work work{Item(p.factors.shape, p.factors.order, index)};
    work.first_row = (work.tile_m * p.pair + pair_rank()) * p.tile_rows;
    work.first_column = work.tile_n * COLUMNS;
    work.k = work.k_begin;
    work.blocks = div_ceil<uint32_t>(work.k_end - work.k_begin, DEPTH);
    if (p.splits.value > 1) {
      uint32_t share = work.blocks;
      const uint32_t extra = p.splits.peel(share), rank = split_rank();
      const uint32_t begin = share * rank + min(rank, extra), end = begin + share + (rank < extra);
      work.k += begin * DEPTH, work.blocks = end - begin;
    }
    return work;
  }

  // The 16 rows from `row` of the work's tile on.
  __device__ WarpTile tile_of(const Work& work, int row) const {
    const Shape& shape = p.factors.shape;
    int first_row = work.first_row + row, row_end = min(shape.m, work.first_row + p.tile_rows);
    if (has_lines()) {
      const uint32_t pitch = p.factors.window.output_width.value, line = p.factors.window.output_width.divide(first_row);
      row_end = first_row < row_end ? (line + 1) * p.line_outputs : 0;
      first_row -= line * (pitch - p.line_outputs);
    }
    return {work.output_batch, first_row, work.first_column, row_end, min(shape.n, work.first_column + COLUMNS)};
  }
};
