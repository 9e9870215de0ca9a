// The weights' gradient of depthwise layers, small groups and few filters, on the FMA units:
// dw[filter][channel][tap] = sum over the pixels of dy[filter][pixel] * x[channel][under that tap of the pixel].
//
// `weight_tiles.cuh` has the frame. A worker is a thread. It loads a run of dy for each filter and the cells of x under
// each line, and slides the line's taps along them in registers. Strides and dilations only change the steps.
// Memory limits 3x3 filters, and instructions larger ones and groups.

#include "weight_tiles.cuh"

// Odd, so that the runs of a row start in different banks.
MIRRORED constexpr int RUN = 7;

template <class T, int FILTERS, int LINES, int TAPS>
__device__ __forceinline__ void sum_lines(const TileParams& p) {
  const WeightTiles<T, FILTERS, LINES, TAPS, 1, RUN> tiles(p);
  uint32_t filters[FILTERS], lines[LINES];
#pragma unroll
  for (int f = 0; f < FILTERS; f++) filters[f] = tiles.filter_offset(f);
#pragma unroll
  for (int line = 0; line < LINES; line++) lines[line] = tiles.line_offset(line);
  wait_for_previous_kernel();

  float sums[LINES][TAPS][FILTERS] = {};
  tiles.for_each_run([&](uint32_t x, uint32_t dy, uint32_t outputs) {
    float gradients[FILTERS][RUN];
#pragma unroll
    for (int i = 0; i < FILTERS * RUN; i++)
      gradients[i / RUN][i % RUN] = shared_at<T>(dy + filters[i / RUN] + p.dy_cells[i % RUN]);
#pragma unroll
    for (int line = 0; line < LINES; line++) {
      float cells[RUN + TAPS - 1];
#pragma unroll
      for (int i = 0; i < RUN + TAPS - 1; i++) cells[i] = shared_at<T>(x + lines[line] + p.x_cells[i]);
#pragma unroll
      for (int output = 0; output < RUN; output++) {
#pragma unroll
        for (int i = 0; i < TAPS * FILTERS; i++) {
          // A zero in place of dy would not do, since x may be infinite.
          float& sum = sums[line][i / FILTERS][i % FILTERS];
          if (output == 0 || output < outputs)
            sum = fmaf(gradients[i % FILTERS][output], cells[output + i / FILTERS], sum);
        }
      }
    }
  });
#pragma unroll
  for (int i = 0; i < LINES * TAPS * FILTERS; i++) {
    const int f = i % FILTERS, tap = i / FILTERS % TAPS, line = i / FILTERS / TAPS;
    tiles.result(f, line, tap) = sums[line][tap][f];
  }
  tiles.store();
}

#define SLIDING(type, T, FILTERS, LINES, TAPS)                                              \
  extern "C" __global__ void __launch_bounds__(TILE_THREADS, 2)                             \
      sliding_##type##_##FILTERS##x##LINES##x##TAPS(const __grid_constant__ TileParams p) { \
    sum_lines<T, FILTERS, LINES, TAPS>(p);                                                  \
  }
#define SLIDING_TYPES(...) \
  SLIDING(f32, float, __VA_ARGS__) SLIDING(f16, f16, __VA_ARGS__) SLIDING(bf16, bf16, __VA_ARGS__)

SLIDING_TYPES(1, 1, 4)
SLIDING_TYPES(1, 2, 8)
SLIDING_TYPES(1, 3, 3)
SLIDING_TYPES(1, 5, 5)
SLIDING_TYPES(1, 7, 7)
SLIDING_TYPES(4, 3, 3)
