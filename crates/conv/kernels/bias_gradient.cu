// The bias's gradient: db[channel] = sum over the pixels of dy[channel][pixel]. It reads dy once, with any strides.
//
// A block sums one slice of the pixels for a few channels, and leaves f32 [slice][channel] for `add_sums.cu`. Its
// threads form rows: a row lies along the channels, and has one thread if those are planes; consecutive rows take
// consecutive pixels. Each load is a run of up to 16 bytes, of channels or of pixels. Memory limits it.

#include "block_sum.cuh"
#include "run.cuh"
#include "volume.cuh"

MIRRORED constexpr int PIXEL_AXES = 4;

// Along the axis of the runs, sizes count runs and strides step from one to the next.
MIRRORED struct BiasParams {
  const void* gradient;
  float* sums;
  uint64_t sizes[PIXEL_AXES];  // the pixels' axes from the innermost on, merged where their strides allow
  int64_t strides[PIXEL_AXES], channel_stride;
  uint64_t pixels, slice_pixels;
  uint32_t axes, channels, row_threads;
  uint32_t run, has_runs_of_channels;
  DType type;

  __device__ int64_t offset_of(uint64_t pixel) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++) {
      if (axis + 1 == PIXEL_AXES || axis + 1 == axes) return offset + pixel * strides[axis];
      const uint64_t rest = pixel / sizes[axis];
      offset += (pixel - rest * sizes[axis]) * strides[axis];
      pixel = rest;
    }
    return offset;
  }
};

template <int RUN, class T>
__device__ __forceinline__ void sum_slice(const BiasParams& p, const T* gradient) {
  constexpr int LOADS = RUN == 1 ? 8 : 4;  // in flight together
  const uint32_t rows = SUM_THREADS / p.row_threads, row = threadIdx.x / p.row_threads;
  const uint32_t channel = blockIdx.x * p.row_threads + threadIdx.x % p.row_threads;
  const bool exists = row < rows && channel < p.channels;
  const uint64_t start = blockIdx.y * p.slice_pixels, end = exists ? min(p.pixels, start + p.slice_pixels) : 0;
  gradient += channel * p.channel_stride;

  float sums[RUN] = {};
  for (uint64_t first = start + row; first < end; first += LOADS * rows) {
    Run<T, RUN> runs[LOADS];
#pragma unroll
    for (int load = 0; load < LOADS; load++) {
      const uint64_t pixel = first + load * rows;
      runs[load] = Run<T, RUN>::at(gradient + p.offset_of(pixel), pixel < end);
    }
#pragma unroll
    for (int i = 0; i < RUN; i++) {
      float partial = runs[0][i];
#pragma unroll
      for (int load = 1; load < LOADS; load++) partial += runs[load][i];
      sums[i] += partial;
    }
  }

  sum_columns(sums, rows, p.row_threads);
  if (row > 0 || !exists) return;
  const uint64_t slot = uint64_t{blockIdx.y} * p.channels + channel;
  float total = 0.0f;
#pragma unroll
  for (int i = 0; i < RUN; i++) {
    if (p.has_runs_of_channels) p.sums[slot * RUN + i] = sums[i];
    total += sums[i];
  }
  if (!p.has_runs_of_channels) p.sums[slot] = total;
}

extern "C" __global__ void __launch_bounds__(SUM_THREADS) bias_gradient(const __grid_constant__ BiasParams p) {
  wait_for_previous_kernel();
  with_elements(p.gradient, p.type, [&]<class T>(const T* gradient) {
    if (p.run == 1) sum_slice<1>(p, gradient);
    else if (p.run == 4) sum_slice<4>(p, gradient);
    else if constexpr (sizeof(T) == 2) sum_slice<8>(p, gradient);
  });
}
