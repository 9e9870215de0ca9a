// The product on Hopper's tensor cores, for f16, bf16, tf32 and split f32 (T = float).
//
// X and W are read by TMA, so their rows are aligned to 16 bytes. A block has a loading warpgroup and up to GROUPS
// multiplying ones, each with 64 rows by COLUMNS columns. Blocks are persistent. A cluster may be a team of blocks with
// neighbouring tiles, which share the loads of what they have in common; and it may split K, in which case it takes one
// item. Large problems are limited by the tensor cores' power, and small ones by L2 bandwidth and latency.
#pragma once

#include "narrow_residual.cuh"
#include "repair.cuh"
#include "wgmma_loaders.cuh"
#include "wgmma_output.cuh"

// Wider tiles keep the tensor cores busy with one tap a stage.
MIRRORED constexpr int MAX_LINE_COLUMNS = 128;

// Only with ALL_PASSES can Y be spread, or K be the pixels.
template <class T, int GROUPS, int COLUMNS, bool ALL_PASSES>
struct WgmmaProduct : WgmmaBlock<T, COLUMNS> {
  using Block = WgmmaBlock<T, COLUMNS>;
  using Block::HALF, Block::p, Block::SPLIT;
  static constexpr int SUMS = COLUMNS / 2;
  // Handing the loaders' registers to the other warps takes 0.1 us, which the narrower 16-bit tiles can do without.
  static constexpr bool TRADES_REGISTERS = !HALF || COLUMNS > (GROUPS == 2 ? 128 : 64);
  static constexpr int REGISTERS = GROUPS == 2 ? 232 : 152;
  // Narrower tiles have too little to store for it to pay, and one of tf32 has no register left.
  using GroupRelay = Relay<(COLUMNS >= 96 && (HALF || COLUMNS != 192))>;

  using Writer = TileWriter<T, HALF ? Curves::Inline : Curves::ByEights, ALL_PASSES>;

  // Where in a stage this lane starts to read its warp's 16 rows of f32. A warp past the tile reads the first rows.
  __device__ uint32_t raw_offset(int warp_row) const {
    const int first_row = warp_row < p.tile_rows ? warp_row : 0, lane = lane_index(), row = first_row + lane / 4;
    return kept<uint32_t>(p.x_k_outermost ? row / 32 * Block::X_BOX_BYTES + panel_offset(lane % 4, row / 4) + row % 4 * 4
                                          : panel_offset(first_row + lane % 16, lane / 16));
  }

  // Under the swizzle, a step of 16 bytes or more along a row is an XOR.
  __device__ void load_raw(RawBlock& raw, uint32_t start) const {
#pragma unroll
    for (int step = 0; step < 8; step++) load_matrices(raw.words[step], (start ^ step % 4 * 32) + step / 4 * (this->x_bytes() / 2));
  }

  __device__ static void load_raw_from_boxes(RawBlock& raw, uint32_t start) {
#pragma unroll
    for (int word = 0; word < 4; word++) {
      const uint32_t address = (start ^ word * 32) + word / 2 * 4 * PANEL_ROW_BYTES;
#pragma unroll
      for (int step = 0; step < 8; step++) raw.words[step][word] = load_word(address + step * 8 * PANEL_ROW_BYTES);
    }
  }

