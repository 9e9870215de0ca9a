// The product as one dot product for each output, for vectors and tiny matrices, which would leave tiles mostly empty.
//
// FMA only, with any strides. A block takes outputs that follow each other, across the matrices of a batch. Its x, which
// lies within a warp, and its z take turns at the terms of an output.
#include "factors.cuh"
#include "mma.cuh"
#include "scattered.cuh"
#include "vector.cuh"

// The elements or vectors of each operand that a thread has in flight.
MIRRORED constexpr int TERMS_IN_FLIGHT = 8, VECTORS_IN_FLIGHT = 4;

template <class T>
struct DotProduct {
  static constexpr int VECTOR = 16 / sizeof(T);

  const Factors& f;
  const Item& item;
  const int sharers, sharer;

  __device__ static float widen(uint32_t bits, int half = 0) {
    if (sizeof(T) == 4) return __uint_as_float(bits);
    const float2 pair = widen_pair(bits, TYPE_OF<T>);
    return half ? pair.y : pair.x;
  }
  __device__ static float element(const Vector& vector, int i) { return widen(vector.words[i * 4 / VECTOR], i % 2); }

  // Calls `add(x, w)` with this thread's terms of the output, WIDTH at a time. Past the end, they are zeros.
  template <int IN_FLIGHT, int WIDTH, class Load, class Add>
  __device__ void walk(Load load, Add add) const {
    const int first_k = item.k_begin + sharer * WIDTH, k_step = sharers * WIDTH;
    const T *x = f.x.at<T>(item.batch, item.tile_m, first_k), *w = f.w.at<T>(item.batch, item.tile_n, first_k);
    const int64_t x_step = k_step * f.x.column_stride, w_step = k_step * f.w.column_stride;
    wait_for_previous_kernel();
#pragma unroll 1
    for (int k_left = item.k_end - first_k; k_left > 0; k_left -= IN_FLIGHT * k_step) {
      decltype(load(x, 0, 0)) x_bits[IN_FLIGHT], w_bits[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++, x += x_step, w += w_step) w_bits[i] = load(w, i * k_step, k_left), x_bits[i] = load(x, i * k_step, k_left);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) add(x_bits[i], w_bits[i]);
    }
  }

  __device__ float sum_by_elements() const {
    float sum = 0.0f;
    walk<TERMS_IN_FLIGHT, 1>(load_element<T>, [&](uint32_t x, uint32_t w) { sum = fmaf(widen(x), widen(w), sum); });
    return sum;
  }

  __device__ float sum_by_vectors() const {
    float sum = 0.0f;
    walk<VECTORS_IN_FLIGHT, VECTOR>(load_vector, [&](const Vector& x, const Vector& w) {
#pragma unroll
      for (int i = 0; i < VECTOR; i++) sum = fmaf(element(x, i), element(w, i), sum);
    });
    return sum;
  }

  __device__ void write_output(float sum) const {
    const Destination& to = f.to;
    const int batch = item.output_batch, row = item.tile_m, column = item.tile_n;
    float value[1] = {fmaf(to.alpha, sum, to.epilogue.bias ? *to.bias_at(batch, row, column) : 0.0f)};
    finish(value, to.epilogue, [&](int) { return to.beta * load_as_f32(to.residual.base, to.residual_offset(batch, row, column), to.type); });
    store_quad(to, {batch, row, column, 1}, {value[0]});
  }

  __device__ void take_output(float* part_sums, bool writes) const {
    const bool has_vectors = f.x.has_vectors(VECTOR, sizeof(T)) && f.w.has_vectors(VECTOR, sizeof(T)) && f.shape.k % VECTOR == 0;
    float sum = has_vectors ? sum_by_vectors() : sum_by_elements();
#pragma unroll 1
    for (int distance = 1; distance < blockDim.x; distance *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (blockDim.z > 1) {
      if (threadIdx.x == 0) part_sums[threadIdx.z * blockDim.y + threadIdx.y] = sum;
      __syncthreads();  // every part's sum has been written
#pragma unroll 8
      for (int part = 1; part < (threadIdx.z == 0 ? blockDim.z : 0); part++) sum += part_sums[part * blockDim.y + threadIdx.y];
    }
    if (sharer == 0 && writes) write_output(sum);
  }

  __device__ static void run(const Factors& f) {
    extern __shared__ float part_sums[];  // one for each y and z
    // Threads past the end repeat the last item, and do not write it.
    const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y;
    const Item item(f.shape, f.order, min(index, f.shape.items - 1));
    const DotProduct product{f, item, int(blockDim.x * blockDim.z), int(threadIdx.z * blockDim.x + threadIdx.x)};
    product.take_output(part_sums, index < f.shape.items);
  }
};

#define DOT_PRODUCT(name, T) \
  extern "C" __global__ void __launch_bounds__(1024, 1) name(const __grid_constant__ Factors f) { DotProduct<T>::run(f); }

DOT_PRODUCT(dot_f32_1x1, float)
DOT_PRODUCT(dot_f16_1x1, f16)
DOT_PRODUCT(dot_bf16_1x1, bf16)
