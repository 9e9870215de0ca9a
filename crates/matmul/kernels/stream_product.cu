// The f32 product for one to four rows of X, where it is nothing but a stream over W. FMA only.
//
// Any strides work; aligned rows are faster. A block takes four rows of W, and its threads take turns at 16 bytes of
// each, so that DRAM sees long runs. Blocks are small: the next launch's start loading as soon as any of these ends.
#include "factors.cuh"

constexpr int COLUMNS = 4, PITCH = COLUMNS + 4;
constexpr int STEPS_IN_FLIGHT = 2;

// Rows past the end of X or W repeat the last, and are not written.
template <int ROWS>
struct Rows {
  const float *x[ROWS], *w[COLUMNS];

  __device__ Rows(const Factors& f, const Item& item, int k) {
#pragma unroll
    for (int i = 0; i < ROWS; i++) x[i] = f.x.at<float>(item.batch, min(item.tile_m * ROWS + i, f.shape.m - 1), k);
#pragma unroll
    for (int j = 0; j < COLUMNS; j++) w[j] = f.w.at<float>(item.batch, min(item.tile_n * COLUMNS + j, f.shape.n - 1), k);
  }
};

__device__ __forceinline__ float4 load_streamed(const float* address) {
  float4 values;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w) : "l"(address));
  return values;
}

template <int ROWS>
__device__ __forceinline__ void add_vectors(float (&sums)[ROWS][COLUMNS], const Factors& f, const Item& item) {
  const int first_k = item.k_begin + 4 * threadIdx.x, k_step = 4 * blockDim.x, length = item.k_end - first_k;
  const Rows<ROWS> rows(f, item, first_k);
  float4 w[STEPS_IN_FLIGHT][COLUMNS] = {};
  const auto load_w = [&](int step, int k) {
#pragma unroll
    for (int j = 0; j < COLUMNS; j++)
      if (k < length) w[step][j] = load_streamed(rows.w[j] + k);
  };

  if (!f.w_is_settled) wait_for_previous_kernel();
#pragma unroll
  for (int step = 0; step < STEPS_IN_FLIGHT; step++) load_w(step, step * k_step);
  wait_for_previous_kernel();
#pragma unroll 1
  for (int k = 0; k < length;) {
#pragma unroll
    for (int step = 0; step < STEPS_IN_FLIGHT && k < length; step++, k += k_step) {
#pragma unroll
      for (int i = 0; i < ROWS; i++) {
        const float4 x = *reinterpret_cast<const float4*>(rows.x[i] + k);
#pragma unroll
        for (int j = 0; j < COLUMNS; j++)
          sums[i][j] = fmaf(x.w, w[step][j].w, fmaf(x.z, w[step][j].z, fmaf(x.y, w[step][j].y, fmaf(x.x, w[step][j].x, sums[i][j]))));
      }
      load_w(step, k + STEPS_IN_FLIGHT * k_step);
    }
  }
}

template <int ROWS>
__device__ __forceinline__ void add_elements(float (&sums)[ROWS][COLUMNS], const Factors& f, const Item& item) {
  const Rows<ROWS> rows(f, item, 0);
  wait_for_previous_kernel();
#pragma unroll 2
  for (int k = item.k_begin + threadIdx.x; k < item.k_end; k += blockDim.x) {
#pragma unroll
    for (int index = 0; index < ROWS * COLUMNS; index++) {
      float& sum = sums[index / COLUMNS][index % COLUMNS];
      sum = fmaf(rows.x[index / COLUMNS][k * f.x.column_stride], rows.w[index % COLUMNS][k * f.w.column_stride], sum);
    }
  }
}

template <int ROWS>
__device__ __forceinline__ void stream_product(const Factors& f) {
  extern __shared__ __align__(16) float warp_sums[];  // [warps][ROWS][PITCH]
  const Item item(f.shape, f.order, blockIdx.x);
  float sums[ROWS][COLUMNS] = {};
  if (f.x.has_vectors(4, 4) && f.w.has_vectors(4, 4) && f.shape.k % 4 == 0) add_vectors(sums, f, item);
  else add_elements(sums, f, item);
#pragma unroll
  for (int index = 0; index < ROWS * COLUMNS; index++) {
    float sum = sums[index / COLUMNS][index % COLUMNS];
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (lane_index() == 0) warp_sums[(threadIdx.x / 32 * ROWS + index / COLUMNS) * PITCH + index % COLUMNS] = sum;
  }
  add_warp_sums<ROWS, COLUMNS, PITCH>(f, item, warp_sums, ROWS * PITCH);
}

#define STREAM_PRODUCT(rows, blocks)                                                                                  \
  extern "C" __global__ void __launch_bounds__(256, blocks) stream_f32_##rows##x4(const __grid_constant__ Factors f) { \
    stream_product<rows>(f);                                                                                          \
  }

STREAM_PRODUCT(1, 4)
STREAM_PRODUCT(2, 3)
STREAM_PRODUCT(4, 2)
