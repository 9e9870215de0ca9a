// The product of split f32 for small problems, where latency is all.
//
// A block takes 16 rows by COLUMNS columns, and its warps share out the blocks of 64 values of K, each with a stage of
// its own. Up to 11 blocks of K are therefore loaded and multiplied all at once. The rows of X are aligned to 16 bytes.
// L2 bandwidth is the limit, since each 16 rows read all of W.
#include "factors.cuh"
#include "mma_stage.cuh"
#include "repair.cuh"

constexpr int ROWS = 16, MAX_WARPS = 11;

// One warp copies a block of COUNT rows. Split weights take as many bytes as f32, and are padded to whole blocks.
template <int COUNT, bool ONCE>
__device__ __forceinline__ void copy_split_rows(uint32_t target, const Factors& f, int batch, int first_row, int k) {
  int lane = lane_index();
  asm volatile("" : "+r"(first_row), "+r"(lane));  // addresses are cheaper to compute again than to keep
  const float* const first = f.split.parts.at<float>(batch, 0, 0) + k + 4 * (lane % 8);
#pragma unroll
  for (int row = 0; row < COUNT; row += 4) {
    const float* const source = first + uint64_t(uint32_t(min(first_row + row + lane / 8, f.shape.n - 1))) * uint32_t(f.split.parts.row_stride);
#pragma unroll
    for (int panel = 0; panel < 2; panel++) {
      const uint32_t place = target + panel_offset(panel * COUNT + row + lane / 8, lane % 8);
      if (!ONCE) copy_async(place, source + 32 * panel, 16);
      else asm volatile("{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
                        " cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, policy;}" ::"r"(place), "l"(source + 32 * panel) : "memory");
    }
  }
}

// Weights that only this block reads, over several turns, are a stream that L2 should drop first.
template <int COUNT>
__device__ __forceinline__ bool is_stream(const Factors& f) {
  return COUNT == 16 && f.shape.tiles_m == 1 && f.shape.k > MAX_WARPS * SPLIT_DEPTH;
}

template <int COUNT>
__device__ __forceinline__ void copy_split_weights(uint32_t target, const Factors& f, int batch, int first_row, int k) {
  if (is_stream<COUNT>(f)) copy_split_rows<COUNT, true>(target, f, batch, first_row, k);
  else copy_split_rows<COUNT, false>(target, f, batch, first_row, k);
}

// Asks for a block of a stream, which keeps DRAM busy while the previous kernel ends.
template <int COUNT>
__device__ __forceinline__ void prefetch_stream(const Factors& f, int batch, int first_row, int k) {
  const int lane = lane_index();
  if (is_stream<COUNT>(f)) prefetch_to_l2(f.split.parts.at<float>(batch, min(first_row + lane / 2, f.shape.n - 1), k + lane % 2 * 32));
}

template <int COLUMNS>
__device__ __forceinline__ void small_product(const Factors& f) {
  constexpr int SUMS = COLUMNS / 2, X_BYTES = 2 * ROWS * PANEL_ROW_BYTES, STAGE_BYTES = X_BYTES + 2 * COLUMNS * PANEL_ROW_BYTES;
  constexpr int PITCH = COLUMNS + 8;  // the pairs that half a warp writes then fall into different banks
  extern __shared__ __align__(128) char stages[];
  const Item item(f.shape, f.order, blockIdx.x);
  const int warp = warp_index(), lane = lane_index(), first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS;
  const WarpTile tile{item.output_batch, first_row, first_column, f.shape.m, min(f.shape.n, first_column + COLUMNS)};
  const ColumnScale* const scales = f.scales_of(item) + first_column;
  char* const stage = stages + warp * STAGE_BYTES;

  // Each warp has a run of whole blocks, so that a repair can redo just its share.
  const int share = div_ceil<uint32_t>(div_ceil<uint32_t>(item.k_end - item.k_begin, SPLIT_DEPTH), blockDim.x / 32) * SPLIT_DEPTH;
  const int k_begin = min(item.k_begin + warp * share, item.k_end), k_end = min(k_begin + share, item.k_end);
  if (!f.w_is_settled || k_begin == k_end) wait_for_previous_kernel();
  if (warp == 0 && 4 * lane < COLUMNS) prefetch_to_l1(scales + 4 * lane);
  if (warp == 0 && f.to.epilogue.bias && 8 * lane < COLUMNS) prefetch_to_l1(f.to.bias_at(item.output_batch, 0, first_column + 8 * lane));
  float sums[SUMS] = {}, part[SUMS] = {};
  Splitter splitter;
  // W comes in two halves with X between them. Each is multiplied while the other arrives, and then replaced.
  const auto half_at = [&](int half) { return shared_address(stage) + X_BYTES + half * COLUMNS * PANEL_ROW_BYTES; };
#pragma unroll 1
  for (int k = k_begin; k < k_end + SPLIT_DEPTH && k_begin < k_end; k += SPLIT_DEPTH) {
    const bool is_first = k == k_begin;
    SplitBlock x;
    if (!is_first) {
      wait_for_copies<1>();
      __syncwarp();  // X and the first half have arrived
      x = split_rows(splitter, sums, k == k_begin + SPLIT_DEPTH, [&](uint32_t (&a)[4], int step) {
        load_a(a, shared_address(stage) + step / 4 * ROWS * PANEL_ROW_BYTES, 0, step % 4);
      });
      multiply_split<COLUMNS / 2>(part, x, half_at(0));
      __syncwarp();  // and been read
    }
    if (k < k_end) {
      copy_split_weights<COLUMNS / 2>(half_at(0), f, item.batch, first_column, k);
      if (is_first) prefetch_stream<COLUMNS / 2>(f, item.batch, first_column + COLUMNS / 2, k), wait_for_previous_kernel();
      copy_panels<float, 2, ROWS, 32>(shared_address(stage), f.x, item.batch, first_row, f.shape.m, k, k_end);
    }
    commit_copies();
    if (!is_first) {
      wait_for_copies<1>();
      __syncwarp();  // the second half has arrived
      multiply_split<COLUMNS / 2>(part + SUMS / 2, x, half_at(1));
      add_part(sums, part);
      __syncwarp();  // and been read
    }
    if (k < k_end) copy_split_weights<COLUMNS / 2>(half_at(1), f, item.batch, first_column + COLUMNS / 2, k);
    commit_copies();
  }
  if (__builtin_expect(splitter.unscale(sums, part, scales, {tile.has_row(0), tile.has_row(1)}), false))
    Repair<COLUMNS == 32 ? 4 : 2, COLUMNS == 32 ? 1 : 0>{{f, tile, item.batch, k_begin, k_end}}.apply(sums, stage);

#pragma unroll
  for (int i = 0; i < SUMS; i += 2)
    reinterpret_cast<float2*>(stage)[((lane / 4 + i % 4 * 4) * PITCH + 2 * (i & ~3)) / 2 + lane % 4] = {sums[i], sums[i + 1]};
  uint32_t block = blockIdx.x;
  asm volatile("" : "+r"(block));  // working the item out again is cheaper than keeping it in registers
  add_warp_sums<ROWS, COLUMNS, PITCH>(f, Item(f.shape, f.order, block), reinterpret_cast<float*>(stages), STAGE_BYTES / sizeof(float));
}

#define SMALL_PRODUCT(columns)                                                                                                     \
  extern "C" __global__ void __launch_bounds__(32 * MAX_WARPS, 1) small_f32_16x##columns(const __grid_constant__ Factors f) { \
    small_product<columns>(f);                                                                                                     \
  }

SMALL_PRODUCT(32)
SMALL_PRODUCT(64)
