// 3x3 convolutions of f32 with at most four input channels a group, as in a network's first layer.
//
// A thread loads the inputs of a few rows of two output columns into registers, once, and then takes them through the
// block's filters one by one, with the weights broadcast from shared memory. So the stores, which are most of the
// traffic, start early and flow all the time. Tiles are numbered across rows and images, so any size fills the warps.
//
// Grid: x counts blocks of tiles, and y each group's chunks of `block_filters` filters. Input, output and residual
// have a column stride of 1. FMA issue and the writes to memory limit it about equally.

#include <cuda_pipeline_primitives.h>

#include "params.cuh"

MIRRORED constexpr int SIZE = 3;
MIRRORED constexpr int COLUMNS = 2;
MIRRORED constexpr int MAX_THREADS = 512;
MIRRORED constexpr int MAX_BLOCK_FILTERS = 64;

// A tensor that is absent does not stand in the way.
__device__ __forceinline__ bool pairs_align(const void* base, const Strides& steps) {
  const bool starts_aligned = reinterpret_cast<uintptr_t>(base) % sizeof(float2) == 0;
  return !base || (starts_aligned && (steps.image | steps.channel | steps.row) % COLUMNS == 0);
}

// The most that follows a sum. Each has its own loop, which is spared the tests for the rest.
enum class Finish { Nothing, Activation, Residual };

template <int CHANNELS, int STRIDE, int ROWS>
class Tile {
  static constexpr int TAPS = CHANNELS * SIZE * SIZE;
  static constexpr int OUTPUTS = ROWS * COLUMNS;
  static constexpr int WINDOW_ROWS = (ROWS - 1) * STRIDE + SIZE;
  static constexpr int WINDOW_COLUMNS = (COLUMNS - 1) * STRIDE + SIZE;

  // Aligned, so that it is read 16 bytes at a time.
  struct alignas(16) Filter {
    float bias;
    float weights[TAPS];
  };

  const Params& p;
  uint32_t group, first_filter, filters;  // the block's
  uint32_t image, row, column;            // of the thread's first output
  float window[CHANNELS][WINDOW_ROWS][WINDOW_COLUMNS];

  __device__ uint32_t first_channel() const { return group * p.group_filters + first_filter; }

