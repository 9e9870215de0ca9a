// Redoes, with FMA on the exact f32 operands, the sums of a warp's tile that came out NaN or infinite.
//
// Splitting turns Inf into NaN and can overflow early, and `split.cuh` marks sums that it cannot vouch for. A few such
// sums are redone one by one. Many are redone by bands of columns, which keeps the worst case near FMA speed.
#pragma once

#include "pixel_sums.cuh"

// Whether any of the warp's sums is not finite. Rows past the end hold whatever was in shared memory.
template <int SUMS>
__device__ __forceinline__ bool needs_repair(const float (&sums)[SUMS], const WarpTile& tile) {
  float probes[4] = {};
#pragma unroll
  for (int i = 0; i < SUMS; i++) probes[i % 4] = fmaf(sums[i], 0.0f, probes[i % 4]);
  return __any_sync(ALL_LANES, (tile.has_row(0) && isnan(probes[0] + probes[1])) || (tile.has_row(1) && isnan(probes[2] + probes[3])));
}

// A band is BLOCKS blocks of eight columns, at most four. Both they and the steps that are loaded AHEAD take registers.
// Only with PIXELS can K be the pixels.
template <int BLOCKS, int AHEAD = 1, bool PIXELS = false>
struct Repair {
  const ExactSums exact;

  template <int SUMS>
  __device__ void apply(float (&sums)[SUMS], char* staging) const {
    const bool inside[2] = {exact.tile.has_row(0), exact.tile.has_row(1)};
    uint32_t marked[div_ceil(SUMS, 32)] = {}, bands = 0;
    const int lane = fresh_lane_index();
    int count = 0;
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      const bool wrong = !isfinite(sums[i]) && inside[i / 2 % 2] && column_of(i, lane) < exact.tile.column_end;
      marked[i / 32] |= uint32_t(wrong) << i % 32, bands |= uint32_t(wrong) << i / BAND_SUMS;
    }
#pragma unroll
    for (const uint32_t word : marked) count += __popc(word);
    bands = __reduce_or_sync(ALL_LANES, bands);
    if (bands_are_quicker(__popc(bands), __reduce_add_sync(ALL_LANES, count))) redo_bands(sums, bands, staging);
    else redo_each(sums, marked);
  }

 private:
  static_assert(8 * BLOCKS <= STRIP_COLUMNS);
  static constexpr int BAND_SUMS = 4 * BLOCKS;

  __device__ bool sums_pixels() const { return PIXELS && exact.f.window.sums_pixels; }
  __device__ int column_of(int index, int lane) const { return exact.tile.first_column + index / 4 * 8 + lane % 4 * 2 + index % 2; }

  // Both ways wait for memory once a step. A lone sum's step is longer where each of its values is in a line of its own.
  __device__ bool bands_are_quicker(int bands, int sums) const {
    uint32_t length = exact.k_end - exact.k_begin;
    asm volatile("" : "+r"(length));  // or all this would be worked out ahead of time, and kept in registers
    const float scattered = sums_pixels() ? 2 : (exact.f.x.column_stride != 1) + (exact.f.w.column_stride != 1);
    const float sum_steps = 1.5f * div_ceil<uint32_t>(length, ExactSums::ONE_DEPTH) + 4.0f / ExactSums::ONE_DEPTH * scattered * length;
    return bands * float(length / ExactSums::BAND_DEPTH + 2) < sums * (sum_steps + 0.5f);
  }

  template <int SUMS, int WORDS>
  __device__ void redo_each(float (&sums)[SUMS], uint32_t (&marked)[WORDS]) const {
    while (true) {
      int first = -1;
#pragma unroll
      for (int word = WORDS - 1; word >= 0; word--) first = marked[word] ? 32 * word + __ffs(marked[word]) - 1 : first;
      const int owner = __ffs(__ballot_sync(ALL_LANES, first >= 0)) - 1;
      if (owner < 0) return;
      const int index = __shfl_sync(ALL_LANES, first, owner);
      const int row = exact.tile.first_row + owner / 4 + index / 2 % 2 * 8, column = column_of(index, owner);
      const float sum = sums_pixels() ? PixelSums{exact}.one(row, column) : exact.one(row, column);
      const int mine = fresh_lane_index() == owner ? index : -1;
#pragma unroll
      for (int i = 0; i < SUMS; i++) sums[i] = i == mine ? sum : sums[i];
#pragma unroll
      for (int word = 0; word < WORDS; word++) marked[word] &= ~__funnelshift_lc(0, 1, mine - 32 * word);
    }
  }

  template <int SUMS>
  __device__ void redo_bands(float (&sums)[SUMS], uint32_t bands, char* staging) const {
#pragma unroll 1
    for (; bands; bands &= bands - 1) {
      const int band = __ffs(bands) - 1, first_column = exact.tile.first_column + band * 8 * BLOCKS;
      if (sums_pixels()) PixelSums{exact}.stage_band(first_column, staging);
      else exact.stage_band<BLOCKS, AHEAD>(first_column, staging);
      const int lane = fresh_lane_index();
#pragma unroll
      for (int pair = 0; pair < BAND_SUMS / 2; pair++) {
        const float2 staged = *staged_pair(staging, pair, lane);
#pragma unroll
        for (int i = 2 * pair; i < SUMS; i += BAND_SUMS) {
          const bool is_its = i / BAND_SUMS == band;
          sums[i] = is_its ? staged.x : sums[i], sums[i + 1] = is_its ? staged.y : sums[i + 1];
        }
      }
    }
    __syncwarp();  // the panel is free again
  }
};
