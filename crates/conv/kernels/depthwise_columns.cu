// Depthwise convolutions on any views whose steps within an image are below 2^32, with any filter, stride, dilation and multiplier.
//
// A thread sums a column of ROWS outputs of one filter. For each column of the filter it reads one column of the input
// through L1, and slides the weights down it. Threads are numbered along whichever axis is adjacent in memory and then
// across planes and images, so any size fills the warps. Memory limits small filters, and instruction issue large ones.
#include "matmul/kernels/product.cuh"
#include "params.cuh"

struct ColumnsParams {
  Params p;
  const void* weights;  // in the input's type
  uint32_t filter_step, tap_step;
  Divisor filters, columns, row_tiles, multiplier;
  uint32_t threads, channels_are_adjacent;
};
static_assert(sizeof(ColumnsParams) == 304);

// With a HEIGHT of 0, the filter's height and the vertical stride and dilation are run-time values.
template <class T, int ROWS, int HEIGHT, int STRIDE>
__device__ __forceinline__ void add_column(const ColumnsParams& c, float (&sums)[ROWS], const T* input, const T* weights, uint32_t top,
                                           uint32_t rows_inside) {
  const Params& p = c.p;
  const uint32_t weights_step = c.tap_step * p.columns.filter;
  if constexpr (HEIGHT > 0) {
    float values[(ROWS - 1) * STRIDE + HEIGHT];
#pragma unroll
    for (int i = 0; i < (ROWS - 1) * STRIDE + HEIGHT; i++) {
      const T* const source = stepped(input, i, p.input_strides.row);
      values[i] = top + i < rows_inside ? *source : T(0.0f);
    }
#pragma unroll
    for (int r = 0; r < HEIGHT; r++) {
      const float weight = *stepped(weights, r, weights_step);
#pragma unroll
      for (int i = 0; i < ROWS; i++) sums[i] = fmaf(weight, values[i * STRIDE + r], sums[i]);
    }
  } else {
#pragma unroll 1
    for (uint32_t r = 0; r < p.rows.filter; r++, weights += weights_step, top += p.rows.dilation, input += p.rows.dilation * p.input_strides.row) {
      const float weight = *weights;
      const T* source = input;
#pragma unroll
      for (int i = 0; i < ROWS; i++, source += p.rows.stride * p.input_strides.row) {
        // Rows past the output's end could wrap around into the image.
        const bool inside = top + uint64_t(i) * p.rows.stride - (top >> 31 ? 1ull << 32 : 0) < rows_inside;
        sums[i] = fmaf(weight, inside ? *source : T(0.0f), sums[i]);
      }
    }
  }
}

template <class T, int ROWS, int HEIGHT, int STRIDE>
__device__ __forceinline__ void depthwise_columns(const ColumnsParams& c) {
  const Params& p = c.p;
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t image = min(thread, c.threads - 1), filter = c.channels_are_adjacent ? c.filters.peel(image) : 0;
  const uint32_t column = c.columns.peel(image), row = c.row_tiles.peel(image) * ROWS;
  if (!c.channels_are_adjacent) filter = c.filters.peel(image);
  const uint32_t top = p.rows.first_input(row);
  uint32_t left = p.columns.first_input(column);
  const T* input = static_cast<const T*>(p.input) + computed_now(p.input_strides.at(image, c.multiplier.divide(filter), int(top), int(left)));
  const T* weights = static_cast<const T*>(c.weights) + size_t(filter) * c.filter_step;
  const float bias = p.epilogue.bias[filter];
  // Each column of a wide filter would wait for DRAM in turn, so the first pixel's threads ask for all of them.
  if (HEIGHT > 3 && c.channels_are_adjacent && thread < c.filters.value) {
#pragma unroll 1
    for (uint32_t s = 0; s < p.columns.filter; s++) {
#pragma unroll
      for (int r = 0; r < HEIGHT; r++) prefetch_to_l2(stepped(weights, s * HEIGHT + r, c.tap_step));
    }
  }
  wait_for_previous_kernel();
  if (thread >= c.threads) return;

  float sums[ROWS] = {};
  const auto add_next_column = [&] {
    add_column<T, ROWS, HEIGHT, STRIDE>(c, sums, input, weights, top, left < p.columns.input ? p.rows.input : 0);
    left += p.columns.dilation, input += p.columns.dilation * p.input_strides.column, weights += c.tap_step;
  };
  if (HEIGHT == 3 && p.columns.filter == 3) {  // all loads are then in flight together
    add_next_column(), add_next_column(), add_next_column();
  } else {
#pragma unroll(ROWS == 1 ? 4 : 1)
    for (uint32_t s = 0; s < p.columns.filter; s++) add_next_column();
  }

  const uint32_t rows_left = p.rows.output - row;
#pragma unroll
  for (float& sum : sums) sum += bias;
  with_output_type<T>(p, [&]<class Out>(Out*) {
    finish(sums, p.epilogue, [&](int i) {
      const Out* const residual = static_cast<const Out*>(p.epilogue.residual) + p.residual_strides.at(image, filter, row, column);
      return i < rows_left ? float(*stepped(residual, i, p.residual_strides.row)) : 0.0f;
    });
    Out* const output = static_cast<Out*>(p.output) + p.output_strides.at(image, filter, row, column);
#pragma unroll
    for (int i = 0; i < ROWS; i++)
      if (i < rows_left) *stepped(output, i, p.output_strides.row) = sums[i];
  });
}

#define COLUMNS(type_name, T, suffix, ...)                                                                                     \
  extern "C" __global__ void __launch_bounds__(128, 8) columns_##type_name##_##suffix(const __grid_constant__ ColumnsParams c) { \
    depthwise_columns<T, __VA_ARGS__>(c);                                                                                      \
  }
#define COLUMNS_OF(type_name, T)       \
  COLUMNS(type_name, T, h3_s1, 7, 3, 1) \
  COLUMNS(type_name, T, h3_s2, 7, 3, 2) \
  COLUMNS(type_name, T, h5_s1, 7, 5, 1) \
  COLUMNS(type_name, T, h5_s2, 7, 5, 2) \
  COLUMNS(type_name, T, h7_s1, 7, 7, 1) \
  COLUMNS(type_name, T, h7_s2, 7, 7, 2) \
  COLUMNS(type_name, T, h5_tall, 14, 5, 1) \
  COLUMNS(type_name, T, h7_tall, 14, 7, 1) \
  COLUMNS(type_name, T, any, 7, 0, 0)   \
  COLUMNS(type_name, T, line, 1, 0, 0)

COLUMNS_OF(f32, float)
COLUMNS_OF(f16, f16)
COLUMNS_OF(bf16, bf16)
