// Redoes, with FMA on the exact f32 operands, the sums of a warp's tile that came out NaN or infinite.
//
// Splitting turns Inf into NaN and can overflow early, and `split.cuh` marks sums that it cannot vouch for. A few such
// sums are redone one by one. Many are redone as a whole tile, which keeps the worst case near FMA speed.
#pragma once

#include "warp_tile.cuh"

// Around here, the two ways take the same time.
constexpr int MOST_SINGLE_REPAIRS = 64;

struct Repair {
  const Matrix &x, &w;
  const Shape& shape;
  const WarpTile& tile;
  int batch, k_begin, k_end;

  template <int SUMS>
  __device__ void apply(float (&sums)[SUMS], char* staging) const {
    float probes[4] = {};
#pragma unroll
    for (int i = 0; i < SUMS; i++) probes[i % 4] = fmaf(sums[i], 0.0f, probes[i % 4]);
    // Rows past the end hold whatever was in shared memory.
    const int row = tile.first_row + lane_index() / 4;
    const bool inside[2] = {row < tile.row_end, row + 8 < tile.row_end};
    if (!__any_sync(ALL_LANES, (inside[0] && isnan(probes[0] + probes[1])) || (inside[1] && isnan(probes[2] + probes[3])))) return;

    constexpr int WORDS = div_ceil(SUMS, 32);
    uint32_t marked[WORDS] = {};
    int count = 0;
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      const bool wrong = !isfinite(sums[i]) && inside[i / 2 % 2] && column_of(i, lane_index()) < shape.n;
      marked[i / 32] |= uint32_t(wrong) << i % 32;
    }
#pragma unroll
    for (const uint32_t word : marked) count += __popc(word);
    if (__reduce_add_sync(ALL_LANES, count) > MOST_SINGLE_REPAIRS) return redo_tile(sums, staging);

    while (true) {
      int first = -1;
#pragma unroll
      for (int word = WORDS - 1; word >= 0; word--) first = marked[word] ? 32 * word + __ffs(marked[word]) - 1 : first;
      const int owner = __ffs(__ballot_sync(ALL_LANES, first >= 0)) - 1;
      if (owner < 0) return;
      const int index = __shfl_sync(ALL_LANES, first, owner);
      const float sum = dot(tile.first_row + owner / 4 + index / 2 % 2 * 8, column_of(index, owner));
      const int mine = lane_index() == owner ? index : -1;
#pragma unroll
      for (int i = 0; i < SUMS; i++) sums[i] = i == mine ? sum : sums[i];
#pragma unroll
      for (int word = 0; word < WORDS; word++) marked[word] &= mine >> 5 == word ? marked[word] - 1 : ~0u;
    }
  }

 private:
  __device__ int column_of(int index, int lane) const { return tile.first_column + index / 4 * 8 + lane % 4 * 2 + index % 2; }

  __device__ float dot(int row, int column) const {
    constexpr int IN_FLIGHT = 14;
    const float *const xs = x.at<float>(batch, row, 0), *const ws = w.at<float>(batch, column, 0);
    float sum = 0.0f;
    for (int first = k_begin + lane_index(); first < k_end; first += 32 * IN_FLIGHT) {
      float2 factors[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        const int k = first + 32 * i;
        factors[i] = k < k_end ? float2{xs[k * x.column_stride], ws[k * w.column_stride]} : float2{};
      }
#pragma unroll
      for (const float2& factor : factors) sum = fmaf(factor.x, factor.y, sum);
    }
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
  }

  // Adds values `k` to `k + 3`. A lane has all 16 rows of one column of each strip.
  template <bool X_VECTORS, bool W_VECTORS, int STRIPS>
  __device__ void add_four(float (&totals)[STRIPS][16], int k) const {
    const auto quad = [&](const Matrix& matrix, bool vectors, int row) {
      if (vectors) return *reinterpret_cast<const float4*>(matrix.at<float>(batch, row, 0) + k);
      return load_scattered_quad(matrix.base, matrix.offset(batch, row, k), matrix.column_stride, k_end - k, DType::F32);
    };
    // Addresses are cheaper to compute again than to keep, so the compiler must not see that they repeat.
    int first_row = tile.first_row, first_column = tile.first_column + lane_index();
    asm volatile("" : "+r"(first_row), "+r"(first_column));
    float4 ws[STRIPS];
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) ws[strip] = quad(w, W_VECTORS, min(first_column + STRIP_COLUMNS * strip, shape.n - 1));
#pragma unroll
    for (int row = 0; row < 16; row++) {
      const float4 xs = quad(x, X_VECTORS, min(first_row + row, tile.row_end - 1));
#pragma unroll
      for (int strip = 0; strip < STRIPS; strip++) {
        float& total = totals[strip][row];
        total = fmaf(xs.w, ws[strip].w, fmaf(xs.z, ws[strip].z, fmaf(xs.y, ws[strip].y, fmaf(xs.x, ws[strip].x, total))));
      }
    }
  }

  template <int SUMS>
  __device__ void redo_tile(float (&sums)[SUMS], char* staging) const {
    constexpr int STRIPS = div_ceil(SUMS, 16);
    float totals[STRIPS][16] = {};
    const bool x_vectors = x.has_vectors(4, 4), w_vectors = w.has_vectors(4, 4);
#pragma unroll 1
    for (int k = k_begin; k < k_end; k += 4) {
      const bool whole = k + 4 <= k_end;
      if (whole && x_vectors && w_vectors) add_four<true, true>(totals, k);
      else if (whole && x_vectors) add_four<true, false>(totals, k);
      else if (whole && w_vectors) add_four<false, true>(totals, k);
      else add_four<false, false>(totals, k);
    }
    const int lane = lane_index();
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
      __syncwarp();  // the previous strip has been read
#pragma unroll
      for (int row = 0; row < 16; row++) *reinterpret_cast<float*>(staging + panel_offset(row, lane / 4) + lane % 4 * 4) = totals[strip][row];
      __syncwarp();  // this one has been written
#pragma unroll
      for (int pair = 0; pair < 8 && 16 * strip + 2 * pair < SUMS; pair++) {
        const float2 staged = *staged_pair(staging, pair);
        sums[16 * strip + 2 * pair] = staged.x, sums[16 * strip + 2 * pair + 1] = staged.y;
      }
    }
    __syncwarp();  // the panel is free again
  }
};
