// The end of kernels whose threads finish one output each.
#pragma once

#include "product.cuh"

__device__ __forceinline__ void write_output(const Destination& to, int batch, int row, int column, float sum) {
  float value[1] = {fmaf(to.alpha, sum, to.epilogue.bias ? *to.bias_at(batch, column) : 0.0f)};
  finish(value, to.epilogue, [&](int) { return to.beta * load_as_f32(to.residual.base, to.residual_offset(batch, row, column), to.type); });
  const int64_t offset = to.y_offset(batch, row, column);
  if (to.type == DType::F32) reinterpret_cast<float*>(to.y.base)[offset] = value[0];
  else reinterpret_cast<uint16_t*>(to.y.base)[offset] = narrow_pair(value[0], 0.0f, to.type);
}
