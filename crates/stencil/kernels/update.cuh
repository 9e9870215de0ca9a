// The update: out = a * sum + b * v + c * u.
#pragma once

#include "axis.cuh"
#include "vector.cuh"

template <class T>
__device__ __forceinline__ const T* field_at(const Field<T>& field, const Place& at) {
  return field.cells + at.grid * field.strides[0] + at.z * field.strides[1] + at.y * field.strides[2] +
         at.x * field.strides[3];
}

// Reads those of the cells STEP apart from `first` on whose bits are set in `mask`.
template <int STEP, class T, int N>
__device__ __forceinline__ void read_cells(T (&cells)[N], const T* first, int64_t stride, uint32_t mask) {
  constexpr uint32_t ALL_CELLS = (1 << N) - 1;
  if constexpr (STEP == 1 && N == Vector<T>::CELLS) {
    if (((mask & ALL_CELLS) == ALL_CELLS) & (stride == 1) & is_aligned(first, 0)) {
      const Vector<T> vector = Vector<T>::read(first);
#pragma unroll
      for (int i = 0; i < N; ++i) cells[i] = vector.at[i];
      return;
    }
  }
#pragma unroll
  for (int i = 0; i < N; ++i, first += STEP * stride) {
    if (mask >> i & 1) cells[i] = *first;
  }
}

// The update's operands for N outputs. Reading is apart from use, so that loads can run ahead.
template <class T, int N>
struct UpdateCells {
  T a[N], b[N], c[N], v[N] = {};

  __device__ __forceinline__ explicit UpdateCells(const Update<T>& update) {
#pragma unroll
    for (int i = 0; i < N; ++i) a[i] = update.a.number, b[i] = update.b.number, c[i] = update.c.number;
  }

  template <int STEP>
  __device__ __forceinline__ void read_fields(const Update<T>& update, const Place& at, uint32_t mask) {
    const auto read = [&](T(&cells)[N], const Field<T>& field) {
      if (field.cells) read_cells<STEP>(cells, field_at(field, at), field.strides[3], mask);
    };
    read(v, update.v), read(a, update.a), read(b, update.b), read(c, update.c);
  }

  static __device__ __forceinline__ bool adds_input(const Update<T>& update) {
    return (update.c.cells != nullptr) | (update.c.number != 0);
  }

  __device__ __forceinline__ T apply(const Update<T>& update, int i, T sum, T u) const {
    T result = a[i] * sum;
    if (update.v.cells) result = fma(b[i], v[i], result);
    if (adds_input(update)) result = fma(c[i], u, result);
    return result;
  }
};

// Writes those of the outputs STEP apart from `at` on whose bits are set in `mask`, after the update if there is one.
// Kept cells hold their input already. With more than one, the output's columns have stride 1.
template <int STEP, class T, int N>
__device__ __forceinline__ void write_cells(const Grids<T>& g, const Place& at, uint32_t mask, T (&sums)[N]) {
  const int64_t z = at.z + g.planes.origin, y = at.y + g.rows.origin, x = at.x + g.columns.origin;
  if (g.has_update && !(is_kept(g.planes, z) | is_kept(g.rows, y))) {
    uint32_t summed = mask;
    if (is_kept(g.columns, x) | is_kept(g.columns, x + (N - 1) * STEP)) {
#pragma unroll
      for (int i = 0; i < N; ++i) summed &= ~(uint32_t{is_kept(g.columns, x + i * STEP)} << i);
    }
    UpdateCells<T, N> cells(g.update);
    cells.template read_fields<STEP>(g.update, at, summed);
    const T* row = g.input + at.grid * g.batch.input_stride + z * g.planes.input_stride + y * g.rows.input_stride;
    T u[N] = {};
    if (cells.adds_input(g.update))
      read_cells<STEP>(u, row + x * g.columns.input_stride, g.columns.input_stride, summed);
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = summed >> i & 1 ? cells.apply(g.update, i, sums[i], u[i]) : sums[i];
  }
  T* first = output_at(g, at);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (mask >> i & 1) first[i * STEP] = sums[i];
  }
}
