// Stores a warp's finished sums in rows of adjacent columns that may start anywhere.
//
// L2 is slow to take parts of a sector. So each row is staged as far into a sector as it lies in memory, and leaves in
// whole sectors but for its two ends. The panel has room for eight rows at a time.
#pragma once

#include "mma.cuh"
#include "product.cuh"

template <class Out>
struct RaggedRows {
  static constexpr int SIZE = sizeof(Out), SECTOR = 32, STEP = 128;
  // A staged row has the previous step's last sector, and then this step's bytes. The pitch spreads rows over banks.
  static constexpr int PITCH = 208;
  static_assert(PITCH >= 2 * SECTOR + STEP);
  using Bits = std::conditional_t<SIZE == 4, uint32_t, uint16_t>;

  char* first_row;
  const uint32_t row_stride_bytes;
  int rows;
  const uint32_t length_bytes;
  char* const staging;
  const uint32_t lane = fresh_lane_index();

  template <int SUMS>
  __device__ void store(const float (&sums)[SUMS]) {
    store_eight_rows<SUMS / 4>(sums);
    rows -= 8, first_row += 8 * uint64_t(row_stride_bytes);
    if (rows > 0) store_eight_rows<SUMS / 4>(sums + 2);
    __syncwarp();  // the panel is free again
  }

 private:
  // The lane's pair of each block of eight columns is at `pairs + 4 * block`.
  template <int BLOCKS>
  __device__ void store_eight_rows(const float* pairs) const {
    constexpr int STEP_BLOCKS = STEP / (8 * SIZE), SECTOR_BLOCKS = SECTOR / (8 * SIZE);
    Bits* const own = reinterpret_cast<Bits*>(staged(lane / 4) + start(lane / 4)) + lane % 4 * 2;
    uint32_t step_place = 0;
#pragma unroll
    for (int first = 0; first < BLOCKS; first += STEP_BLOCKS) {
      if (first * 8 * SIZE >= length_bytes) break;
      step_place = first * 8 * SIZE;
      __syncwarp();  // the previous step has been read
#pragma unroll
      for (int i = -SECTOR_BLOCKS; i < STEP_BLOCKS; i++)
        if (first + i >= 0 && first + i < BLOCKS) stage_pair(own + 8 * i, pairs[4 * (first + i)], pairs[4 * (first + i) + 1]);
      __syncwarp();  // this one has been written
      if (first == 0) store_end<false>(step_place);
      store_middle(step_place);
    }
    store_end<true>(step_place);
  }

  // A place counts bytes from the start of a row's first sector. This is that of its first column.
  __device__ uint32_t start(uint32_t row) const { return (uint32_t(reinterpret_cast<uintptr_t>(first_row)) + row * row_stride_bytes) % SECTOR; }
  __device__ char* staged(uint32_t row) const { return staging + row * PITCH + SECTOR; }

  template <class Unit>
  __device__ void copy_if(bool wanted, uint32_t row, uint32_t place, uint32_t step_place) const {
    const Unit unit = *reinterpret_cast<const Unit*>(staged(row) + (place - step_place));
    char* const target = first_row + uint64_t(row) * row_stride_bytes + (place - start(row));
    __builtin_assume(__isGlobal(target));
    if (wanted && int(row) < rows) *reinterpret_cast<Unit*>(target) = unit;
  }

  __device__ static void stage_pair(Bits* pair, float first, float second) {
    if constexpr (SIZE == 4) {
      pair[0] = __float_as_uint(first), pair[1] = __float_as_uint(second);
    } else {
      const uint32_t both = narrow_pair(first, second, TYPE_OF<Out>);
      pair[0] = both, pair[1] = both >> 16;
    }
  }

  // A step's whole sectors, after the row's first.
  __device__ void store_middle(uint32_t step_place) const {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const uint32_t row = 4 * i + lane / 8, place = step_place + lane % 8 * 16;
      copy_if<uint4>(place >= SECTOR && (place | (SECTOR - 1)) < start(row) + length_bytes, row, place, step_place);
    }
  }

  // What each row has of its first sector, or of the one in which it ends.
  template <bool LAST>
  __device__ void store_end(uint32_t step_place) const {
    constexpr int LANES = SECTOR / SIZE;
#pragma unroll
    for (int i = 0; i < LANES / 4; i++) {
      const uint32_t row = 32 / LANES * i + lane / LANES;
      const uint32_t place = (LAST ? (start(row) + length_bytes) / SECTOR * SECTOR : 0) + lane % LANES * SIZE;
      copy_if<Bits>(place - start(row) < length_bytes, row, place, step_place);
    }
  }
};
