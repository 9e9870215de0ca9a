// Sums of a warp's tile with FMA on the exact f32 operands, which are read from global memory with any strides.
#pragma once

#include "factors.cuh"
#include "scattered.cuh"
#include "warp_tile.cuh"

__device__ __forceinline__ float sum_across_warp(float sum) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
  return sum;
}

struct ExactSums {
  // The values of K that a warp takes at a time: for one sum, and for a band of columns.
  static constexpr int ONE_DEPTH = 256, BAND_DEPTH = 16;

  const Factors& f;
  const WarpTile& tile;
  int batch, k_begin, k_end;
  bool x_is_aligned = true;  // or else only its elements are

  // All lanes get it.
  __device__ float one(int row, int column) const {
    constexpr int IN_FLIGHT = ONE_DEPTH / 128;
    float sum = 0.0f;
#pragma unroll 1
    for (int first = k_begin + 4 * fresh_lane_index(); first < k_end; first += ONE_DEPTH) {
      asm volatile("" : "+r"(row), "+r"(column), "+r"(first));  // addresses are cheaper to compute again than to keep
      float4 xs[IN_FLIGHT], ws[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) xs[i] = x_quad(row, first + 128 * i), ws[i] = w_quad(column, first + 128 * i);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) sum = add_products(sum, xs[i], ws[i]);
    }
    return sum_across_warp(sum);
  }

  // Leaves the sums of BLOCKS blocks of eight columns in the staging panel, through which X passes until then.
  // Four lanes share out K, so that they read whole sectors of W. Each has all 16 rows of one column of each block.
  // AHEAD steps, at most two, are loaded while as many are multiplied.
  template <int BLOCKS, int AHEAD>
  __device__ void stage_band(int first_column, char* staging) const {
    constexpr int STEPS = AHEAD > 0 ? AHEAD : 1;
    const int lane = fresh_lane_index(), quarter = quarter_of(lane), member = member_of(lane);
    const float *x[2], *w[BLOCKS];  // this lane's next quads
#pragma unroll
    for (int half = 0; half < 2; half++) x[half] = f.x.at<float>(batch, row_of(lane, half), k_begin + lane % 4 * 4);
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) w[block] = f.w.at<float>(batch, min(first_column + 8 * block + member, tile.column_end - 1), k_begin + 4 * quarter);
    // Entry r is row r ^ 4 * quarter, so that lanes can add each other's parts without choosing among registers.
    float totals[16][BLOCKS] = {};
    float4 next_x[STEPS][2] = {}, next_w[STEPS][BLOCKS] = {}, ws[STEPS][BLOCKS];
    // Where registers are short, what follows from the lane is cheaper to compute again than to keep.
    const auto own_lane = [&] { return AHEAD == 1 ? lane : fresh_lane_index(); };
    const auto take_loaded = [&] {
      __syncwarp();  // the panel has been read
#pragma unroll
      for (int i = 0; i < 2 * STEPS; i++) reinterpret_cast<float4*>(staging)[32 * i + own_lane()] = next_x[i / 2][i % 2];
#pragma unroll
      for (int i = 0; i < STEPS * BLOCKS; i++) ws[i / BLOCKS][i % BLOCKS] = next_w[i / BLOCKS][i % BLOCKS];
      __syncwarp();  // and written again
    };
    const bool w_has_vectors = f.w.has_vectors(4, 4);
