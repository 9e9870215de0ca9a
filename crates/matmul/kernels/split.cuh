// f32 products on f16 tensor cores. docs/accuracy.md derives the bounds.
//
// Each row of X and of W is scaled by a power of two so that its largest value lies in [2^14, 2^15), and each value is
// split into a high and a low f16. Three products (low high, high low, high high) then carry 22 bits. W is split
// beforehand. X is split in registers, one block of 64 values of K at a time, under the largest value seen so far.
//
// A row is lossy if it holds a value below 2^-3 after scaling, whose low part f16 cannot hold. Such a value is off by
// at most 2^-25. Sums that are too small to absorb this are marked with NaN, for `repair.cuh` to redo.
#pragma once

#include "mma.cuh"
#include "product.cuh"

constexpr int SPLIT_DEPTH = 64;

// What is known of one row of W.
struct alignas(8) ColumnScale {
  float inverse;         // undoes the scaling; 0 for a row of zeros
  float mean_magnitude;  // after scaling; negated if the row is lossy
};

// The extremes of the values of a row.
struct RowRange {
  float largest;
  uint32_t smallest_key;  // twice the bits less one, which drops the sign and puts zeros last

  __device__ static RowRange empty() { return {0.0f, ~0u}; }
  __device__ void add(float value) {
    largest = fmaxf(largest, fabsf(value));
    smallest_key = min(smallest_key, __float_as_uint(value) * 2 - 1);
  }
  // Biased. The floor keeps the inverse at 2^-100 or more, so that undoing one scale cannot underflow.
  __device__ int exponent() const { return max(__float_as_int(largest) >> 23, 41); }
  __device__ float scale() const { return __int_as_float((127 + 127 + 14 - exponent()) << 23); }
  __device__ float inverse() const { return largest == 0.0f ? 0.0f : __int_as_float((exponent() - 14) << 23); }
  __device__ bool is_lossy() const { return smallest_key < (uint32_t(exponent() - 17) << 24) - 1; }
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
  float carry[2];  // turns sums under the previous block's scale into sums under this one's

  __device__ SplitBlock split(const RawBlock& raw) {
    SplitBlock block;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      RowRange& row = rows[half];
      const int previous_exponent = row.exponent();
      const auto value = [&](int index) { return __uint_as_float(raw.words[index / 2][index % 2 * 2 + half]); };
      RowRange second_chain = RowRange::empty();
#pragma unroll
      for (int index = 0; index < 8; index++) row.add(value(index)), second_chain.add(value(8 + index));
      row.smallest_key = min(row.smallest_key, second_chain.smallest_key);
      row.largest = fmaxf(row.largest, second_chain.largest);
      row.largest = fmaxf(row.largest, __shfl_xor_sync(ALL_LANES, row.largest, 1));
      row.largest = fmaxf(row.largest, __shfl_xor_sync(ALL_LANES, row.largest, 2));
      carry[half] = __int_as_float(max(127 + previous_exponent - row.exponent(), 0) << 23);
      const float scale = row.scale();
#pragma unroll
      for (int pair = 0; pair < 8; pair++) {
        const int step = pair / 2, word = pair % 2 * 2 + half;
        split_pair(value(2 * pair), value(2 * pair + 1), scale, block.high[step][word], block.low[step][word]);
      }
    }
    return block;
  }

  // The tensor cores truncate their own sums, so each block's part joins the total in an ordinary rounded addition.
  template <int SUMS>
  __device__ void add_part(float (&sums)[SUMS], const float (&part)[SUMS]) const {
#pragma unroll
    for (int i = 0; i < SUMS; i++) sums[i] = fmaf(sums[i], carry[i / 2 % 2], part[i]);
  }

  // Undoes both scales, and marks the sums that lossy rows could have spoilt. `columns` is padded to a whole tile.
  template <int SUMS>
  __device__ void unscale(float (&sums)[SUMS], const ColumnScale* columns, int k) const {
    const float4* const pairs = reinterpret_cast<const float4*>(columns) + lane_index() % 4;
    const float inverses[2] = {rows[0].inverse(), rows[1].inverse()};
    uint32_t lossy_columns = 0;
#pragma unroll
    for (int block = 0; block < SUMS / 4; block++) {
      const float4 pair = pairs[4 * block];
      lossy_columns |= __float_as_uint(pair.y) | __float_as_uint(pair.w);
#pragma unroll
      for (int i = 0; i < 4; i++) sums[4 * block + i] = sums[4 * block + i] * inverses[i / 2] * (i % 2 ? pair.z : pair.x);
    }
    const uint32_t lossy_lanes[2] = {__ballot_sync(ALL_LANES, rows[0].is_lossy()), __ballot_sync(ALL_LANES, rows[1].is_lossy())};
    const bool lossy[2] = {(lossy_lanes[0] >> (lane_index() & ~3) & 15) != 0, (lossy_lanes[1] >> (lane_index() & ~3) & 15) != 0};
    if (!lossy[0] && !lossy[1] && lossy_columns >> 31 == 0) return;

    // The loss is at most 2^-25 K times the other row's mean magnitude. It may take half of the promised
    // 2^-24 K |sum|, or a quarter where K is so short that the tensor cores' truncation needs more.
    const float margin = k < 256 ? 2.0f : 1.0f;
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      const ColumnScale column = columns[i / 4 * 8 + lane_index() % 4 * 2 + i % 2];
      const float mean = (lossy[i / 2 % 2] ? fabsf(column.mean_magnitude) : 0.0f) + (signbit(column.mean_magnitude) ? 0x1p15f : 0.0f);
      if (fabsf(sums[i]) < margin * mean * inverses[i / 2 % 2] * column.inverse) sums[i] = __int_as_float(0x7FFFFFFF);
    }
  }
};
