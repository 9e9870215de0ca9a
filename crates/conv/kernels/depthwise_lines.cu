// Depthwise convolutions with a filter of one row, such as 1-D ones, whose columns are adjacent in all views.
//
// LANES lanes take a segment of one line of outputs. They widen the inputs and the weights into shared memory, and each
// sums RUN adjacent outputs, which share most of their inputs. The sums go back through shared memory, so that the lanes'
// loads and stores are adjacent. Memory limits short filters, and instruction issue long ones.
#include "params.cuh"

// RUN is odd, so lanes read from different banks.
MIRRORED constexpr int RUN = 7, THREADS = 128;

MIRRORED struct LinesParams {
  Params p;
  const void* weights;  // in the input's type, filter by filter
  Divisor segments, rows, filters, multiplier;
  uint32_t all_segments;
  uint32_t pitch;  // of the segments in shared memory
  uint32_t reach;  // the inputs of a segment, and RUN more that are read but not used
};

// Without stride or dilation, each tap needs one new input.
__device__ __forceinline__ void slide(float (&sums)[RUN], const float* inputs, const float* weights, int taps) {
  float values[2 * RUN - 1];
#pragma unroll
  for (int i = 0; i < RUN - 1; i++) values[i] = inputs[i];
#pragma unroll 1
  for (;; taps -= RUN, inputs += RUN, weights += RUN) {
#pragma unroll
    for (int s = 0; s < RUN; s++) values[RUN - 1 + s] = inputs[RUN - 1 + s];
#pragma unroll
    for (int s = 0; s < RUN; s++) {
#pragma unroll
      for (int i = 0; i < RUN; i++) sums[i] = fmaf(weights[s], values[i + s], sums[i]);
      if (s + 1 == taps) return;
    }
#pragma unroll
    for (int i = 0; i < RUN - 1; i++) values[i] = values[i + RUN];
  }
}

template <class T, int LANES>
__device__ __forceinline__ void depthwise_lines(const LinesParams& c) {
  extern __shared__ float shared[];  // for each segment, its inputs and then its weights
  const Params& p = c.p;
  const uint32_t lane = threadIdx.x % LANES, taps = p.columns.filter;
  uint32_t image = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
  const bool exists = image < c.all_segments;
  image = min(image, c.all_segments - 1);
  float *const inputs = shared + threadIdx.x / LANES * c.pitch, *const weights = inputs + c.reach;
  const uint32_t first_column = c.segments.peel(image) * LANES * RUN, row = c.rows.peel(image), filter = c.filters.peel(image);
  const uint32_t top = p.rows.first_input(row), left = p.columns.first_input(first_column) + lane;
  const uint32_t columns_inside = top < p.rows.input ? p.columns.input : 0;
  const T* const source = static_cast<const T*>(p.input) + computed_now(p.input_strides.at(image, c.multiplier.divide(filter), top, 0) + int(left - lane) + lane);
  const T* const filter_weights = static_cast<const T*>(c.weights) + size_t(filter) * taps;
  const T first_weight = filter_weights[min(lane, taps - 1)];
  const float bias = p.epilogue.bias[filter];
  wait_for_previous_kernel();

  constexpr int IN_FLIGHT = RUN + 2;
#pragma unroll 1
  for (uint32_t first = 0; first < c.reach; first += LANES * IN_FLIGHT) {
    T values[IN_FLIGHT];
#pragma unroll
    for (uint32_t i = 0, x = first; i < IN_FLIGHT; i++, x += LANES) values[i] = x + lane < c.reach && left + x < columns_inside ? (source + first)[LANES * i] : T(0.0f);
#pragma unroll
    for (uint32_t i = 0, x = first + lane; i < IN_FLIGHT; i++, x += LANES)
      if (x < c.reach) inputs[x] = values[i];
  }
#pragma unroll 1
  for (uint32_t s = lane; s < taps; s += LANES) weights[s] = s == lane ? first_weight : filter_weights[s];
  __syncwarp();  // the inputs and the weights have been written

  float sums[RUN] = {};
  const float* window = inputs + lane * RUN * p.columns.stride;
  if (p.columns.stride == 1 && p.columns.dilation == 1) {
    slide(sums, window, weights, taps);
  } else {
#pragma unroll 1
    for (uint32_t s = 0; s < taps; s++, window += p.columns.dilation) {
#pragma unroll
      for (int i = 0; i < RUN; i++) sums[i] = fmaf(weights[s], window[i * p.columns.stride], sums[i]);
    }
  }
  __syncwarp();  // the inputs have been read
#pragma unroll
  for (int i = 0; i < RUN; i++) inputs[lane * RUN + i] = sums[i];
  __syncwarp();  // the sums have been written
#pragma unroll
  for (int i = 0; i < RUN; i++) sums[i] = inputs[LANES * i + lane] + bias;

  const int columns_left = exists ? p.columns.output - first_column - lane : 0;
  with_output_type<T>(p, [&]<class Out>(Out*) {
    finish(sums, p.epilogue, [&](int i) {
      const Out* const residual = static_cast<const Out*>(p.epilogue.residual) + p.residual_strides.at(image, filter, row, 0) + first_column + lane;
      return LANES * i < columns_left ? float(residual[LANES * i]) : 0.0f;
    });
    Out* const output = static_cast<Out*>(p.output) + p.output_strides.at(image, filter, row, 0) + first_column + lane;
#pragma unroll
    for (int i = 0; i < RUN; i++)
      if (LANES * i < columns_left) output[LANES * i] = sums[i];
  });
}

#define LINES(type_name, T, lanes)                                                                                     \
  extern "C" __global__ void __launch_bounds__(THREADS, 10) lines_##type_name##_##lanes(const __grid_constant__ LinesParams c) { \
    depthwise_lines<T, lanes>(c);                                                                                      \
  }
#define LINES_OF(type_name, T) LINES(type_name, T, 4) LINES(type_name, T, 8) LINES(type_name, T, 32)

LINES_OF(f32, float)
LINES_OF(f16, f16)
LINES_OF(bf16, bf16)
