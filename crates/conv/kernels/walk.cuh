// The taps that add to one output along one axis, in either direction.
#pragma once

#include "params.cuh"

// What a walk needs besides its `Axis`.
MIRRORED struct Route {
  Divisor phases;    // outputs this far apart meet the same taps: a transposed convolution's stride, or else 1
  Divisor tap_step;  // between the taps that reach one output
  uint32_t step;     // between the inputs under those taps
  uint32_t leap;     // between the inputs of outputs that are `phases` apart
  uint32_t is_transposed;
};

// Its inputs ascend, so a transposed convolution's taps descend. Positions wrap like those of `Axis`.
struct Walk {
  uint32_t count, first_input, first_tap;
  int32_t tap_step;

  __device__ static Walk to(uint32_t output, const Axis& axis, const Route& route) {
    if (!route.is_transposed) return {axis.filter, axis.first_input(output), 0, 1};
    uint32_t window = output + axis.pad_before, tap = route.phases.peel(window);
    if (axis.dilation > 1) {
      const uint32_t phase = tap;
      tap = axis.filter;
#pragma unroll 1
      for (uint32_t tried = 0; tried < min(tap, route.tap_step.value); tried++) {
        uint32_t back = tried * axis.dilation;
        if (route.phases.peel(back) == phase) tap = tried, window -= back;
      }
    }
    const uint32_t later = route.tap_step.divide(axis.filter - 1 - tap);
    return {tap < axis.filter ? later + 1 : 0, window - later * route.step, tap + later * route.tap_step.value,
            -int32_t(route.tap_step.value)};
  }

  __device__ uint32_t tap(uint32_t nth) const { return first_tap + nth * tap_step; }
};
