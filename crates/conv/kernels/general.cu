// Any convolution or transposed convolution, in any type and with any strides, on the FMA units.
//
// A thread sums one output pixel for one panel of filters. A block's threads are consecutive pixels, so they share
// every weight, and consecutive blocks are the panels of the same pixels, so they find the input in the cache.
// A transposed convolution gathers: a thread visits only the taps that reach its pixel, so no zeros are inserted.
// Load instructions limit it: there are three for every eight multiply-adds.

#include "volume.cuh"

MIRRORED struct GeneralParams {
  Params p;
  Depth depth;
  uint32_t is_transposed;
  uint32_t tap_steps[3];  // for each axis, between the taps that reach one pixel of a transposed convolution
};

// The taps that add to one output along one axis, and the input positions under them. Those wrap like `Axis`'s.
struct Walk {
  uint32_t count, first_tap, tap_step, first, step;

  __device__ static Walk forward(const Axis& axis, uint32_t output) {
    return {axis.filter, 0, 1, axis.first_input(output), axis.dilation};
  }

  __device__ static Walk transposed(const Axis& axis, uint32_t output, uint32_t tap_step) {
    const int32_t stride = axis.stride;
    for (uint32_t tap = 0; tap < min(axis.filter, tap_step); tap++) {
      const int32_t corner = output + axis.pad_before - tap * axis.dilation;
      if (corner % stride != 0) continue;
      const uint32_t step = axis.dilation / (axis.stride / tap_step);
      return {div_ceil(axis.filter - tap, tap_step), tap, tap_step, uint32_t(corner / stride), 0 - step};
    }
    return {};
  }

  __device__ uint32_t tap(uint32_t nth) const { return first_tap + nth * tap_step; }
  __device__ uint32_t position(uint32_t nth) const { return first + nth * step; }
};

// Adds the walks' cells of the channels at `input`, times the weights of `panel`. FLAT means a forward convolution
// without depth, whose weights are read in order.
template <bool FLAT, class T>
__device__ __forceinline__ void add_window(const GeneralParams& g, const T* input, const Walk& deep, const Walk& down,
                                           const Walk& across, const float4* panel, float (&sums)[PANEL]) {
  const Params& p = g.p;
  const int64_t taps = int64_t{p.group_channels} * deep.count * down.count * across.count;
  const int64_t window = int64_t{g.depth.axis.filter} * p.rows.filter * p.columns.filter;
  uint32_t q = 0, r = 0, s = 0;
  for (int64_t done = 0; done < taps; done += PARTIAL_TERMS) {
    float partial[PANEL] = {};
    const int terms = min(taps - done, int64_t{PARTIAL_TERMS});
#pragma unroll 4
    for (int term = 0; term < terms; term++) {
      const uint32_t plane = FLAT ? 0 : deep.position(q), row = down.position(r), column = across.position(s);
      const bool inside = (FLAT || plane < g.depth.axis.input) && row < p.rows.input && column < p.columns.input;
      const int64_t at = p.input_strides.at(0, 0, row, column) + plane * g.depth.input_stride;
      const float x = inside ? static_cast<float>(input[at]) : 0.0f;
      const int64_t tap =
          FLAT ? 0 : (int64_t{deep.tap(q)} * p.rows.filter + down.tap(r)) * p.columns.filter + across.tap(s);
      const float4 low = panel[tap * (PANEL / 4)], high = panel[tap * (PANEL / 4) + 1];
      const float weights[PANEL] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
      for (int f = 0; f < PANEL; f++) partial[f] = fmaf(weights[f], x, partial[f]);
      if (++s == across.count) s = 0, r++;
      if constexpr (FLAT) {
        panel += PANEL / 4;
        if (r == down.count) r = 0, input += p.input_strides.channel;
      } else {
        if (r == down.count) r = 0, q++;
        if (q == deep.count) q = 0, input += p.input_strides.channel, panel += window * (PANEL / 4);
      }
    }
#pragma unroll
    for (int f = 0; f < PANEL; f++) sums[f] += partial[f];
  }
}

template <bool FLAT>
__device__ __forceinline__ void convolve_pixel(const GeneralParams& g, const Pixel& pixel, uint32_t panel_index) {
  const Params& p = g.p;
  const uint32_t group = panel_index / p.group_panels(), first = panel_index % p.group_panels() * PANEL;
  const uint32_t filters = p.group_filters - first, channel = group * p.group_filters + first;

  float sums[PANEL];
#pragma unroll
  for (int f = 0; f < PANEL; f++) sums[f] = f < filters ? p.epilogue.bias[channel + f] : 0.0f;

  const auto walk = [&](const Axis& axis, uint32_t output, uint32_t tap_step) {
    return !FLAT && g.is_transposed ? Walk::transposed(axis, output, tap_step) : Walk::forward(axis, output);
  };
  const Walk deep = walk(g.depth.axis, pixel.plane, g.tap_steps[0]);
  const Walk down = walk(p.rows, pixel.row, g.tap_steps[1]);
  const Walk across = walk(p.columns, pixel.column, g.tap_steps[2]);
  const int64_t taps = int64_t{p.group_channels} * g.depth.axis.filter * p.rows.filter * p.columns.filter;
  const auto* panel = reinterpret_cast<const float4*>(p.panels + panel_index * taps * PANEL);
  with_elements(p.input, p.input_type, [&](const auto* input) {
    const int64_t start = p.input_strides.at(pixel.image, group * p.group_channels, 0, 0);
    add_window<FLAT>(g, input + start, deep, down, across, panel, sums);
  });

  finish(sums, p.epilogue, [&](int f) {
    const int64_t at = pixel.offset(p.residual_strides, g.depth.residual_stride, channel + f);
    return f < filters ? load_as_f32(p.epilogue.residual, at, p.output_type) : 0.0f;
  });
#pragma unroll
  for (int f = 0; f < PANEL; f++) {
    const int64_t at = pixel.offset(p.output_strides, g.depth.output_stride, channel + f);
    if (f < filters) store_from_f32(p.output, at, p.output_type, sums[f]);
  }
}

template <bool FLAT>
__device__ __forceinline__ void convolve(const GeneralParams& g) {
  wait_for_previous_kernel();
  const uint64_t pixels = output_pixels(g.p, g.depth);
  const uint32_t panels = g.p.groups * g.p.group_panels();
  const uint64_t tiles = div_ceil<uint64_t>(pixels, blockDim.x) * panels;
  for (uint64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const uint64_t pixel = tile / panels * blockDim.x + threadIdx.x;
    if (pixel < pixels) convolve_pixel<FLAT>(g, Pixel::of_output(g.p, g.depth, pixel), tile % panels);
  }
}

extern "C" __global__ void general(const __grid_constant__ GeneralParams g) { convolve<true>(g); }
extern "C" __global__ void general_volume(const __grid_constant__ GeneralParams g) { convolve<false>(g); }
