// Depthwise convolutions of NHWC, with one filter a channel that is 3, 5 or 7 wide, at a horizontal stride of 1 or 2.
//
// A block copies the patch under its tile, for 32 channels, into shared memory; several blocks share an SM, so that
// some compute while others load. A thread then sums 2 rows by 7 columns of two channels. Channels are adjacent and
// even in number, pairs of them are aligned, and steps within an image are below 2^32. Memory limits 3x3 filters, and FMA issue larger ones.
#include "few_bytes.cuh"
#include "gemm-cuda/kernels/mma.cuh"
#include "gemm-cuda/kernels/product.cuh"
#include "params.cuh"

MIRRORED constexpr int CHANNELS = 32, ROWS = 2, COLUMNS = 7, MAX_THREADS = 256;

MIRRORED struct PixelsParams {
  Params p;
  const void* weights;  // [tap][channel], in the input's type
  Divisor chunks, tiles_across, tiles_down, patch_width;
  uint32_t patch_pixels;
  uint32_t has_vectors;  // the input can be copied 16 bytes at a time
};

// Two channels.
template <class T>
struct Pair {
  std::conditional_t<sizeof(T) == 4, float2, uint32_t> bits;

  __device__ float2 widen() const {
    if constexpr (sizeof(T) == 4) return bits;
    else return widen_pair(bits, TYPE_OF<T>);
  }
  __device__ static Pair narrow(float2 values) {
    if constexpr (sizeof(T) == 4) return {values};
    else return {narrow_pair(values.x, values.y, TYPE_OF<T>)};
  }
};

// The pixels of one line of the patch that lie under a thread's columns.
template <int WIDTH, int STRIDE>
struct Line {
  static constexpr int PIXELS = (COLUMNS - 1) * STRIDE + WIDTH;
  float2 values[PIXELS];

  template <class T>
  __device__ explicit Line(const Pair<T>* first) {
#pragma unroll
    for (int x = 0; x < PIXELS; x++) values[x] = first[x * (CHANNELS / 2)].widen();
  }

  __device__ void add_to(float* sums, const float2* filter_row) const {
#pragma unroll
    for (int s = 0; s < WIDTH; s++) {
      const float2 weight = filter_row[s * (CHANNELS / 2)];
#pragma unroll
      for (int x = 0; x < COLUMNS; x++) {
        const float2 value = values[x * STRIDE + s];
        sums[2 * x] = fmaf(weight.x, value.x, sums[2 * x]), sums[2 * x + 1] = fmaf(weight.y, value.y, sums[2 * x + 1]);
      }
    }
  }
};

// Copies BYTES at a time, with zeros for the padding and for channels past the last.
template <class T, int BYTES>
__device__ __forceinline__ void copy_patch(const PixelsParams& c, uint32_t patch, const T* corner, uint32_t top, uint32_t left, uint32_t channels_left) {
  constexpr uint32_t VECTOR = BYTES / sizeof(T), A_PIXEL = CHANNELS / VECTOR;
  const Params& p = c.p;
  const uint32_t thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, channel = thread % A_PIXEL * VECTOR;
  const uint32_t step = blockDim.x * blockDim.y * blockDim.z / A_PIXEL, rows_inside = channel < channels_left ? p.rows.input : 0;
#pragma unroll 1
  for (uint32_t pixel = thread / A_PIXEL; pixel < c.patch_pixels; pixel += step) {
    uint32_t y = pixel;
    const uint32_t x = c.patch_width.peel(y);
    const bool inside = top + y < rows_inside && left + x < p.columns.input;
    const T* const cell = stepped(stepped(corner + channel, y, p.input_strides.row), x, p.input_strides.column);
    const void* const source = inside ? cell : p.input;
    const uint32_t target = patch + (pixel * CHANNELS + channel) * sizeof(T);
    if constexpr (BYTES == 16) copy_async(target, source, inside ? BYTES : 0);
    else copy_few_async<BYTES>(target, source, inside ? BYTES : 0);
  }
}

// Widens a thread's two channels of some taps. A small block would wait for each in turn, so it loads several at once.
template <class T, int IN_FLIGHT>
__device__ __forceinline__ void copy_weights(const PixelsParams& c, float* weights, uint32_t taps, uint32_t channel) {
  const uint32_t step = blockDim.y * blockDim.z;
  const T* const source = static_cast<const T*>(c.weights) + channel;
#pragma unroll 1
  for (uint32_t first = threadIdx.z * blockDim.y + threadIdx.y; first < taps; first += IN_FLIGHT * step) {
    Pair<T> pairs[IN_FLIGHT] = {};
#pragma unroll
    for (uint32_t i = 0, tap = first; i < IN_FLIGHT; i++, tap += step)
      if (tap < taps) pairs[i] = *reinterpret_cast<const Pair<T>*>(source + size_t(tap) * c.p.groups);
#pragma unroll
    for (uint32_t i = 0, tap = first; i < IN_FLIGHT; i++, tap += step)
      if (tap < taps) reinterpret_cast<float2*>(weights + tap * CHANNELS)[threadIdx.x] = pairs[i].widen();
  }
}

