// How the Hopper product's sums leave a warp: to Y by TMA, or to the block of the cluster that adds them.
#pragma once

#include "warp_tile.cuh"
#include "wgmma_block.cuh"

// Wider tiles have room for only half of their outputs beside four stages.
MIRRORED constexpr int MOST_STAGED_COLUMNS = 192;

// Leaves the stores of finished 16-bit outputs to TMA, while the next tile is multiplied.
template <class T, int COLUMNS>
struct NarrowStorer {
  // L2 takes a whole line as fast as a part of one, so boxes are as wide as divides the tile.
  static constexpr int BOX_COLUMNS = COLUMNS % 64 == 0 ? 64 : 32, ROW_BYTES = 2 * BOX_COLUMNS, BOXES = COLUMNS / BOX_COLUMNS;
  static constexpr int STAGED_COLUMNS = COLUMNS > MOST_STAGED_COLUMNS ? COLUMNS / 2 : COLUMNS;
  static constexpr int BOXES_AT_ONCE = STAGED_COLUMNS / BOX_COLUMNS, STAGED_BYTES = BOXES_AT_ONCE * 16 * ROW_BYTES;
  static constexpr int BYTES = sizeof(T) == 2 && STAGED_BYTES > STAGING_BYTES ? STAGED_BYTES : STAGING_BYTES;
  static_assert(sizeof(T) == 4 || COLUMNS % BOX_COLUMNS == 0);

  const WgmmaParams& p;
  char* const staging;
  const int warp, top_row;  // of its warpgroup

  __device__ static void wait_until_read() {
    if (is_elected_lane()) tma_wait_for_sources();
    __syncwarp();
  }

  __device__ bool store(const float (&sums)[COLUMNS / 2], const WarpTile& tile) const {
    if constexpr (sizeof(T) == 2) {
      if (p.tma_stores != TmaStores::Rows) return takes_columns(tile) && (store_columns(sums, tile), true);
      // TMA stops at the end of Y, but not at that of a line or a tile.
      if (tile.row_end - tile.first_row < 16 && (p.taps > 1 || tile.row_end < p.factors.shape.m)) {
        if (p.factors.to.has_ragged_rows) wait_until_read();  // the lanes will need the panel
        return false;
      }
      // A box is swizzled as wide as its rows are, and is written 16 columns at a time.
      constexpr int STEPS = BOX_COLUMNS / 16;
      const int row = lane_index() % 16, chunk = (lane_index() / 16 ^ row * ROW_BYTES / 128) % (2 * STEPS);
      const uint32_t start = shared_address(staging), lane_start = start + row * ROW_BYTES + chunk * 16;
#pragma unroll
      for (int first = 0; first < BOXES; first += BOXES_AT_ONCE) {
        wait_until_read();
#pragma unroll
        for (int step = 0; step < STEPS * BOXES_AT_ONCE && first + step / STEPS < BOXES; step++)
          stage_square<false>((lane_start ^ step % STEPS * 32) + step / STEPS * 16 * ROW_BYTES, sums + 8 * (first * STEPS + step));
        fence_async_proxy();
        __syncwarp();  // the boxes have been written
        if (is_elected_lane()) {
#pragma unroll
          for (int box = 0; box < BOXES_AT_ONCE && first + box < BOXES; box++)
            tma_store(p.y_map, {tile.first_column + (first + box) * BOX_COLUMNS, tile.first_row, tile.output_batch}, start + box * 16 * ROW_BYTES);
          tma_commit_stores();
        }
      }
    }
    return sizeof(T) == 2;
  }

  // Whether the whole warpgroup stores its rows as one.
  __device__ bool takes_columns(const WarpTile& tile) const {
    return sizeof(T) == 2 && p.tma_stores == TmaStores::Columns && (tile.row_end - top_row >= 64 || tile.row_end == p.factors.shape.m);
  }

 private:
  // For a transposed Y. A warp has only 32 bytes of each column, so a warpgroup pools its staging areas for whole lines.
  __device__ void store_columns(const float (&sums)[COLUMNS / 2], const WarpTile& tile) const {
    constexpr int BOX_BYTES = 16 * PANEL_ROW_BYTES, AT_ONCE = 4 * BYTES / BOX_BYTES, ALL = COLUMNS / 16;
    const int lane = fresh_lane_index(), member = warp % 4;
    const uint32_t start = shared_address(staging) - member * BYTES;
    const uint32_t lane_start = start + panel_offset(lane / 16 * 8 + lane % 8, 2 * member + lane / 8 % 2);
#pragma unroll
    for (int first = 0; first < ALL; first += AT_ONCE) {
      wait_until_read();
      group_sync();  // the previous boxes have been read
#pragma unroll
      for (int box = 0; box < AT_ONCE && first + box < ALL; box++) stage_square<true>(lane_start + box * BOX_BYTES, sums + 8 * (first + box));
      fence_async_proxy();
      group_sync();  // these have been written
      if (is_elected_lane()) {
#pragma unroll 1
        for (int box = member; box < min(AT_ONCE, ALL - first); box += 4)
          tma_store(p.y_map, {top_row, tile.first_column + 16 * (first + box), tile.output_batch}, start + box * BOX_BYTES);
        tma_commit_stores();
      }
    }
  }

