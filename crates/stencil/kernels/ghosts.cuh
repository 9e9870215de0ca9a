// Ghosts are the cells just beyond the ends of an axis. Between fused steps they are made anew, in shared memory.
//
// Axes are done one after another, so corners come out as if the grid had been padded axis by axis.
#pragma once

#include "axis.cuh"

// Where in a tile a ghost lies, and the cell that it copies.
struct Ghost {
  int target;  // NO_SOURCE if it lies outside the tile
  int source;  // NO_SOURCE for the fill value

  template <class Cell>
  __device__ __forceinline__ void make(Cell* tile, const Cell& fill) const {
    if (target != NO_SOURCE) tile[target] = source == NO_SOURCE ? fill : tile[source];
  }
};

// One axis of a row-major tile, halos included.
template <class Index>
struct TileAxis {
  Index first;  // the place of its first cell in the input
  int size, stride, radius;

  __device__ __forceinline__ bool holds(Index place) const { return (place >= first) & (place < first + size); }

  __device__ __forceinline__ bool meets_ghosts(const Axis& axis) const {
    return needs_ghosts(axis) & (radius > 0) & ((first < 0) | (first + size > axis.input_size));
  }

  // How many ghosts this axis has in a tile of `len` cells, counting those that lie outside it.
  __device__ __forceinline__ uint32_t ghost_count(int len) const { return len / size * 2 * radius; }

  __device__ __forceinline__ Ghost ghost(const Axis& axis, uint32_t number) const {
    const uint32_t outer = number / stride, line = outer / (2 * radius) * size * stride + number % stride;
    const auto cell = [&](Index place) { return static_cast<int>(line + (place - first) * stride); };
    const Index place = place_outside<Index>(axis, radius, outer % (2 * radius)), source = source_index(axis, place);
    return {holds(place) ? cell(place) : NO_SOURCE, (source != NO_SOURCE) & holds(source) ? cell(source) : NO_SOURCE};
  }
};