template <class T, int WIDTH, int STRIDE>
__device__ __forceinline__ void depthwise_pixels(const PixelsParams& c) {
  extern __shared__ __align__(16) float weights[];  // [tap][CHANNELS], and then the patch
  const Params& p = c.p;
  const uint32_t taps = p.rows.filter * WIDTH;
  const T* const patch = reinterpret_cast<T*>(weights + taps * CHANNELS);
  uint32_t image = blockIdx.x;
  const uint32_t first_channel = c.chunks.peel(image) * CHANNELS, channel = first_channel + 2 * threadIdx.x;
  const uint32_t first_column = c.tiles_across.peel(image) * blockDim.y * COLUMNS, first_row = c.tiles_down.peel(image) * blockDim.z * ROWS;
  const uint32_t top = p.rows.first_input(first_row), left = p.columns.first_input(first_column);
  const T* const corner = static_cast<const T*>(p.input) + computed_now(p.input_strides.at(image, 0, int(top), int(left)) + first_channel);

  wait_for_previous_kernel();
  if (c.has_vectors) copy_patch<T, 16>(c, shared_address(patch), corner, top, left, p.groups - first_channel);
  else copy_patch<T, 2 * sizeof(T)>(c, shared_address(patch), corner, top, left, p.groups - first_channel);
  commit_copies();
  const uint32_t safe_channel = min(channel, p.groups - 2);
  const float2 bias = *reinterpret_cast<const float2*>(p.epilogue.bias + safe_channel);
  copy_weights<T, WIDTH == 3 ? 1 : WIDTH>(c, weights, taps, safe_channel);
  wait_for_copies<0>();
  __syncthreads();  // the patch and the weights have arrived
  const uint32_t row = first_row + threadIdx.z * ROWS, column = first_column + threadIdx.y * COLUMNS;
  if (channel >= p.groups || row >= p.rows.output || column >= p.columns.output) return;

  float sums[ROWS * COLUMNS * 2];
#pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; i++) sums[2 * i] = bias.x, sums[2 * i + 1] = bias.y;
  const uint32_t line_step = c.patch_width.value * (CHANNELS / 2);
  const Pair<T>* line = reinterpret_cast<const Pair<T>*>(patch) + threadIdx.z * ROWS * p.rows.stride * line_step +
                        threadIdx.y * COLUMNS * STRIDE * (CHANNELS / 2) + threadIdx.x;
  const auto filter_row = [&](uint32_t r) { return reinterpret_cast<const float2*>(weights + r * WIDTH * CHANNELS) + threadIdx.x; };
  if (WIDTH == 3 && STRIDE == 1 && p.rows.filter == 3 && p.rows.stride == 1 && p.rows.dilation == 1) {
    // The usual filter: each line is read once, for both rows.
#pragma unroll
    for (int y = 0; y < ROWS + 2; y++) {
      const Line<WIDTH, STRIDE> values(line + y * line_step);
#pragma unroll
      for (int row = 0; row < ROWS; row++)
        if (y >= row && y - row < 3) values.add_to(sums + 2 * COLUMNS * row, filter_row(y - row));
    }
  } else {
#pragma unroll 1
    for (uint32_t r = 0; r < p.rows.filter; r++, line += p.rows.dilation * line_step) {
#pragma unroll
      for (int row = 0; row < ROWS; row++) Line<WIDTH, STRIDE>(line + row * p.rows.stride * line_step).add_to(sums + 2 * COLUMNS * row, filter_row(r));
    }
  }

  const uint32_t columns_left[ROWS] = {p.columns.output - column, row + 1 < p.rows.output ? p.columns.output - column : 0};
  with_output_type<T>(p, [&]<class Out>(Out*) {
    const auto for_each_pixel = [&](const void* base, const Strides& strides, auto visit) {
      Out* const first = static_cast<Out*>(const_cast<void*>(base)) + strides.at(image, 0, row, column) + channel;
#pragma unroll
      for (int i = 0; i < ROWS * COLUMNS; i++) {
        Out* const at = stepped(stepped(first, i / COLUMNS, strides.row), i % COLUMNS, strides.column);
        if (i % COLUMNS < columns_left[i / COLUMNS]) visit(i, *reinterpret_cast<Pair<Out>*>(at));
      }
    };
    if (p.epilogue.residual || p.epilogue.activation != Activation::Identity) {
      finish_together(sums, p.epilogue, [&] {
        Pair<Out> residuals[ROWS * COLUMNS] = {};
        for_each_pixel(p.epilogue.residual, p.residual_strides, [&](int i, Pair<Out>& pair) { residuals[i] = pair; });
#pragma unroll
        for (int i = 0; i < ROWS * COLUMNS; i++) sums[2 * i] += residuals[i].widen().x, sums[2 * i + 1] += residuals[i].widen().y;
      });
    }
    for_each_pixel(p.output, p.output_strides, [&](int i, Pair<Out>& pair) { pair = Pair<Out>::narrow({sums[2 * i], sums[2 * i + 1]}); });
  });
}

#define PIXELS(type_name, T, width, stride)                                            \
  extern "C" __global__ void __launch_bounds__(MAX_THREADS, 3)                         \
      pixels_##type_name##_w##width##_s##stride(const __grid_constant__ PixelsParams c) { \
    depthwise_pixels<T, width, stride>(c);                                             \
  }
#define PIXELS_OF(type_name, T) \
  PIXELS(type_name, T, 3, 1)    \
  PIXELS(type_name, T, 3, 2)    \
  PIXELS(type_name, T, 5, 1)    \
  PIXELS(type_name, T, 5, 2)    \
  PIXELS(type_name, T, 7, 1)    \
  PIXELS(type_name, T, 7, 2)

PIXELS_OF(f32, float)
PIXELS_OF(f16, f16)
PIXELS_OF(bf16, bf16)
