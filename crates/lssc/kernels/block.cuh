// One 4x4 block in registers, and what the two formats differ in. docs/lssc-format.md defines every bit.
//
// Every f32 product in this folder is an intrinsic with a rounding mode, so the compiler fuses nothing.
#pragma once

#include <type_traits>

#include "core/kernels/element.cuh"

// The discriminants of Rust's `Rounding` and `Quality`.
enum class Rounding : uint32_t { TowardZero, Nearest };
enum class Quality : uint32_t { Ccv, Refit };

struct alignas(8) Block {
  uint32_t endpoints;  // `lo` in the low half
  uint32_t indices;
};

template <class To, class From>
__device__ __forceinline__ To cast_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  return reinterpret_cast<const To&>(from);
}

// `__byte_perm` without its masking of the selector.
__device__ __forceinline__ uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

// A power of two by which a block's values are divided, so that f32 arithmetic on them stays in range.
struct Unit {
  float size, inverse;
};

struct F16Format {
  using Pair = half2;
  static constexpr uint32_t INFINITY_BITS = 0x7c00, LEAST_POSITIVE_BITS = 0x0001;
  static constexpr float LARGEST = 0x1.ffcp15f, LEAST_NORMAL = 0x1p-14f, RELATIVE_STEP = 0x1p-10f;
  static constexpr float TINY_SPAN = 1e-6f, TINY_SPAN_SCALE = 3e6f;

  __device__ static Unit unit(uint32_t) { return {1.0f, 1.0f}; }
  __device__ static float scaled(float value, float) { return value; }
  __device__ static uint32_t narrow(float low, float high, Rounding rounding) {
    if (rounding == Rounding::Nearest) return cast_bits<uint32_t>(__floats2half2_rn(low, high));
    uint32_t pair;
    asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
  }
};

struct BF16Format {
  using Pair = nv_bfloat162;
  static constexpr uint32_t INFINITY_BITS = 0x7f80, LEAST_POSITIVE_BITS = 0x0080;
  static constexpr float LARGEST = 0x1.fep127f, LEAST_NORMAL = 0x1p-126f, RELATIVE_STEP = 0x1p-7f;
  static constexpr float TINY_SPAN = 0.0f, TINY_SPAN_SCALE = 0.0f;

  __device__ static Unit unit(uint32_t endpoints) {
    const uint32_t exponent = max(endpoints & 0x7f800000, endpoints << 16 & 0x7f800000);
    const uint32_t bits = min(max(exponent, 1u << 23), 253u << 23);
    return {__uint_as_float(bits), __uint_as_float((254u << 23) - bits)};
  }
  __device__ static float scaled(float value, float factor) { return __fmul_rn(value, factor); }
  __device__ static uint32_t narrow(float low, float high, Rounding rounding) {
    if (rounding == Rounding::Nearest) return cast_bits<uint32_t>(__floats2bfloat162_rn(low, high));
    // A NaN from arithmetic is 7FFFFFFF, so it stays one.
    return __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
  }
};

// An f32 that is narrowed to bf16, and so keeps its range. A plain `float` is narrowed to f16.
struct FullF32 {
  float value;
};

template <class Value>
constexpr bool IS_FULL_F32 = std::is_same_v<Value, FullF32>;
template <class Value>
using FormatOf = std::conditional_t<std::is_same_v<Value, bf16> || IS_FULL_F32<Value>, BF16Format, F16Format>;

// Both halves of `pair`.
template <class Format>
__device__ __forceinline__ float2 widen(uint32_t pair) {
  const auto halves = cast_bits<typename Format::Pair>(pair);
  return {__low2float(halves), __high2float(halves)};
}

// The same in units.
template <class Format>
__device__ __forceinline__ float2 widen(uint32_t pair, Unit unit) {
  const auto [low, high] = widen<Format>(pair);
  return {Format::scaled(low, unit.inverse), Format::scaled(high, unit.inverse)};
}

