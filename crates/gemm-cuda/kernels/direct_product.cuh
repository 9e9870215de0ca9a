// The product for few rows of X, where it is a stream over W, and for small problems, where latency is all.
//
// Any strides work; aligned rows are faster. A block takes 16 W_BLOCKS rows of W by 8 X_BLOCKS rows of X, and its warps
// take turns at chunks of 128 bytes of K. Fragments go from global memory straight into registers, since the order of
// K does not matter as long as X and W agree on it. The warps' sums are added in a fixed order.
//
// f32 is split into two tf32 parts for three products. A warp whose sums are not finite starts again with FMA.
#pragma once

#include "factors.cuh"
#include "mma.cuh"
#include "scattered.cuh"
#include "split_tf32.cuh"
#include "vector.cuh"

// The 32 bytes that a lane holds of one row of a chunk: 16 from each half.
struct Fragment {
  uint32_t words[8];
};

// ROWS rows that are 8 apart, as one lane reads them.
template <class T, int ROWS, bool STREAMED>
struct FragmentReader {
  static constexpr int CHUNK = 128 / sizeof(T), VECTOR = 16 / sizeof(T);
  const char* rows[ROWS];
  const int64_t k_stride;
  const bool has_vectors;

  __device__ FragmentReader(const Matrix& matrix, int batch, int first_row, int row_count)
      : k_stride(matrix.column_stride), has_vectors(matrix.has_vectors(VECTOR, sizeof(T))) {
#pragma unroll
    for (int i = 0; i < ROWS; i++)  // rows past the end repeat the last, and are not written
      rows[i] = reinterpret_cast<const char*>(matrix.at<T>(batch, min(first_row + 8 * i + lane_index() / 4, row_count - 1), 0));
  }

  __device__ static void load_whole(uint32_t* words, const char* address) {
    if constexpr (STREAMED)
      asm volatile("ld.global.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(address));
    else
      asm volatile("ld.global.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(address));
  }

  __device__ void read(Fragment (&fragments)[ROWS], int chunk_k, int k_end) const {
    const int k = chunk_k + lane_index() % 4 * VECTOR;
    if (has_vectors && chunk_k + CHUNK <= k_end) {
#pragma unroll
      for (int i = 0; i < ROWS; i++) {
        load_whole(fragments[i].words, rows[i] + size_t(k) * sizeof(T));
        load_whole(fragments[i].words + 4, rows[i] + size_t(k) * sizeof(T) + 64);
      }
      return;
    }
    if (has_vectors && k_end % VECTOR == 0) read_vectors(fragments, k, k_end - k);
    else if (k_stride == 1) read_elements(fragments, k, k_end - k, sizeof(T));
    else read_elements(fragments, k, k_end - k, k_stride * sizeof(T));
  }

 private:
  // Elements from `count` on are zeros.
  __device__ void read_vectors(Fragment (&fragments)[ROWS], int k, int count) const {
#pragma unroll
    for (int i = 0; i < 2 * ROWS; i++) {
      const Vector vector = load_vector(rows[i / 2] + size_t(k) * sizeof(T) + i % 2 * 64, i % 2 * CHUNK / 2, count);
#pragma unroll
      for (int word = 0; word < 4; word++) fragments[i / 2].words[i % 2 * 4 + word] = vector.words[word];
    }
  }

  // The same for elements that are `step` bytes apart.
  __device__ void read_elements(Fragment (&fragments)[ROWS], int k, int count, int64_t step) const {
    constexpr int PER_WORD = 4 / sizeof(T);
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
      const char* address = rows[i] + k * step;
#pragma unroll
      for (int element = 0; element < 2 * VECTOR; element++, address += element == VECTOR ? (CHUNK / 2 - VECTOR + 1) * step : step) {
        const uint32_t bits = load_element<T>(address, element / VECTOR * (CHUNK / 2) + element % VECTOR, count);
        uint32_t& word = fragments[i].words[element / PER_WORD];
        word = element % PER_WORD == 0 ? bits : word | bits << 16;
      }
    }
  }
};

template <class T, int W_BLOCKS, int X_BLOCKS>
struct DirectProduct {
  static constexpr bool SPLIT = std::is_same_v<T, float>;
  static constexpr int CHUNK = 128 / sizeof(T), COLUMNS = 16 * W_BLOCKS, ROWS = 8 * X_BLOCKS;
  static constexpr int PITCH = COLUMNS + 4;  // the four lanes of a quad then write to different banks