  // Stages 16 columns of the warp's rows. The lanes give the addresses of runs of eight, as for `load_matrices`.
  template <bool TRANSPOSED>
  __device__ static void stage_square(uint32_t address, const float* values) {
    const auto pair = [&](int i) { return narrow_pair(values[2 * i], values[2 * i + 1], TYPE_OF<T>); };
#define STAGE(layout)                                                                    \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" layout ".shared.b16 [%0], {%1, %2, %3, %4};" \
               ::"r"(address), "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3)) : "memory")
    if constexpr (TRANSPOSED) STAGE(".trans");
    else STAGE("");
#undef STAGE
  }

  __device__ void group_sync() const { asm volatile("bar.sync %0, 128;" ::"r"(warp / 4 + 1) : "memory"); }
};

// Adds the sums of two blocks that split K. Each owns every other warp's rows, and keeps those sums in registers.
template <int SUMS>
struct HalfExchange {
  static constexpr uint32_t BYTES = 32 * SUMS * sizeof(float);
  float4* const slot;
  const uint32_t received, other_rank;
  const bool is_owner;

  __device__ HalfExchange(const WgmmaParams& p, char* shared, uint32_t received, int warp, int team_rank, int split_rank)
      : slot(reinterpret_cast<float4*>(shared + p.slots_offset + warp / 2 * BYTES) + lane_index()),
        received(received),
        other_rank((split_rank ^ 1) * p.team + team_rank),
        is_owner(warp % 2 == split_rank) {}

  __device__ void send(const float (&sums)[SUMS]) const {
    const uint32_t target = in_block(shared_address(slot), other_rank), barrier = in_block(received, other_rank);
#pragma unroll
    for (int i = 0; i < SUMS / 4; i++) send_quad(target + 512 * i, sums + 4 * i, barrier);
  }

  __device__ void add_to(float (&sums)[SUMS]) const {
#pragma unroll
    for (int i = 0; i < SUMS; i += 4) {
      const float4 part = slot[8 * i];
      sums[i] += part.x, sums[i + 1] += part.y, sums[i + 2] += part.z, sums[i + 3] += part.w;
    }
  }
};

// Adds the sums of more blocks that split K. The tile's strips are dealt out among them, and each block's part of a
// strip lands in a slot of its owner's shared memory. The owner adds the parts in a fixed order.
struct StripExchange {
  const WgmmaParams& p;
  char* const slots;
  const uint32_t received;
  const int team_rank, split_rank;

  __device__ uint32_t splits() const { return p.splits.value; }

  // Sends a warp's strips, whose numbers start at `first`, and returns how many bytes the other blocks send of those
  // that stay here. The links between blocks are slow, so these do not take them.
  template <int SUMS>
  __device__ uint32_t send(uint32_t first, const float (&sums)[SUMS]) const {
    uint32_t kept_bytes = 0;
#pragma unroll
    for (int strip = 0; strip < div_ceil(SUMS, 16); strip++) {
      const int quads = SUMS - 16 * strip < 16 ? 2 : 4;
      const uint32_t round_start = p.splits.divide(first + strip) * splits(), owner = first + strip - round_start;
      char* const slot = slots + (round_start + split_rank) * STAGING_BYTES + 16 * lane_index();
      const float* const values = sums + 16 * strip;
      if (owner == split_rank) {
#pragma unroll
        for (int i = 0; i < quads; i++) reinterpret_cast<float4*>(slot)[32 * i] = {values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]};
        kept_bytes += 512 * quads;
      } else {
        const uint32_t rank = owner * p.team + team_rank, target = in_block(shared_address(slot), rank), barrier = in_block(received, rank);
#pragma unroll
        for (int i = 0; i < quads; i++) send_quad(target + 512 * i, values + 4 * i, barrier);
      }
    }
    return kept_bytes * (splits() - 1);
  }

  // How many of `strips` strips this block owns.
  __device__ int rounds(uint32_t strips) const { return p.splits.divide(strips + splits() - 1 - split_rank); }

  __device__ void add(int round, float (&values)[16]) const {
    const float4* part = reinterpret_cast<const float4*>(slots + round * splits() * STAGING_BYTES) + lane_index();
    float4 totals[4] = {part[0], part[32], part[64], part[96]};
#pragma unroll 1
    for (int split = 1; split < splits(); split++)
#pragma unroll
      for (int i = 0; i < 4; i++) totals[i] += part[128 * split + 32 * i];
#pragma unroll
    for (int i = 0; i < 16; i++) values[i] = (&totals[i / 4].x)[i % 4];
  }
};
