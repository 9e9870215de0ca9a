// Depthwise convolutions on any views whose steps within an image are below 2^32, with any filter, stride, dilation and multiplier.
//
// A thread sums a column of ROWS outputs, of one filter or of two adjacent ones. For each column of the filter it reads
// one column of the input through L1, and slides the weights down it. Its outputs lie as far apart as the filter's rows,
// so that they share their inputs under dilation too. Threads are numbered along whichever axis is adjacent in memory and
// then across planes and images, so any size fills the warps. Memory limits small filters, and instruction issue large ones.
#include "column.cuh"
#include "gemm-cuda/kernels/product.cuh"

MIRRORED struct ColumnsParams {
  Params p;
  const void* weights;  // in the input's type
  uint32_t filter_step, tap_step;
  Divisor filters;  // or pairs of them
  Divisor columns, row_tiles, multiplier;
  Divisor spacing;  // of a thread's rows; times a step between rows, it is below 2^32
  Divisor phases;   // the tiles whose rows interleave
  uint32_t threads, channels_are_adjacent;
};

template <class T, int FILTERS, int ROWS, int HEIGHT, int STRIDE>
__device__ __forceinline__ void depthwise_columns(const ColumnsParams& c) {
  const Params& p = c.p;
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const bool channels_are_adjacent = FILTERS > 1 || c.channels_are_adjacent;
  uint32_t image = min(thread, c.threads - 1), filter = channels_are_adjacent ? c.filters.peel(image) * FILTERS : 0;
  const uint32_t column = c.columns.peel(image);
  uint32_t row_tile = c.row_tiles.peel(image), row = row_tile * ROWS;
  if (!channels_are_adjacent) filter = c.filters.peel(image);
  uint32_t first_row = p.rows.first_input(row), top = first_row, rows_inside = p.rows.input, rows_left = p.rows.output - row;
  if (STRIDE > 0 && c.spacing.value > 1) {
    const uint32_t phase = c.phases.peel(row_tile);
    row = row_tile * ROWS * c.spacing.value + phase;
    rows_left = count_below(c.spacing, p.rows.output - row);
    first_row = p.rows.first_input(min(row, p.rows.output - 1));
    top = -count_below(c.spacing, -first_row);
    rows_inside = count_below(c.spacing, p.rows.input - first_row) + top;
  }
  uint32_t left = p.columns.first_input(column);
  const uint32_t channel = FILTERS > 1 ? filter : c.multiplier.divide(filter);
  const T* input = static_cast<const T*>(p.input) + computed_now(p.input_strides.at(image, channel, int(first_row), int(left)));
  const T* weights = static_cast<const T*>(c.weights) + size_t(filter) * c.filter_step;
  const auto bias = Run<float, FILTERS>::at(p.epilogue.bias + filter, true);
  // Each column of a wide filter would wait for DRAM in turn, so the first pixel's threads ask for all of them.
  if (HEIGHT > 3 && channels_are_adjacent && thread < c.filters.value) {
#pragma unroll 1
    for (uint32_t s = 0; s < p.columns.filter; s++) {
#pragma unroll
      for (int r = 0; r < HEIGHT; r++) prefetch_to_l2(stepped(weights, s * HEIGHT + r, c.tap_step));
    }
  }
  wait_for_previous_kernel();
  if (thread >= c.threads) return;

  float sums[ROWS * FILTERS] = {};
  const auto add_next_column = [&] {
    const Descent descent = {p.input_strides.row, int32_t(c.tap_step * p.columns.filter), p.rows.filter, p.rows.stride,
                             STRIDE > 0 ? c.spacing.value : p.rows.dilation};
    Column<T, FILTERS, ROWS, HEIGHT, STRIDE>{descent, input, weights, top, left < p.columns.input ? rows_inside : 0}.add_to(sums);
    left += p.columns.dilation, input += p.columns.dilation * p.input_strides.column, weights += c.tap_step;
  };
  if (HEIGHT == 3 && p.columns.filter == 3) {  // all loads are then in flight together
    add_next_column(), add_next_column(), add_next_column();
  } else {
#pragma unroll(ROWS == 1 ? 4 : 1)
    for (uint32_t s = 0; s < p.columns.filter; s++) add_next_column();
  }

#pragma unroll
  for (int i = 0; i < ROWS * FILTERS; i++) sums[i] += bias[i % FILTERS];
  write_column<T, FILTERS, ROWS>(sums, p, Depth{}, {image, 0, row, column}, filter, c.spacing.value, rows_left);
}

#define COLUMNS(name, blocks, ...)                                                                              \
  extern "C" __global__ void __launch_bounds__(128, blocks) columns_##name(const __grid_constant__ ColumnsParams c) { \
    depthwise_columns<__VA_ARGS__>(c);                                                                          \
  }
// `depthwise_columns.rs` knows these forms.
#define SLIDING(name, blocks, ...)                      \
  COLUMNS(name##_h3_short, 8, __VA_ARGS__, 3, 3, 1)      \
  COLUMNS(name##_h3_s1, blocks, __VA_ARGS__, 7, 3, 1)    \
  COLUMNS(name##_h3_s2, blocks, __VA_ARGS__, 7, 3, 2)    \
  COLUMNS(name##_h5_s1, blocks, __VA_ARGS__, 7, 5, 1)    \
  COLUMNS(name##_h5_s2, blocks, __VA_ARGS__, 7, 5, 2)    \
  COLUMNS(name##_h7_s1, blocks, __VA_ARGS__, 7, 7, 1)    \
  COLUMNS(name##_h7_s2, blocks, __VA_ARGS__, 7, 7, 2)    \
  COLUMNS(name##_s1, blocks, __VA_ARGS__, 7, 0, 1)       \
  COLUMNS(name##_s2, blocks, __VA_ARGS__, 7, 0, 2)
#define COLUMNS_OF(name, T)                   \
  SLIDING(name, 8, T, 1)                       \
  COLUMNS(name##_h5_tall, 8, T, 1, 14, 5, 1)   \
  COLUMNS(name##_h7_tall, 8, T, 1, 14, 7, 1)   \
  COLUMNS(name##_any, 8, T, 1, 7, 0, 0)        \
  COLUMNS(name##_line, 8, T, 1, 1, 0, 0)

COLUMNS_OF(f32, float)
COLUMNS_OF(f16, f16)
COLUMNS_OF(bf16, bf16)
SLIDING(f16_pairs, 6, f16, 2)
SLIDING(bf16_pairs, 6, bf16, 2)