  // W takes the tensor cores' 16-row side, so the blocks are transposed: their rows are columns of Y.
  using Sums = float[W_BLOCKS][X_BLOCKS][4];
  struct Chunk {
    Fragment w[2 * W_BLOCKS], x[X_BLOCKS];
  };

  __device__ static void multiply(Sums& sums, const Chunk& chunk) {
    Sums parts = {}, crosses = {};  // apart: see `mma`
#pragma unroll
    for (int step = 0; step < 4; step++) {
      uint32_t x_high[X_BLOCKS][2], x_low[X_BLOCKS][2];
#pragma unroll
      for (int i = 0; i < 2 * X_BLOCKS && SPLIT; i++)
        split_tf32(chunk.x[i / 2].words[2 * step + i % 2], x_high[i / 2][i % 2], x_low[i / 2][i % 2]);
#pragma unroll
      for (int w = 0; w < W_BLOCKS; w++) {
        uint32_t a[4], a_high[4], a_low[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          a[i] = chunk.w[2 * w + i % 2].words[2 * step + i / 2];
          if (SPLIT) split_tf32(a[i], a_high[i], a_low[i]);
        }
#pragma unroll
        for (int x = 0; x < X_BLOCKS; x++) {
          if constexpr (SPLIT) {
            mma<tf32>(crosses[w][x], a_low, x_high[x][0], x_high[x][1]);
            mma<tf32>(crosses[w][x], a_high, x_low[x][0], x_low[x][1]);
            mma<tf32>(parts[w][x], a_high, x_high[x][0], x_high[x][1]);
          } else {
            mma<T>(sums[w][x], a, chunk.x[x].words[2 * step], chunk.x[x].words[2 * step + 1]);
          }
        }
      }
    }
    // The tensor cores truncate their own sums, so each chunk's part joins the total in a rounded addition.
    if constexpr (SPLIT) for_each_sum([&](int w, int x, int i) { sums[w][x][i] += parts[w][x][i] + crosses[w][x][i]; });
  }

  // The same with FMA: each row of X is passed around the warp, and the quads add up their lanes' products.
  __device__ static void multiply_exactly(Sums& sums, const Chunk& chunk, int rows) {
    const int quad_lane = lane_index() % 4;
#pragma unroll
    for (int x = 0; x < X_BLOCKS; x++) {
#pragma unroll 1
      for (int row = 0; row < min(8, rows - 8 * x); row++) {
        float dots[2 * W_BLOCKS] = {};
#pragma unroll
        for (int word = 0; word < 8; word++) {
          const float value = __uint_as_float(__shfl_sync(ALL_LANES, chunk.x[x].words[word], 4 * row + quad_lane));
#pragma unroll
          for (int i = 0; i < 2 * W_BLOCKS; i++) dots[i] = fmaf(__uint_as_float(chunk.w[i].words[word]), value, dots[i]);
        }
#pragma unroll
        for (int i = 0; i < 2 * W_BLOCKS; i++) {
          dots[i] += __shfl_xor_sync(ALL_LANES, dots[i], 1);
          dots[i] += __shfl_xor_sync(ALL_LANES, dots[i], 2);
          sums[i / 2][x][i % 2 * 2] += row == 2 * quad_lane ? dots[i] : 0.0f;
          sums[i / 2][x][i % 2 * 2 + 1] += row == 2 * quad_lane + 1 ? dots[i] : 0.0f;
        }
      }
    }
  }

  template <class Visit>
  __device__ static void for_each_sum(Visit visit) {
#pragma unroll
    for (int index = 0; index < W_BLOCKS * X_BLOCKS * 4; index++) visit(index / 4 / X_BLOCKS, index / 4 % X_BLOCKS, index % 4);
  }

