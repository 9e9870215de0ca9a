// The product on the tensor cores for operands as they are: any strides, and nothing split or copied beforehand.
//
// It suits products in which each value is used too few times to pay for such a pass. Each warp takes 32 rows, and one or
// two strips of columns. Unless tf32 is asked for, f32 is split into two tf32 parts in registers. Either can overflow, so
// sums that are not finite are redone with FMA.
#pragma once

#include "factors.cuh"
#include "split_tf32.cuh"
#include "strided_operand.cuh"
#include "warp_tile.cuh"

MIRRORED constexpr int STAGES = 3;  // a launch has no room for those that a short K never fills

MIRRORED struct StridedParams {
  Factors factors;
  Walk x, w;
};

template <class T, int ROWS, int COLUMNS, int WARPS>
struct StridedProduct {
  static constexpr bool SPLIT = std::is_same_v<T, float>;
  static constexpr int ACROSS = WARPS / (ROWS / 32), WARP_COLUMNS = COLUMNS / ACROSS, STRIPS = WARP_COLUMNS / STRIP_COLUMNS;
  static constexpr int SUMS = WARP_COLUMNS / 2, STEPS_AT_ONCE = STEPS / STRIPS;
  using X = Operand<T, ROWS, 32 * WARPS>;
  using W = Operand<T, COLUMNS, 32 * WARPS>;
  static constexpr int DEPTH = X::DEPTH, STAGE_BYTES = X::PANEL_BYTES + W::PANEL_BYTES;
  static_assert(WARPS * STAGING_BYTES <= STAGE_BYTES);

  // A warp's two slabs of 16 rows, in the layout of `mma.cuh`.
  using Sums = float[2][SUMS];

