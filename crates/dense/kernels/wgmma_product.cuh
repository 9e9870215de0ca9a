// The product on Hopper's tensor cores, for f16, bf16, tf32 and split f32 (T = float).
//
// X and W are read by TMA, so their rows are aligned to 16 bytes. A block has a loading warp and one or two multiplying
// warpgroups, each with SLABS slabs of 64 rows by COLUMNS columns. Blocks are persistent. A cluster may be a pair of
// blocks, one above the other, that each load half of their tile of W for both; and it may split K, in which case it
// takes one tile, and adds its blocks' sums in a fixed order through distributed shared memory.
// Large problems are limited by the tensor cores' power, and small ones by L2 bandwidth and latency.
#pragma once

#include "factors.cuh"
#include "matmul/kernels/pipeline_sm90.cuh"
#include "matmul/kernels/repair.cuh"

struct WgmmaParams {
  TensorMap x_map, w_map, y_map;
  Factors factors;
  int tile_rows;  // a multiple of 8, or of a box where K is outermost
  int stages, pair, splits;
  uint32_t staging_bytes;  // for each warp
  uint32_t x_k_outermost, w_k_outermost;
  uint32_t stores_by_tma;
  uint32_t band;
};
static_assert(sizeof(WgmmaParams) == 704);

template <class T, int SLABS, int COLUMNS>
struct WgmmaProduct {
  static constexpr bool SPLIT = std::is_same_v<T, float>, HALF = sizeof(T) == 2;
  static constexpr int DEPTH = SPLIT ? SPLIT_DEPTH : PANEL_ROW_BYTES / sizeof(T);
  static constexpr int PANELS = SPLIT ? 2 : 1, SUMS = COLUMNS / 2;
  static constexpr int W_BYTES = PANELS * COLUMNS * PANEL_ROW_BYTES;
  static constexpr bool TAKES_W_K_OUTERMOST = HALF && COLUMNS % 64 == 0;
  // 8 more than a multiple of 16, so that the pairs which half a warp writes fall into different banks.
  static constexpr int SUMS_PITCH = COLUMNS + 8;

  const WgmmaParams& p;
  const Factors& f;
  const int pair_rank, split_rank;
  const uint32_t first_item, item_step, x_bytes;
  char* const shared;

  // This block's part of an item.
  struct Work : Item {
    int first_row, first_column, first_block, blocks;
  };

  __device__ WgmmaProduct(const WgmmaParams& p, char* shared)
      : p(p), f(p.factors), pair_rank(blockIdx.x & (p.pair - 1)), split_rank(blockIdx.x >> (p.pair - 1)),
        first_item(blockIdx.y), item_step(gridDim.y),
        x_bytes(PANELS * p.tile_rows * PANEL_ROW_BYTES), shared(shared) {}

  __device__ Work work_of(uint32_t index) const {
    Work work{Item(f.shape, index, p.band)};
    work.first_row = (work.tile_m * p.pair + pair_rank) * p.tile_rows;
    work.first_column = work.tile_n * COLUMNS;
    work.first_block = work.k_begin / DEPTH;
    work.blocks = div_ceil(work.k_end - work.k_begin, DEPTH);
    if (p.splits > 1) {
      const uint32_t all = work.blocks, begin = all * split_rank / p.splits, end = all * (split_rank + 1) / p.splits;
      work.first_block += begin, work.blocks = end - begin;
    }
    return work;
  }

