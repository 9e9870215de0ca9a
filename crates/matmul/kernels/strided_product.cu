// The product on the tensor cores for operands as they are: any strides, and nothing split or copied beforehand.
//
// It suits products in which each value is used too few times to pay for such a pass. A block's four warps take 32x32
// outputs each. f32 is split into two tf32 parts in registers, and a block whose sums are not finite starts again with FMA.
#include "factors.cuh"
#include "split_tf32.cuh"
#include "strided_operand.cuh"
#include "warp_tile.cuh"

constexpr int STAGES = 3;  // `tilings.rs` has their size

// A warp's two slabs of 16 rows by 32 columns, in the layout of `mma.cuh`.
using Sums = float[2][16];

// A warp's rows of X and of W in one stage.
template <class T>
struct Stage {
  const Operand<T> &x, &w;
  const T *x_rows, *w_rows;

  __device__ void multiply(Sums& sums) const {
    Fragments x_steps[STEPS], w_steps[STEPS];
    x.load(x_steps, x_rows), w.load(w_steps, w_rows);
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      if constexpr (sizeof(T) == 2) {
        add_products(sums, x_steps[step], w_steps[step]);
      } else {
        Fragments x_high, x_low, w_high, w_low;
#pragma unroll
        for (int i = 0; i < 8; i++) {
          split_tf32(x_steps[step][i / 4][i % 4], x_high[i / 4][i % 4], x_low[i / 4][i % 4]);
          split_tf32(w_steps[step][i / 4][i % 4], w_high[i / 4][i % 4], w_low[i / 4][i % 4]);
        }
        add_products(sums, x_low, w_high), add_products(sums, x_high, w_low), add_products(sums, x_high, w_high);
      }
    }
  }

  __device__ void multiply_exactly(Sums& sums) const {
    const T *x_values = x_rows + lane_index() / 4 * x.row_pitch(), *w_values = w_rows + lane_index() % 4 * 2 * w.row_pitch();
#pragma unroll 2
    for (int k = 0; k < Operand<T>::DEPTH; k++, x_values += x.k_pitch(), w_values += w.k_pitch()) {
#pragma unroll
      for (int i = 0; i < 32; i++) {
        const int row = i / 16 * 16 + i / 2 % 2 * 8, column = i % 16 / 4 * 8 + i % 2;
        sums[i / 16][i % 16] = fmaf(x_values[row * x.row_pitch()], w_values[column * w.row_pitch()], sums[i / 16][i % 16]);
      }
    }
  }

 private:
  __device__ static void add_products(Sums& sums, const Fragments& x, const Fragments& w) {
#pragma unroll
    for (int i = 0; i < 8; i++) mma<T>(sums[i / 4] + i % 4 * 4, x[i / 4], w[i / 2 % 2][i % 2], w[i / 2 % 2][i % 2 + 2]);
  }
};

template <class T>
__device__ __forceinline__ void strided_product(const Factors& f) {
  constexpr int DEPTH = Operand<T>::DEPTH, AHEAD = (STAGES - 1) * DEPTH;
  constexpr bool SPLIT = sizeof(T) == 4;
  extern __shared__ __align__(128) char stages[];  // [STAGES][X, W][PANEL_BYTES]
  const auto panel = [&](int stage, int operand) { return reinterpret_cast<T*>(stages + (2 * stage + operand) * PANEL_BYTES); };
  const Item item(f.shape, f.order, blockIdx.x);
  const int first_row = item.tile_m * TILE, first_column = item.tile_n * TILE, length = item.k_end - item.k_begin;
  const Operand<T> x(f.x, item, first_row, f.shape.m), w(f.w, item, first_column, f.shape.n);
  const int warp = warp_index(), row = warp / 2 * 32, column = warp % 2 * 32;
  const bool has_outputs = row < x.rows && column < w.rows;
  wait_for_previous_kernel();

  Sums sums;
#pragma unroll 1
  for (bool is_exact = false;; is_exact = true) {
#pragma unroll
    for (int i = 0; i < 32; i++) sums[i / 16][i % 16] = 0.0f;
#pragma unroll 1
    for (int k = -AHEAD, filling = 0; k < length; k += DEPTH) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();  // the stage of this k is full, and all warps have left the one that is filled next
      if (k + AHEAD < length) x.copy(panel(filling, 0), k + AHEAD, length), w.copy(panel(filling, 1), k + AHEAD, length);
      commit_copies();
      filling = filling + 1 == STAGES ? 0 : filling + 1;
      if (k < 0 || !has_outputs) continue;
      const Stage<T> stage{x, w, panel(filling, 0) + row * x.row_pitch(), panel(filling, 1) + column * w.row_pitch()};
      if constexpr (SPLIT) {
        // The tensor cores truncate their own sums, so each stage's part joins the total in a rounded addition.
        Sums part = {};
        if (is_exact) stage.multiply_exactly(part);
        else stage.multiply(part);
#pragma unroll
        for (int i = 0; i < 32; i++) sums[i / 16][i % 16] += part[i / 16][i % 16];
      } else {
        stage.multiply(sums);
      }
    }
    float probe = 0.0f;
#pragma unroll
    for (int i = 0; i < 32 && SPLIT && !is_exact; i++) probe = fmaf(sums[i / 16][i % 16] *= 1.0f / (TF32_SCALE * TF32_SCALE), 0.0f, probe);
    if (!__syncthreads_or(isnan(probe)) || !SPLIT) break;  // the stages have been read, and become the staging panels
  }

  if (!has_outputs) return;
  // The rows of a slice's sums are padded to four columns, and whole groups of those are written faster.
  const int column_end = min(f.shape.slices > 1 ? (f.shape.n + 3) & ~3 : f.shape.n, first_column + column + 32);
#pragma unroll 1
  for (int slab = 0; slab < 2; slab++) {
    const WarpTile tile{item.output_batch, first_row + row + 16 * slab, first_column + column, f.shape.m, column_end};
    TileWriter<T>{f.to, tile, f.to.bias_at(item.output_batch, tile.first_column), stages + warp * STAGING_BYTES}.write(sums[0]);
#pragma unroll
    for (int i = 0; i < 16; i++) sums[0][i] = sums[1][i];
  }
}

#define STRIDED_PRODUCT(name, T, blocks) \
  extern "C" __global__ void __launch_bounds__(THREADS, blocks) name(const __grid_constant__ Factors f) { strided_product<T>(f); }

STRIDED_PRODUCT(strided_f32_64x64, float, 3)
STRIDED_PRODUCT(strided_f16_64x64, f16, 4)
STRIDED_PRODUCT(strided_bf16_64x64, bf16, 4)
