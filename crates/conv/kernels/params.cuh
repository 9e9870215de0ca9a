// What the parameters of all convolution kernels hold.
#pragma once

#include <type_traits>

#include "core/kernels/divisor.cuh"
#include "core/kernels/element.cuh"
#include "core/kernels/grid.cuh"
#include "layer/kernels/epilogue.cuh"

// Packed weights are f32 [group][panel][channel][row][column][PANEL], a panel being this many filters of one group.
// A group's last panel is filled up with zeros.
MIRRORED constexpr int PANEL = 8;

// Steps in elements, whatever the layout.
MIRRORED struct Strides {
  int64_t image, channel, row, column;

  __device__ int64_t at(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return n * image + c * channel + h * row + w * column;
  }
};

// One spatial axis. The padded input is shorter than 2^31, so a position before its start wraps to one past its end.
MIRRORED struct Axis {
  uint32_t input, output, filter, stride, dilation, pad_before;

  __device__ uint32_t first_input(uint32_t output_position) const { return output_position * stride - pad_before; }
};

MIRRORED struct Params {
  const void* input;
  void* output;
  const float* panels;
  Epilogue epilogue;  // its bias is never null
  Strides input_strides, output_strides, residual_strides;
  Axis rows, columns;
  uint32_t batch, groups, group_channels, group_filters;
  DType input_type, output_type;
  uint32_t block_filters;  // how many filters of one group a block takes

  __device__ uint32_t group_panels() const { return div_ceil<uint32_t>(group_filters, PANEL); }
};

// Calls `visit` with a null pointer to the output's type, which is T or f32.
template <class T, class Visit>
__device__ __forceinline__ void with_output_type(const Params& p, Visit visit) {
  if (sizeof(T) == 4 || p.output_type == DType::F32) visit(static_cast<float*>(nullptr));
  else visit(static_cast<T*>(nullptr));
}

// Makes the compiler finish computing `value` here, while the previous kernel may still be running.
__device__ __forceinline__ int64_t computed_now(int64_t value) {
  asm volatile("" : "+l"(value));
  return value;
}

// `base + count * step` in one instruction, for a small count and a step below 2^32. Left to itself, the compiler
// takes four or five.
template <class T>
__device__ __forceinline__ T* stepped(T* base, uint32_t count, int64_t step) {
  T* address;
  asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(uint32_t(step)), "r"(count * uint32_t(sizeof(T))), "l"(base));
  __builtin_assume(__isGlobal(address));
  return address;
}

// The element a step further on, for a chain of accesses. ptxas leaves this pair one instruction even in a loop, where
// it makes three of `stepped`.
template <class T, class Step>
__device__ __forceinline__ T* next(T* address, Step step) {
#define PURLIN_NEXT(type)                                                                            \
  asm("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc." type " low, %1, %2, low; madc.hi." \
      type " high, %1, %2, high; mov.b64 %0, {low, high};}" : "+l"(address) : "r"(step), "n"(sizeof(T)))
  if constexpr (std::is_signed_v<Step>) PURLIN_NEXT("s32");
  else PURLIN_NEXT("u32");
#undef PURLIN_NEXT
  __builtin_assume(__isGlobal(address));
  return address;
}
