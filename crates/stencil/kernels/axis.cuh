// The axes of a stencil's operands, and what lies beyond their ends.
#pragma once

#include <cstdint>
#include <type_traits>

// The discriminants of Rust's `Boundary`.
enum class Boundary : uint32_t { Keep, Valid, Constant, Nearest, Wrap, Reflect, Mirror };

struct Axis {
  int64_t input_size;
  int64_t output_size;
  int64_t origin;  // the input index that output index 0 is centred on
  int64_t input_stride;
  int64_t output_stride;
  int64_t radius;
  Boundary boundary;
};

// What every stencil kernel is told of its operands.
template <class T>
struct Grids {
  const T* input;
  T* output;
  Axis batch, planes, rows, columns;
  alignas(8) T fill;
};

constexpr int NO_SOURCE = -1;

template <class Index>
__device__ __forceinline__ bool is_inside(const Axis& axis, Index index) {
  using Unsigned = std::make_unsigned_t<Index>;
  return static_cast<Unsigned>(index) < static_cast<Unsigned>(axis.input_size);
}

// Whether sums read beyond the ends of the axis.
__device__ __forceinline__ bool is_padded(const Axis& axis) { return axis.boundary >= Boundary::Constant; }

// The cell that stands at `index`, or NO_SOURCE where the fill value does or nothing is read. The loop repeats only
// if the window is wider than the grid, and so spares every other case a division.
template <class Index>
__device__ __forceinline__ Index source_index(const Axis& axis, Index index) {
  const Index size = static_cast<Index>(axis.input_size);
  if (is_inside(axis, index)) return index;
  if (axis.boundary <= Boundary::Constant || index - size >= static_cast<Index>(axis.radius)) return NO_SOURCE;
  if (axis.boundary == Boundary::Nearest || size == 1) return index < 0 ? 0 : size - 1;
  const Index repeats_edge = axis.boundary == Boundary::Reflect;
#pragma unroll 1
  do {
    if (axis.boundary == Boundary::Wrap) index += index < 0 ? size : -size;
    else index = index < 0 ? -index - repeats_edge : 2 * (size - 1) + repeats_edge - index;
  } while (!is_inside(axis, index));
  return index;
}

// Whether the cell at input `index` copies its input in place of the sum.
template <class Index>
__device__ __forceinline__ bool is_kept(const Axis& axis, Index index) {
  const Index margin = axis.boundary == Boundary::Keep ? static_cast<Index>(axis.radius) : 0;
  return (index < margin) | (index >= static_cast<Index>(axis.input_size) - margin);
}
