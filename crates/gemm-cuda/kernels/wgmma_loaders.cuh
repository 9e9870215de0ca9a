// The two threads that fill the Hopper product's stages: one with X, and one with W, which may start early.
//
// A lone thread takes about five cycles an instruction, and a narrow tile's stage is multiplied in under 200. So all
// choices are made before the loops over the stages, and each has a loop of its own.
#pragma once

#include "wgmma_block.cuh"

// A loading thread's walk round the ring.
struct Filler {
  Ring ring;
  uint32_t bytes;  // of its operand in a stage
  bool must_wait;  // the previous kernel may still be writing the operand

  __device__ void wait_for_operand() {
    if (must_wait) wait_for_previous_kernel();
    must_wait = false;
  }

  // Calls `load(stage, barrier)` for each of the next stages, once it is free.
  template <class Load>
  __device__ void fill(int stages, Load load) {
    wait_for_operand();
#pragma unroll 1
    for (; stages > 0; stages--, ring.advance()) {
      ring.wait_until_emptied();
      barrier_expect(ring.filled(), bytes);
      load(ring.address(), ring.filled());
    }
  }

  // Passes a stage that holds only the other operand.
  __device__ void skip() {
    ring.wait_until_emptied();
    barrier_arrive(ring.filled());
    ring.advance();
  }
};

template <class T, int COLUMNS, bool ALL_PASSES>
struct WgmmaLoaders : WgmmaBlock<T, COLUMNS> {
  using Block = WgmmaBlock<T, COLUMNS>;
  using Block::DEPTH, Block::HALF, Block::p, Block::PANEL_DEPTH, Block::PANELS;

  // Which of the cluster's blocks get this one's loads of X, and of W.
  __device__ uint16_t x_ranks() const { return kept(p.x_sharers.ranks << (blockIdx.x - this->team_rank() + this->rank_down())); }
  __device__ uint16_t w_ranks() const { return kept(p.w_sharers.ranks << (blockIdx.x - this->rank_down())); }

  // Where this block's share of a panel or box of X with so many rows starts.
  __device__ int x_share(int rows) const { return this->rank_across() * (rows >> p.x_sharers.shift); }

  // Moves on to this block's next item, if it has one.
  __device__ bool advance(uint32_t& item, Work& work) const {
    item += gridDim.y;
    if (item >= p.factors.shape.items) return false;
    work = this->work_of(item);
    return true;
  }

  // The map has a fifth axis for the planes, or else for the groups. Then the images stand in for the planes.
  template <bool FIVE_AXES, class Load>
  __device__ void load_tap(uint32_t target, int group, const Corner& corner, const Tap& tap, uint32_t barrier, Load load) const {
    const bool is_grouped = p.factors.window.is_grouped;
    const int4 at = {tap.channel, corner.x, corner.y, FIVE_AXES && !is_grouped ? corner.z : corner.image};
    if constexpr (FIVE_AXES) load(target, at, is_grouped ? group : corner.image, ushort3{uint16_t(tap.x), uint16_t(tap.y), uint16_t(tap.z)}, barrier);
    else load(target, at, ushort2{uint16_t(tap.x), uint16_t(tap.y)}, barrier);
  }

  // Past the last tap, this asks for channels that do not exist, and gets zeros.
  __device__ Tap real_or_zeros(const Tap& tap, bool is_real) const { return is_real ? tap : Tap{p.factors.window.pitch()}; }