  __device__ void start_staging(Filter* staged) const {
    const float* panels = p.panels + int64_t{group} * p.group_panels() * TAPS * PANEL;
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < filters * (1 + TAPS); i += blockDim.x) {
      const uint32_t slot = i / (1 + TAPS), tap = i % (1 + TAPS), filter = first_filter + slot;
      const bool is_bias = tap == TAPS;
      const float* from = is_bias ? p.epilogue.bias + first_channel() + slot
                                  : panels + (filter / PANEL * TAPS + tap) * PANEL + filter % PANEL;
      __pipeline_memcpy_async(is_bias ? &staged[slot].bias : &staged[slot].weights[tap], from, sizeof(float));
    }
    __pipeline_commit();
  }

  __device__ void load_window(const float* corner, int top, int left) {
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
#pragma unroll
      for (int r = 0; r < WINDOW_ROWS; r++) {
        const float* line = corner + p.input_strides.at(0, c, r, 0);
        const bool row_inside = image < p.batch && uint32_t(top) + r < p.rows.input;
#pragma unroll
        for (int s = 0; s < WINDOW_COLUMNS; s++) {
          window[c][r][s] = row_inside && uint32_t(left) + s < p.columns.input ? line[s] : 0.0f;
        }
      }
    }
  }

  __device__ void sum(const Filter filter, float (&sums)[OUTPUTS]) const {
#pragma unroll
    for (float& sum : sums) sum = filter.bias;
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
      const int c = tap / (SIZE * SIZE), r = tap / SIZE % SIZE, s = tap % SIZE;
#pragma unroll
      for (int i = 0; i < OUTPUTS; i++) {
        sums[i] = fmaf(filter.weights[tap], window[c][i / COLUMNS * STRIDE + r][i % COLUMNS * STRIDE + s], sums[i]);
      }
    }
  }

  __device__ const float* residual_corner() const {
    return static_cast<const float*>(p.epilogue.residual) + p.residual_strides.at(image, first_channel(), row, column);
  }

  // The usual case: the tile is whole, and each row's two outputs are one aligned access.
  template <Finish FINISH>
  __device__ void write_pairs(const Filter* staged, float* corner) const {
    const float* residual = residual_corner();
#pragma unroll 1
    for (uint32_t slot = 0; slot < filters; slot++) {
      // Asked for first, so that the residual arrives during the sums.
      float2 addends[ROWS];
#pragma unroll
      for (int r = 0; r < ROWS && FINISH == Finish::Residual; r++) {
        addends[r] = *reinterpret_cast<const float2*>(residual + r * p.residual_strides.row);
      }
      float sums[OUTPUTS];
      sum(staged[slot], sums);
      if (FINISH == Finish::Activation) activate(sums, p.epilogue);
      if (FINISH == Finish::Residual) {
        finish(sums, p.epilogue, [&](int i) { return i % COLUMNS ? addends[i / COLUMNS].y : addends[i / COLUMNS].x; });
      }
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        *reinterpret_cast<float2*>(corner + r * p.output_strides.row) = {sums[r * COLUMNS], sums[r * COLUMNS + 1]};
      }
      corner += p.output_strides.channel;
      residual += p.residual_strides.channel;
    }
  }

  __device__ void write_singly(const Filter* staged, float* corner) const {
    const auto inside = [&](int i) {
      return row + i / COLUMNS < p.rows.output && column + i % COLUMNS < p.columns.output;
    };
    const float* residual = residual_corner();
#pragma unroll 1
    for (uint32_t slot = 0; slot < filters; slot++) {
      float sums[OUTPUTS];
      sum(staged[slot], sums);
      finish(sums, p.epilogue, [&](int i) {
        return inside(i) ? residual[i / COLUMNS * p.residual_strides.row + i % COLUMNS] : 0.0f;
      });
#pragma unroll
      for (int i = 0; i < OUTPUTS; i++) {
        if (inside(i)) corner[i / COLUMNS * p.output_strides.row + i % COLUMNS] = sums[i];
      }
      corner += p.output_strides.channel;
      residual += p.residual_strides.channel;
    }
  }

 public:
  __device__ explicit Tile(const Params& params) : p(params) {
    const uint32_t chunks = div_ceil(p.group_filters, p.block_filters);
    group = blockIdx.y / chunks;
    first_filter = blockIdx.y % chunks * p.block_filters;
    filters = min(p.block_filters, p.group_filters - first_filter);

    const uint32_t across = div_ceil<uint32_t>(p.columns.output, COLUMNS);
    const uint32_t down = div_ceil<uint32_t>(p.rows.output, ROWS);
    const uint32_t tile = blockIdx.x * blockDim.x + threadIdx.x;
    image = tile / across / down;
    // The last tile moves up to stay whole. Where it overlaps the one above, both store the same bits.
    row = min(tile / across % down * ROWS, max(p.rows.output, ROWS) - ROWS);
    column = tile % across * COLUMNS;
  }

  __device__ __forceinline__ void convolve() {
    __shared__ Filter staged[MAX_BLOCK_FILTERS];
    const int top = p.rows.first_input(row), left = p.columns.first_input(column);
    const int64_t input_at = computed_now(p.input_strides.at(image, group * CHANNELS, top, 0) + left);
    const int64_t output_at = computed_now(p.output_strides.at(image, first_channel(), row, 0) + column);
    start_staging(staged);

    wait_for_previous_kernel();
    load_window(static_cast<const float*>(p.input) + input_at, top, left);
    __pipeline_wait_prior(0);
    __syncthreads();  // every thread's part of `staged` has arrived before any thread reads it
    if (image >= p.batch) return;

    const bool whole = p.rows.output >= ROWS && p.columns.output % COLUMNS == 0;
    const bool paired = pairs_align(p.output, p.output_strides) && pairs_align(p.epilogue.residual, p.residual_strides);
    float* corner = static_cast<float*>(p.output) + output_at;
    if (!whole || !paired) write_singly(staged, corner);
    else if (p.epilogue.residual) write_pairs<Finish::Residual>(staged, corner);
    else if (p.epilogue.activation != Activation::Identity) write_pairs<Finish::Activation>(staged, corner);
    else write_pairs<Finish::Nothing>(staged, corner);
  }
};

// A tile has as many rows as leave its window in the 128 registers that a thread of the largest block can have.
#define DIRECT(CHANNELS, STRIDE, ROWS)                                     \
  extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)             \
      direct_c##CHANNELS##_s##STRIDE(const __grid_constant__ Params p) {   \
    Tile<CHANNELS, STRIDE, ROWS>(p).convolve();                            \
  }
DIRECT(1, 1, 4)
DIRECT(2, 1, 4)
DIRECT(3, 1, 4)
DIRECT(4, 1, 2)
DIRECT(1, 2, 4)
DIRECT(2, 2, 2)
DIRECT(3, 2, 2)
DIRECT(4, 2, 1)
