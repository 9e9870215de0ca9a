// Rounds weights of any type and strides to the layer's type and lays them out in panels; widens the bias to f32.
// A second kernel turns panels into the weights of `patch.cu`.

#include "patch.cuh"

MIRRORED struct PackParams {
  const void* weights;
  const void* bias;  // null if there is none
  float* panels;
  float* packed_bias;
  Strides weight_strides;  // with filters in place of images
  int64_t bias_stride;
  uint32_t groups, group_filters, group_channels, rows, columns;
  DType weight_type, bias_type, layer_type;
};

// Narrows straight from the stored type, since going through f32 would round an f64 twice.
__device__ float load_rounded(const void* base, int64_t index, DType type, DType to) {
  const double value = type == DType::F64 ? static_cast<const double*>(base)[index] : load_as_f32(base, index, type);
  if (to == DType::F16) return __double2half(value);
  if (to == DType::BF16) return __double2bfloat16(value);
  return value;
}

extern "C" __global__ void pack(const __grid_constant__ PackParams p) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, step = int64_t{gridDim.x} * blockDim.x;
  const int64_t group_panels = div_ceil<uint32_t>(p.group_filters, PANEL);
  const int64_t taps = int64_t{p.group_channels} * p.rows * p.columns;
  for (int64_t i = first; i < p.groups * group_panels * taps * PANEL; i += step) {
    const int64_t panel = i / PANEL / taps, tap = i / PANEL % taps, filter = panel % group_panels * PANEL + i % PANEL;
    const int64_t at = p.weight_strides.at(panel / group_panels * p.group_filters + filter, tap / p.columns / p.rows,
                                           tap / p.columns % p.rows, tap % p.columns);
    p.panels[i] = filter < p.group_filters ? load_rounded(p.weights, at, p.weight_type, p.layer_type) : 0.0f;
  }
  for (int64_t i = first; i < p.groups * p.group_filters; i += step) {
    p.packed_bias[i] = p.bias ? load_as_f32(p.bias, i * p.bias_stride, p.bias_type) : 0.0f;
  }
}

MIRRORED struct BundleParams {
  const float* panels;
  void* target;
  Bundles bundles;
  uint32_t group_filters, group_channels, taps;
  DType type;
  uint64_t values;
};

extern "C" __global__ void pack_bundles(const __grid_constant__ BundleParams p) {
  const Bundles& bundles = p.bundles;
  const uint32_t lane_values = 8 / size_bytes(p.type), group_panels = div_ceil<uint32_t>(p.group_filters, PANEL);
  for (uint64_t i = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < p.values; i += uint64_t{gridDim.x} * blockDim.x) {
    uint64_t rest = i;
    const auto peel = [&](uint32_t size) {
      const uint32_t index = rest % size;
      return rest /= size, index;
    };
    const uint32_t value = peel(lane_values), lane = peel(32), block = peel(bundles.blocks), step = peel(bundles.steps);
    const uint32_t filter = peel(bundles.chunks.value) * 8 * bundles.blocks + filter_of(bundles.blocks, block, lane / 4);
    const bool is_f32 = p.type == DType::F32;
    uint32_t tap = is_f32 ? 8 * step + 4 * value + lane % 4 : 4 * step + lane % 4;
    const uint32_t unit = bundles.units.peel(tap), channel = is_f32 ? unit : 4 * unit + value, member = filter % p.group_filters;
    const uint64_t group = (rest * bundles.filters + filter) / p.group_filters;
    const bool exists = tap < p.taps && filter < bundles.filters && channel / p.group_channels == filter / p.group_filters;
    const uint64_t at = (((group * group_panels + member / PANEL) * p.group_channels + channel % p.group_channels) * p.taps + tap) * PANEL + member % PANEL;
    store_from_f32(p.target, i, p.type, exists ? p.panels[at] : 0.0f);
  }
}