  template <class Visit>
  __device__ static void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * SUMS; i++) visit(i / SUMS, i % SUMS);
  }

  // A warp's rows of X and of W in one stage.
  struct Stage {
    const X& x;
    const W& w;
    const T *x_rows, *w_rows;

    __device__ void multiply(Sums& sums) const {
#pragma unroll
      for (int k = 0; k < DEPTH; k += STEPS_AT_ONCE * DEPTH / STEPS) {
        Fragments x_steps[STEPS_AT_ONCE], w_steps[STEPS_AT_ONCE];
        x.load(x_steps, x_rows + k * x.k_pitch());
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
          w.load(w_steps, w_rows + k * w.k_pitch() + strip * STRIP_COLUMNS * w.row_pitch());
#pragma unroll
          for (int step = 0; step < STEPS_AT_ONCE; step++) add_products(sums, strip, x_steps[step], w_steps[step]);
        }
      }
    }

    // The cross products of all steps come first: see `mma`. A strip's part then joins the total in a rounded addition.
    __device__ void multiply_split(Sums& sums) const {
      Fragments x_high[STEPS], x_low[STEPS];
      x.load(x_high, x_rows);
#pragma unroll
      for (int strip = 0; strip < STRIPS; strip++) {
        Fragments w_high[STEPS], w_low;
        Sums part = {};
        w.load(w_high, w_rows + strip * STRIP_COLUMNS * w.row_pitch());
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
          if (strip == 0) split(x_high[step], x_low[step]);
          split(w_high[step], w_low);
          add_products(part, strip, x_low[step], w_high[step]), add_products(part, strip, x_high[step], w_low);
        }
#pragma unroll
        for (int step = 0; step < STEPS; step++) add_products(part, strip, x_high[step], w_high[step]);
        for_each_sum([&](int slab, int i) { sums[slab][i] = i / 16 == strip ? sums[slab][i] + part[slab][i] : sums[slab][i]; });
      }
    }

    __device__ void multiply_exactly(Sums& sums) const {
      Sums part = {};
      const T *x_values = x_rows + lane_index() / 4 * x.row_pitch(), *w_values = w_rows + lane_index() % 4 * 2 * w.row_pitch();
#pragma unroll 2
      for (int k = 0; k < DEPTH; k++, x_values += x.k_pitch(), w_values += w.k_pitch())
        for_each_sum([&](int slab, int i) {
          const int row = 16 * slab + i / 2 % 2 * 8, column = i / 4 * 8 + i % 2;
          part[slab][i] = fmaf(x_values[row * x.row_pitch()], w_values[column * w.row_pitch()], part[slab][i]);
        });
      for_each_sum([&](int slab, int i) { sums[slab][i] += part[slab][i]; });
    }
  };

  __device__ static void add_products(Sums& sums, int strip, const Fragments& x, const Fragments& w) {
#pragma unroll
    for (int i = 0; i < 8; i++) mma<T>(sums[i / 4] + 16 * strip + i % 4 * 4, x[i / 4], w[i / 2 % 2][i % 2], w[i / 2 % 2][i % 2 + 2]);
  }

  // Leaves the high parts in `words`.
  __device__ static void split(Fragments& words, Fragments& lows) {
#pragma unroll
    for (int i = 0; i < 8; i++) split_tf32(words[i / 4][i % 4], words[i / 4][i % 4], lows[i / 4][i % 4]);
  }

  // The compiler cannot see that it is the same, and so keeps no registers for it through the main loop.
  __device__ static Item fresh_item(const Factors& f) {
    uint32_t index = blockIdx.x;
    asm volatile("" : "+r"(index));
    return {f.shape, f.order, index};
  }

  // For tf32, whose kernels have no registers to spare for a second pass through the stages.
  // The row and the column are those of the lane's first sum.
  __device__ static void redo_if_not_finite(Sums& sums, const Factors& f, int first_row, int first_column) {
    float probe = 0.0f;
    for_each_sum([&](int slab, int i) { probe = fmaf(sums[slab][i], 0.0f, probe); });
    if (!__any_sync(ALL_LANES, isnan(probe))) return;
    const Item item = fresh_item(f);
    // Each pass takes two rows by two columns.
#pragma unroll 1
    for (int pass = 0; pass < SUMS / 2; pass++) {
      const int row = first_row + pass % 2 * 16, column = first_column + pass / 2 * 8;
      const float *x[2], *w[2];
#pragma unroll
      for (int i = 0; i < 2; i++) {
        x[i] = f.x.at<float>(item.batch, min(row + 8 * i, f.shape.m - 1), item.k_begin);
        w[i] = f.w.at<float>(item.batch, min(column + i, f.shape.n - 1), item.k_begin);
      }
      float exact[4] = {};
#pragma unroll 1
      for (int k = item.k_begin; k < item.k_end; k++) {
#pragma unroll
        for (int i = 0; i < 4; i++) exact[i] = fmaf(*x[i / 2], *w[i % 2], exact[i]);
#pragma unroll
        for (int i = 0; i < 2; i++) x[i] += f.x.column_stride, w[i] += f.w.column_stride;
      }
      for_each_sum([&](int slab, int i) { sums[slab][i] = i / 4 * 2 + slab == pass ? exact[i % 4] : sums[slab][i]; });
    }
  }

  __device__ static void run(const StridedParams& p) {
    const Factors& f = p.factors;
    constexpr int AHEAD = (STAGES - 1) * DEPTH;
    extern __shared__ __align__(128) char stages[];  // each has a panel of X and one of W
    const auto x_panel = [&](int stage) { return reinterpret_cast<T*>(stages + stage * STAGE_BYTES); };
    const auto w_panel = [&](int stage) { return reinterpret_cast<T*>(stages + stage * STAGE_BYTES + X::PANEL_BYTES); };
    const Item item(f.shape, f.order, blockIdx.x);
    const int first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS, length = item.k_end - item.k_begin;
    const int warp = WARPS > 1 ? warp_index() : 0, row = warp / ACROSS * 32, column = warp % ACROSS * WARP_COLUMNS;
    const bool has_outputs = first_row + row < f.shape.m && first_column + column < f.shape.n;

    Sums sums;
#pragma unroll 1
    for (bool is_exact = false;; is_exact = true) {
      for_each_sum([&](int slab, int i) { sums[slab][i] = 0.0f; });
      X x(f.x, p.x, item, first_row, f.shape.m);
      W w(f.w, p.w, item, first_column, f.shape.n);
#pragma unroll 1
      for (int k = -AHEAD, filling = 0; k < length; k += DEPTH) {
        if (k == -AHEAD) wait_for_previous_kernel();  // ahead of the loop, it would be moved above the set-up
        wait_for_copies<STAGES - 2>();
        __syncthreads();  // the stage of this k is full, and all warps have left the one that is filled next
        if (k + AHEAD < length) x.copy_next(x_panel(filling)), w.copy_next(w_panel(filling));
        commit_copies();
        filling = filling + 1 == STAGES ? 0 : filling + 1;
        if (k < 0 || !has_outputs) continue;
        const Stage stage{x, w, x_panel(filling) + row * x.row_pitch(), w_panel(filling) + column * w.row_pitch()};
        if constexpr (!SPLIT) stage.multiply(sums);
        else if (is_exact) stage.multiply_exactly(sums);
        else stage.multiply_split(sums);
      }
      float probe = 0.0f;
      if (SPLIT && !is_exact) for_each_sum([&](int slab, int i) { probe = fmaf(sums[slab][i] *= 1.0f / (TF32_SCALE * TF32_SCALE), 0.0f, probe); });
      if (!__syncthreads_or(isnan(probe)) || !SPLIT) break;  // the stages have been read, and become the staging panels
    }

    if (!has_outputs) return;
    if constexpr (std::is_same_v<T, tf32>)
      redo_if_not_finite(sums, f, first_row + row + lane_index() / 4, first_column + column + lane_index() % 4 * 2);
    write(sums, f, row, column, stages + threadIdx.x / 32 * STAGING_BYTES);
  }

  // The row and the column are the warp's first, within the tile.
  __device__ static void write(Sums& sums, const Factors& f, int row, int column, char* staging) {
    const Item item = fresh_item(f);
    const int first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS;
    // The rows of a slice's sums are padded to four columns, and whole groups of those are written faster.
    const int column_end = min(f.shape.slices > 1 ? (f.shape.n + 3) & ~3 : f.shape.n, first_column + column + WARP_COLUMNS);
    WarpTile tile{item.output_batch, first_row + row, first_column + column, f.shape.m, column_end};
    const auto writer = [&] {
      const float* const bias = f.to.bias_at(tile.output_batch, tile.first_row, tile.first_column);
      return TileWriter<T>{f.to, tile, bias, staging};
    };
    if (writer().is_plain()) {
#pragma unroll
      for (int slab = 0; slab < 2; slab++, tile.first_row += 16) writer().store_as_they_are(sums[slab]);
      return;
    }
#pragma unroll 1
    for (int slab = 0; slab < 2; slab++, tile.first_row += 16) {
      writer().write(sums[0]);
#pragma unroll
      for (int i = 0; i < SUMS; i++) sums[0][i] = sums[1][i];
    }
  }
};

// `blocks` fit an SM's registers.
#define STRIDED_PRODUCT(name, T, rows, columns, warps, blocks)                                                     \
  extern "C" __global__ void __launch_bounds__(32 * warps, blocks) name(const __grid_constant__ StridedParams p) { \
    StridedProduct<T, rows, columns, warps>::run(p);                                                               \
  }
