// Weights that a kernel reads where they lie, so that nothing is packed for it.
#pragma once

#include "params.cuh"

// A selection of the master weights, which have the input's type. Steps are in elements.
MIRRORED struct Located {
  const void* first;
  int64_t group_step, filter_step, channel_step, tap_steps[3];  // those of the taps may be negative

  __device__ int64_t offset(uint32_t group, uint32_t filter, uint32_t channel) const {
    return group * group_step + filter * filter_step + channel * channel_step;
  }
};

// The same with its sizes, for packing.
MIRRORED struct Selected {
  Located weights;
  uint32_t groups, group_filters, group_channels, window;
  Divisor rows, columns;  // of the window
  DType type;

  __device__ int64_t tap_offset(uint32_t tap) const {
    const int64_t across = columns.peel(tap) * weights.tap_steps[2], down = rows.peel(tap) * weights.tap_steps[1];
    return across + down + tap * weights.tap_steps[0];
  }
};
