// Writes a thread's results of one plane after another, to an output with any pitch and alignment.
#pragma once

#include "axis.cuh"
#include "vector.cuh"

template <class T, int ROWS>
struct PlaneWriter {
  static constexpr int VECTOR = Vector<T>::CELLS;

  T* next;  // where this thread's first store of the next turn goes
  // A bit for each cell that is an output: of this thread's own, and of those that it stores.
  uint32_t own_cells, stored_cells;
  // The turn from which it stores in either way. One of them never comes.
  int first_vector_turn, first_cell_turn;

  // The block's outputs start at `corner` on `first_turn`, and this thread's cells at `row` and `column` of its tile.
  __device__ __forceinline__ void start(const Grids<T>& g, const Tiling& tiling, Place corner, int first_turn, int row,
                                        int column) {
    const Span rows = tiling.outputs(1, g.rows, corner.y), columns = tiling.outputs(2, g.columns, corner.x);
    const bool writes_vectors =
        (columns.end % VECTOR == 0) & is_aligned(output_at(g, corner), g.planes.output_stride | g.rows.output_stride);
    const auto mask = [&](int first, int step) {
      uint32_t line = 0, cells = 0;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line |= uint32_t{columns.holds(first + i * step)} << i;
#pragma unroll
      for (int i = 0; i < ROWS; ++i) cells |= rows.holds(row + i) ? line << i * VECTOR : 0;
      return opaque(cells);
    };
    const int first = writes_vectors ? column : column - threadIdx.x % WARP * (VECTOR - 1);
    own_cells = mask(column, 1);
    stored_cells = mask(first, writes_vectors ? 1 : WARP);
    first_vector_turn = opaque(writes_vectors & (stored_cells != 0) ? first_turn : INT32_MAX);
    first_cell_turn = opaque(writes_vectors ? INT32_MAX : first_turn);
    next = output_at(
        g, {corner.grid, corner.z - first_turn, corner.y + row - rows.first, corner.x + first - columns.first});
  }

  // Every turn calls this. `relays` has a vector of shared memory for each thread.
  __device__ __forceinline__ void write(const Grids<T>& g, int turn, const Vector<T> (&results)[ROWS], T* relays) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      const bool is_output = ROWS == 1 || stored_cells >> i * VECTOR & 1;
      results[i].write_global_if((turn >= first_vector_turn) & is_output, next + i * g.rows.output_stride);
    }
    if (turn >= first_cell_turn) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        const Vector<T> cells = results[i].spread(relays);
#pragma unroll
        for (int cell = 0; cell < VECTOR; ++cell) {
          if (stored_cells >> (i * VECTOR + cell) & 1) next[i * g.rows.output_stride + cell * WARP] = cells.at[cell];
        }
      }
    }
    next += g.planes.output_stride;
  }
};
