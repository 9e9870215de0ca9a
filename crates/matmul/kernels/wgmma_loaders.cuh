// The two threads that fill the Hopper product's stages: one with X, and one with W, which may start early.
#pragma once

#include "wgmma_block.cuh"

template <class T, int COLUMNS>
struct WgmmaLoaders : WgmmaBlock<T, COLUMNS> {
  using Block = WgmmaBlock<T, COLUMNS>;
  using Block::DEPTH, Block::HALF, Block::p, Block::PANEL_DEPTH, Block::PANELS;

  // Calls `load(k)` for each stage of the work, once it is free to take `bytes`.
  template <class Load>
  __device__ static void fill(Ring& ring, int k, int blocks, uint32_t bytes, Load load) {
#pragma unroll 1
    for (; blocks > 0; blocks--, k += DEPTH, ring.advance()) {
      ring.wait_until_emptied();
      barrier_expect(ring.filled(), bytes);
      load(k);
    }
  }

  // Passes a stage that holds only the other operand.
  __device__ static void skip_stage(Ring& ring) {
    ring.wait_until_emptied();
    barrier_arrive(ring.filled());
    ring.advance();
  }

  __device__ void load_windows(Ring& ring, const Work& work) const {
    const Window& window = p.factors.window;
    const Corner corner = window.corner(min(work.first_row, p.factors.shape.m - 1));
    Tap tap = window.tap(work.k);
    fill(ring, work.k, work.blocks, this->x_bytes(), [&](int k) {
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++, window.advance(tap, PANEL_DEPTH)) {
        const uint32_t target = ring.address() + panel * (this->x_bytes() / PANELS);
        // A panel past the last tap asks for channels that do not exist, and gets zeros.
        const bool is_real = panel == 0 || k + PANEL_DEPTH < p.factors.shape.k;
        const int4 at = {is_real ? tap.channel : window.pitch(), corner.x, corner.y, corner.image};
        const ushort2 distance = {uint16_t(tap.x), uint16_t(is_real ? tap.y : 0)};
        if (window.is_grouped) tma_load_windows(target, p.x_map, at, work.batch, distance, ring.filled());
        else tma_load_windows(target, p.x_map, at, distance, ring.filled());
      }
    });
  }

  // Moves on to this block's next item, if it has one.
  __device__ bool advance(uint32_t& item, Work& work) const {
    item += gridDim.y;
    if (item >= p.factors.shape.items) return false;
    work = this->work_of(item);
    return true;
  }

  __device__ void load_x(Ring ring, Work work) const {
    const uint32_t bytes = this->x_bytes();
    uint32_t item = blockIdx.y;
    wait_for_previous_kernel();
    do {
      const int batch = p.factors.x.batch_stride ? work.batch : 0;
      if (p.factors.window.exists()) {
        load_windows(ring, work);
      } else if (p.x_k_outermost) {
        fill(ring, work.k, work.blocks, bytes, [&](int k) {
#pragma unroll 1
          for (int box = 0; box * PANEL_DEPTH < p.tile_rows; box++)
            tma_load(ring.address() + box * BOX_BYTES, p.x_map, {work.first_row + box * PANEL_DEPTH, k, batch}, ring.filled());
        });
      } else {
        fill(ring, work.k, work.blocks, bytes, [&](int k) {
#pragma unroll
          for (int panel = 0; panel < PANELS; panel++)
            tma_load(ring.address() + panel * (bytes / PANELS), p.x_map, {k + panel * PANEL_DEPTH, work.first_row, batch}, ring.filled());
        });
      }
      if (Block::SPLIT && work.blocks > 0) skip_stage(ring);
    } while (advance(item, work));
  }

  // Calls `piece(offset, coordinates)` for this block's share of a tile of W.
  template <class Piece>
  __device__ void for_each_w_piece(const Work& work, int k, Piece piece) const {
    const int batch = p.factors.w.batch_stride ? work.batch : 0, rank = this->pair_rank();
    if (Block::TAKES_W_K_OUTERMOST && p.w_k_outermost) {
#pragma unroll
      for (int box = 0; box < COLUMNS / 64; box++)
        piece(box * BOX_BYTES + rank * (BOX_BYTES / 2), int3{work.first_column + 64 * box, k + rank * 32, batch});
    } else {
      const int row = rank * (COLUMNS / 2);
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++)
        piece((panel * COLUMNS + row) * PANEL_ROW_BYTES, int3{PANELS * k + panel * DEPTH, work.first_column + row, batch});
    }
  }

  // A block that starts while the previous kernel still runs spends the wait fetching its share of all of W into L2.
  __device__ void prefetch_w(uint32_t started) const {
    constexpr uint32_t CHUNK = 4096;
    const uint32_t block = blockIdx.y * gridDim.x + blockIdx.x, bytes = block < p.prefetchers ? p.factors.prefetch_bytes : 0;
#pragma unroll 1
    for (uint32_t offset = block * CHUNK; offset < bytes && !barrier_has_passed(started); offset += p.prefetchers * CHUNK)
      bulk_prefetch((Block::SPLIT ? p.factors.w_split.base : p.factors.w.base) + offset, min(CHUNK, bytes - offset));
  }

  __device__ void load_w(Ring ring, Work work) const {
    uint32_t item = blockIdx.y;
    bool is_resident = false;
    if (!p.factors.w_is_settled) wait_for_previous_kernel();
    do {
      is_resident |= HALF && p.keeps_w && ring.parity;
      if (is_resident) {
#pragma unroll 1
        for (int block = 0; block < work.blocks; block++) skip_stage(ring);
        continue;
      }
      if (Block::SPLIT && work.blocks > 0) skip_stage(ring);
      fill(ring, work.k, work.blocks, this->w_bytes(), [&](int k) {
        const int pitch = p.factors.window.pitch(), taps = HALF ? p.taps : 1;
        if (this->has_lines()) k += p.factors.window.channel_pitch.divide(k) * (taps - 1) * pitch;
#pragma unroll 1
        for (int tap = 0; tap < taps; tap++) {
          for_each_w_piece(work, k + tap * pitch, [&](uint32_t offset, int3 at) {
            const uint32_t target = ring.address() + this->x_bytes() + tap * Block::W_BYTES + offset;
            if (p.streams_w) tma_load_once(target, p.w_map, at, ring.filled());
            else if (p.pair == 1) tma_load(target, p.w_map, at, ring.filled());
            else tma_load_multicast(target, p.w_map, at, ring.filled(), 3 << ring.pair_first_rank);
          });
        }
      });
    } while (advance(item, work));
    // The block must still be there when the last of the other's signals lands.
#pragma unroll 1
    for (int stage = 0; stage < p.stages && p.pair > 1; stage++, ring.advance()) ring.wait_until_emptied();
  }
};
