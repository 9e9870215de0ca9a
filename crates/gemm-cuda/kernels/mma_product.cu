// The product on the tensor cores of sm_80 and later, for f16, bf16, tf32 and split f32 (T = float).
//
// The rows of W, and the rows or pixels of X, are aligned to 16 bytes. A block of 8 warps takes one tile, and each warp SLABS slabs of 16 rows
// by all COLUMNS columns. The tensor cores are the limit.
#include "factors.cuh"
#include "mma_stage.cuh"
#include "repair.cuh"

MIRRORED constexpr int CORNER_BYTES = 16;
static_assert(CORNER_BYTES == sizeof(Corner));

template <class T, int SLABS, int COLUMNS>
struct MmaProduct {
  static constexpr bool SPLIT = std::is_same_v<T, float>;
  static constexpr int WARPS = 8, ROWS = WARPS * 16 * SLABS, SUMS = COLUMNS / 2, PANELS = SPLIT ? 2 : 1;
  static constexpr int BOX_ROWS = PANEL_ROW_BYTES / sizeof(T), DEPTH = PANELS * BOX_ROWS;
  static constexpr int X_PANEL_BYTES = ROWS * PANEL_ROW_BYTES, W_PANEL_BYTES = COLUMNS * PANEL_ROW_BYTES;
  static constexpr int STAGE_BYTES = PANELS * (X_PANEL_BYTES + W_PANEL_BYTES);
  static_assert(WARPS * STAGING_BYTES <= STAGE_BYTES);

  // Copies 16 bytes, with zeros for what does not exist.
  __device__ static void copy_channels(uint32_t target, const Factors& f, int group, Corner corner, const Tap& tap, bool exists) {
    const int count = exists ? max(0, min(int(16 / sizeof(T)), f.window.channels_left(corner, tap))) : 0;
    copy_async(target, reinterpret_cast<const T*>(f.x.base) + (count > 0 ? f.window.offset(f.x, group, corner, tap) : 0), count * sizeof(T));
  }

