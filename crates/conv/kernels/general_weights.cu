// The weights' gradient of any layer, in any type and with any strides, on the FMA units:
// dw[filter][channel][tap] = sum over the pixels of dy[filter][pixel] * x[channel][under that tap of the pixel].
//
// A warp sums one slice of the pixels, for one tap of one channel and a panel of filters. Its lanes are consecutive
// pixels. It leaves f32 [slice][filter][channel][tap] for `add_sums.cu`.
// Load instructions limit it: there are nine for every eight multiply-adds.

#include "volume.cuh"

MIRRORED struct GeneralWeightsParams {
  Params p;  // its input is x, and its output dy, which is only read
  Depth depth;
  float* sums;
  uint64_t slices, slice_pixels;
};

constexpr int LANES = 32;

// Adds this lane's share of a slice, for weight number `tap` of `filters` filters from `filter` on.
template <class T>
__device__ __forceinline__ void add_slice(const GeneralWeightsParams& g, const T* x, uint64_t slice, uint32_t filter,
                                          uint32_t filters, uint64_t tap, float (&sums)[PANEL]) {
  const Params& p = g.p;
  const Axis& depth = g.depth.axis;
  const uint64_t line = tap / p.columns.filter, plane = line / p.rows.filter;
  const uint32_t s = tap % p.columns.filter, r = line % p.rows.filter, q = plane % depth.filter;
  const uint32_t channel = filter / p.group_filters * p.group_channels + plane / depth.filter;
  const uint64_t end = min(output_pixels(p, g.depth), (slice + 1) * g.slice_pixels);
  for (uint64_t number = slice * g.slice_pixels + threadIdx.x % LANES; number < end;) {
    float partial[PANEL] = {};
    for (int term = 0; term < PARTIAL_TERMS && number < end; term++, number += LANES) {
      const Pixel pixel = Pixel::of_output(p, g.depth, number);
      const Pixel under = {pixel.image, depth.first_input(pixel.plane) + q * depth.dilation,
                           p.rows.first_input(pixel.row) + r * p.rows.dilation,
                           p.columns.first_input(pixel.column) + s * p.columns.dilation};
      const bool inside = under.plane < depth.input && under.row < p.rows.input && under.column < p.columns.input;
      const float value = inside ? float(x[under.offset(p.input_strides, g.depth.input_stride, channel)]) : 0.0f;
      const T* dy = static_cast<const T*>(p.output) + pixel.offset(p.output_strides, g.depth.output_stride, filter);
#pragma unroll
      for (int f = 0; f < PANEL; f++) {
        if (f < filters) partial[f] = fmaf(float(dy[f * p.output_strides.channel]), value, partial[f]);
      }
    }
#pragma unroll
    for (int f = 0; f < PANEL; f++) sums[f] += partial[f];
  }
}

extern "C" __global__ void general_weights(const __grid_constant__ GeneralWeightsParams g) {
  wait_for_previous_kernel();
  const Params& p = g.p;
  const uint64_t taps = uint64_t{p.group_channels} * g.depth.axis.filter * p.rows.filter * p.columns.filter;
  const uint32_t panels = p.groups * p.group_panels();
  const uint64_t warps = blockDim.x / LANES, tasks = g.slices * panels * taps;
  for (uint64_t task = blockIdx.x * warps + threadIdx.x / LANES; task < tasks; task += gridDim.x * warps) {
    const uint64_t tap = task % taps, slice = task / taps / panels;
    const uint32_t panel = task / taps % panels, first = panel % p.group_panels() * PANEL;
    const uint32_t filter = panel / p.group_panels() * p.group_filters + first, filters = p.group_filters - first;
    float sums[PANEL] = {};
    with_elements(p.input, p.input_type, [&](const auto* x) { add_slice(g, x, slice, filter, filters, tap, sums); });
#pragma unroll
    for (int f = 0; f < PANEL; f++) {
      for (int distance = LANES / 2; distance > 0; distance /= 2) sums[f] += __shfl_xor_sync(~0u, sums[f], distance);
      const uint64_t row = slice * p.groups * p.group_filters + filter + f;
      if (threadIdx.x % LANES == 0 && f < filters) g.sums[row * taps + tap] = sums[f];
    }
  }
}