  __device__ void load_x(const Ring& ring, const Work& work, int block) const {
    const int k = (work.first_block + block) * DEPTH, batch = f.x.batch_stride ? work.batch : 0;
    constexpr int PER_ROW = PANEL_ROW_BYTES / sizeof(T);
    if (p.x_k_outermost) {
      for (int box = 0; box * PER_ROW < p.tile_rows; box++)
        tma_load(ring.address() + box * BOX_BYTES, p.x_map, {work.first_row + box * PER_ROW, k, batch}, ring.filled());
    } else {
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++)
        tma_load(ring.address() + panel * (x_bytes / PANELS), p.x_map, {k + panel * PER_ROW, work.first_row, batch}, ring.filled());
    }
  }

  // Calls `piece(offset, coordinates)` for this block's share of the tile of W.
  template <class Piece>
  __device__ void for_each_w_piece(const Work& work, int block, Piece piece) const {
    const int k = (work.first_block + block) * DEPTH, batch = f.w.batch_stride ? work.batch : 0;
    if (TAKES_W_K_OUTERMOST && p.w_k_outermost) {
#pragma unroll
      for (int box = 0; box < COLUMNS / 64; box++)
        piece(box * BOX_BYTES + pair_rank * (BOX_BYTES / 2), int3{work.first_column + 64 * box, k + pair_rank * 32, batch});
    } else {
      const int row = pair_rank * (COLUMNS / 2);
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++)
        piece((panel * COLUMNS + row) * PANEL_ROW_BYTES, int3{PANELS * k + panel * DEPTH, work.first_column + row, batch});
    }
  }

  __device__ void expect_and_load_w(const Ring& ring, const Work& work, int block) const {
    barrier_expect(ring.filled(), ring.stage_bytes);
    for_each_w_piece(work, block, [&](uint32_t offset, int3 at) {
      const uint32_t target = ring.address() + x_bytes + offset;
      if (p.pair == 1) tma_load(target, p.w_map, at, ring.filled());
      else tma_load_multicast(target, p.w_map, at, ring.filled(), 3 << ring.pair_first_rank);
    });
  }

  __device__ void load(Ring ring) const {
    Work work = work_of(first_item);
    int early_blocks = f.w_is_settled ? min(work.blocks, p.stages) : 0;
    Ring ahead = ring;
    for (int block = 0; block < early_blocks; block++, ahead.advance()) expect_and_load_w(ahead, work, block);
    const int prefetched_blocks = min(work.blocks, int(f.prefetch_bytes / (PANELS * PANEL_ROW_BYTES)));
    for (int block = early_blocks; block < prefetched_blocks; block++)
      for_each_w_piece(work, block, [&](uint32_t, int3 at) { tma_prefetch(p.w_map, at); });
    wait_for_previous_kernel();
    for (uint32_t item = first_item;;) {
      for (int block = 0; block < work.blocks; block++, ring.advance()) {
        if (block >= early_blocks) ring.wait_until_emptied(), expect_and_load_w(ring, work, block);
        load_x(ring, work, block);
      }
      if ((item += item_step) >= f.shape.items) return;
      work = work_of(item), early_blocks = 0;
    }
  }

  // This warp's 16 rows of f32, from `first_row` of the tile on.
  __device__ void load_raw(RawBlock& raw, uint32_t stage, int first_row) const {
    if (!p.x_k_outermost) {
#pragma unroll
      for (int step = 0; step < 8; step++) load_a(raw.words[step], stage + step / 4 * (x_bytes / 2), first_row, step % 4);
      return;
    }
#pragma unroll
    for (int word = 0; word < 4; word++) {
      const int row = first_row + lane_index() / 4 + word % 2 * 8, k = lane_index() % 4 + word / 2 * 4;
      const uint32_t address = stage + row / 32 * BOX_BYTES + panel_offset(k, row / 4) + row % 4 * 4;
#pragma unroll
      for (int step = 0; step < 8; step++)
        asm volatile("ld.shared.b32 %0, [%1];" : "=r"(raw.words[step][word]) : "r"(address + step * 8 * PANEL_ROW_BYTES) : "memory");
    }
  }

  __device__ void multiply_plain(float (&sums)[SLABS][SUMS], Ring& ring, int blocks, uint32_t x_offset) const {
    if constexpr (TAKES_W_K_OUTERMOST) {
      if (p.w_k_outermost && p.x_k_outermost) return multiply_stages<T, true, true>(sums, ring, blocks, x_offset, x_bytes);
      if (p.w_k_outermost) return multiply_stages<T, false, true>(sums, ring, blocks, x_offset, x_bytes);
    }
    if constexpr (HALF)
      if (p.x_k_outermost) return multiply_stages<T, true, false>(sums, ring, blocks, x_offset, x_bytes);
    multiply_stages<T, false, false>(sums, ring, blocks, x_offset, x_bytes);
  }

  // Finishes a tile without a residual in registers, and leaves the stores to TMA while the next tile is multiplied.
  __device__ void store_by_tma(const float (&sums)[SUMS], const WarpTile& tile, char* staging, uint32_t& used_bytes) const {
    const int lane = lane_index(), strips = div_ceil(min(COLUMNS, f.shape.n - tile.first_column), STRIP_COLUMNS);
    const uint32_t strip_bytes = f.to.type == DType::F32 ? STAGING_BYTES : STAGING_BYTES / 2;
#pragma unroll 1
    for (int strip = 0; strip < strips; strip++) {
      const int column = tile.first_column + strip * STRIP_COLUMNS;
      float values[16];
      take_strip(values, sums, strip);
#pragma unroll
      for (int block = 0; block < 4; block++) {
        const float* const bias = f.to.epilogue.bias;
        const float2 pair = bias ? __ldg(reinterpret_cast<const float2*>(bias + column) + 4 * block + lane % 4) : float2{};
#pragma unroll
        for (int i = 0; i < 4; i++) values[4 * block + i] = fmaf(f.to.alpha, values[4 * block + i], i % 2 ? pair.y : pair.x);
      }
      activate(values, f.to.epilogue);
      if (used_bytes == p.staging_bytes) {
        if (lane == 0) tma_wait_for_sources();
        __syncwarp();  // the staging area has been read
        used_bytes = 0;
      }
      char* const slot = staging + used_bytes;
      used_bytes += strip_bytes;
      const auto stage_halves = [&](DType type) {
#pragma unroll
        for (int pair = 0; pair < 8; pair++) {  // rows of 64 bytes, under the 64-byte swizzle
          const int row = lane / 4 + pair % 2 * 8, chunk = (pair / 2 ^ row / 2) & 3;
          *reinterpret_cast<uint32_t*>(slot + row * 64 + chunk * 16 + lane % 4 * 4) = narrow_pair(values[2 * pair], values[2 * pair + 1], type);
        }
      };
      if (HALF && f.to.type != DType::F32) {
        stage_halves(std::is_same_v<T, f16> ? DType::F16 : DType::BF16);
      } else {
#pragma unroll
        for (int pair = 0; pair < 8; pair++) *staged_pair(slot, pair) = {values[2 * pair], values[2 * pair + 1]};
      }
      fence_async_proxy();
      __syncwarp();  // the strip has been written
      if (lane == 0) tma_store(p.y_map, {column, tile.first_row, tile.output_batch}, shared_address(slot));
    }
  }

  // Each block of the cluster adds and writes a share of the tile's rows.
  __device__ void add_splits(const float (&sums)[SLABS][SUMS], const Work& work, int group_row, int threads) const {
    named_barrier_sync(1, threads);  // all stages have been read, and now take the sums
    const int rows = max(0, min(p.tile_rows, f.shape.m - work.first_row));
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) {
#pragma unroll
      for (int pair = 0; pair < SUMS / 2; pair++) {
        const int row = group_row + 64 * slab + lane_index() / 4 + pair % 2 * 8, column = pair / 2 * 8 + lane_index() % 4 * 2;
        if (row < rows) reinterpret_cast<float2*>(shared)[(row * SUMS_PITCH + column) / 2] = {sums[slab][2 * pair], sums[slab][2 * pair + 1]};
      }
    }
    cluster_sync();  // every block's sums are visible
    constexpr int QUADS = COLUMNS / 4, AT_ONCE = 3;
    const int end = uint32_t(rows * (split_rank + 1)) / p.splits * QUADS;
    for (int first = uint32_t(rows * split_rank) / p.splits * QUADS + threadIdx.x - 128; first < end; first += AT_ONCE * threads) {
      const auto quad = [&](int i) {
        const int index = first + i * threads;
        return Quad(f.shape, work.output_batch, work.first_row + index / QUADS, work.first_column + index % QUADS * 4, index < end);
      };
      float4 parts[AT_ONCE][8], residuals[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) {
        const int index = first + i * threads;
        const uint32_t address = shared_address(shared) + (index / QUADS * SUMS_PITCH + index % QUADS * 4) * 4;
#pragma unroll
        for (int split = 0; split < 8; split++)
          parts[i][split] = split < p.splits && index < end ? load_from_block(address, split * p.pair + pair_rank) : float4{};
        residuals[i] = load_residual(f.to, quad(i));
      }
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) {
#pragma unroll
        for (int split = 1; split < 8; split++) parts[i][0] += parts[i][split];
        write_quad(f.to, quad(i), parts[i][0], residuals[i]);
      }
    }
  }

  __device__ void multiply(Ring ring, int warp) const {
    const int group = warp / 4, groups = blockDim.x / 128 - 1, group_row = group * 64 * SLABS + warp % 4 * 16;
    char* const staging = shared + p.stages * ring.stage_bytes + warp * p.staging_bytes;
    uint32_t staged_bytes = 0;
    const Turns turns(group, SPLIT ? groups : 1);
    for (uint32_t item = first_item; item < f.shape.items; item += item_step) {
      const Work work = work_of(item);
      const int row_end = min(f.shape.m, work.first_row + p.tile_rows);
      const auto tile_of = [&](int slab) { return WarpTile{work.output_batch, work.first_row + group_row + 64 * slab, work.first_column, row_end}; };
      if (item == first_item) wait_for_previous_kernel();
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) prefetch_epilogue<COLUMNS>(f.to, f.shape, tile_of(slab));

      float sums[SLABS][SUMS] = {};
      if constexpr (SPLIT) {
        const ColumnScale* const scales = f.scales + work.batch * f.scales_batch_stride + work.first_column;
        for (int column = 4 * lane_index(); column < COLUMNS; column += 128) prefetch_to_l1(scales + column);
        Splitter splitter;
        multiply_split_stages(sums[0], splitter, ring, turns, work.blocks, x_bytes,
                              [&](RawBlock& raw, uint32_t stage) { load_raw(raw, stage, group_row); });
        splitter.unscale(sums[0], scales, f.shape.k);
      } else {
        multiply_plain(sums, ring, work.blocks, group * SLABS * BOX_BYTES);
      }
      if constexpr (!HALF) {
        static_assert(SLABS == 1);
        const int k_begin = work.first_block * DEPTH, k_end = min(work.k_end, k_begin + work.blocks * DEPTH);
        const WarpTile tile = tile_of(0);
        if (staged_bytes > 0) {  // the repair needs the staging area
          if (lane_index() == 0) tma_wait_for_sources();
          staged_bytes = 0;
        }
        Repair{f.x, f.w, f.shape, tile, work.batch, k_begin, k_end}.apply(sums[0], staging);
      }

      if (p.splits > 1) {
        add_splits(sums, work, group_row, 128 * groups);
        break;
      }
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) {
        const WarpTile tile = tile_of(slab);
        if (tile.first_row >= row_end) continue;
        if (COLUMNS % STRIP_COLUMNS == 0 && p.stores_by_tma) store_by_tma(sums[slab], tile, staging, staged_bytes);
        else write_warp_tile(f.to, f.shape, tile, sums[slab], staging);
      }
    }
    turns.end();
    if (lane_index() == 0 && staged_bytes > 0) tma_wait_for_sources();
    __syncwarp();
    if (gridDim.x > 1) cluster_sync_relaxed();  // no block leaves while another may read its sums or signal it
  }

  __device__ static void run(const WgmmaParams& p) {
    extern __shared__ __align__(1024) char dynamic_shared[];
    // The barriers come last, so that the stages start at the aligned start of shared memory.
    const WgmmaProduct product(p, dynamic_shared);
    const int warp = warp_index(), warps = blockDim.x / 32 - 4;
    uint32_t shared_bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    const uint32_t start = shared_address(dynamic_shared), barriers = start + shared_bytes - sizeof(StageBarriers);
    const Ring ring{start, product.x_bytes + W_BYTES, barriers, p.stages, p.pair, int(blockIdx.x) - product.pair_rank};
    if (warp == 0) {
      if (lane_index() < 3 && (lane_index() < 2 || p.stores_by_tma)) prefetch_map((&p.x_map)[lane_index()]);
      barrier_init(barriers + 8 * lane_index(), lane_index() < MAX_STAGES ? 1 : warps * p.pair);
      publish_barriers();
    }
    // The barriers exist before any block uses them.
    if (p.pair > 1) cluster_sync();
    else __syncthreads();

    if (warp < 4) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (threadIdx.x == 0) product.load(ring);
      else if (warp > 0) wait_for_previous_kernel();
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      product.multiply(ring, warp - 4);
    }
  }
};

#define WGMMA_PRODUCT(name, T, slabs, columns)                                                        \
  extern "C" __global__ void __launch_bounds__(384, 1) name(const __grid_constant__ WgmmaParams p) { \
    WgmmaProduct<T, slabs, columns>::run(p);                                                          \
  }