#pragma unroll 1
    for (int k = k_begin; k < k_end + AHEAD * BAND_DEPTH; k += STEPS * BAND_DEPTH) {
      if (AHEAD) take_loaded();
      const bool is_whole = k + STEPS * BAND_DEPTH <= k_end;
      if (is_whole) {
        read_steps(next_w, w, f.w.column_stride, w_has_vectors);
      } else if (k < k_end) {
#pragma unroll
        for (int i = 0; i < STEPS * BLOCKS; i++) {
          const int skipped = i / BLOCKS * BAND_DEPTH, count = k_end - k - skipped - 4 * quarter_of(own_lane());
          next_w[i / BLOCKS][i % BLOCKS] = gather(w[i % BLOCKS] + skipped * f.w.column_stride, f.w.column_stride, count);
        }
      }
      if (is_whole && !f.window.exists()) {
        read_steps(next_x, x, f.x.column_stride, x_is_aligned && f.x.column_stride == 1);
      } else if (k < k_end) {
        const int own = fresh_lane_index();
#pragma unroll
        for (int i = 0; i < 2 * STEPS; i++) next_x[i / 2][i % 2] = x_quad(row_of(own, i % 2), k + i / 2 * BAND_DEPTH + own % 4 * 4);
      }
      if (!AHEAD) take_loaded();
      if (AHEAD && k == k_begin) continue;
#pragma unroll
      for (int step = 0; step < STEPS; step++) multiply(totals, ws[step], staging + step * STAGING_BYTES / 2, quarter_of(own_lane()));
    }
    stage_totals(totals, staging);
  }

 private:
  // A lane's part of a step, and its column of a block. Neighbours read the same X, which shared memory serves twice as fast.
  __device__ static int quarter_of(int lane) { return lane / 2 % 4; }
  __device__ static int member_of(int lane) { return lane / 8 * 2 + lane % 2; }

  // Those of which a lane loads X. Rows past the end repeat the first.
  __device__ int row_of(int lane, int half) const {
    const int row = tile.first_row + 8 * half + lane / 4;
    return row < tile.row_end ? row : tile.first_row;
  }

  // Loads whole quads, and moves on.
  template <int STEPS, int COUNT>
  __device__ static void read_steps(float4 (&quads)[STEPS][COUNT], const float* (&sources)[COUNT], int64_t stride, bool has_vectors) {
    const auto read = [&](auto load, int64_t step) {
#pragma unroll
      for (int i = 0; i < STEPS * COUNT; i++) quads[i / COUNT][i % COUNT] = load(sources[i % COUNT] + i / COUNT * BAND_DEPTH * step, step);
    };
    const auto load_each = [](const float* first, int64_t step) { return gather(first, step, 4); };
    if (has_vectors) read([](const float* first, int64_t) { return load_with_next_lines(first); }, 1);
    else read(load_each, stride);
#pragma unroll
    for (const float*& source : sources) {
      source += STEPS * BAND_DEPTH * stride;
      asm volatile("" : "+l"(source));  // or each step would compute it anew
    }
  }

  // The product read W's split form, so the exact one is seldom in L2.
  __device__ static float4 load_with_next_lines(const float* address) {
    float4 quad;
    asm volatile("ld.global.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(quad.x), "=f"(quad.y), "=f"(quad.z), "=f"(quad.w) : "l"(address));
    return quad;
  }

  // The first `count` of four values that are `stride` apart, and zeros for the others.
  __device__ static float4 gather(const float* first, int64_t stride, int count) {
    float values[4];
#pragma unroll
    for (int i = 0; i < 4; i++, first += stride) values[i] = __uint_as_float(load_element<float>(first, i, count));
    return {values[0], values[1], values[2], values[3]};
  }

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
    return gather(reinterpret_cast<const float*>(f.x.base) + offset, f.x.column_stride, count);
  }

  __device__ float4 w_quad(int column, int k) const { return gather(f.w.at<float>(batch, column, k), f.w.column_stride, k_end - k); }

  __device__ static float add_products(float sum, float4 xs, float4 ws) {
    return fmaf(xs.w, ws.w, fmaf(xs.z, ws.z, fmaf(xs.y, ws.y, fmaf(xs.x, ws.x, sum))));
  }

  template <int BLOCKS>
  __device__ static void multiply(float (&totals)[16][BLOCKS], const float4 (&ws)[BLOCKS], const char* staging, int quarter) {
#pragma unroll
    for (int entry = 0; entry < 16; entry++) {
      const float4 xs = reinterpret_cast<const float4*>(staging)[16 * (entry / 4 ^ quarter) + quarter + entry % 4 * 4];
#pragma unroll
      for (int block = 0; block < BLOCKS; block++) totals[entry][block] = add_products(totals[entry][block], xs, ws[block]);
    }
  }

  // The first ENTRIES of a lane are the same rows as the next ENTRIES of another.
  template <int ENTRIES, int BLOCKS>
  __device__ static void add_other_lanes(float (&totals)[16][BLOCKS]) {
#pragma unroll
    for (int i = 0; i < ENTRIES * BLOCKS; i++)
      totals[i / BLOCKS][i % BLOCKS] += __shfl_xor_sync(ALL_LANES, totals[ENTRIES + i / BLOCKS][i % BLOCKS], ENTRIES / 2);
  }

  template <int BLOCKS>
  __device__ static void stage_totals(float (&totals)[16][BLOCKS], char* staging) {
    const int lane = fresh_lane_index(), quarter = quarter_of(lane), member = member_of(lane);
    add_other_lanes<8>(totals), add_other_lanes<4>(totals);
    __syncwarp();  // X has been read
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS; i++)
      reinterpret_cast<float*>(staging + panel_offset(4 * quarter + i % 4, i / 4 * 2 + member / 4))[member % 4] = totals[i % 4][i / 4];
    __syncwarp();  // the sums have been written
  }
};
