// The product as one dot product for each output, for vectors and tiny matrices, which would leave tiles mostly empty.
//
// FMA only, with any strides. A block takes outputs that follow each other, across the matrices of a batch. Its x and z
// take turns at the terms of an output: x where those are adjacent in memory, and z where the outputs' rows are.
#include "factors.cuh"
#include "lone_output.cuh"
#include "mma.cuh"
#include "scattered.cuh"

constexpr int TERMS_IN_FLIGHT = 8;  // `dot.rs` has the same
constexpr int MOST_THREADS = 1024;

template <class T>
__device__ __forceinline__ float widen(uint32_t bits) {
  return sizeof(T) == 4 ? __uint_as_float(bits) : widen_pair(bits, TYPE_OF<T>).x;
}

template <class T>
__device__ __forceinline__ void dot_product(const Factors& f) {
  __shared__ float part_sums[MOST_THREADS];
  // Threads past the end repeat the last output, and do not write it.
  const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y;
  const Item item(f.shape, f.order, min(index, f.shape.items - 1));
  const int sharers = blockDim.x * blockDim.z, first_k = item.k_begin + threadIdx.z * blockDim.x + threadIdx.x;
  const T *x = f.x.at<T>(item.batch, item.tile_m, first_k), *w = f.w.at<T>(item.batch, item.tile_n, first_k);
  const int64_t x_step = sharers * f.x.column_stride, w_step = sharers * f.w.column_stride;
  wait_for_previous_kernel();

  float sum = 0.0f;
#pragma unroll 1
  for (int k_left = item.k_end - first_k; k_left > 0; k_left -= TERMS_IN_FLIGHT * sharers) {
    uint32_t x_bits[TERMS_IN_FLIGHT], w_bits[TERMS_IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < TERMS_IN_FLIGHT; i++, x += x_step, w += w_step)
      x_bits[i] = load_element<T>(x, i * sharers, k_left), w_bits[i] = load_element<T>(w, i * sharers, k_left);
#pragma unroll
    for (int i = 0; i < TERMS_IN_FLIGHT; i++) sum = fmaf(widen<T>(x_bits[i]), widen<T>(w_bits[i]), sum);
  }

#pragma unroll 1
  for (int distance = 1; distance < blockDim.x; distance *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  if (blockDim.z > 1) {
    if (threadIdx.x == 0) part_sums[threadIdx.z * blockDim.y + threadIdx.y] = sum;
    __syncthreads();  // every part's sum has been written
#pragma unroll 4
    for (int part = 1; part < (threadIdx.z == 0 ? blockDim.z : 0); part++) sum += part_sums[part * blockDim.y + threadIdx.y];
  }
  if (threadIdx.x == 0 && threadIdx.z == 0 && index < f.shape.items) write_output(f.to, item.output_batch, item.tile_m, item.tile_n, sum);
}

#define DOT_PRODUCT(name, T) \
  extern "C" __global__ void __launch_bounds__(MOST_THREADS) name(const __grid_constant__ Factors f) { dot_product<T>(f); }

DOT_PRODUCT(dot_f32_1x1, float)
DOT_PRODUCT(dot_f16_1x1, f16)
DOT_PRODUCT(dot_bf16_1x1, bf16)
