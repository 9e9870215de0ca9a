// Hopper's main loops: warpgroups that multiply the stages which two loading warps fill with TMA.
//
// A stage is a tile of X and then one of W, for 128 bytes of K; for split f32 it is two panels of each, for 64 values,
// and X runs one stage ahead of W, so that it can be split while the previous block is multiplied.
#pragma once

#include "core/kernels/tma.cuh"
#include "split.cuh"
#include "wgmma.cuh"

constexpr int MAX_STAGES = 16;

struct Barriers {
  uint64_t filled[MAX_STAGES], emptied[MAX_STAGES];
  uint64_t turns[2];
  uint64_t received;  // the sums of the other blocks of a cluster that splits K
  uint64_t started;   // the previous kernel has finished
};

// A position in the ring of stages. The loader and each multiplying warp walk it in step.
struct Ring {
  uint32_t first_stage, stage_bytes, barriers;
  int stages;
  int pair, pair_first_rank;  // blocks that share each tile of W must both have emptied a stage
  int stage = 0;
  uint32_t parity = 0;

  __device__ uint32_t address() const { return first_stage + stage * stage_bytes; }
  __device__ uint32_t filled() const { return barriers + 8 * stage; }
  __device__ uint32_t emptied() const { return filled() + offsetof(Barriers, emptied); }
  __device__ void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  __device__ void wait_until_filled() const { barrier_wait(filled(), parity); }
  __device__ void wait_until_emptied() const { barrier_wait(emptied(), parity ^ 1); }
  // Called by whole warps, with what `emptied` gave for the stage.
  __device__ void release(uint32_t barrier) const {
    if (lane_index() < pair) barrier_arrive_in_block(barrier, pair_first_rank + lane_index());
  }
};

// One stage's 128 bytes of K.
template <class T, bool X_K_OUTERMOST, bool W_K_OUTERMOST, int SUMS>
__device__ __forceinline__ void multiply_tiles(float (&sums)[SUMS], uint64_t x, uint64_t w) {
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4; step++)
    wgmma<T, X_K_OUTERMOST, W_K_OUTERMOST>(sums, x + step * TILE_STEP<X_K_OUTERMOST>, w + step * TILE_STEP<W_K_OUTERMOST>);
  wgmma_commit();
}

// sums += X W over `blocks` stages, for f16, bf16 or tf32. The offsets are those of this group's tiles in a stage.
template <int SUMS, class Multiply>
__device__ __forceinline__ void multiply_stages(float (&sums)[SUMS], Ring& ring, int blocks, uint32_t x_offset,
                                                uint32_t w_offset, Multiply multiply) {
  uint32_t in_use = 0;
#pragma unroll 1
  for (int block = 0; block < blocks; block++) {
    ring.wait_until_filled();
    const uint64_t x = describe_tile(ring.address() + x_offset), w = describe_tile(ring.address() + w_offset);
    multiply(sums, x, w);
    wgmma_wait<1>();  // the previous stage has been read, while this one keeps the tensor cores busy
    if (block > 0) ring.release(in_use);
    in_use = ring.emptied();
    ring.advance();
  }
  wgmma_wait<0>();
  if (blocks > 0) ring.release(in_use);
  pin(sums);
}

// Makes two warpgroups use the tensor cores in turn, so that one splits and adds while the other multiplies. Left to
// themselves they would interleave their instructions, finish together, and leave the tensor cores idle. A named
// barrier would not do: the assembler moves arithmetic past it, into the turn.
struct Turns {
  uint32_t mine, theirs, parity;
  bool shared;

  __device__ Turns(uint32_t barriers, int group, int groups)
      : mine(barriers + offsetof(Barriers, turns) + 8 * group), theirs(mine ^ 8), parity(group == 0), shared(groups == 2) {}
  __device__ void take() {
    if (shared) barrier_wait(mine, parity);
    parity ^= 1;
  }
  __device__ void pass() const {
    if (shared && lane_index() == 0) barrier_arrive(theirs);
  }
};

// sums += X W over `blocks` blocks of split f32, in the splitter's scale, which leaves the last block's share in `part`.
// `load_x(raw, stage)` reads this warp's rows.
template <int SUMS, class LoadX>
__device__ __forceinline__ void multiply_split_stages(float (&sums)[SUMS], float (&part)[SUMS], Splitter& splitter, Ring& ring,
                                                      Turns& turns, int blocks, uint32_t w_offset, LoadX load_x) {
  if (blocks == 0) return;
  RawBlock raw;
  ring.wait_until_filled();
  load_x(raw, ring.address());
  splitter.note_smallest(raw);
  ring.release(ring.emptied());
  ring.advance();
#pragma unroll 1
  for (int left = blocks; left > 0; left--) {
    SplitBlock x = splitter.split(raw, sums, left == blocks);
    const uint64_t w_high = describe_tile(ring.address() + w_offset), w_low = w_high + 2 * SUMS * PANEL_ROW_BYTES / 16;
    constexpr int STEP = TILE_STEP<false>;
#pragma unroll
    for (float& value : part) asm volatile("" : "=f"(value));  // the first instruction overwrites it
#pragma unroll
    for (int step = 0; step < 4; step++) pin(x.high[step]), pin(x.low[step]);
    ring.wait_until_filled();
    turns.take();
    if (left > 1) load_x(raw, ring.address());
    wgmma_fence();
    // Small terms go first, while the sum is small and its truncation costs them least.
    wgmma<false>(part, x.low[0], w_high);
#pragma unroll
    for (int step = 1; step < 4; step++) wgmma<true>(part, x.low[step], w_high + step * STEP);
#pragma unroll
    for (int step = 0; step < 4; step++) wgmma<true>(part, x.high[step], w_low + step * STEP);
#pragma unroll
    for (int step = 0; step < 4; step++) wgmma<true>(part, x.high[step], w_high + step * STEP);
    wgmma_commit();
    turns.pass();
    if (left > 1) splitter.note_smallest(raw);
    const uint32_t in_use = ring.emptied();
    ring.advance();
    wgmma_wait<0>();
    pin(part);
    ring.release(in_use);
    add_part(sums, part);
  }
}
