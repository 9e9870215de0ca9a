// What the extended kernels add to the plain codec: the sign plane and the full range, as docs/lssc-format.md defines
// them. The plain kernels are separate entry points, and pay nothing for either.
#pragma once

#include "cells.cuh"

struct Extras {
  uint16_t* signs;  // a word for each block, or null
  uint32_t is_full_range;
};

template <class Params>
struct Extended {
  Params plain;
  Extras extras;
};

#define FOR_EACH_EXTENDED_TYPE(CALL, ENTRY) \
  CALL(ENTRY, f16, f16) CALL(ENTRY, bf16, bf16) CALL(ENTRY, f32, float) CALL(ENTRY, full, FullF32)
// Calls `ENTRY(name, Value, Form)` for each extended entry point. Thin planes take the forms of whole blocks.
#define FOR_EACH_EXTENDED_TYPE_AND_FORM(ENTRY) FOR_EACH_EXTENDED_TYPE(FOR_EACH_WHOLE_FORM, ENTRY)

struct SignedCells {
  Cells cells;
  uint32_t signs;  // bit k is set if cell k is inside the plane and above zero
};

template <class Form, class Value, class Stride>
__device__ __forceinline__ SignedCells load_signed_cells(const Value* corner, Extent extent, Stride pitch,
                                                         Stride step = 1) {
  uint32_t signs = 0;
  // An f32 is compared before it is narrowed, which may make it zero.
  const Cells cells = load_cells<Form>(corner, extent, pitch, step, [&](int cell, float first, float second) {
    if (first > 0.0f) signs |= 1u << cell;
    if (second > 0.0f) signs |= 2u << cell;
  });
  if constexpr (sizeof(Value) == 2) {
    using Pair = typename FormatOf<Value>::Pair;
#pragma unroll
    for (int i = 0; i < 8; ++i) signs |= __hgt2_mask(cast_bits<Pair>(cells.pairs[i]), Pair{}) & 0x20001u << 2 * i;
    signs |= signs >> 16;
  }
  return {cells, signs & extent.sign_mask()};
}

// Moves each cell to the side of zero that its bit names.
template <class Format>
__device__ __forceinline__ Cells with_signs(Cells cells, uint32_t signs) {
  using Pair = typename Format::Pair;
  const Pair least = cast_bits<Pair>(Format::LEAST_POSITIVE_BITS * 0x10001);
  const Pair infinity = cast_bits<Pair>(Format::INFINITY_BITS * 0x10001);
  // The bits of a pair's cells lie 16 apart.
  const uint32_t spread = signs | signs >> 1 << 16;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const Pair pair = cast_bits<Pair>(cells.pairs[i]);
    // The maximum keeps a NaN, and the minimum turns it into an infinity.
    const uint32_t above = cast_bits<uint32_t>(__hmin2(__hmax2_nan(pair, least), infinity));
    const uint32_t below = cast_bits<uint32_t>(__hmin2_nan(pair, Pair{}));
    // A selector from 8 up fills a byte with the top bit of another.
    const uint32_t is_above = permute_bytes(spread << (7 - 2 * (i % 4)), 0, i < 4 ? 0xaa88 : 0xbb99);
    cells.pairs[i] = (above & is_above) | (below & ~is_above);
  }
  return cells;
}