  // Copies one block of K of the windows of a convolution, whose corners are in shared memory. A panel lies within one tap.
  __device__ static void copy_windows(uint32_t target, const Factors& f, int group, const Corner* corners, int k) {
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) {
      const int at = k + (8 * panel + chunk) * int(16 / sizeof(T));
      const Tap tap = f.window.tap(at);
#pragma unroll 2
      for (int row = threadIdx.x / 8; row < ROWS; row += 32)
        copy_channels(target + panel_offset(panel * ROWS + row, chunk), f, group, corners[row], tap, at < f.shape.k);
    }
  }

  // The same where K is the pixels. Each 128 bytes of rows are then a box, with K outermost.
  __device__ static void copy_pixels(uint32_t target, const Factors& f, const Item& item, int k) {
#pragma unroll 1
    for (int pixel = threadIdx.x / 8; pixel < DEPTH; pixel += 32) {
      const Corner corner = f.window.corner(k + pixel);
      Tap first = f.window.tap(item.tile_m * ROWS);
#pragma unroll 2
      for (int box = 0; box < ROWS / BOX_ROWS; box++, f.window.step(first, BOX_ROWS)) {
        const Tap tap{first.channel + int(threadIdx.x % 8 * 16 / sizeof(T)), first.x, first.y, first.z};
        const bool exists = k + pixel < item.k_end && item.tile_m * ROWS + box * BOX_ROWS < f.shape.m;
        copy_channels(target + panel_offset(box * DEPTH + pixel, threadIdx.x % 8), f, item.batch, corner, tap, exists);
      }
    }
  }

  // The A operand for 16 rows from `first_row`, and 32 bytes of K.
  template <bool BOXES>
  __device__ static void load_x(uint32_t (&a)[4], uint32_t stage, int first_row, int step) {
    const int lane = lane_index(), first = first_row / BOX_ROWS * DEPTH, row = first_row % BOX_ROWS;
    if constexpr (!BOXES) {
      load_a(a, stage + step / 4 * X_PANEL_BYTES, first_row, step % 4);
    } else if constexpr (sizeof(T) == 2) {
      load_transposed(a, stage + panel_offset(first + lane / 16 * 8 + lane % 8, row / 8 + lane / 8 % 2) + 16 * step * PANEL_ROW_BYTES);
    } else {
#pragma unroll
      for (int i = 0; i < 4; i++)
        a[i] = load_word(stage + panel_offset(first + i / 2 * 4 + lane % 4, row / 4 + i % 2 * 2 + lane / 16) + lane / 4 % 4 * 4 + 8 * step * PANEL_ROW_BYTES);
    }
  }

  template <bool BOXES>
  __device__ static void multiply(float (&sums)[SLABS][SUMS], uint32_t stage, int first_row) {
#pragma unroll
    for (int step = 0; step < 4; step++) {
      uint32_t a[SLABS][4], b[4];
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) load_x<BOXES>(a[slab], stage, first_row + 16 * slab, step), round_if_tf32<T>(a[slab]);
#pragma unroll
      for (int column = 0; column < COLUMNS; column += 16) {
        load_b(b, stage + X_PANEL_BYTES, column, step), round_if_tf32<T>(b);
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
          mma<T>(sums[slab] + column / 2, a[slab], b[0], b[1]);
          mma<T>(sums[slab] + column / 2 + 4, a[slab], b[2], b[3]);
        }
      }
    }
  }

  __device__ static void run(const Factors& f) {
    extern __shared__ __align__(128) char stages[];
    const int stage_count = dynamic_shared_bytes() / STAGE_BYTES;  // 2 or 3
    const Item item(f.shape, f.order, blockIdx.x);
    const int warp = warp_index(), first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS;
    const int blocks = div_ceil(item.k_end - item.k_begin, DEPTH);
    const auto stage_at = [&](int index) { return shared_address(stages) + index * STAGE_BYTES; };
    Corner* const corners = reinterpret_cast<Corner*>(stages + stage_count * STAGE_BYTES);
    if (f.window.exists() && threadIdx.x < ROWS) corners[threadIdx.x] = f.window.corner(min(first_row + int(threadIdx.x), f.shape.m - 1));
    wait_for_previous_kernel();

    float sums[SLABS][SUMS] = {}, part[SUMS] = {};
    Splitter splitter;
    for (int block = 1 - stage_count, filling = 0; block < blocks; block++) {
      if (stage_count == 2) wait_for_copies<0>();
      else wait_for_copies<1>();
      __syncthreads();  // this block's stage is full, and all warps have left the one that is filled next
      if (const int ahead = block + stage_count - 1; ahead < blocks) {
        const int k = item.k_begin + ahead * DEPTH;
        if (f.window.sums_pixels) copy_pixels(stage_at(filling), f, item, k);
        else if (f.window.exists()) copy_windows(stage_at(filling), f, item.batch, corners, k);
        else copy_panels<T, PANELS, ROWS, 256>(stage_at(filling), f.x, item.batch, first_row, f.shape.m, k, item.k_end);
        // Split weights take as many bytes as f32, and are padded to whole blocks.
        copy_panels<T, PANELS, COLUMNS, 256>(stage_at(filling) + PANELS * X_PANEL_BYTES, SPLIT ? f.split.parts : f.w, item.batch, first_column,
                             f.shape.n, k, SPLIT ? k + DEPTH : item.k_end);
      }
      commit_copies();
      filling = filling + 1 == stage_count ? 0 : filling + 1;
      if (block < 0 || first_row + warp * 16 * SLABS >= f.shape.m) continue;
      if constexpr (SPLIT) {
        const SplitBlock x = split_rows(splitter, sums[0], block == 0, [&](uint32_t (&a)[4], int step) {
          if (f.window.sums_pixels) load_x<true>(a, stage_at(filling), warp * 16, step);
          else load_x<false>(a, stage_at(filling), warp * 16, step);
        });
        multiply_split<COLUMNS>(part, x, stage_at(filling) + 2 * X_PANEL_BYTES);
        add_part(sums[0], part);
      } else if (f.window.sums_pixels) {
        multiply<true>(sums, stage_at(filling), warp * 16 * SLABS);
      } else {
        multiply<false>(sums, stage_at(filling), warp * 16 * SLABS);
      }
    }
    __syncthreads();  // the stages have been read, and become the staging panels

    char* const staging = stages + warp * STAGING_BYTES;
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) {
      const WarpTile tile{item.output_batch, first_row + (warp * SLABS + slab) * 16, first_column, f.shape.m, min(f.shape.n, first_column + COLUMNS)};
      if (tile.first_row >= tile.row_end) return;
      if constexpr (sizeof(T) == 4) {
        const Repair<4, 1, true> repair{{f, tile, item.batch, item.k_begin, item.k_end}};
        const ColumnScale* const scales = f.scales_of(item) + first_column;
        if (SPLIT ? splitter.unscale(sums[slab], part, scales, {tile.has_row(0), tile.has_row(1)}) : needs_repair(sums[slab], tile))
          repair.apply(sums[slab], staging);
      }
      TileWriter<T, Curves::ByFours, true>{f.to, tile, f.to.bias_at(item.output_batch, tile.first_row, first_column), staging}.write(sums[slab]);
    }
  }
};

#define MMA_PRODUCT(name, T, slabs, columns)                                                      \
  extern "C" __global__ void __launch_bounds__(256, 1) name(const __grid_constant__ Factors f) { \
    MmaProduct<T, slabs, columns>::run(f);                                                        \
  }

MMA_PRODUCT(mma_f32_128x64, float, 1, 64)
MMA_PRODUCT(mma_tf32_128x128, tf32, 1, 128)
MMA_PRODUCT(mma_f16_128x64, f16, 1, 64)
MMA_PRODUCT(mma_f16_256x128, f16, 2, 128)
MMA_PRODUCT(mma_bf16_128x64, bf16, 1, 64)
MMA_PRODUCT(mma_bf16_256x128, bf16, 2, 128)
