// The parameter of all kernels that multiply. `params.rs` mirrors it.
#pragma once

#include "matmul/kernels/product.cuh"

struct ColumnScale;

struct Factors {
  Shape shape;
  Matrix x, w;
  Destination to;
  Matrix w_split;              // for split f32: each row is blocks of 64 high and 64 low f16 parts
  const ColumnScale* scales;   // for split f32: one for each row of W
  int64_t scales_batch_stride;
  DType type;
  uint32_t w_is_settled;       // W was packed, and may be read before the previous kernel has finished
  uint32_t fma_only;
  uint32_t prefetch_bytes;     // how much of each of its rows of a settled W a block asks for ahead of time
};
static_assert(sizeof(Factors) == 272);
