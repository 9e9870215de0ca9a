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
  int64_t radius;  // of the window, zero weights included
  int64_t reach;   // no result of this launch depends on a place farther than this beyond an end
  Boundary boundary;
};

// An operand of the update: cells laid over the output's, or else one number.
template <class T>
struct Field {
  const T* cells;
  int64_t strides[4];
  alignas(8) T number;
};

// out = a * sum + b * v + c * u, where a `b` or `c` that is the number 0 drops its term.
template <class T>
struct Update {
  Field<T> a, b, c, v;
};

// What every stencil kernel is told of its operands.
template <class T>
struct Grids {
  const T* input;
  T* output;
  Axis batch, planes, rows, columns;
  alignas(8) T fill;
  alignas(8) bool has_update;
  bool clears_border;  // kept cells become 0, and do not copy their input
  Update<T> update;
};

// A cell of the output.
struct Place {
  int64_t grid, z, y, x;
};

// The places from `first` up to `end`.
struct Span {
  int first, end;
  __device__ __forceinline__ bool holds(int place) const { return (place >= first) & (place < end); }
};

// A count, with the means to divide numbers below 2^31 by it. Unlike a division, this can run in uniform registers.
struct Divisor {
  uint32_t value, multiplier, shift;

  // Divides `number`, and returns the remainder.
  __device__ __forceinline__ uint32_t split_off(uint32_t& number) const {
    const uint32_t quotient = uint64_t{number} * multiplier >> shift, remainder = number - quotient * value;
    number = quotient;
    return remainder;
  }
};

// How the output is shared out, by planes, rows and columns. Blocks are numbered in row-major order, grid by grid.
struct Tiling {
  Divisor counts[3];
  int32_t sizes[3];    // of a block's outputs
  int32_t margins[3];  // how far before its outputs a block starts to sum
  int32_t steps;       // how many the launch fuses

  // The first output of this block.
  __device__ __forceinline__ Place corner() const {
    uint32_t rest = blockIdx.x;
    const int64_t x = counts[2].split_off(rest), y = counts[1].split_off(rest), z = counts[0].split_off(rest);
    return {rest, z * sizes[0], y * sizes[1], x * sizes[2]};
  }

  // The outputs along axis `index` of the block whose first is `first`, counted from where it starts to sum.
  __device__ __forceinline__ Span outputs(int index, const Axis& axis, int64_t first) const {
    return {margins[index], margins[index] + static_cast<int>(min(int64_t{sizes[index]}, axis.output_size - first))};
  }
};

template <class T>
__device__ __forceinline__ T* output_at(const Grids<T>& g, const Place& at) {
  return g.output + at.grid * g.batch.output_stride + at.z * g.planes.output_stride + at.y * g.rows.output_stride +
         at.x * g.columns.output_stride;
}

constexpr int NO_SOURCE = -1;

template <class Index>
__device__ __forceinline__ bool is_inside(const Axis& axis, Index index) {
  using Unsigned = std::make_unsigned_t<Index>;
  return static_cast<Unsigned>(index) < static_cast<Unsigned>(axis.input_size);
}

// Whether sums read beyond the ends of the axis.
__device__ __forceinline__ bool is_padded(const Axis& axis) { return axis.boundary >= Boundary::Constant; }

// Whether what lies beyond the ends must be made anew after each fused step. Wrapped cells are summed like any other.
__device__ __forceinline__ bool needs_ghosts(const Axis& axis) {
  return is_padded(axis) & (axis.boundary != Boundary::Wrap);
}

// A place beyond an end, after one shift or reflection.
template <class Index>
__device__ __forceinline__ Index moved_inward(const Axis& axis, Index index) {
  const Index size = static_cast<Index>(axis.input_size), beyond = index < 0 ? -1 - index : index - size;
  const Index depth = axis.boundary == Boundary::Nearest ? 0 : beyond + (axis.boundary == Boundary::Mirror);
  return (index < 0) != (axis.boundary == Boundary::Wrap) ? depth : size - 1 - depth;
}

template <class Index>
__device__ __forceinline__ bool has_source_outside(const Axis& axis, Index index) {
  const Index reach = static_cast<Index>(axis.reach);
  return (axis.boundary > Boundary::Constant) & (index >= -reach) &
         (index < static_cast<Index>(axis.input_size) + reach);
}

// The cell that stands at `index`, or NO_SOURCE where the fill value does or nothing is read. The loop repeats only
// if the window is wider than the grid, and so spares every other case a division.
template <class Index>
__device__ __forceinline__ Index source_index(const Axis& axis, Index index) {
  if (is_inside(axis, index)) return index;
  if (!has_source_outside(axis, index)) return NO_SOURCE;
  if (axis.input_size == 1) return 0;
#pragma unroll 1
  do index = moved_inward(axis, index);
  while (!is_inside(axis, index));
  return index;
}

// Whether the cell at input `index` copies its input in place of the sum.
template <class Index>
__device__ __forceinline__ bool is_kept(const Axis& axis, Index index) {
  const Index margin = static_cast<Index>(axis.radius);
  return (axis.boundary == Boundary::Keep) &
         ((index < margin) | (index >= static_cast<Index>(axis.input_size) - margin));
}

// Number `index` of the 2 * radius places that lie just off the ends of an axis.
template <class Index>
__device__ __forceinline__ Index place_outside(const Axis& axis, int radius, int index) {
  return index - radius + (index < radius ? 0 : static_cast<Index>(axis.input_size));
}
