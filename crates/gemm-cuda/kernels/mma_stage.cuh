// Filling stages with cp.async, and multiplying split f32 in them with mma.sync. They are laid out as on Hopper.
#pragma once

#include "split.cuh"

// THREADS threads copy the PANELS panels of one block of K. Rows past the end repeat the last, and K past it is zero.
template <class T, int PANELS, int ROWS, int THREADS>
__device__ __forceinline__ void copy_panels(uint32_t target, const Matrix& matrix, int batch, int first_row, int row_count, int k, int k_end) {
  constexpr int VECTOR = 16 / sizeof(T);
  const int thread = threadIdx.x % THREADS, chunk = thread % 8;
  const T* const first = matrix.at<T>(batch, 0, 0);
#pragma unroll
  for (int pass = 0; pass < 8 * ROWS / THREADS; pass++) {
    const int row = THREADS / 8 * pass + thread / 8;
    const T* const source = first + uint32_t(min(first_row + row, row_count - 1)) * matrix.row_stride;
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) {
      const int at = k + (8 * panel + chunk) * VECTOR, count = max(0, min(VECTOR, k_end - at));
      copy_async(target + panel_offset(panel * ROWS + row, chunk), source + (count > 0 ? at : 0), count * sizeof(T));
    }
  }
}

// The B operands of two neighbouring blocks of columns.
__device__ __forceinline__ void load_b(uint32_t (&b)[4], uint32_t panel, int first_column, int step) {
  load_matrices(b, panel + panel_offset(first_column + lane_index() / 16 * 8 + lane_index() % 8, 2 * step + lane_index() / 8 % 2));
}

// Splits a warp's rows of a block of X, of which `load_x(words, step)` gives 32 bytes. `sums` are those of the earlier blocks.
template <int SUMS, class LoadX>
__device__ __forceinline__ SplitBlock split_rows(Splitter& splitter, float (&sums)[SUMS], bool is_first, LoadX load_x) {
  RawBlock raw;
#pragma unroll
  for (int step = 0; step < 8; step++) load_x(raw.words[step], step);
  splitter.note_smallest(raw);
  return splitter.split(raw, sums, is_first);
}

// part = X W, for the high and the low panel of COLUMNS rows of W. All cross products come first: see `mma`.
template <int COLUMNS>
__device__ __forceinline__ void multiply_split(float* part, const SplitBlock& x, uint32_t panels) {
#pragma unroll
  for (int i = 0; i < COLUMNS / 2; i++) part[i] = 0.0f;
#pragma unroll
  for (int column = 0; column < COLUMNS; column += 16) {
    const auto add = [&](const uint32_t (&a)[4], const uint32_t (&b)[4]) {
      mma<f16>(part + column / 2, a, b[0], b[1]), mma<f16>(part + column / 2 + 4, a, b[2], b[3]);
    };
    uint32_t high[4][4], low[4];
#pragma unroll
    for (int step = 0; step < 4; step++) {
      load_b(high[step], panels, column, step), load_b(low, panels + COLUMNS * PANEL_ROW_BYTES, column, step);
      add(x.low[step], high[step]), add(x.high[step], low);
    }
#pragma unroll
    for (int step = 0; step < 4; step++) add(x.high[step], high[step]);
  }
}
