// Redoes, with FMA on the exact f32 operands, the sums of a warp's tile that came out NaN or infinite.
//
// Splitting turns Inf into NaN and can overflow early, and `split.cuh` marks sums that it cannot vouch for. A few such
// sums are redone one by one. Many are redone as a whole tile, which keeps the worst case near FMA speed.
#pragma once

#include "factors.cuh"
#include "warp_tile.cuh"

// Around here, the two ways take the same time.
constexpr int MOST_SINGLE_REPAIRS = 64;

struct Repair {
  const Factors& f;
  const WarpTile& tile;
  int batch, k_begin, k_end;
  bool x_is_aligned = true;  // or else only its elements are

  // Whether any of the warp's sums is not finite. Rows past the end hold whatever was in shared memory.
  template <int SUMS>
  __device__ bool is_needed(const float (&sums)[SUMS]) const {
    float probes[4] = {};
#pragma unroll
    for (int i = 0; i < SUMS; i++) probes[i % 4] = fmaf(sums[i], 0.0f, probes[i % 4]);
    return __any_sync(ALL_LANES, (tile.has_row(0) && isnan(probes[0] + probes[1])) || (tile.has_row(1) && isnan(probes[2] + probes[3])));
  }

  template <int SUMS>
  __device__ void apply(float (&sums)[SUMS], char* staging) const {
    const bool inside[2] = {tile.has_row(0), tile.has_row(1)};
    constexpr int WORDS = div_ceil(SUMS, 32);
    uint32_t marked[WORDS] = {};
    int count = 0;
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      const bool wrong = !isfinite(sums[i]) && inside[i / 2 % 2] && column_of(i, lane_index()) < tile.column_end;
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
      for (int word = 0; word < WORDS; word++) marked[word] &= ~__funnelshift_lc(0, 1, mine - 32 * word);
    }
  }

 private:
  __device__ int column_of(int index, int lane) const { return tile.first_column + index / 4 * 8 + lane % 4 * 2 + index % 2; }

  // Values `k` to `k + 3` of a row of X, with zeros past the end.
  __device__ float4 x_quad(int row, int k) const {
    int count = k_end - k;
    int64_t offset = f.x.offset(batch, row, k);
    if (f.window.exists()) {
      const Corner corner = f.window.corner(row);
      const Tap tap = f.window.tap(k);
      count = min(count, f.window.channels_left(corner, tap)), offset = f.window.offset(f.x, batch, corner, tap);
    }
    if (x_is_aligned && f.x.column_stride == 1 && count >= 4) return load_aligned_quad(f.x.base, offset, DType::F32);
    return load_scattered_quad(f.x.base, offset, f.x.column_stride, count, DType::F32);
  }

  template <bool VECTOR>
  __device__ float4 w_quad(int column, int k) const {
    const int64_t offset = f.w.offset(batch, min(column, tile.column_end - 1), 0);
    if (VECTOR) return load_aligned_quad(f.w.base, offset + k, DType::F32);
    return load_scattered_quad(f.w.base, offset + k * f.w.column_stride, f.w.column_stride, k_end - k, DType::F32);
  }

  __device__ static float add_products(float sum, float4 xs, float4 ws) {
    return fmaf(xs.w, ws.w, fmaf(xs.z, ws.z, fmaf(xs.y, ws.y, fmaf(xs.x, ws.x, sum))));
  }

  __device__ float dot(int row, int column) const {
    constexpr int IN_FLIGHT = 2;
    float sum = 0.0f;
#pragma unroll 1
    for (int first = k_begin + 4 * lane_index(); first < k_end; first += 128 * IN_FLIGHT) {
      float4 xs[IN_FLIGHT], ws[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) xs[i] = x_quad(row, first + 128 * i), ws[i] = w_quad<false>(column, first + 128 * i);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) sum = add_products(sum, xs[i], ws[i]);
    }
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
  }

  // X passes through the staging panel 32 values of K at a time. A lane has all 16 rows of one column of each strip.
  template <int FIRST = 0, int SUMS>
  __device__ void redo_tile(float (&sums)[SUMS], char* staging) const {
    constexpr int STRIPS = SUMS > 64 ? 2 : div_ceil(SUMS, 16);  // at a time, as registers allow
    const int lane = lane_index();
    const bool w_has_vectors = f.w.has_vectors(4, 4);
    float totals[STRIPS][16] = {};
    float4 ws[STRIPS];  // one step ahead
    const auto load_ws = [&](int k) {
#pragma unroll
      for (int strip = 0; strip < STRIPS; strip++) {
        const int column = tile.first_column + 2 * FIRST + STRIP_COLUMNS * strip + lane;
        ws[strip] = w_has_vectors && k + 4 <= k_end ? w_quad<true>(column, k) : w_quad<false>(column, k);
      }
    };
    load_ws(k_begin);
#pragma unroll 1
    for (int first = k_begin; first < k_end; first += 32) {
      float4 panel[4];
#pragma unroll
      for (int i = 0; i < 4; i++) panel[i] = x_quad(min(tile.first_row + 4 * i + lane / 8, tile.row_end - 1), first + lane % 8 * 4);
      __syncwarp();  // the previous panel has been read
#pragma unroll
      for (int i = 0; i < 4; i++) reinterpret_cast<float4*>(staging)[32 * i + lane] = panel[i];
      __syncwarp();  // this one has been written
#pragma unroll 1
      for (int step = 0; step < 8; step++) {
        float4 current[STRIPS];
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) current[strip] = ws[strip];
        load_ws(first + 4 * step + 4);
#pragma unroll
        for (int row = 0; row < 16; row++) {
          const float4 xs = reinterpret_cast<float4*>(staging)[8 * row + step];
#pragma unroll
          for (int strip = 0; strip < STRIPS; strip++) totals[strip][row] = add_products(totals[strip][row], xs, current[strip]);
        }
      }
    }
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
      __syncwarp();  // the previous strip has been read
#pragma unroll
      for (int row = 0; row < 16; row++) *reinterpret_cast<float*>(staging + panel_offset(row, lane / 4) + lane % 4 * 4) = totals[strip][row];
      __syncwarp();  // this one has been written
#pragma unroll
      for (int pair = 0; pair < 8 && FIRST + 16 * strip + 2 * pair < SUMS; pair++) {
        const float2 staged = *staged_pair(staging, pair);
        sums[FIRST + 16 * strip + 2 * pair] = staged.x, sums[FIRST + 16 * strip + 2 * pair + 1] = staged.y;
      }
    }
    __syncwarp();  // the panel is free again
    if constexpr (FIRST + 16 * STRIPS < SUMS) redo_tile<FIRST + 16 * STRIPS>(sums, staging);
  }
};
