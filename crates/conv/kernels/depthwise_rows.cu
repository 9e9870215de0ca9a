// Depthwise convolutions with a square filter at stride 1, whose rows keep their width and come in aligned runs.
//
// A thread sums ROWS rows of WIDTH adjacent outputs of one filter, whose weights it keeps in registers. Of each input row
// it loads one run, and through L1 the ends of its neighbours' runs. Memory limits 3x3 filters, and the FMA units 7x7.
// A DEEP kernel does that for each plane of the filter, whose depth may have any size, stride and dilation.
#include "run.cuh"
#include "volume.cuh"

MIRRORED struct RowsParams {
  Params p;
  const void* weights;  // in the input's type, filter by filter
  Divisor runs, row_tiles, filters, multiplier;
  uint32_t threads;
  Divisor planes;
  Depth depth;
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

template <class T, int FILTER, int WIDTH, int ROWS, bool DEEP>
__device__ __forceinline__ void depthwise_rows(const RowsParams& c) {
  constexpr int REACH = FILTER / 2, INPUT_ROWS = ROWS + FILTER - 1;
  const Params& p = c.p;
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t image = min(thread, c.threads - 1);
  const uint32_t column = c.runs.peel(image) * WIDTH, row = c.row_tiles.peel(image) * ROWS;
  const uint32_t plane = DEEP ? c.planes.peel(image) : 0, filter = c.filters.peel(image), depth = DEEP ? c.depth.axis.filter : 1;
  uint32_t front = DEEP ? c.depth.axis.first_input(plane) : 0;
  const uint32_t top = row - p.rows.pad_before;
  const int64_t first = p.input_strides.at(image, c.multiplier.divide(filter), int(top), 0) + column;
  const T* input = static_cast<const T*>(p.input) + computed_now(first + int(front) * c.depth.input_stride);
  float weights[FILTER * FILTER];
  const auto load_weights = [&](uint32_t q) {
#pragma unroll
    for (int tap = 0; tap < FILTER * FILTER; tap++) weights[tap] = (static_cast<const T*>(c.weights) + size_t(filter * depth + q) * FILTER * FILTER)[tap];
  };
  if (!DEEP) load_weights(0);
  const float bias = p.epilogue.bias[filter];
  wait_for_previous_kernel();
  if (thread >= c.threads) return;

  float sums[ROWS * WIDTH];
#pragma unroll
  for (float& sum : sums) sum = bias;
#pragma unroll 1
  for (uint32_t q = 0; q < depth; q++, front += c.depth.axis.dilation, input += c.depth.axis.dilation * c.depth.input_stride) {
    const uint32_t rows_inside = !DEEP || front < c.depth.axis.input ? p.rows.input : 0;
    InputRow<T, WIDTH, REACH> rows[INPUT_ROWS];
#pragma unroll
    for (int i = 0; i < INPUT_ROWS; i++)
      rows[i].load(stepped(input, i, p.input_strides.row), top + i < rows_inside, column, p.columns.input - column - WIDTH);
    if (DEEP) load_weights(q);
#pragma unroll
    for (int i = 0; i < INPUT_ROWS; i++)
#pragma unroll
      for (int r = max(0, i - ROWS + 1); r <= min(i, FILTER - 1); r++)
#pragma unroll
        for (int s = 0; s < FILTER; s++)
#pragma unroll
          for (int j = 0; j < WIDTH; j++) sums[(i - r) * WIDTH + j] = fmaf(weights[r * FILTER + s], rows[i][j + s - REACH], sums[(i - r) * WIDTH + j]);
  }

  const uint32_t rows_left = p.rows.output - row;
  with_output_type<T>(p, [&]<class Out>(Out*) {
    using Outputs = Run<Out, WIDTH>;
    Outputs residuals;
    finish(sums, p.epilogue, [&](int i) {
      const Out* const residual = static_cast<const Out*>(p.epilogue.residual) + p.residual_strides.at(image, filter, row, 0) + plane * c.depth.residual_stride + column;
      if (i % WIDTH == 0) residuals = Outputs::at(stepped(residual, i / WIDTH, p.residual_strides.row), i / WIDTH < rows_left);
      return residuals[i % WIDTH];
    });
    Out* const output = static_cast<Out*>(p.output) + p.output_strides.at(image, filter, row, 0) + plane * c.depth.output_stride + column;
#pragma unroll
    for (int i = 0; i < ROWS; i++)
      if (i < rows_left) *reinterpret_cast<Outputs*>(stepped(output, i, p.output_strides.row)) = Outputs::of(sums + i * WIDTH);
  });
}

#define ROWS(name, ...) \
  extern "C" __global__ void __launch_bounds__(128) rows_##name(const __grid_constant__ RowsParams c) { depthwise_rows<__VA_ARGS__>(c); }
// `depthwise_rows.rs` knows these tiles.
#define ROWS_OF(name, T)                     \
  ROWS(name##_f3_2x4, T, 3, 4, 2, false)     \
  ROWS(name##_f3_7x2, T, 3, 2, 7, false)     \
  ROWS(name##_f5_7x4, T, 5, 4, 7, false)     \
  ROWS(name##_f5_7x2, T, 5, 2, 7, false)     \
  ROWS(name##_f7_7x2, T, 7, 2, 7, false)     \
  ROWS(name##_f3_4x4_deep, T, 3, 4, 4, true) \
  ROWS(name##_f5_4x4_deep, T, 5, 4, 4, true) \
  ROWS(name##_f7_4x4_deep, T, 7, 4, 4, true)

ROWS_OF(f32, float)
ROWS_OF(f16, f16)
ROWS_OF(bf16, bf16)
ROWS(f32_f7_7x4, float, 7, 4, 7, false)
