// Where the outputs of a strided transposed convolution go.
//
// A row is one step of the stride along each axis of an image. A column is one channel at one phase, which is a cell
// within that step. Channels come in runs, and all phases of one run stand before the next. Cells outside Y are dropped.
#pragma once

#include "core/kernels/divisor.cuh"

// Each has a bit in a mask, whose top bit is left to callers.
MIRRORED constexpr int MOST_PHASES_ACROSS = 16, MOST_PHASES_DOWN = 8, MOST_PHASES_DEEP = 7;

MIRRORED struct SpreadAxis {
  int64_t steps[2];  // between the cells of Y, and of the residual
  Divisor rows, phases;
  int first;  // the cell of the first row's first phase, which may be negative
  int stride, size;
};

// An output's offsets are the sums of its row's and its column's. It exists if their masks have no bit in common.
template <class Offset>
struct Place {
  Offset offsets[2];
  uint32_t mask;
};

MIRRORED struct Spread {
  SpreadAxis axes[3];  // from the innermost on
  int64_t image_steps[2], channel_steps[2];
  Divisor run;
  uint32_t has_pieces;  // each 16 bytes of columns are adjacent and aligned, and exist or not together

  __device__ static constexpr int first_bit(int axis) {
    return (axis > 0) * MOST_PHASES_ACROSS + (axis > 1) * MOST_PHASES_DOWN + (axis > 2) * MOST_PHASES_DEEP;
  }

  // The mask has the phases that lie outside Y.
  __device__ Place<int64_t> of_row(uint32_t row) const {
    Place<int64_t> place = {};
#pragma unroll
    for (int index = 0; index < 3; index++) {
      const SpreadAxis& axis = axes[index];
      const int cell = axis.first + axis.rows.peel(row) * axis.stride, bits = first_bit(index + 1) - first_bit(index);
      const auto below = [&](int phase) { return (1u << min(max(phase, 0), bits)) - 1; };
      place.mask |= (below(-cell) | (below(axis.size - cell) ^ below(bits))) << first_bit(index);
      place.offsets[0] += cell * axis.steps[0], place.offsets[1] += cell * axis.steps[1];
    }
    place.offsets[0] += row * image_steps[0], place.offsets[1] += row * image_steps[1];
    return place;
  }

  // The mask has the column's phases. The host has checked that the offsets fit.
  __device__ Place<uint32_t> of_column(uint32_t column) const {
    Place<uint32_t> place = {};
    const uint32_t within_run = run.peel(column);
#pragma unroll
    for (int index = 0; index < 3; index++) {
      const uint32_t phase = axes[index].phases.peel(column);
      place.mask |= 1u << (first_bit(index) + phase);
      place.offsets[0] += phase * axes[index].steps[0], place.offsets[1] += phase * axes[index].steps[1];
    }
    const uint32_t channel = column * run.value + within_run;
    place.offsets[0] += channel * channel_steps[0], place.offsets[1] += channel * channel_steps[1];
    return place;
  }
};