  __device__ static void prefetch_w(const Factors& f, const Item& item) {
    const int bytes = min(f.prefetch_bytes, uint32_t((item.k_end - item.k_begin) * sizeof(T)));
    for (int row = item.tile_n * COLUMNS + warp_index(); row < min(f.shape.n, (item.tile_n + 1) * COLUMNS); row += blockDim.x / 32)
      for (int offset = 128 * lane_index(); offset < bytes; offset += 128 * 32)
        prefetch_to_l2(reinterpret_cast<const char*>(f.w.at<T>(item.batch, row, item.k_begin)) + offset);
  }

  __device__ static void run(const Factors& f) {
    extern __shared__ __align__(16) float warp_sums[];  // [warps][ROWS][PITCH]
    const Item item(f.shape, f.order, blockIdx.x);
    const int warp = warp_index(), warps = blockDim.x / 32, lane = lane_index();
    const int first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS;
    const int first_k = item.k_begin + warp * CHUNK, k_step = warps * CHUNK, k_end = item.k_end;
    const FragmentReader<T, 2 * W_BLOCKS, true> w(f.w, item.batch, first_column, f.shape.n);
    const FragmentReader<T, X_BLOCKS, false> x(f.x, item.batch, first_row, f.shape.m);

    Chunk chunks[2];
    if (!f.w_is_settled) wait_for_previous_kernel();
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (first_k + i * k_step < k_end) w.read(chunks[i].w, first_k + i * k_step, k_end);
    if (f.prefetch_bytes > 0 && item.tile_m == 0) prefetch_w(f, item);
    wait_for_previous_kernel();
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (first_k + i * k_step < k_end) x.read(chunks[i].x, first_k + i * k_step, k_end);
    if (f.to.epilogue.bias && 8 * threadIdx.x < COLUMNS) prefetch_to_l1(f.to.bias_at(item.batch, 0, first_column + 8 * threadIdx.x));

    Sums sums = {};
    for (int k = first_k; k < k_end && !f.fma_only; k += 2 * k_step) {
#pragma unroll
      for (int i = 0; i < 2; i++) {
        if (k + i * k_step < k_end) multiply(sums, chunks[i]);
        const int next_k = k + (i + 2) * k_step;
        if (next_k < k_end) w.read(chunks[i].w, next_k, k_end), x.read(chunks[i].x, next_k, k_end);
      }
    }
    if constexpr (SPLIT) {
      float probe = 0.0f;
      for_each_sum([&](int w, int x, int i) { probe = fmaf(sums[w][x][i] *= 1.0f / (TF32_SCALE * TF32_SCALE), 0.0f, probe); });
      if (__any_sync(ALL_LANES, isnan(probe)) || f.fma_only) {
        for_each_sum([&](int w, int x, int i) { sums[w][x][i] = 0.0f; });
#pragma unroll 1
        for (int k = first_k - k_step; k < k_end; k += k_step) {
          chunks[0] = chunks[1];
          if (k + k_step < k_end) w.read(chunks[1].w, k + k_step, k_end), x.read(chunks[1].x, k + k_step, k_end);
          if (k >= first_k) multiply_exactly(sums, chunks[0], f.shape.m - first_row);
        }
      }
    }

    for_each_sum([&](int w, int x, int i) {
      warp_sums[(warp * ROWS + 8 * x + lane % 4 * 2 + i % 2) * PITCH + 16 * w + lane / 4 + i / 2 * 8] = sums[w][x][i];
    });
    add_warp_sums<ROWS, COLUMNS, PITCH>(f, item, warp_sums, ROWS * PITCH);
  }
};

// `threads` is the most that a block may have; it sets the registers a thread.
#define DIRECT_PRODUCT(name, T, w_blocks, x_blocks, threads, blocks)                                       \
  extern "C" __global__ void __launch_bounds__(threads, blocks) name(const __grid_constant__ Factors f) { \
    DirectProduct<T, w_blocks, x_blocks>::run(f);                                                          \
  }
