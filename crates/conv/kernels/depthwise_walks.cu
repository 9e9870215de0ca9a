// Depthwise convolutions that have a depth or are transposed, with any filter, stride, dilation and multiplier.
//
// A thread sums a column of outputs, as in `depthwise_columns.cu`, for which the host may call any axis the rows. Its
// outputs are of one phase of a transposed convolution's stride, so they meet the same taps. It walks just those, so no
// zeros are inserted. Neighbouring lanes have neighbouring outputs, whatever their phases, so they store whole sectors.
// Memory limits small filters, and instruction issue large ones.
#include "column.cuh"
#include "walk.cuh"

MIRRORED struct WalksParams {
  Params p;
  Depth depth;
  const void* weights;  // in the input's type
  uint32_t filter_step, tap_steps[3];
  Route deep, down, across;
  // What threads are numbered by, from the fastest on. Filters, or pairs of them, come in sets of `lanes`.
  Divisor lanes, columns, phases, row_tiles, planes, sets;
  Divisor multiplier;
  // Of a thread's output rows, and `down.step`. Times a step between rows, each is below 2^32.
  Divisor spacing, dilation;
  uint32_t stride;  // the input's rows from one of its outputs to the next
  uint32_t threads;
};

template <class T, int FILTERS, int ROWS, int HEIGHT, int STRIDE, int TAPS = 0>
__device__ __forceinline__ void depthwise_walks(const WalksParams& c) {
  const Params& p = c.p;
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t image = thread;
  const uint32_t lane = c.lanes.peel(image), column = c.columns.peel(image), phase = c.phases.peel(image);
  const uint32_t row = c.row_tiles.peel(image) * ROWS * c.spacing.value + phase, plane = c.planes.peel(image);
  const uint32_t filter = (c.sets.peel(image) * c.lanes.value + lane) * FILTERS;
  wait_for_previous_kernel();
  if (thread >= c.threads || row >= p.rows.output) return;

  const auto bias = Run<float, FILTERS>::at(p.epilogue.bias + filter, true);
  const Walk deep = Walk::to(plane, c.depth.axis, c.deep);
  const Walk down = Walk::to(row, p.rows, c.down), across = Walk::to(column, p.columns, c.across);
  uint32_t top = down.first_input, rows_inside = p.rows.input;
  if (STRIDE > 0 && c.dilation.value > 1) {
    top = -count_below(c.dilation, -down.first_input);
    rows_inside = count_below(c.dilation, p.rows.input - down.first_input) + top;
  }
  const uint32_t channel = FILTERS > 1 ? filter : c.multiplier.divide(filter);
  const T* slice = static_cast<const T*>(p.input) + int(deep.first_input) * c.depth.input_stride +
                   p.input_strides.at(image, channel, int(down.first_input), int(across.first_input));
  uint32_t slice_tap = filter * c.filter_step + deep.first_tap * c.tap_steps[0] + down.first_tap * c.tap_steps[1] +
                       across.first_tap * c.tap_steps[2];
  const Descent descent = {p.input_strides.row, int32_t(down.tap_step * c.tap_steps[1]), down.count, c.stride,
                           c.dilation.value};

  float sums[ROWS * FILTERS] = {};
  uint32_t front = deep.first_input;
#pragma unroll 1
  for (uint32_t q = down.count ? deep.count : 0; q > 0; q--) {
    const uint32_t columns_inside = front < c.depth.axis.input ? p.columns.input : 0;
    const T* input = slice;
    uint32_t left = across.first_input, tap = slice_tap;
#pragma unroll 1
    for (uint32_t s = across.count; s > 0; s--) {
      const T* const weights = static_cast<const T*>(c.weights) + tap;
      Column<T, FILTERS, ROWS, HEIGHT, STRIDE, TAPS>{descent, input, weights, top,
                                                     left < columns_inside ? rows_inside : 0}
          .add_to(sums);
      left += c.across.step, input += c.across.step * p.input_strides.column, tap += across.tap_step * c.tap_steps[2];
    }
    front += c.deep.step, slice += c.deep.step * c.depth.input_stride, slice_tap += deep.tap_step * c.tap_steps[0];
  }

#pragma unroll
  for (int i = 0; i < ROWS * FILTERS; i++) sums[i] += bias[i % FILTERS];
  const uint32_t rows_left = count_below(c.spacing, p.rows.output - row);
  write_column<T, FILTERS, ROWS>(sums, p, c.depth, {image, plane, row, column}, filter, c.spacing.value, rows_left);
}

#define WALKS(name, blocks, ...)                                                                                  \
  extern "C" __global__ void __launch_bounds__(128, blocks) walks_##name(const __grid_constant__ WalksParams c) { \
    depthwise_walks<__VA_ARGS__>(c);                                                                              \
  }
// `depthwise_walks.rs` knows these forms.
#define SLIDING(name, blocks, T, filters)                \
  WALKS(name##_t2, 6, T, filters, 16 / filters, 0, 1, 2) \
  WALKS(name##_h3, blocks, T, filters, 8, 3, 1)          \
  WALKS(name##_s1, blocks, T, filters, 8, 0, 1, 4)       \
  WALKS(name##_s2, blocks, T, filters, 4, 0, 2, 4)
#define WALKS_OF(name, T) SLIDING(name, 8, T, 1) WALKS(name##_any, 8, T, 1, 8, 0, 0)

WALKS_OF(f32, float)
WALKS_OF(f16, f16)
WALKS_OF(bf16, bf16)
SLIDING(f16_pairs, 6, f16, 2)
SLIDING(bf16_pairs, 6, bf16, 2)
