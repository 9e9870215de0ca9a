// Any stencil on any grid: y[i] = sum of w[d] * x[i + d], by one FMA for each tap, in the table's order.
// In flux form it is y[i] = x[i] + sum of w[d] * (x[i + d] - x[i]).
//
// Operands may have any strides. A thread works out one cell at a time and reads its window through the caches, so
// load instructions limit it. Only cells whose window leaves the grid run boundary code.
#include "core/kernels/grid.cuh"
#include "update.cuh"

constexpr int THREADS = 256;

// An f32 weight lies in the low half of the second word.
template <class T>
struct alignas(16) Tap {
  int16_t planes, rows, columns;
  alignas(8) T weight;
};

template <class T>
struct GeneralParams {
  Grids<T> grids;
  const Tap<T>* taps;
  uint32_t tap_count, is_flux;
};
static_assert(sizeof(GeneralParams<float>) == 496 && sizeof(GeneralParams<double>) == 496);

__device__ __forceinline__ bool window_is_inside(const Axis& axis, int64_t index) {
  return index >= axis.radius && index < axis.input_size - axis.radius;
}

// The result for the cell at this place of one grid's `input`.
template <class T>
__device__ __forceinline__ T result_at(const GeneralParams<T>& p, const T* input, int64_t z, int64_t y, int64_t x) {
  const Grids<T>& g = p.grids;
  const auto cell = [&](int64_t plane, int64_t row, int64_t column) {
    return input + plane * g.planes.input_stride + row * g.rows.input_stride + column * g.columns.input_stride;
  };
  if (is_kept(g.planes, z) | is_kept(g.rows, y) | is_kept(g.columns, x)) return g.clears_border ? 0 : *cell(z, y, x);

  const T centre = p.is_flux ? *cell(z, y, x) : 0;
  T sum = centre;
  if (window_is_inside(g.planes, z) && window_is_inside(g.rows, y) && window_is_inside(g.columns, x)) {
    input = cell(z, y, x);
#pragma unroll 4
    for (int i = 0; i < static_cast<int>(p.tap_count); ++i) {
      const Tap<T> tap = p.taps[i];
      sum = fma(tap.weight, *cell(tap.planes, tap.rows, tap.columns) - centre, sum);
    }
    return sum;
  }
  for (int i = 0; i < static_cast<int>(p.tap_count); ++i) {
    const Tap<T> tap = p.taps[i];
    const int64_t plane = source_index(g.planes, z + tap.planes);
    const int64_t row = source_index(g.rows, y + tap.rows);
    const int64_t column = source_index(g.columns, x + tap.columns);
    const bool is_filled = plane == NO_SOURCE || row == NO_SOURCE || column == NO_SOURCE;
    sum = fma(tap.weight, (is_filled ? g.fill : *cell(plane, row, column)) - centre, sum);
  }
  return sum;
}

// Takes the place along `axis` off a row-major index.
__device__ __forceinline__ int64_t split_off(uint64_t& index, const Axis& axis) {
  const int64_t place = index % axis.output_size;
  index /= axis.output_size;
  return place;
}

template <class T>
__device__ __forceinline__ void sweep(const GeneralParams<T>& p) {
  const Grids<T>& g = p.grids;
  const int64_t cells = g.batch.output_size * g.planes.output_size * g.rows.output_size * g.columns.output_size;
  wait_for_previous_kernel();
  for (int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x; i < cells; i += int64_t{gridDim.x} * THREADS) {
    uint64_t rest = i;
    const int64_t x = split_off(rest, g.columns), y = split_off(rest, g.rows), z = split_off(rest, g.planes);
    const Place at = {static_cast<int64_t>(rest), z, y, x};
    const T* input = g.input + at.grid * g.batch.input_stride;
    T result[] = {result_at(p, input, z + g.planes.origin, y + g.rows.origin, x + g.columns.origin)};
    write_cells<1>(g, at, 1, result);
  }
}

extern "C" __global__ __launch_bounds__(THREADS) void general_f32(const __grid_constant__ GeneralParams<float> p) {
  sweep(p);
}

extern "C" __global__ __launch_bounds__(THREADS) void general_f64(const __grid_constant__ GeneralParams<double> p) {
  sweep(p);
}
