// The weights' gradient of layers with few channels a group, such as stems, on the tensor cores of sm_80 and later:
// the product of dy, as [filter][pixel], and the windows of x, as [pixel][channel and tap].
//
// `weight_tiles.cuh` has the frame. A worker is a warp, and a line is one tap. Each lane gathers its elements of both
// operands from the tile, so nothing is laid out twice. f32 is split into two tf32 parts.
//
// Past the end of a row dy is zero, which turns an infinite x into NaN, as does the split. So a block with any sum that
// is not finite does its slice again with FMA. The tensor cores limit f32 with large filters, and memory small ones.

#include "gemm-cuda/kernels/split_tf32.cuh"
#include "weight_tiles.cuh"

MIRRORED constexpr int RUN = 16;

// T is f16, bf16, tf32, or float for split f32.
template <class T, int FILTERS, int LINES>
class PatchWeights {
  static constexpr bool SPLIT = std::is_same_v<T, float>, WIDE = sizeof(T) == 4;
  static constexpr int DOWN = FILTERS / 16, ACROSS = LINES / 8, STEPS = WIDE ? 2 : 1;
  using Operand = std::conditional_t<SPLIT, tf32, T>;
  using Element = std::conditional_t<WIDE, float, T>;

  const TileParams& p;
  const uint32_t quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  uint32_t filters[2 * DOWN], lines[ACROSS];  // where the lane's first pixel lies in each
  float sums[DOWN][ACROSS][4] = {};

  // A lane's four pixels of one filter or line. Their order within K does not matter, as both operands have the same.
  struct Pixels {
    uint32_t high[4], low[4];

    __device__ const uint32_t* part(bool is_low) const { return is_low ? low : high; }

    __device__ void load(uint32_t first, const uint32_t* offsets) {
#pragma unroll
      for (int i = 0; i < 4; i++) {
        high[i] = shared_at<std::conditional_t<WIDE, uint32_t, uint16_t>>(first + offsets[i]);
        if constexpr (SPLIT) split_tf32(high[i], high[i], low[i]);
      }
      round_if_tf32<T>(high);
      if constexpr (!WIDE) {
        high[0] = __byte_perm(high[0], high[1], 0x5410);
        high[1] = __byte_perm(high[2], high[3], 0x5410);
      }
    }
  };

  __device__ void multiply(uint32_t x, uint32_t dy) {
    Pixels gradients[2 * DOWN], cells;
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++) gradients[i].load(dy + filters[i], p.dy_cells);
#pragma unroll
    for (int across = 0; across < ACROSS; across++) {
      cells.load(x + lines[across], p.x_cells);
      // The tensor cores truncate, so each run joins the total in a rounded addition.
      // Cross products come first: see `mma`.
      float parts[DOWN][4] = {};
#pragma unroll
      for (int term = SPLIT ? 0 : 2; term < 3; term++) {
#pragma unroll
        for (int i = 0; i < STEPS * DOWN; i++) {
          const int word = i / DOWN * 2, down = i % DOWN;
          const uint32_t* const upper = gradients[2 * down].part(term == 0) + word;
          const uint32_t* const lower = gradients[2 * down + 1].part(term == 0) + word;
          const uint32_t* const line = cells.part(term == 1) + word;
          mma<Operand>(parts[down], {upper[0], lower[0], upper[1], lower[1]}, line[0], line[1]);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * DOWN; i++) {
        float& sum = sums[i / 4][across][i % 4];
        sum = fmaf(parts[i / 4][i % 4], SPLIT ? 1.0f / (TF32_SCALE * TF32_SCALE) : 1.0f, sum);
      }
    }
  }

  __device__ void multiply_exactly(uint32_t x, uint32_t dy, uint32_t outputs) {
    dy -= member * p.axes[COLUMN].dy_pitch;
#pragma unroll 1
    for (uint32_t output = 0; output < min(outputs, uint32_t{RUN}); output++) {
#pragma unroll
      for (int i = 0; i < 2 * ACROSS; i++) {
        const float cell = shared_at<Element>(x + __shfl_sync(~0u, lines[i / 2], 4 * (2 * member + i % 2)));
#pragma unroll
        for (int f = 0; f < 2 * DOWN; f++) {
          float& sum = sums[f / 2][i / 2][f % 2 * 2 + i % 2];
          sum = fmaf(shared_at<Element>(dy + filters[f]), cell, sum);
        }
      }
      x += p.axes[COLUMN].x_pitch, dy += p.axes[COLUMN].dy_pitch;
    }
  }

  // Calls `visit(sum, filter, line)`.
  template <class Visit>
  __device__ void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < DOWN * ACROSS * 4; i++) {
      const int down = i / 4 / ACROSS, across = i / 4 % ACROSS;
      visit(sums[down][across][i % 4], 16 * down + i % 4 / 2 * 8 + quad, 8 * across + 2 * member + i % 2);
    }
  }

 public:
  __device__ explicit PatchWeights(const TileParams& p) : p(p) {}

  __device__ void run() {
    const WeightTiles<Element, FILTERS, LINES, 1, 32, RUN> tiles(p);
#pragma unroll
    for (int i = 0; i < 2 * DOWN; i++) {
      filters[i] = tiles.filter_offset(8 * i + quad) + member * p.axes[COLUMN].dy_pitch;
    }
#pragma unroll
    for (int i = 0; i < ACROSS; i++) lines[i] = tiles.line_offset(8 * i + quad) + member * p.axes[COLUMN].x_pitch;
    wait_for_previous_kernel();
    tiles.for_each_run([&](uint32_t x, uint32_t dy, uint32_t) { multiply(x, dy); });
    float probe = 0.0f;
    for_each_sum([&](float sum, uint32_t, uint32_t) { probe = fmaf(sum, 0.0f, probe); });
    if (__builtin_expect(__syncthreads_or(isnan(probe)), false)) {
      for_each_sum([](float& sum, uint32_t, uint32_t) { sum = 0.0f; });
      tiles.for_each_run([&](uint32_t x, uint32_t dy, uint32_t outputs) { multiply_exactly(x, dy, outputs); });
    }
    for_each_sum([&](float sum, uint32_t filter, uint32_t line) { tiles.result(filter, line, 0) = sum; });
    tiles.store();
  }
};

#define PATCH(type, T, FILTERS, LINES)                                               \
  extern "C" __global__ void __launch_bounds__(TILE_THREADS, 2)                      \
      patch_##type##_##FILTERS##x##LINES##x1(const __grid_constant__ TileParams p) { \
    PatchWeights<T, FILTERS, LINES>(p).run();                                        \
  }
#define PATCH_TYPES(...)         \
  PATCH(f32, float, __VA_ARGS__) \
  PATCH(tf32, tf32, __VA_ARGS__) PATCH(f16, f16, __VA_ARGS__) PATCH(bf16, bf16, __VA_ARGS__)

PATCH_TYPES(16, 40)
PATCH_TYPES(32, 32)
PATCH_TYPES(32, 40)
