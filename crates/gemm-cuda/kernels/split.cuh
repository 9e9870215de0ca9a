// f32 products on f16 tensor cores. docs/accuracy.md derives the bounds.
//
// Each row of X and of W is scaled by a power of two into f16's range, and each value is split into a high and a low
// f16. Three products (low high, high low, high high) then carry 22 bits. W is split beforehand, with each row's
// largest value in [2^14, 2^15). X is split in registers, one block of 64 values of K at a time; its scale leaves two
// more bits of room, and changes only when a block overflows.
//
// A row is lossy if it holds a value below 2^-3 after scaling, whose low part f16 cannot hold. Such a value is off by
// at most 2^-25. Sums that are too small to absorb this are marked with NaN, for `repair.cuh` to redo.
#pragma once

#include "mma.cuh"
#include "product.cuh"

MIRRORED constexpr int SPLIT_DEPTH = 64;

// The extremes of the values of a row.
struct RowRange {
  float largest;
  uint32_t smallest_key;  // twice the bits less one, which drops the sign and puts zeros last

  __device__ static RowRange empty() { return {0.0f, ~0u}; }
  __device__ void add_to_largest(float value) { largest = fmaxf(largest, fabsf(value)); }
  __device__ void add_to_smallest(float value) { smallest_key = min(smallest_key, __float_as_uint(value) * 2 - 1); }
  __device__ void add(float value) { add_to_largest(value), add_to_smallest(value); }
  __device__ bool is_zero() const { return smallest_key == ~0u; }
  // Biased. The floor keeps the inverse at 2^-100 or more, so that undoing one scale cannot underflow.
  __device__ int exponent() const { return max(__float_as_int(largest) >> 23, 41); }
  __device__ float scale() const { return __int_as_float((127 + 127 + 14 - exponent()) << 23); }
  __device__ float inverse() const { return __int_as_float((exponent() - 14) << 23); }
  __device__ bool is_lossy() const { return smallest_key < (uint32_t(exponent() - 17) << 24) - 1; }
};

// What is known of one row of W, or of one slice of it.
struct alignas(8) ColumnScale {
  float inverse;     // undoes the scaling
  float least_safe;  // scaled sums from here up absorb what lossy rows lose; negated if this row is lossy itself

  // A lossy row loses at most 2^-25 K times the other row's mean magnitude, which for X is below 2^16. That may take
  // half of the promised 2^-24 K sum(|term|), or a quarter where K is so short that the tensor cores' truncation needs
  // more. Sums are judged by |sum| + |last block's part|: at most twice sum(|term|), and rarely small by chance.
  __device__ static ColumnScale of(const RowRange& row, float mean_magnitude, int k) {
    return {row.inverse(), (k < 256 ? 4.0f : 2.0f) * (row.is_lossy() ? -(mean_magnitude + 0x1p16f) : mean_magnitude)};
  }
};

MIRRORED struct SplitWeights {
  Matrix parts;  // each row is blocks of 64 high and 64 low parts; the strides count pairs of f16
  ColumnScale* scales;
  uint32_t scales_batch_stride, scales_slice_stride;  // packed weights have one scale for all slices of a row

  __device__ ColumnScale* scales_at(uint32_t batch, uint32_t slice) const {
    return scales + uint64_t(batch) * scales_batch_stride + uint64_t(slice) * scales_slice_stride;
  }
};

__device__ __forceinline__ void split_pair(float first, float second, float scale, uint32_t& high, uint32_t& low) {
  first *= scale, second *= scale;
  high = narrow_pair(first, second, DType::F16);
  const float2 rounded = widen_pair(high, DType::F16);
  low = narrow_pair(first - rounded.x, second - rounded.y, DType::F16);
}

// A warp's 16 rows of X for one block: words[s] is what `load_a` gives for f32 values 8s to 8s + 7 of K.
struct RawBlock {
  uint32_t words[8][4];
};

// The same as f16 A operands. Of each 16 values of K, pair p holds values p and p + 4, and pair 4 + p values 8 + p and
// 12 + p. W is stored in that order.
struct SplitBlock {
  uint32_t high[4][4], low[4][4];
};

// Splits a warp's 16 rows of X, block after block. Index 0 is the lane's row g, and 1 is row g + 8.
struct Splitter {
  RowRange rows[2] = {RowRange::empty(), RowRange::empty()};
  float scales[2] = {};

  // Each block passes through here once, before or after it is split.
  __device__ void note_smallest(const RawBlock& raw) {
#pragma unroll
    for (int index = 0; index < 16; index++)
#pragma unroll
      for (int half = 0; half < 2; half++) rows[half].add_to_smallest(value(raw, half, index));
  }

