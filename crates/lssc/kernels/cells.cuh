// Moves one block's cells between registers and a plane: from global memory, or to any. f32 is converted here.
//
// `step` is the distance between columns, and can differ from 1 only if the form moves one cell at a time. Nothing
// outside the extent is touched.
#pragma once

#include "block.cuh"

// Is shown each pair of f32 values before it is narrowed, with the number of its first cell.
struct NoWatcher {
  __device__ void operator()(int, float, float) const {}
};

template <class Value, class Watcher>
__device__ __forceinline__ uint32_t narrow_pair(int cell, float first, float second, Watcher watch) {
  watch(cell, first, second);
  // Toward zero, no finite value becomes infinite.
  return FormatOf<Value>::narrow(first, second, IS_FULL_F32<Value> ? Rounding::TowardZero : Rounding::Nearest);
}

template <class Value, class Watcher>
__device__ __forceinline__ uint32_t load_adjacent(const Value* address, int cell, Watcher watch) {
  if constexpr (sizeof(Value) == 2) return *reinterpret_cast<const uint32_t*>(address);
  const uint2 both = *reinterpret_cast<const uint2*>(address);
  return narrow_pair<Value>(cell, __uint_as_float(both.x), __uint_as_float(both.y), watch);
}

template <class Value>
__device__ __forceinline__ Value from_cell(uint16_t bits) {
  if constexpr (sizeof(Value) == 2) return cast_bits<Value>(bits);
  else if constexpr (IS_FULL_F32<Value>) return {__uint_as_float(uint32_t{bits} << 16)};
  else return __half2float(__ushort_as_half(bits));
}

// The bits at a global address if `is_wanted`, and otherwise any. C++ would spend an instruction on clearing them.
template <class Value>
__device__ __forceinline__ uint32_t load_if(const Value* address, bool is_wanted) {
  uint32_t bits;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
               : "=r"(bits)
               : "l"(address), "r"(uint32_t{is_wanted}), "n"(8 * sizeof(Value)));
  return bits;
}

// `cell` of `row`, and the next. The second repeats the first where it is outside, and both are arbitrary where the
// first is. Predicated loads share the row's address. Clamped columns would need one each, and ten more registers.
template <class Form, class Value, class Stride, class Watcher>
__device__ __forceinline__ uint32_t load_pair(const Value* row, int cell, int columns, Stride step, Watcher watch) {
  const int c = cell % 4;
  const auto is_inside = [&](int column) { return column == 0 || (column < Form::COLUMNS && column < columns); };
  const auto at = [&](int i) { return i < Form::COLUMNS ? load_if(row + i * step, is_inside(i)) : 0; };
  if constexpr (sizeof(Value) == 2) return permute_bytes(at(c), at(c + 1), is_inside(c + 1) ? 0x5410 : 0x1010);
  const float first = __uint_as_float(at(c)), second = __uint_as_float(at(c + 1));
  const uint32_t pair = narrow_pair<Value>(cell, first, second, watch);
  return permute_bytes(pair, 0, is_inside(c + 1) ? 0x3210 : 0x1010);
}

template <class Form, class Value, class Stride, class Watcher = NoWatcher>
__device__ __forceinline__ Cells load_cells(const Value* row, Extent extent, Stride pitch, Stride step = 1,
                                            Watcher watch = {}) {
  Cells cells{};
#pragma unroll
  for (int r = 0; r < Form::ROWS; ++r) {
    uint32_t &left = cells.pairs[2 * r], &right = cells.pairs[2 * r + 1];
    if (r > 0) row += r < extent.rows ? pitch : 0;
    if constexpr (Form::VECTOR == 4 && sizeof(Value) == 2) {
      const uint2 both = *reinterpret_cast<const uint2*>(row);
      left = both.x, right = both.y;
    } else if constexpr (Form::VECTOR == 4) {
      const float4 all = *reinterpret_cast<const float4*>(row);
      left = narrow_pair<Value>(4 * r, all.x, all.y, watch);
      right = narrow_pair<Value>(4 * r + 2, all.z, all.w, watch);
    } else if constexpr (Form::VECTOR == 2) {
      left = load_adjacent(row, 4 * r, watch);
      right = load_adjacent(row + (extent.columns - 2), 4 * r + 2, watch);
    } else {
      left = load_pair<Form>(row, 4 * r, extent.columns, step, watch);
      const uint32_t beyond = load_pair<Form>(row, 4 * r + 2, extent.columns, step, watch);
      right = extent.columns > 2 ? beyond : left;
    }
  }
  return cells;
}

template <class Form, class Value, class Stride>
__device__ __forceinline__ void store_cells(const Cells& cells, Value* corner, Extent extent, Stride pitch,
                                            Stride step = 1) {
  static_assert(Form::VECTOR == 1 || sizeof(Value) == 2);
#pragma unroll
  for (int r = 0; r < Form::ROWS; ++r) {
    Value* row = corner + r * pitch;
#pragma unroll
    for (int c = 0; c < Form::COLUMNS; c += Form::VECTOR) {
      if ((r > 0 && r >= extent.rows) || (c > 0 && c >= extent.columns)) continue;
      const uint32_t* pairs = &cells.pairs[2 * r + c / 2];
      if constexpr (Form::VECTOR == 4) *reinterpret_cast<uint2*>(row) = {pairs[0], pairs[1]};
      else if constexpr (Form::VECTOR == 2) *reinterpret_cast<uint32_t*>(row + c) = pairs[0];
      else row[c * step] = from_cell<Value>(cells.bits(4 * r + c));
    }
  }
}
