// Depthwise convolutions with a square filter at stride 1, whose rows keep their width and come in aligned runs.
//
// A thread sums ROWS rows of WIDTH adjacent outputs of one filter, whose weights it keeps in registers. Of each input row
// it loads one run, and through L1 the ends of its neighbours' runs. Memory limits 3x3 filters, and the FMA units 7x7.
#include "params.cuh"
#include "run.cuh"

MIRRORED struct RowsParams {
  Params p;
  const void* weights;  // in the input's type, filter by filter
  Divisor runs, row_tiles, filters, multiplier;
  uint32_t threads;
};

// A thread's part of one input row: its own run, and pieces on both sides that cover the filter's reach.
template <class T, int WIDTH, int REACH>
struct InputRow {
  static constexpr int PIECE = REACH < 3 ? REACH : WIDTH < 4 ? WIDTH : 4, PIECES = div_ceil(REACH, PIECE);
  Run<T, PIECE> before[PIECES], after[PIECES];
  Run<T, WIDTH> own;

  __device__ void load(const T* start, bool exists, uint32_t columns_before, uint32_t columns_after) {
    own = own.at(start, exists);
#pragma unroll
    for (int i = 0; i < PIECES; i++) {
      before[i] = before[i].at(start - (i + 1) * PIECE, exists && i * PIECE < columns_before);
      after[i] = after[i].at(start + WIDTH + i * PIECE, exists && i * PIECE < columns_after);
    }
  }

  // `column` counts from the run's start.
  __device__ float operator[](int column) const {
    if (column < 0) return before[(-1 - column) / PIECE][(column + PIECES * PIECE) % PIECE];
    return column < WIDTH ? own[column] : after[(column - WIDTH) / PIECE][(column - WIDTH) % PIECE];
  }
};

template <class T, int FILTER, int WIDTH, int ROWS>
__device__ __forceinline__ void depthwise_rows(const RowsParams& c) {
  constexpr int REACH = FILTER / 2, INPUT_ROWS = ROWS + FILTER - 1;
  const Params& p = c.p;
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t image = min(thread, c.threads - 1);
  const uint32_t column = c.runs.peel(image) * WIDTH, row = c.row_tiles.peel(image) * ROWS, filter = c.filters.peel(image);
  const uint32_t top = row - p.rows.pad_before;
  const int64_t first = p.input_strides.at(image, c.multiplier.divide(filter), int(top), 0) + column;
  const T* const input = static_cast<const T*>(p.input) + computed_now(first);
  float weights[FILTER * FILTER];
#pragma unroll
  for (int tap = 0; tap < FILTER * FILTER; tap++) weights[tap] = (static_cast<const T*>(c.weights) + size_t(filter) * FILTER * FILTER)[tap];
  const float bias = p.epilogue.bias[filter];
  wait_for_previous_kernel();
  if (thread >= c.threads) return;

  InputRow<T, WIDTH, REACH> rows[INPUT_ROWS];
#pragma unroll
  for (int i = 0; i < INPUT_ROWS; i++)
    rows[i].load(stepped(input, i, p.input_strides.row), top + i < p.rows.input, column, p.columns.input - column - WIDTH);

  float sums[ROWS * WIDTH];
#pragma unroll
  for (float& sum : sums) sum = bias;
#pragma unroll
  for (int i = 0; i < INPUT_ROWS; i++)
#pragma unroll
    for (int r = max(0, i - ROWS + 1); r <= min(i, FILTER - 1); r++)
#pragma unroll
      for (int s = 0; s < FILTER; s++)
#pragma unroll
        for (int j = 0; j < WIDTH; j++) sums[(i - r) * WIDTH + j] = fmaf(weights[r * FILTER + s], rows[i][j + s - REACH], sums[(i - r) * WIDTH + j]);

  const uint32_t rows_left = p.rows.output - row;
  with_output_type<T>(p, [&]<class Out>(Out*) {
    using Outputs = Run<Out, WIDTH>;
    Outputs residuals;
    finish(sums, p.epilogue, [&](int i) {
      const Out* const residual = static_cast<const Out*>(p.epilogue.residual) + p.residual_strides.at(image, filter, row, 0) + column;
      if (i % WIDTH == 0) residuals = Outputs::at(stepped(residual, i / WIDTH, p.residual_strides.row), i / WIDTH < rows_left);
      return residuals[i % WIDTH];
    });
    Out* const output = static_cast<Out*>(p.output) + p.output_strides.at(image, filter, row, 0) + column;
#pragma unroll
    for (int i = 0; i < ROWS; i++)
      if (i < rows_left) *reinterpret_cast<Outputs*>(stepped(output, i, p.output_strides.row)) = Outputs::of(sums + i * WIDTH);
  });
}

#define ROWS(type_name, T, filter, width, rows)                                                                                        \
  extern "C" __global__ void __launch_bounds__(128) rows_##type_name##_f##filter##_##rows##x##width(const __grid_constant__ RowsParams c) { \
    depthwise_rows<T, filter, width, rows>(c);                                                                                         \
  }
// `planner/depthwise/rows.rs` knows these tiles.
#define ROWS_OF(type_name, T) \
  ROWS(type_name, T, 3, 4, 2) \
  ROWS(type_name, T, 3, 2, 7) \
  ROWS(type_name, T, 5, 4, 7) \
  ROWS(type_name, T, 5, 2, 7) \
  ROWS(type_name, T, 7, 2, 7)

ROWS_OF(f32, float)
ROWS_OF(f16, f16)
ROWS_OF(bf16, bf16)
ROWS(f32, float, 7, 4, 7)