  // A tap is whole panels.
  template <bool FIVE_AXES, class Load>
  __device__ void load_windows(Filler& filler, const Work& work, Load load) const {
    const Window& window = p.factors.window;
    const int row = x_share(p.x_rows);
    const uint32_t share = kept(row * PANEL_ROW_BYTES);
    const Corner corner = window.corner<FIVE_AXES>(min(work.first_row + row, p.factors.shape.m - 1));
    Tap tap = window.tap<FIVE_AXES>(work.k);
    int left = p.factors.shape.k - work.k;
    filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++, left -= PANEL_DEPTH) {
        const uint32_t target = stage + share + panel * p.x_rows * PANEL_ROW_BYTES;
        load_tap<FIVE_AXES>(target, work.batch, corner, real_or_zeros(tap, panel == 0 || left > 0), barrier, load);
        window.step<FIVE_AXES>(tap, PANEL_DEPTH);
      }
    });
  }

  // Where K is the pixels, each panel of a tap is a box.
  template <bool FIVE_AXES, class Load>
  __device__ void load_pixels(Filler& filler, const Work& work, Load load) const {
    const Window& window = p.factors.window;
    const Tap first_tap = window.tap<FIVE_AXES>(work.first_row);
    const int rows = p.factors.shape.m - work.first_row;
    int k = work.k;
    filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
      const Corner corner = window.corner<FIVE_AXES>(k);
      Tap tap = first_tap;
#pragma unroll 1
      for (int row = 0; row < p.tile_rows; row += PANEL_DEPTH, stage += Block::X_BOX_BYTES) {
        load_tap<FIVE_AXES>(stage, work.batch, corner, real_or_zeros(tap, row < rows), barrier, load);
        window.step<FIVE_AXES>(tap, PANEL_DEPTH);
      }
      k += DEPTH;
    });
  }

  template <class Load>
  __device__ void load_x_tiles(Filler& filler, const Work& work, Load load) const {
    const int batch = kept(p.factors.x.batch_stride ? work.batch : 0), row = x_share(p.x_k_outermost ? DEPTH : p.x_rows);
    const uint32_t share = kept(row * PANEL_ROW_BYTES);
    if (p.x_k_outermost) {
      int k = work.k + row;
      filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
#pragma unroll 1
        for (int first = 0; first < p.tile_rows; first += PANEL_DEPTH, stage += Block::X_BOX_BYTES) load(stage + share, int3{work.first_row + first, k, batch}, barrier);
        k += DEPTH;
      });
    } else {
      int3 at = {work.k, kept(work.first_row + row), batch};
      filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++, at.x += PANEL_DEPTH) load(stage + share + panel * p.x_rows * PANEL_ROW_BYTES, at, barrier);
      });
    }
  }

  // Each way has its own loop over the items, or the set-up of all ways would come before the first load.
  __device__ void load_x(Ring ring, Work work) const {
    const Window& window = p.factors.window;
    Filler filler{ring, kept(this->x_bytes()), true};
    const auto for_each_item = [&](auto load_item) {
      uint32_t item = blockIdx.y;
      do {
        load_item();
        if (Block::SPLIT && work.blocks > 0) filler.skip();
      } while (advance(item, work));
    };
    const auto by_tiles = [&](auto load) { for_each_item([&] { load_x_tiles(filler, work, load); }); };
    const auto by_windows = [&](auto five_axes) {
      const auto by = [&](auto load) { for_each_item([&] { load_windows<five_axes()>(filler, work, load); }); };
      const auto alone = [&](uint32_t target, auto... rest) { tma_load_windows(target, p.x_map, rest...); };
      if (ALL_PASSES && window.sums_pixels) for_each_item([&] { load_pixels<five_axes()>(filler, work, alone); });
      else if (p.x_sharers.shift == 0) by(alone);
      else by([&, ranks = x_ranks()](uint32_t target, auto... rest) { tma_load_windows_multicast(target, p.x_map, rest..., ranks); });
    };
    if (window.has_five_axes) by_windows(std::true_type{});
    else if (window.exists()) by_windows(std::false_type{});
    else if (p.x_sharers.shift == 0) by_tiles([&](uint32_t target, auto... rest) { tma_load(target, p.x_map, rest...); });
    else by_tiles([&, ranks = x_ranks()](uint32_t target, auto... rest) { tma_load_multicast(target, p.x_map, rest..., ranks); });
  }

  template <class Load>
  __device__ void load_w_tiles(Filler& filler, const Work& work, Load load) const {
    const bool has_boxes = Block::TAKES_W_K_OUTERMOST && p.w_k_outermost;
    const int batch = kept(p.factors.w.batch_stride ? work.batch : 0);
    const int row = this->rank_down() * ((has_boxes ? 64 : COLUMNS) >> p.w_sharers.shift);
    constexpr int BOX_COLUMNS = W_BOX_ROW_BYTES<COLUMNS> / 2;
    const uint32_t share = kept(this->x_bytes() + row * (has_boxes ? W_BOX_ROW_BYTES<COLUMNS> : PANEL_ROW_BYTES));
    int3 at = {PANELS * work.k, kept(work.first_column + row), batch};
    if (has_boxes) {
      int k = work.k + row;
      filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
#pragma unroll
        for (int first = 0; first < COLUMNS; first += BOX_COLUMNS) load(stage + share + first * PANEL_ROW_BYTES, int3{work.first_column + first, k, batch}, barrier);
        k += DEPTH;
      });
    } else if (this->has_lines()) {
      const int pitch = p.factors.window.pitch();
      int channel = 0;
      filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
#pragma unroll 1
        for (int tap = 0; tap < p.taps; tap++) load(stage + share + tap * Block::W_BYTES, int3{at.x + tap * pitch + channel, at.y, batch}, barrier);
        channel += DEPTH;
        if (channel == pitch) channel = 0, at.x += p.taps * pitch;
      });
    } else {
      filler.fill(work.blocks, [&](uint32_t stage, uint32_t barrier) {
#pragma unroll
        for (int panel = 0; panel < PANELS; panel++, at.x += DEPTH) load(stage + share + panel * COLUMNS * PANEL_ROW_BYTES, at, barrier);
      });
    }
  }

  // A block that starts while the previous kernel still runs spends the wait fetching its share of all of W into L2.
  __device__ void prefetch_w(uint32_t started) const {
    constexpr uint32_t CHUNK = 4096;
    const uint32_t block = blockIdx.y * gridDim.x + blockIdx.x, bytes = block < p.prefetchers ? p.factors.prefetch_bytes : 0;
#pragma unroll 1
    for (uint32_t offset = block * CHUNK; offset < bytes && !barrier_has_passed(started); offset += p.prefetchers * CHUNK)
      bulk_prefetch((Block::SPLIT ? p.factors.split.parts.base : p.factors.w.base) + offset, min(CHUNK, bytes - offset));
  }

  __device__ void load_terms(Filler& filler, const Work& work, uint32_t target) const {
    const Factors& f = p.factors;
    const Ring& ring = filler.ring;
    if (work.blocks == 0 || !(Block::SPLIT || f.to.epilogue.bias)) return;
    filler.wait_for_operand();
    ring.wait_until_emptied();
    barrier_expect_more(ring.filled(), Block::SCALES_BYTES + (f.to.epilogue.bias ? this->bias_bytes() : 0));
    if (Block::SPLIT) bulk_load(target, f.scales_of(work) + work.first_column, Block::SCALES_BYTES, ring.filled());
    // A block of a team may lie wholly below Y.
    const float* const bias = f.to.bias_at(work.output_batch, min(work.first_row, f.shape.m & ~3), work.first_column);
    if (f.to.epilogue.bias) bulk_load(target + Block::SCALES_BYTES, bias, this->bias_bytes(), ring.filled());
  }

  __device__ void load_w(Ring ring, Work work) const {
    Filler filler{ring, kept(this->w_bytes()), !p.factors.w_is_settled};
    const auto by = [&](auto load) {
      uint32_t item = blockIdx.y, terms = p.terms_offset;
      bool is_resident = false;
      do {
        load_terms(filler, work, ring.first_stage + terms);
        terms = this->next_terms(terms);
        is_resident |= HALF && p.keeps_w && filler.ring.parity;
        if (is_resident) {
#pragma unroll 1
          for (int block = 0; block < work.blocks; block++) filler.skip();
          continue;
        }
        if (Block::SPLIT && work.blocks > 0) filler.skip();
        load_w_tiles(filler, work, load);
      } while (advance(item, work));
    };
    if (p.streams_w) by([&](uint32_t target, auto... rest) { tma_load_once(target, p.w_map, rest...); });
    else if (p.w_sharers.shift == 0) by([&](uint32_t target, auto... rest) { tma_load(target, p.w_map, rest...); });
    else by([&, ranks = w_ranks()](uint32_t target, auto... rest) { tma_load_multicast(target, p.w_map, rest..., ranks); });
    // The block must still be there when the last of the others' signals lands.
#pragma unroll 1
    for (int stage = 0; stage < p.stages && p.team > 1; stage++, filler.ring.advance()) filler.ring.wait_until_emptied();
  }
};
