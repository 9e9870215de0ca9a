// The f32 product for one to four rows of X, where it is nothing but a stream over W. FMA only.
//
// Any strides work; aligned rows are faster. A block takes four streamed rows, and its threads take turns at 16 bytes of
// each, so that DRAM sees long runs. Blocks are small: the next launch's start loading as soon as any of these ends.
#include "factors.cuh"

constexpr int STREAMED = 4, PITCH = STREAMED + 4;
constexpr int STEPS_IN_FLIGHT = 2;

__device__ __forceinline__ float4 load_streamed(const float* address) {
  float4 values;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w) : "l"(address));
  return values;
}

// X has FEW rows a block, which all blocks read through their caches.
template <int FEW>
struct StreamProduct {
  using Sums = float[FEW][STREAMED];

  // Rows past the end of X or W repeat the last, and are not written.
  struct Rows {
    const float *few[FEW], *streamed[STREAMED];

    __device__ Rows(const Factors& f, const Item& item, int k) {
#pragma unroll
      for (int i = 0; i < FEW; i++) few[i] = f.x.at<float>(item.batch, min(item.tile_m * FEW + i, f.shape.m - 1), k);
#pragma unroll
      for (int j = 0; j < STREAMED; j++) streamed[j] = f.w.at<float>(item.batch, min(item.tile_n * STREAMED + j, f.shape.n - 1), k);
    }
  };

  __device__ static void add_vectors(Sums& sums, const Factors& f, const Item& item) {
    const int first_k = item.k_begin + 4 * threadIdx.x, k_step = 4 * blockDim.x, length = item.k_end - first_k;
    const Rows rows(f, item, first_k);
    float4 streamed[STEPS_IN_FLIGHT][STREAMED] = {};
    const auto load = [&](int step, int k) {
#pragma unroll
      for (int j = 0; j < STREAMED; j++)
        if (k < length) streamed[step][j] = load_streamed(rows.streamed[j] + k);
    };

    if (!f.w_is_settled) wait_for_previous_kernel();
#pragma unroll
    for (int step = 0; step < STEPS_IN_FLIGHT; step++) load(step, step * k_step);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int k = 0; k < length;) {
#pragma unroll
      for (int step = 0; step < STEPS_IN_FLIGHT && k < length; step++, k += k_step) {
#pragma unroll
        for (int i = 0; i < FEW; i++) {
          const float4 a = *reinterpret_cast<const float4*>(rows.few[i] + k);
#pragma unroll
          for (int j = 0; j < STREAMED; j++) {
            const float4 b = streamed[step][j];
            sums[i][j] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sums[i][j]))));
          }
        }
        load(step, k + STEPS_IN_FLIGHT * k_step);
      }
    }
  }

  __device__ static void add_elements(Sums& sums, const Factors& f, const Item& item) {
    const Rows rows(f, item, 0);
    const int64_t few_step = f.x.column_stride, streamed_step = f.w.column_stride;
    wait_for_previous_kernel();
#pragma unroll 2
    for (int k = item.k_begin + threadIdx.x; k < item.k_end; k += blockDim.x) {
#pragma unroll
      for (int index = 0; index < FEW * STREAMED; index++) {
        float& sum = sums[index / STREAMED][index % STREAMED];
        sum = fmaf(rows.few[index / STREAMED][k * few_step], rows.streamed[index % STREAMED][k * streamed_step], sum);
      }
    }
  }

  __device__ static void run(const Factors& f) {
    extern __shared__ __align__(16) float warp_sums[];  // [warps][FEW][PITCH]
    const Item item(f.shape, f.order, blockIdx.x);
    Sums sums = {};
    if (f.x.has_vectors(4, 4) && f.w.has_vectors(4, 4) && f.shape.k % 4 == 0) add_vectors(sums, f, item);
    else add_elements(sums, f, item);
#pragma unroll
    for (int index = 0; index < FEW * STREAMED; index++) {
      float sum = sums[index / STREAMED][index % STREAMED];
#pragma unroll
      for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
      if (lane_index() == 0) warp_sums[(threadIdx.x / 32 * FEW + index / STREAMED) * PITCH + index % STREAMED] = sum;
    }
    add_warp_sums<FEW, STREAMED, PITCH>(f, item, warp_sums, FEW * PITCH);
  }
};

#define STREAM_PRODUCT(name, few, blocks) \
  extern "C" __global__ void __launch_bounds__(256, blocks) name(const __grid_constant__ Factors f) { StreamProduct<few>::run(f); }

STREAM_PRODUCT(stream_f32_1x4, 1, 4)
STREAM_PRODUCT(stream_f32_4x4, 4, 2)
