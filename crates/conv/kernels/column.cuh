// A thread's column of ROWS depthwise outputs, of one filter or of two adjacent ones.
#pragma once

#include "run.cuh"
#include "volume.cuh"

// How many of 0, spacing, 2 * spacing and so on are below `end`.
__device__ __forceinline__ uint32_t count_below(const Divisor& spacing, int end) {
  return end > 0 ? spacing.divide(end - 1) + 1 : 0;
}

// The way down one column of the filter.
struct Descent {
  int64_t row_step;  // of the input
  int32_t weights_step;
  uint32_t taps;
  uint32_t stride, dilation;  // the input's rows from one output to the next, and from one tap to the next
};

// A HEIGHT or a STRIDE of 0 is a run-time value. With a STRIDE, outputs share their inputs, which are counted in
// dilations, and without a HEIGHT those of TAPS taps are then loaded at a time.
template <class T, int FILTERS, int ROWS, int HEIGHT, int STRIDE, int TAPS = 6 - STRIDE>
struct Column {
  using Cell = Run<T, FILTERS>;
  // The inputs from the first output's window to the last one's.
  static constexpr int SPAN = (ROWS - 1) * STRIDE;

  Descent descent;
  const T *input, *weights;
  uint32_t top, rows_inside;  // input `i` exists if `top + i` is below `rows_inside`

  __device__ Cell next_input(bool exists) {
    __builtin_assume(__isGlobal(input));
    const Cell cell = Cell::at(input, exists);
    return input = next(input, uint32_t(descent.row_step) * descent.dilation), cell;
  }

  __device__ Cell next_weight(bool exists = true) {
    __builtin_assume(__isGlobal(weights));
    const Cell cell = Cell::at(weights, exists);
    return weights = next(weights, descent.weights_step), cell;
  }

  // One mask takes fewer instructions and registers than a comparison for each.
  template <int COUNT>
  __device__ void load_first(Cell* values) {
    const uint32_t before = min(uint32_t(max(-int(top), 0)), COUNT), end = min(max(int(rows_inside - top), 0), COUNT);
    const uint32_t inside = ~0u << before & ~(~0u << end);
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[i] = next_input(inside >> i & 1);
  }

  template <class Value>
  __device__ static void add_tap(float (&sums)[ROWS * FILTERS], const Cell& weight, Value value) {
#pragma unroll
    for (int i = 0; i < ROWS * FILTERS; i++)
      sums[i] = fmaf(weight[i % FILTERS], value(i / FILTERS)[i % FILTERS], sums[i]);
  }

  __device__ void add_to(float (&sums)[ROWS * FILTERS])
    requires(HEIGHT > 0)
  {
    Cell values[SPAN + HEIGHT];
    load_first<SPAN + HEIGHT>(values);
#pragma unroll
    for (int r = 0; r < HEIGHT; r++) add_tap(sums, next_weight(), [&](int i) { return values[i * STRIDE + r]; });
  }

  __device__ void add_to(float (&sums)[ROWS * FILTERS])
    requires(HEIGHT == 0 && STRIDE > 0)
  {
    Cell values[SPAN + TAPS], taps[TAPS];
    load_first<SPAN>(values);
#pragma unroll 1
    for (int left = descent.taps; left > 0; left -= TAPS, top += TAPS) {
#pragma unroll
      for (int r = 0; r < TAPS; r++)
        values[SPAN + r] = next_input(top + SPAN + r < rows_inside), taps[r] = next_weight(r < left);
#pragma unroll
      for (int r = 0; r < TAPS; r++)
        if (r < left) add_tap(sums, taps[r], [&](int i) { return values[i * STRIDE + r]; });
#pragma unroll
      for (int i = 0; i < SPAN; i++) values[i] = values[i + TAPS];
    }
  }

  __device__ void add_to(float (&sums)[ROWS * FILTERS])
    requires(STRIDE == 0)
  {
    const auto [row_step, weights_step, taps, stride, dilation] = descent;
#pragma unroll 1
    for (uint32_t r = 0; r < taps; r++, weights += weights_step, top += dilation, input += dilation * row_step) {
      Cell values[ROWS];
      const T* source = input;
#pragma unroll
      for (int i = 0; i < ROWS; i++, source += stride * row_step) {
        // Rows past the output's end could wrap around into the image.
        values[i] = Cell::at(source, top + uint64_t(i) * stride - (top >> 31 ? 1ull << 32 : 0) < rows_inside);
      }
      add_tap(sums, Cell::at(weights, true), [&](int i) { return values[i]; });
    }
  }
};

// Finishes sums that include their bias, and stores the first `rows_left` of them, from `pixel` down by `spacing`.
template <class T, int FILTERS, int ROWS>
__device__ __forceinline__ void write_column(float (&sums)[ROWS * FILTERS], const Params& p, const Depth& depth,
                                             const Pixel& pixel, uint32_t filter, uint32_t spacing,
                                             uint32_t rows_left) {
  with_output_type<T>(p, [&]<class Out>(Out*) {
    using Cell = Run<Out, FILTERS>;
    const auto for_each_cell = [&](const void* base, const Strides& strides, int64_t plane_stride, auto visit) {
      Out* cell = static_cast<Out*>(const_cast<void*>(base)) + pixel.offset(strides, plane_stride, filter);
#pragma unroll
      for (int i = 0; i < ROWS; i++, cell = next(cell, uint32_t(strides.row) * spacing)) visit(i, cell, i < rows_left);
    };
    if (p.epilogue.residual || p.epilogue.activation != Activation::Identity) {
      finish_together(sums, p.epilogue, [&] {
        Cell cells[ROWS];
        for_each_cell(p.epilogue.residual, p.residual_strides, depth.residual_stride,
                      [&](int i, const Out* cell, bool exists) { cells[i] = Cell::at(cell, exists); });
#pragma unroll
        for (int i = 0; i < ROWS * FILTERS; i++) sums[i] += cells[i / FILTERS][i % FILTERS];
      });
    }
    for_each_cell(p.output, p.output_strides, depth.output_stride, [&](int i, Out* cell, bool exists) {
      const Cell outputs = Cell::of(sums + i * FILTERS);
      if (exists) *reinterpret_cast<Cell*>(cell) = outputs;
    });
  });
}
