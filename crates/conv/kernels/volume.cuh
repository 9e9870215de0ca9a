// What a kernel needs besides `Params` to take a third spatial axis.
#pragma once

#include "params.cuh"

// A problem with fewer axes has a depth of 1.
MIRRORED struct Depth {
  int64_t input_stride, output_stride, residual_stride;
  Axis axis;
};

struct Pixel {
  uint32_t image, plane, row, column;

  // The output's pixel of this number, counted through all images.
  __device__ static Pixel of_output(const Params& p, const Depth& depth, uint64_t number) {
    const uint64_t line = number / p.columns.output, plane = line / p.rows.output, image = plane / depth.axis.output;
    return {uint32_t(image), uint32_t(plane - image * depth.axis.output), uint32_t(line - plane * p.rows.output),
            uint32_t(number - line * p.columns.output)};
  }

  __device__ int64_t offset(const Strides& strides, int64_t plane_stride, uint32_t channel) const {
    return strides.at(image, channel, row, column) + plane * plane_stride;
  }
};

__device__ __forceinline__ uint64_t output_pixels(const Params& p, const Depth& depth) {
  return uint64_t{p.batch} * depth.axis.output * p.rows.output * p.columns.output;
}

// Calls `visit` with `address` as a pointer to f32, f16 or bf16.
template <class Visit>
__device__ __forceinline__ void with_elements(const void* address, DType type, Visit visit) {
  if (type == DType::F32) visit(static_cast<const float*>(address));
  else if (type == DType::F16) visit(static_cast<const f16*>(address));
  else visit(static_cast<const bf16*>(address));
}

// Summing this many terms apart from the rest keeps the rounding error of long sums near that of short ones.
constexpr int PARTIAL_TERMS = 128;
