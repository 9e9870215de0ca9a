// What all warps of a block of the Hopper product know: its parameter, its tiles, and its shared memory.
//
// Shared memory holds the stages, perhaps slots for other blocks' sums, each multiplying warp's staging area, the tiles' terms,
// and the barriers. Where K is split, the slots or the staging areas may reuse the stages.
#pragma once

#include "factors.cuh"
#include "pipeline_sm90.cuh"

// The blocks of a team that need the same tile of an operand. Each loads an equal share of its rows for them all.
MIRRORED struct Sharers {
  uint32_t shift;  // there are 2^shift of them
  uint32_t ranks;  // as bits, if the first were block 0 of the cluster
};

// Which runs of Y are adjacent, if TMA can store them.
MIRRORED enum class TmaStores : uint32_t { None, Rows, Columns };

MIRRORED struct WgmmaParams {
  TensorMap x_map, w_map, y_map;
  int tile_rows;  // a multiple of 8, or of a box where K is outermost
  int stages, team;
  Sharers x_sharers, w_sharers;  // side by side, and one above the other
  Divisor splits;
  uint32_t staging_offset;
  uint32_t slots_offset;  // of the sums that other blocks send; 0 if they reuse the stages
  uint32_t terms_offset, terms_end;
  uint32_t x_k_outermost, w_k_outermost;
  TmaStores tma_stores;
  uint32_t prefetchers;  // about as many blocks as find a free SM while the previous kernel runs
  // With several taps a stage, X's windows are one pixel wide, and its lines are longer than Y's by the filter's reach
  // and a multiple of 16. Each tap of a filter's row then reads the same pixels, from a later one on.
  int taps, line_outputs;
  int x_rows;  // those of the tile, and those that its later taps reach
  uint32_t streams_w;  // it is large, and each of its tiles is read once
  uint32_t keeps_w;    // all items have the same W, and each stage always takes the same part of it
  Factors factors;
};

// This block's part of an item.
struct Work : Item {
  int first_row, first_column, k, blocks;
};

template <class T, int COLUMNS>
struct WgmmaBlock {
  static constexpr bool SPLIT = std::is_same_v<T, float>, HALF = sizeof(T) == 2;
  static constexpr int PANELS = SPLIT ? 2 : 1, PANEL_DEPTH = PANEL_ROW_BYTES / sizeof(T), DEPTH = PANELS * PANEL_DEPTH;
  static constexpr int W_BYTES = PANELS * COLUMNS * PANEL_ROW_BYTES, X_BOX_BYTES = DEPTH * PANEL_ROW_BYTES;
  static constexpr bool TAKES_W_K_OUTERMOST = HALF;
  static constexpr int SCALES_BYTES = SPLIT ? COLUMNS * sizeof(ColumnScale) : 0;

  const WgmmaParams& p;

  // A cluster's blocks are numbered down a team, then across it, and then by split of K.
  __device__ int team_rank() const { return blockIdx.x & (p.team - 1); }
  __device__ int rank_down() const { return blockIdx.x & ((1 << p.w_sharers.shift) - 1); }
  __device__ int rank_across() const { return team_rank() >> p.w_sharers.shift; }
  __device__ int split_rank() const { return blockIdx.x >> (p.w_sharers.shift + p.x_sharers.shift); }
  __device__ uint32_t x_bytes() const { return PANELS * p.x_rows * PANEL_ROW_BYTES; }
  __device__ bool has_lines() const { return HALF && p.taps > 1; }
  __device__ uint32_t w_bytes() const { return HALF ? p.taps * W_BYTES : W_BYTES; }

  // A tile's terms are its scales and then its bias. They come with its first stage, since a load in the epilogue would
  // queue behind all later stages. They go round a ring with room for every tile that can be under way.
  __device__ uint32_t bias_bytes() const { return (p.factors.to.is_transposed ? p.tile_rows : COLUMNS) * sizeof(float); }
  __device__ uint32_t next_terms(uint32_t offset) const {
    offset += SCALES_BYTES + bias_bytes();
    return offset == p.terms_end ? p.terms_offset : offset;
  }

  __device__ Work work_of(uint32_t index) const {
    Work work{Item(p.factors.shape, p.factors.order, index)};
    work.first_row = ((work.tile_m << p.w_sharers.shift) + rank_down()) * p.tile_rows;
    work.first_column = ((work.tile_n << p.x_sharers.shift) + rank_across()) * COLUMNS;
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
      const uint32_t pitch = p.factors.window.x.output.value, line = p.factors.window.x.output.divide(first_row);
      row_end = first_row < row_end ? (line + 1) * p.line_outputs : 0;
      first_row -= line * (pitch - p.line_outputs);
    }
    return {work.output_batch, first_row, work.first_column, row_end, min(shape.n, work.first_column + COLUMNS)};
  }
};