  // `sums` are those of the earlier blocks, and follow any change of scale.
  template <int SUMS>
  __device__ SplitBlock split(const RawBlock& raw, float (&sums)[SUMS], bool is_first) {
    for (bool rescales = is_first;; rescales = true) {
      if (rescales) {
        const float carries[2] = {rescale(raw, 0), rescale(raw, 1)};
        if (!is_first)
#pragma unroll
          for (int i = 0; i < SUMS; i++) sums[i] *= carries[i / 2 % 2];
      }
      SplitBlock block;
#pragma unroll
      for (int i = 0; i < 16; i++) {
        const int half = i % 2, pair = i / 2;
        split_pair(value(raw, half, 2 * pair), value(raw, half, 2 * pair + 1), scales[half], block.high[i / 4][i % 4], block.low[i / 4][i % 4]);
      }
      if (__builtin_expect(!__any_sync(ALL_LANES, overflowed(block) && !rescales), true)) return block;
    }
  }

  // Undoes both scales, and says whether the warp's sums may need a repair. `last_part` is the last block's share of
  // them, `inside` says which rows count, and `columns` is padded to a whole tile.
  template <int SUMS>
  __device__ bool unscale(float (&sums)[SUMS], const float (&last_part)[SUMS], const ColumnScale* columns, const bool (&inside)[2]) const {
    const float4* const pairs = reinterpret_cast<const float4*>(columns) + lane_index() % 4;
    const bool lossy[2] = {in_any_lane_of_row(rows[0].is_lossy()), in_any_lane_of_row(rows[1].is_lossy())};
    const bool nonzero[2] = {in_any_lane_of_row(!rows[0].is_zero()), in_any_lane_of_row(!rows[1].is_zero())};
    const float inverses[2] = {rows[0].inverse(), rows[1].inverse()};
    const float x_is_lossy = lossy[0] | lossy[1];
    const auto least_safe = [&](float signed_limit) { return fmaxf(signed_limit * x_is_lossy, -signed_limit); };
    const auto is_doubtful = [&](int i, float4 pair) { return !(fabsf(sums[i]) + fabsf(last_part[i]) >= least_safe(i % 2 ? pair.w : pair.y)); };

    float4 loaded[SUMS / 4];
    bool doubts[4] = {};
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      if (i % 4 == 0) loaded[i / 4] = pairs[i];
      doubts[i % 4] |= is_doubtful(i, loaded[i / 4]);
    }
    // A row of zeros loses nothing, but an infinite weight still makes its sums NaN, as it should.
    // With a huge inverse, a sum can overflow before the other scale brings it back.
    const auto needs_care = [&](int half) { return inside[half] & nonzero[half] & (doubts[2 * half] | doubts[2 * half + 1] | (inverses[half] > 0x1p60f)); };
    const bool careful = __any_sync(ALL_LANES, needs_care(0) | needs_care(1));
    if (__builtin_expect(careful, false)) {
#pragma unroll
      for (int i = 0; i < SUMS; i++) sums[i] = nonzero[i / 2 % 2] & is_doubtful(i, loaded[i / 4]) ? __int_as_float(0x7FFFFFFF) : sums[i];
    }
#pragma unroll
    for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * inverses[i / 2 % 2] * (i % 2 ? loaded[i / 4].z : loaded[i / 4].x);
    return careful;
  }

 private:
  __device__ static float value(const RawBlock& raw, int half, int index) {
    return __uint_as_float(raw.words[index / 2][index % 2 * 2 + half]);
  }

  __device__ static bool in_any_lane_of_row(bool holds) { return (__ballot_sync(ALL_LANES, holds) >> (lane_index() & ~3) & 15) != 0; }

  // A low part is at most 16, unless its high part is not finite.
  __device__ static bool overflowed(const SplitBlock& block) {
    const auto low = [&](int i) { return reinterpret_cast<const __half2&>(block.low[i / 4][i % 4]); };
    __half2 probes[2] = {};
#pragma unroll
    for (int i = 0; i < 8; i++) probes[i % 2] = __hfma2(low(2 * i), low(2 * i + 1), probes[i % 2]);
    const __half2 probe = __hadd2(probes[0], probes[1]);
    return ((reinterpret_cast<const uint32_t&>(probe) & 0x7C007C00u) + 0x04000400u) & 0x80008000u;
  }

  // Fits a row's scale to `raw`, and returns what turns sums under the old scale into sums under the new.
  __device__ float rescale(const RawBlock& raw, int half) {
    RowRange chains[2] = {RowRange::empty(), RowRange::empty()};
#pragma unroll
    for (int index = 0; index < 16; index++) chains[index % 2].add_to_largest(value(raw, half, index));
    float largest = fmaxf(chains[0].largest, chains[1].largest);
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
    const int previous_exponent = rows[half].exponent();
    rows[half].add_to_largest(4.0f * largest);
    scales[half] = rows[half].scale();
    return __int_as_float(max(127 + previous_exponent - rows[half].exponent(), 0) << 23);
  }
};

// The tensor cores truncate their own sums, so each block's part joins the total in an ordinary rounded addition.
template <int SUMS>
__device__ __forceinline__ void add_part(float (&sums)[SUMS], const float (&part)[SUMS]) {
#pragma unroll
  for (int i = 0; i < SUMS; i++) sums[i] += part[i];
}
