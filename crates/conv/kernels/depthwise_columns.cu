// Depthwise convolutions on any views whose steps within an image are below 2^32, with any filter, stride, dilation and multiplier.
//
// A thread sums a column of ROWS outputs, of one filter or of two adjacent ones. For each column of the filter it reads
// one column of the input through L1, and slides the weights down it. Its outputs lie as far apart as the filter's rows,
// so that they share their inputs under dilation too. Threads are numbered along whichever axis is adjacent in memory and
// then across planes and images, so any size fills the warps. Memory limits small filters, and instruction issue large ones.
#include "gemm-cuda/kernels/product.cuh"
#include "params.cuh"
#include "run.cuh"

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

// How many of 0, spacing, 2 * spacing and so on are below `end`.
__device__ __forceinline__ uint32_t count_below(const Divisor& spacing, int end) { return end > 0 ? spacing.divide(end - 1) + 1 : 0; }

// A HEIGHT or a STRIDE of 0 is a run-time value. Without a STRIDE, outputs share no inputs, and their spacing is 1.
template <class T, int FILTERS, int ROWS, int HEIGHT, int STRIDE>
struct Column {
  using Cell = Run<T, FILTERS>;
  // The inputs from the first output's window to the last one's.
  static constexpr int SPAN = (ROWS - 1) * STRIDE;

  const ColumnsParams& c;
  const T *input, *weights;
  uint32_t top, rows_inside;  // input `i` exists if `top + i` is below `rows_inside`

  __device__ uint32_t input_step() const { return uint32_t(c.p.input_strides.row) * c.spacing.value; }
  __device__ uint32_t weights_step() const { return c.tap_step * c.p.columns.filter; }
  __device__ Cell input_at(int i) const { return Cell::at(stepped(input, i, input_step()), top + i < rows_inside); }
  __device__ Cell weight_at(int r, bool exists = true) const { return Cell::at(stepped(weights, r, weights_step()), exists); }

  template <class Value>
  __device__ static void add_tap(float (&sums)[ROWS * FILTERS], const Cell& weight, Value value) {
#pragma unroll
    for (int i = 0; i < ROWS * FILTERS; i++) sums[i] = fmaf(weight[i % FILTERS], value(i / FILTERS)[i % FILTERS], sums[i]);
  }

  __device__ void add_to(float (&sums)[ROWS * FILTERS]) requires(HEIGHT > 0) {
    Cell values[SPAN + HEIGHT];
#pragma unroll
    for (int i = 0; i < SPAN + HEIGHT; i++) values[i] = input_at(i);
#pragma unroll
    for (int r = 0; r < HEIGHT; r++) add_tap(sums, weight_at(r), [&](int i) { return values[i * STRIDE + r]; });
  }

  __device__ void add_to(float (&sums)[ROWS * FILTERS]) requires(HEIGHT == 0 && STRIDE > 0) {
    constexpr int TAPS = 6 - STRIDE;  // at a time
    Cell values[SPAN + TAPS], taps[TAPS];
#pragma unroll
    for (int i = 0; i < SPAN; i++) values[i] = input_at(i);
#pragma unroll 1
    for (int left = c.p.rows.filter; left > 0; left -= TAPS) {
#pragma unroll
      for (int r = 0; r < TAPS; r++) values[SPAN + r] = input_at(SPAN + r), taps[r] = weight_at(r, r < left);
#pragma unroll
      for (int r = 0; r < TAPS; r++)
        if (r < left) add_tap(sums, taps[r], [&](int i) { return values[i * STRIDE + r]; });
#pragma unroll
      for (int i = 0; i < SPAN; i++) values[i] = values[i + TAPS];
      input = stepped(input, TAPS, input_step()), weights = stepped(weights, TAPS, weights_step()), top += TAPS;
    }
  }

  __device__ void add_to(float (&sums)[ROWS * FILTERS]) requires(STRIDE == 0) {
    const Axis& rows = c.p.rows;
    const int64_t row_step = c.p.input_strides.row;
#pragma unroll 1
    for (uint32_t r = 0; r < rows.filter; r++, weights += weights_step(), top += rows.dilation, input += rows.dilation * row_step) {
      Cell values[ROWS];
      const T* source = input;
#pragma unroll
      for (int i = 0; i < ROWS; i++, source += rows.stride * row_step) {
        // Rows past the output's end could wrap around into the image.
        values[i] = Cell::at(source, top + uint64_t(i) * rows.stride - (top >> 31 ? 1ull << 32 : 0) < rows_inside);
      }
      add_tap(sums, weight_at(0), [&](int i) { return values[i]; });
    }
  }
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
    Column<T, FILTERS, ROWS, HEIGHT, STRIDE>{c, input, weights, top, left < p.columns.input ? rows_inside : 0}.add_to(sums);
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
  with_output_type<T>(p, [&]<class Out>(Out*) {
    using Cell = Run<Out, FILTERS>;
    const auto cell = [&](const void* base, const Strides& strides, int i) {
      Out* const first = static_cast<Out*>(const_cast<void*>(base)) + strides.at(image, filter, row, column);
      return stepped(first, i, uint32_t(strides.row) * c.spacing.value);
    };
    Cell residual;
    finish(sums, p.epilogue, [&](int i) {
      if (i % FILTERS == 0) residual = Cell::at(cell(p.epilogue.residual, p.residual_strides, i / FILTERS), i / FILTERS < rows_left);
      return residual[i % FILTERS];
    });
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      Cell* const target = reinterpret_cast<Cell*>(cell(p.output, p.output_strides, i));
      if (i < rows_left) *target = Cell::of(sums + i * FILTERS);
    }
  });
}

#define COLUMNS(name, blocks, ...)                                                                              \
  extern "C" __global__ void __launch_bounds__(128, blocks) columns_##name(const __grid_constant__ ColumnsParams c) { \
    depthwise_columns<__VA_ARGS__>(c);                                                                          \
  }
// `planner/depthwise/columns.rs` knows these forms.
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
