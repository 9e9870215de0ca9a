// The product on the tensor cores of sm_80 and later, for f16, bf16, tf32 and split f32 (T = float).
//
// The rows of X and W are aligned to 16 bytes. A block of 8 warps takes one tile, and each warp SLABS slabs of 16 rows
// by all COLUMNS columns. Stages are laid out as on Hopper, and filled by cp.async. The tensor cores are the limit.
#pragma once

#include "factors.cuh"
#include "matmul/kernels/repair.cuh"
#include "matmul/kernels/split.cuh"

template <class T, int SLABS, int COLUMNS>
struct MmaProduct {
  static constexpr bool SPLIT = std::is_same_v<T, float>;
  static constexpr int WARPS = 8, ROWS = WARPS * 16 * SLABS, SUMS = COLUMNS / 2, PANELS = SPLIT ? 2 : 1;
  static constexpr int DEPTH = PANELS * PANEL_ROW_BYTES / sizeof(T);
  static constexpr int X_PANEL_BYTES = ROWS * PANEL_ROW_BYTES, W_PANEL_BYTES = COLUMNS * PANEL_ROW_BYTES;
  static constexpr int STAGE_BYTES = PANELS * (X_PANEL_BYTES + W_PANEL_BYTES);
  static_assert(WARPS * STAGING_BYTES <= STAGE_BYTES);

  // Copies the panels of one block of K. Rows past the end repeat the last, and K past the end is zero.
  template <int PANEL_ROWS>
  __device__ static void copy_panels(uint32_t target, const Matrix& matrix, int batch, int first_row, int row_count, int k, int k_end) {
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int pass = 0; pass < PANEL_ROWS / 32; pass++) {
      const int row = 32 * pass + threadIdx.x / 8;
      const T* const source = matrix.at<T>(batch, min(first_row + row, row_count - 1), 0);
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++) {
        const int at = k + (8 * panel + chunk) * int(16 / sizeof(T)), count = max(0, min(int(16 / sizeof(T)), k_end - at));
        copy_async(target + panel_offset(panel * PANEL_ROWS + row, chunk), source + (count > 0 ? at : 0), count * sizeof(T));
      }
    }
  }

  // The B operands of two neighbouring blocks of columns.
  __device__ static void load_b(uint32_t (&b)[4], uint32_t panel, int first_column, int step) {
    load_matrices(b, panel + panel_offset(first_column + lane_index() / 16 * 8 + lane_index() % 8, 2 * step + lane_index() / 8 % 2));
  }

  // The tensor cores would truncate f32 to tf32, with twice the error of rounding and a bias.
  __device__ static void round_if_tf32(uint32_t (&words)[4]) {
#pragma unroll
    for (int i = 0; i < 4 && std::is_same_v<T, tf32>; i++) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
  }

  __device__ static void multiply(float (&sums)[SLABS][SUMS], uint32_t stage, int first_row) {
#pragma unroll
    for (int step = 0; step < 4; step++) {
      uint32_t a[SLABS][4], b[4];
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) load_a(a[slab], stage, first_row + 16 * slab, step), round_if_tf32(a[slab]);
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        load_b(b, stage + X_PANEL_BYTES, column, step), round_if_tf32(b);
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
          mma<T>(sums[slab] + column / 2, a[slab], b[0], b[1]);
          mma<T>(sums[slab] + column / 2 + 4, a[slab], b[2], b[3]);
        }
      }
    }
  }

  __device__ static void multiply_split(float (&sums)[SUMS], Splitter& splitter, uint32_t stage, int first_row) {
    RawBlock raw;
#pragma unroll
    for (int step = 0; step < 8; step++) load_a(raw.words[step], stage + step / 4 * X_PANEL_BYTES, first_row, step % 4);
    const SplitBlock x = splitter.split(raw);
    float part[SUMS] = {};
    const uint32_t w_high = stage + 2 * X_PANEL_BYTES, w_low = w_high + W_PANEL_BYTES;
#pragma unroll
    for (int step = 0; step < 4; step++) {
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        uint32_t high[4], low[4];
        load_b(high, w_high, column, step), load_b(low, w_low, column, step);
#pragma unroll
        for (int block = 0; block < 2; block++) {
          float* const block_part = part + column / 2 + 4 * block;
          mma<f16>(block_part, x.low[step], high[2 * block], high[2 * block + 1]);
          mma<f16>(block_part, x.high[step], low[2 * block], low[2 * block + 1]);
          mma<f16>(block_part, x.high[step], high[2 * block], high[2 * block + 1]);
        }
      }
    }
    splitter.add_part(sums, part);
  }

  __device__ static void run(const Factors& f) {
    extern __shared__ __align__(128) char stages[];
    uint32_t shared_bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    const int stage_count = shared_bytes / STAGE_BYTES;  // 2 or 3
    const Item item(f.shape, blockIdx.x, 8);
    const int warp = warp_index(), first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS;
    const int blocks = div_ceil(item.k_end - item.k_begin, DEPTH);
    const auto stage_at = [&](int index) { return shared_address(stages) + index * STAGE_BYTES; };
    wait_for_previous_kernel();

    float sums[SLABS][SUMS] = {};
    Splitter splitter;
    for (int block = 1 - stage_count, filling = 0; block < blocks; block++) {
      if (stage_count == 2) wait_for_copies<0>();
      else wait_for_copies<1>();
      __syncthreads();  // this block's stage is full, and all warps have left the one that is filled next
      if (const int ahead = block + stage_count - 1; ahead < blocks) {
        const int k = item.k_begin + ahead * DEPTH;
        copy_panels<ROWS>(stage_at(filling), f.x, item.batch, first_row, f.shape.m, k, item.k_end);
        // Split weights take as many bytes as f32, and are padded to whole blocks.
        copy_panels<COLUMNS>(stage_at(filling) + PANELS * X_PANEL_BYTES, SPLIT ? f.w_split : f.w, item.batch, first_column,
                             f.shape.n, k, SPLIT ? k + DEPTH : item.k_end);
      }
      commit_copies();
      filling = filling + 1 == stage_count ? 0 : filling + 1;
      if (block < 0 || first_row + warp * 16 * SLABS >= f.shape.m) continue;
      if constexpr (SPLIT) multiply_split(sums[0], splitter, stage_at(filling), warp * 16);
      else multiply(sums, stage_at(filling), warp * 16 * SLABS);
    }
    __syncthreads();  // the stages have been read, and become the staging panels

    char* const staging = stages + warp * STAGING_BYTES;
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) {
      const WarpTile tile{item.output_batch, first_row + (warp * SLABS + slab) * 16, first_column, f.shape.m};
      if (tile.first_row >= tile.row_end) return;
      if constexpr (SPLIT) splitter.unscale(sums[slab], f.scales + item.batch * f.scales_batch_stride + first_column, f.shape.k);
      if constexpr (sizeof(T) == 4) Repair{f.x, f.w, f.shape, tile, item.batch, item.k_begin, item.k_end}.apply(sums[slab], staging);
      write_warp_tile(f.to, f.shape, tile, sums[slab], staging);
    }
  }
};
