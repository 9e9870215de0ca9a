// Any convolution, in any type and with any strides, on the FMA units.
//
// A thread sums one output pixel for one panel of filters. A block's threads are consecutive pixels, so they share
// every weight, and consecutive blocks are the panels of the same pixels, so they find the input in the cache.
// Load instructions limit it: there are three for every eight multiply-adds.

#include "params.cuh"

// Summing this many terms apart from the rest keeps the rounding error of long sums near that of short ones.
constexpr int PARTIAL_TERMS = 128;

// Adds the window with its corner at (top, left) of the channels at `input`, times the weights of `panel`.
template <class T>
__device__ __forceinline__ void add_window(const Params& p, const T* input, uint32_t top, uint32_t left,
                                           const float4* panel, int64_t taps, float (&sums)[PANEL]) {
  uint32_t r = 0, s = 0;
  for (int64_t done = 0; done < taps; done += PARTIAL_TERMS) {
    float partial[PANEL] = {};
    const int terms = min(taps - done, int64_t{PARTIAL_TERMS});
#pragma unroll 4
    for (int term = 0; term < terms; term++, panel += PANEL / 4) {
      const uint32_t row = top + r * p.rows.dilation, column = left + s * p.columns.dilation;
      const bool inside = row < p.rows.input && column < p.columns.input;
      const float x = inside ? static_cast<float>(input[p.input_strides.at(0, 0, row, column)]) : 0.0f;
      const float4 low = panel[0], high = panel[1];
      const float weights[PANEL] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int f = 0; f < PANEL; f++) partial[f] = fmaf(weights[f], x, partial[f]);
      if (++s == p.columns.filter) s = 0, r++;
      if (r == p.rows.filter) r = 0, input += p.input_strides.channel;
    }
#pragma unroll
    for (int f = 0; f < PANEL; f++) sums[f] += partial[f];
  }
}

__device__ __forceinline__ void convolve_pixel(const Params& p, uint64_t pixel, uint32_t panel_index) {
  const uint32_t column = pixel % p.columns.output, row = pixel / p.columns.output % p.rows.output;
  const uint32_t image = pixel / p.columns.output / p.rows.output;
  const uint32_t group = panel_index / p.group_panels(), first = panel_index % p.group_panels() * PANEL;
  const uint32_t filters = p.group_filters - first, channel = group * p.group_filters + first;

  float sums[PANEL];
#pragma unroll
  for (int f = 0; f < PANEL; f++) sums[f] = f < filters ? p.epilogue.bias[channel + f] : 0.0f;

  const int64_t taps = int64_t{p.group_channels} * p.rows.filter * p.columns.filter;
  const auto add = [&]<class T>(const T* input) {
    add_window(p, input + p.input_strides.at(image, group * p.group_channels, 0, 0), p.rows.first_input(row),
               p.columns.first_input(column), reinterpret_cast<const float4*>(p.panels + panel_index * taps * PANEL),
               taps, sums);
  };
  if (p.input_type == DType::F32) add(static_cast<const float*>(p.input));
  else if (p.input_type == DType::F16) add(static_cast<const f16*>(p.input));
  else add(static_cast<const bf16*>(p.input));

  finish(sums, p.epilogue, [&](int f) {
    const int64_t at = p.residual_strides.at(image, channel + f, row, column);
    return f < filters ? load_as_f32(p.epilogue.residual, at, p.output_type) : 0.0f;
  });
#pragma unroll
  for (int f = 0; f < PANEL; f++) {
    const int64_t at = p.output_strides.at(image, channel + f, row, column);
    if (f < filters) store_from_f32(p.output, at, p.output_type, sums[f]);
  }
}

extern "C" __global__ void general(const __grid_constant__ Params p) {
  wait_for_previous_kernel();
  const uint64_t pixels = uint64_t{p.batch} * p.rows.output * p.columns.output;
  const uint32_t panels = p.groups * p.group_panels();
  const uint64_t tiles = div_ceil<uint64_t>(pixels, blockDim.x) * panels;
  for (uint64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const uint64_t pixel = tile / panels * blockDim.x + threadIdx.x;
    if (pixel < pixels) convolve_pixel(p, pixel, tile % panels);
  }
}