  // The tensor cores read tf32 only with K innermost. Rows 4 to 7 of a fragment share banks with the four above them,
  // so their lanes take its two halves of K in the other order.
  __device__ void multiply_tf32_boxes(float (&sums)[SUMS], Ring& ring, int blocks, int warp_row) const {
    constexpr uint32_t OTHER_HALF = 4 * PANEL_ROW_BYTES + 64;
    const bool is_reversed = lane_index() >= 16;
    const uint32_t offset = kept(raw_offset(warp_row) ^ (is_reversed ? OTHER_HALF : 0));
    multiply_loaded_stages(sums, ring, blocks, this->x_bytes(), [&](uint32_t (&x)[4], uint32_t stage, int step) {
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4; i++) words[i] = load_word(((stage + offset) ^ i % 2 * 32 ^ i / 2 * OTHER_HALF) + step * 8 * PANEL_ROW_BYTES);
#pragma unroll
      for (int i = 0; i < 4; i++) x[i] = is_reversed ? words[i ^ 2] : words[i];
    });
  }

  __device__ void multiply_plain(float (&sums)[SUMS], Ring& ring, GroupRelay& relay, int blocks, uint32_t x_offset,
                                 PacedPrefetch prefetch = {}) const {
    const auto by = [&](auto multiply) {
      multiply_stages(sums, ring, relay, blocks, x_offset, this->x_bytes(), [&](auto&&... all) {
        multiply(all...);
        if (HALF) prefetch.step();
      });
    };
    if constexpr (Block::TAKES_W_K_OUTERMOST) {
      if (p.w_k_outermost && p.x_k_outermost) return by([](auto&&... all) { multiply_tiles<T, true, true>(all...); });
      if (p.w_k_outermost) return by([](auto&&... all) { multiply_tiles<T, false, true>(all...); });
    }
    if constexpr (HALF)
      if (p.x_k_outermost) return by([](auto&&... all) { multiply_tiles<T, true, false>(all...); });
    if constexpr (HALF && COLUMNS <= MAX_LINE_COLUMNS)
      if (this->has_lines()) return by([&](auto&&... all) { multiply_taps(all...); });
    by([](auto&&... all) { multiply_tiles<T, false, false>(all...); });
  }

  // The swizzle goes by the address, so a tile may start at any row of a panel.
  __device__ void multiply_taps(float (&sums)[SUMS], uint32_t x, uint32_t w) const {
    const uint32_t x_step = p.factors.window.x.dilation * (PANEL_ROW_BYTES / 16);
#pragma unroll 1
    for (int tap = 0; tap < p.taps; tap++, x += x_step, w += Block::W_BYTES / 16) multiply_tiles<T, false, false>(sums, x, w);
  }

  __device__ void multiply_f32(float (&sums)[SUMS], Ring& ring, Turns& turns, GroupRelay& relay, const Work& work, int warp_row,
                               const char* terms, char* staging) const {
    constexpr int BAND_BLOCKS = COLUMNS > 128 || GROUPS > 2 ? 2 : 4;
    constexpr int STEPS_AHEAD = COLUMNS >= 192 ? 0 : SPLIT && GROUPS == 2 && COLUMNS <= 64 ? 2 : 1;
    const Factors& f = p.factors;
    const WarpTile tile = this->tile_of(work, warp_row);
    const Repair<BAND_BLOCKS, STEPS_AHEAD, ALL_PASSES> repair{{f, tile, work.batch, work.k, min(work.k_end, work.k + work.blocks * Block::DEPTH)}};
    bool is_doubtful;
    if constexpr (SPLIT) {
      if (work.blocks == 0) return;
      const uint32_t offset = raw_offset(warp_row);
      Splitter splitter;
      float part[SUMS] = {};
      const auto multiply = [&](auto load_x) { multiply_split_stages(sums, part, splitter, ring, turns, work.blocks, this->x_bytes(), load_x); };
      if (p.x_k_outermost) multiply([&](RawBlock& raw, uint32_t stage) { load_raw_from_boxes(raw, stage + offset); });
      else multiply([&](RawBlock& raw, uint32_t stage) { load_raw(raw, stage + offset); });
      is_doubtful = splitter.unscale(sums, part, reinterpret_cast<const ColumnScale*>(terms), {tile.has_row(0), tile.has_row(1)});
    } else {
      if (p.x_k_outermost) multiply_tf32_boxes(sums, ring, work.blocks, warp_row);
      else multiply_plain(sums, ring, relay, work.blocks, warp_row / 64 * BOX_BYTES);
      is_doubtful = needs_repair(sums, tile);
    }
    if (__builtin_expect(is_doubtful, false)) repair.apply(sums, staging);
  }

  __device__ void add_splits(const float (&sums)[SUMS], const Work& work, int warp, int warp_row, char* shared,
                             uint32_t received, const float* bias, char* staging) const {
    const StripExchange exchange{p, shared + p.slots_offset, received, this->team_rank(), this->split_rank()};
    constexpr uint32_t ACROSS = div_ceil(COLUMNS, STRIP_COLUMNS);
    const int rows = max(0, min(p.tile_rows, p.factors.shape.m - work.first_row));
    const int rounds = exchange.rounds(div_ceil<uint32_t>(rows, 16) * ACROSS);
    if (p.slots_offset == 0) cluster_sync();  // every block has read its stages, which now take the sums
    const uint32_t expected_bytes = warp_row < rows ? exchange.send(warp * ACROSS, sums) : 0;
    barrier_expect(received, lane_index() == 0 ? expected_bytes : 0);  // this lane's part of the strips that stay has been written
    barrier_wait(received, 0);
#pragma unroll 1
    for (int round = warp; round < rounds; round += blockDim.x / 32 - 4) {
      const uint32_t number = round * p.splits.value + exchange.split_rank;
      float values[16];
      exchange.add(round, values);
      const int row = number / ACROSS * 16, strip = number % ACROSS;
      const float* const strip_bias = bias + (p.factors.to.is_transposed ? row : strip * STRIP_COLUMNS);
      TileWriter<T, Curves::ByEights, ALL_PASSES>{p.factors.to, this->tile_of(work, row).strip(strip), strip_bias, staging}.write(values);
    }
  }

  // Whether this warp now holds the total of two splits. If not, it has sent its sums to the other block.
  __device__ bool add_other_half(float (&sums)[SUMS], const Work& work, int warp, char* shared, uint32_t received) const {
    const HalfExchange<SUMS> exchange(p, shared, received, warp, this->team_rank(), this->split_rank());
    const bool has_rows = 16 * warp < min(p.tile_rows, p.factors.shape.m - work.first_row), keeps = has_rows && exchange.is_owner;
    if (p.slots_offset == 0) cluster_sync();  // both blocks have read their stages, which now take the sums
    if (has_rows && !keeps) exchange.send(sums);
    barrier_expect(received, keeps && lane_index() == 0 ? exchange.BYTES : 0);
    if (!keeps) return false;
    barrier_wait(received, 0);
    exchange.add_to(sums);
    return true;
  }

  __device__ void multiply(Ring ring, int warp, char* shared) const {
    const Factors& f = p.factors;
    const int group = warp / 4, warp_row = warp * 16;
    using Storer = NarrowStorer<T, COLUMNS>;
    char* const staging = shared + p.staging_offset + warp * Storer::BYTES;
    const uint32_t emptied = ring.barriers + offsetof(Barriers, emptied);
    ring.released = kept(lane_index() < p.team ? in_block(emptied, blockIdx.x - this->team_rank() + lane_index()) : 0);
    Turns turns(ring.barriers, group, blockDim.x / 128 - 1);
    GroupRelay relay(ring, group, blockDim.x / 128 - 1);
    for (uint32_t item = blockIdx.y, terms = p.terms_offset; item < f.shape.items; item += gridDim.y, terms = this->next_terms(terms)) {
      const Work work = this->work_of(item);
      if (item == blockIdx.y) wait_for_previous_kernel();
      using Residual = NarrowResidual<T, SUMS>;
      PacedPrefetch prefetch;
      if (f.to.epilogue.residual && !(ALL_PASSES && f.to.is_spread())) {
        const WarpTile tile = this->tile_of(work, warp_row);
        if (Residual::suits(f.to, tile)) prefetch.aim(f.to, tile, work.blocks);
        else prefetch_residual(f.to, tile);
      }

      float sums[SUMS] = {};
      if constexpr (HALF) multiply_plain(sums, ring, relay, work.blocks, group * BOX_BYTES, prefetch);
      else multiply_f32(sums, ring, turns, relay, work, warp_row, shared + terms, staging);

      const uint32_t received = ring.barriers + offsetof(Barriers, received);
      const float* const bias = reinterpret_cast<const float*>(shared + terms + Block::SCALES_BYTES);
      if (p.splits.value > 2) return add_splits(sums, work, warp, warp_row, shared, received, bias, staging);
      if (p.splits.value == 2 && !add_other_half(sums, work, warp, shared, received)) return;
      WarpTile tile = this->tile_of(work, warp_row);
      const Storer storer{p, staging, warp, work.first_row + 64 * group};
      // A warp below Y would leave its warpgroup waiting, so it goes through the motions with the top rows.
      if (storer.takes_columns(tile) && tile.first_row >= tile.row_end) tile.first_row = storer.top_row;
      const float* const tile_bias = bias + (f.to.is_transposed ? tile.first_row - work.first_row : 0);
      const Writer writer{f.to, tile, tile_bias, staging};
      const auto store = [&] {
        // Narrower tiles have too little to store for whole lines to pay.
        if constexpr (!HALF && COLUMNS >= 96) return !f.to.has_ragged_rows && writer.store_lines(sums);
        else return storer.store(sums, tile);
      };
      writer.write(sums, store, [&] {
        if constexpr (HALF) return Residual::suits(f.to, tile) && (Residual::add_to(sums, f.to, tile, staging), true);
        else return false;
      });
    }
    if (HALF) Storer::wait_until_read();
  }

  // The multiplying warps make the barriers, while the loading ones work out their first tile.
  __device__ void make_barriers(uint32_t barriers, int warp) const {
    const int warps = blockDim.x / 32 - 4;
    if (is_elected_lane()) {
#pragma unroll 1
      for (int stage = warp; stage < p.stages; stage += warps) {
        barrier_init(barriers + offsetof(Barriers, filled) + 8 * stage, 2);
        barrier_init(barriers + offsetof(Barriers, emptied) + 8 * stage, warps * p.team);
      }
      if (warp < 2) barrier_init(barriers + offsetof(Barriers, turns) + 8 * warp, 4);
      else if (warp == 2) barrier_init(barriers + offsetof(Barriers, received), 32 * warps);
      else if (warp == 3) barrier_init(barriers + offsetof(Barriers, started), 1);
      publish_barriers();
    }
    __syncwarp();
  }

  // Whether blocks signal each other before any other barrier of the cluster.
  __device__ bool meets_cluster() const { return p.team > 1 || p.slots_offset != 0; }

  __device__ static uint32_t barriers_in(char* shared) { return shared_address(shared) + dynamic_shared_bytes() - sizeof(Barriers); }

  __device__ Ring ring_in(char* shared) const {
    return {shared_address(shared), kept(this->x_bytes() + this->w_bytes()), barriers_in(shared), p.stages};
  }

  __device__ void load(const Ring& ring, int warp) const {
    const WgmmaLoaders<T, COLUMNS, ALL_PASSES> loaders{p};
    const uint32_t started = ring.barriers + offsetof(Barriers, started);
    if ((warp < 2 || (warp == 2 && p.tma_stores != TmaStores::None)) && is_elected_lane()) prefetch_map((&p.x_map)[warp]);
    __syncwarp();
    if (meets_cluster()) cluster_arrive();
    const Work first = this->work_of(blockIdx.y);
    block_sync();  // the barriers exist
    // Racecheck lets no warp past this barrier until all wait at it, so one that will wait for free stages goes there first.
    const bool fills = warp < 2;
    if (meets_cluster() && fills) cluster_wait();  // the other blocks' barriers exist
    if (is_elected_lane()) {
      if (warp == 0) loaders.load_x(ring, first);
      else if (warp == 1) loaders.load_w(ring, first);
      else if (warp == 2) loaders.prefetch_w(started);
    }
    __syncwarp();
    if (meets_cluster() && !fills) cluster_wait();
    wait_for_previous_kernel();
    if (warp == 3 && lane_index() == 0) barrier_arrive(started);
  }

  // Each role works out its state anew, since what lives across a change in the number of registers gets spilt.
  __device__ void run() const {
    extern __shared__ __align__(1024) char shared[];
    if (warp_index() < 4) {
      if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      load(ring_in(shared), warp_index());
    } else {
      make_barriers(barriers_in(shared), warp_index() - 4);
      if (meets_cluster()) cluster_arrive();
      block_sync();
      if constexpr (TRADES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
      if (meets_cluster()) cluster_wait();
      multiply(ring_in(shared), warp_index() - 4, shared);
    }
  }
};

#define WGMMA_KERNEL(name, T, rows, columns, all_passes)                                                         \
  extern "C" __global__ void __launch_bounds__(128 + 2 * rows, 1) name(const __grid_constant__ WgmmaParams p) { \
    WgmmaProduct<T, rows / 64, columns, all_passes>{p}.run();                                                    \
  }
#define WGMMA_PRODUCT(name, T, rows, columns) WGMMA_KERNEL(name, T, rows, columns, true)
