// Hopper's main loops: warpgroups that multiply the stages which two loading warps fill with TMA.
//
// A stage is a tile of X and then one of W, for 128 bytes of K; for split f32 it is two panels of each, for 64 values,
// and X runs one stage ahead of W, so that it can be split while the previous block is multiplied.
#pragma once

#include "core/kernels/tma.cuh"
#include "split.cuh"
#include "wgmma.cuh"

MIRRORED constexpr int MAX_STAGES = 16;

MIRRORED struct Barriers {
  uint64_t filled[MAX_STAGES], emptied[MAX_STAGES];
  uint64_t turns[2];  // of `Turns`, or of `Relay`
  uint64_t received;  // the sums of the other blocks of a cluster that splits K
  uint64_t started;   // the previous kernel has finished
};

// Keeps a value in a register, where the compiler would work it out again in each round of a loop.
template <class T>
__device__ __forceinline__ T kept(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// A position in the ring of stages. The loaders and each multiplying warp walk it in step.
struct Ring {
  uint32_t first_stage, stage_bytes, barriers;
  int stages;
  // Blocks that load for each other must all have emptied a stage, so each of the first lanes tells one of them.
  // This is that block's first `emptied`, and 0 in the other lanes.
  uint32_t released = 0;
  int stage = 0;
  uint32_t parity = 0;

  __device__ uint32_t address() const { return first_stage + stage * stage_bytes; }
  __device__ uint32_t filled() const { return barriers + 8 * stage; }
  __device__ void advance() {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  __device__ void wait_until_filled() const { barrier_wait(filled(), parity); }
  __device__ void wait_until_emptied() const { barrier_wait(filled() + offsetof(Barriers, emptied), parity ^ 1); }
  // Called by whole warps.
  __device__ void release(int emptied_stage) const {
    if (released) barrier_arrive_in_cluster(released + 8 * emptied_stage);
  }
};

// One stage's 128 bytes of K.
template <class T, bool X_K_OUTERMOST, bool W_K_OUTERMOST, int SUMS>
__device__ __forceinline__ void multiply_tiles(float (&sums)[SUMS], uint32_t x, uint32_t w) {
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4; step++)
    wgmma<T, X_K_OUTERMOST, W_K_OUTERMOST>(sums, x + step * TILE_STEP<X_K_OUTERMOST>, w + step * TILE_STEP<W_K_OUTERMOST, W_BOX_ROW_BYTES<2 * SUMS>>);
  wgmma_commit();
}

// Lets each warpgroup finish a tile before the next one takes its last stages, so that one stores while another multiplies.
template <bool WANTED>
struct Relay {
  uint32_t mine, next;  // the barriers, or 0 for the first group and for the last
  int stages, lead;     // those of the ring, and the fewer by which a group is ahead
  uint32_t parity = 0;

  __device__ Relay(const Ring& ring, int group, int groups)
      : mine(group > 0 ? ring.barriers + offsetof(Barriers, turns) + 8 * (group - 1) : 0),
        next(group + 1 < groups ? ring.barriers + offsetof(Barriers, turns) + 8 * group : 0),
        stages(ring.stages),
        lead(min(groups == 2 && stages > 4 ? 3 : 2, stages - 1)) {}

  // In a shorter tile, a group could pass twice before the next one has waited.
  __device__ bool runs(int blocks) const { return WANTED && blocks > lead && blocks + lead > stages; }
  // Before which of a tile's stages this group calls `take`, or -1.
  __device__ int held_back(int blocks) const { return WANTED ? kept(mine && runs(blocks) ? blocks - lead : -1) : -1; }
  __device__ void take() {
    barrier_wait(mine, parity);
    parity ^= 1;
  }
  __device__ void pass(int blocks) const {
    if (runs(blocks) && next && lane_index() == 0) barrier_arrive(next);
  }
};

// sums += X W over `blocks` stages, for f16, bf16 or tf32. The offsets are those of this group's tiles in a stage.
template <int SUMS, bool RELAYS, class Multiply>
__device__ __forceinline__ void multiply_stages(float (&sums)[SUMS], Ring& ring, Relay<RELAYS>& relay, int blocks,
                                                uint32_t x_offset, uint32_t w_offset, Multiply multiply) {
  const uint32_t first_x = kept(tile_position(ring.first_stage + x_offset)), first_w = kept(tile_position(ring.first_stage + w_offset));
  const uint32_t step = kept(ring.stage_bytes / 16);
  const int held_back = relay.held_back(blocks);
  int in_use = 0;
#pragma unroll 1
  for (int block = 0; block < blocks; block++) {
    if (RELAYS && block == held_back) relay.take();
    ring.wait_until_filled();
    multiply(sums, first_x + ring.stage * step, first_w + ring.stage * step);
    wgmma_wait<1>();  // the previous stage has been read, while this one keeps the tensor cores busy
    if (block > 0) ring.release(in_use);
    in_use = ring.stage;
    ring.advance();
  }
  relay.pass(blocks);
  wgmma_wait<0>();
  if (blocks > 0) ring.release(in_use);
  pin(sums);
}

// The same for tf32 whose X passes through registers. `load_x(fragment, stage, step)` reads this warp's rows.
// Each half of a stage is loaded while the one before it is multiplied.
template <int SUMS, class LoadX>
__device__ __forceinline__ void multiply_loaded_stages(float (&sums)[SUMS], Ring& ring, int blocks, uint32_t w_offset, LoadX load_x) {
  uint32_t x[4][4];
  int in_use = 0;
#pragma unroll 1
  for (int block = 0; block < blocks; block++) {
    const uint32_t w = tile_position(ring.address() + w_offset);
    ring.wait_until_filled();
#pragma unroll
    for (int first = 0; first < 4; first += 2) {
#pragma unroll
      for (int step = first; step < first + 2; step++) load_x(x[step], ring.address(), step), pin(x[step]);
      wgmma_fence();
#pragma unroll
      for (int step = first; step < first + 2; step++) wgmma<tf32, true>(sums, x[step], w + step * TILE_STEP<false>);
      wgmma_commit();
      wgmma_wait<1>();  // the other half's registers are free
      if (first == 0 && block > 0) ring.release(in_use);
    }
    in_use = ring.stage;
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
  ring.release(ring.stage);
  ring.advance();
#pragma unroll 1
  for (int left = blocks; left > 0; left--) {
    SplitBlock x = splitter.split(raw, sums, left == blocks);
    const uint32_t w_high = tile_position(ring.address() + w_offset), w_low = w_high + 2 * SUMS * PANEL_ROW_BYTES / 16;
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
    wgmma<f16, false>(part, x.low[0], w_high);
#pragma unroll
    for (int step = 1; step < 4; step++) wgmma<f16, true>(part, x.low[step], w_high + step * STEP);
#pragma unroll
    for (int step = 0; step < 4; step++) wgmma<f16, true>(part, x.high[step], w_low + step * STEP);
#pragma unroll
    for (int step = 0; step < 4; step++) wgmma<f16, true>(part, x.high[step], w_high + step * STEP);
    wgmma_commit();
    turns.pass();
    if (left > 1) splitter.note_smallest(raw);
    const int in_use = ring.stage;
    ring.advance();
    wgmma_wait<0>();
    pin(part);
    ring.release(in_use);
    add_part(sums, part);
  }
}
