// The product as one dot product for each output, for vectors and tiny matrices, which would leave tiles mostly empty.
//
// FMA only, with any strides. A thread takes one output, or as many as 16 bytes of a K-outermost W serve. A block takes
// outputs that follow each other, across the matrices of a batch. Its x, which lies within a warp, and its z take turns at
// the terms of an output.
#include "factors.cuh"
#include "lone_output.cuh"
#include "mma.cuh"
#include "scattered.cuh"
#include "vector.cuh"

// What a thread has in flight: elements or vectors of each operand, or values of W for several outputs. `dot.rs` has the same.
constexpr int TERMS_IN_FLIGHT = 8, VECTORS_IN_FLIGHT = 4, VALUES_IN_FLIGHT = 32;

template <class T, int COLUMNS>
struct DotProduct {
  static constexpr int VECTOR = 16 / sizeof(T);
  static_assert(COLUMNS == 1 || COLUMNS == VECTOR);

  const Factors& f;
  const Item& item;
  const int sharers, sharer;

  __device__ static float widen(uint32_t bits, int half = 0) {
    if (sizeof(T) == 4) return __uint_as_float(bits);
    const float2 pair = widen_pair(bits, TYPE_OF<T>);
    return half ? pair.y : pair.x;
  }
  __device__ static float element(const Vector& vector, int i) { return widen(vector.words[i * 4 / VECTOR], i % 2); }

  // Calls `add(x, w)` with this thread's terms of the row `column` of W, WIDTH at a time. Past the end, they are zeros.
  template <int IN_FLIGHT, int WIDTH, class LoadX, class LoadW, class Add>
  __device__ void walk(int column, LoadX load_x, LoadW load_w, Add add) const {
    const int first_k = item.k_begin + sharer * WIDTH, k_step = sharers * WIDTH;
    const T *x = f.x.at<T>(item.batch, item.tile_m, first_k), *w = f.w.at<T>(item.batch, column, first_k);
    const int64_t x_step = k_step * f.x.column_stride, w_step = k_step * f.w.column_stride;
    wait_for_previous_kernel();
#pragma unroll 1
    for (int k_left = item.k_end - first_k; k_left > 0; k_left -= IN_FLIGHT * k_step) {
      decltype(load_x(x, 0, 0)) x_bits[IN_FLIGHT];
      decltype(load_w(w, 0, 0)) w_bits[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++, x += x_step, w += w_step) w_bits[i] = load_w(w, i * k_step, k_left), x_bits[i] = load_x(x, i * k_step, k_left);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) add(x_bits[i], w_bits[i]);
    }
  }

  __device__ float sum_by_elements(int column) const {
    float sum = 0.0f;
    walk<TERMS_IN_FLIGHT, 1>(column, load_element<T>, load_element<T>, [&](uint32_t x, uint32_t w) { sum = fmaf(widen(x), widen(w), sum); });
    return sum;
  }

  __device__ float sum_by_vectors() const {
    float sum = 0.0f;
    walk<VECTORS_IN_FLIGHT, VECTOR>(item.tile_n, load_vector, load_vector, [&](const Vector& x, const Vector& w) {
#pragma unroll
      for (int i = 0; i < VECTOR; i++) sum = fmaf(element(x, i), element(w, i), sum);
    });
    return sum;
  }

  __device__ void take_output(float* part_sums, bool writes) const {
    const bool has_vectors = f.x.has_vectors(VECTOR, sizeof(T)) && f.w.has_vectors(VECTOR, sizeof(T)) && f.shape.k % VECTOR == 0;
    float sum = has_vectors ? sum_by_vectors() : sum_by_elements(item.tile_n);
#pragma unroll 1
    for (int distance = 1; distance < blockDim.x; distance *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (blockDim.z > 1) {
      if (threadIdx.x == 0) part_sums[threadIdx.z * blockDim.y + threadIdx.y] = sum;
      __syncthreads();  // every part's sum has been written
#pragma unroll 8
      for (int part = 1; part < (threadIdx.z == 0 ? blockDim.z : 0); part++) sum += part_sums[part * blockDim.y + threadIdx.y];
    }
    if (sharer == 0 && writes) write_output(f.to, item.output_batch, item.tile_m, item.tile_n, sum);
  }

  // The block's x is 1.
  __device__ void take_outputs(float4* part_sums, bool writes) const {
    constexpr int QUADS = COLUMNS / 4;
    const int first_column = item.tile_n * COLUMNS;
    const auto slot = [&](int part, int quad) { return part_sums + (part * QUADS + quad) * blockDim.y + threadIdx.y; };
    const Matrix lines{f.w.base, f.w.batch_stride, f.w.column_stride, f.w.row_stride};
    if (lines.has_vectors(VECTOR, sizeof(T)) && f.shape.n % VECTOR == 0) {
      float sums[COLUMNS] = {};
      walk<VALUES_IN_FLIGHT / COLUMNS, 1>(first_column, load_element<T>, load_vector, [&](uint32_t x, const Vector& w) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) sums[i] = fmaf(widen(x), element(w, i), sums[i]);
      });
#pragma unroll
      for (int i = 0; i < COLUMNS; i += 4) *slot(sharer, i / 4) = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
    } else {
#pragma unroll 1
      for (int i = 0; i < COLUMNS; i++) (&slot(sharer, i / 4)->x)[i % 4] = sum_by_elements(min(first_column + i, f.shape.n - 1));
    }
    __syncthreads();  // every part's sums have been written
#pragma unroll 1
    for (int index = sharer; index < QUADS; index += sharers) {
      const Quad quad(f.shape, item.output_batch, item.tile_m, first_column + 4 * index, writes);
      const float4 residual = load_residual(f.to, quad);
      float4 total = {};
#pragma unroll 8
      for (int part = 0; part < sharers; part++) total += *slot(part, index);
      write_quad(f.to, quad, total, residual);
    }
  }

  __device__ static void run(const Factors& f) {
    extern __shared__ float4 part_sums[];  // COLUMNS floats for each y and z
    // Threads past the end repeat the last item, and do not write it.
    const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y;
    const Item item(f.shape, f.order, min(index, f.shape.items - 1));
    const DotProduct product{f, item, int(blockDim.x * blockDim.z), int(threadIdx.z * blockDim.x + threadIdx.x)};
    if constexpr (COLUMNS == 1) product.take_output(&part_sums->x, index < f.shape.items);
    else product.take_outputs(part_sums, index < f.shape.items);
  }
};

#define DOT_PRODUCT(name, T, columns) \
  extern "C" __global__ void __launch_bounds__(1024, 1) name(const __grid_constant__ Factors f) { DotProduct<T, columns>::run(f); }

DOT_PRODUCT(dot_f32_1x1, float, 1)
DOT_PRODUCT(dot_f16_1x1, f16, 1)
DOT_PRODUCT(dot_bf16_1x1, bf16, 1)
DOT_PRODUCT(dot_f32_1x4, float, 4)
DOT_PRODUCT(dot_f16_1x8, f16, 8)
DOT_PRODUCT(dot_bf16_1x8, bf16, 8)