// What a kernel knows of all its blocks: the most rows and columns that lie inside the plane, and how many cells it
// moves at once. That number divides the plane's width, and every row is aligned to it.
template <int MAX_ROWS, int MAX_COLUMNS, int CELLS_AT_ONCE>
struct Form {
  static constexpr int ROWS = MAX_ROWS, COLUMNS = MAX_COLUMNS, VECTOR = CELLS_AT_ONCE;
  // Threads take this many times more blocks, so that as many bytes are in flight as with whole blocks.
  static constexpr int SHRINKAGE = ROWS * COLUMNS < 4 ? 4 : 16 / (ROWS * COLUMNS);

  __device__ static constexpr bool has(int cell) { return cell / 4 < ROWS && cell % 4 < COLUMNS; }
};

// Calls `ENTRY(name, Value, Form)` for each entry point that the planner can choose.
#define FOR_EACH_WHOLE_FORM(ENTRY, stem, Value) \
  ENTRY(stem##_by_1, Value, Form<4, 4, 1>)      \
  ENTRY(stem##_by_2, Value, Form<4, 4, 2>)      \
  ENTRY(stem##_by_4, Value, Form<4, 4, 4>)
#define FOR_EACH_FORM(ENTRY, stem, Value)   \
  FOR_EACH_WHOLE_FORM(ENTRY, stem, Value)   \
  ENTRY(stem##_low, Value, Form<2, 4, 1>)   \
  ENTRY(stem##_slim, Value, Form<4, 2, 1>)  \
  ENTRY(stem##_row, Value, Form<1, 4, 1>)   \
  ENTRY(stem##_post, Value, Form<4, 1, 1>)  \
  ENTRY(stem##_small, Value, Form<2, 2, 1>) \
  ENTRY(stem##_point, Value, Form<1, 1, 1>)
#define FOR_EACH_TYPE_AND_FORM(ENTRY) \
  FOR_EACH_FORM(ENTRY, f16, f16) FOR_EACH_FORM(ENTRY, bf16, bf16) FOR_EACH_FORM(ENTRY, f32, float)

// Sixteen 16-bit values in row-major order, two to a word. When encoding, a cell outside the plane repeats an earlier
// cell, which changes neither endpoint.
struct Cells {
  uint32_t pairs[8];

  // In units, if one is given.
  template <class Format, class... MaybeUnit>
  __device__ float value(int cell, MaybeUnit... unit) const {
    const float2 both = widen<Format>(pairs[cell / 2], unit...);
    return cell % 2 ? both.y : both.x;
  }

  __device__ uint16_t bits(int cell) const { return pairs[cell / 2] >> cell % 2 * 16; }
};

// How many of a block's rows and columns lie inside the plane: 1 to 4 of each.
struct Extent {
  int rows, columns;

  // From how far the plane goes on, counted from the block's first cell.
  template <class Size>
  __device__ static Extent of(Size rows_left, Size columns_left) {
    return {static_cast<int>(min(rows_left, Size{4})), static_cast<int>(min(columns_left, Size{4}))};
  }

  // The index bits of the cells inside.
  __device__ uint32_t index_mask() const {
    const uint32_t row_starts = __funnelshift_lc(0x01010101, 0, 8 * rows);
    return (row_starts << 2 * columns) - row_starts;
  }

  // Their sign bits.
  __device__ uint32_t sign_mask() const {
    const uint32_t row_starts = 0x1111u >> (16 - 4 * rows);
    return (row_starts << columns) - row_starts;
  }
};

// These three round as a division does, for the arguments that the format has.
__device__ __forceinline__ float third(float a) { return __fmaf_rn(a, 0x1.555554p-2f, __fmul_rn(a, 0x1.555556p-26f)); }
__device__ __forceinline__ float sixth(float a) { return __fmaf_rn(a, 0x1.555554p-3f, __fmul_rn(a, 0x1.555556p-27f)); }
__device__ __forceinline__ float three_over(float span) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(span));
  inverse = __fmaf_rn(__fmaf_rn(-span, inverse, 1.0f), inverse, inverse);
  const float quotient = __fmul_rn(3.0f, inverse);
  return __fmaf_rn(__fmaf_rn(-span, quotient, 3.0f), inverse, quotient);
}
