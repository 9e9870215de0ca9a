// Lays a selection of a layer's master weights out in panels of f32, and those as the weights of `patch.cu`.

#include "master.cuh"
#include "patch.cuh"

MIRRORED struct PanelParams {
  Selected from;
  float* panels;
};

extern "C" __global__ void pack_panels(const __grid_constant__ PanelParams p) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, step = int64_t{gridDim.x} * blockDim.x;
  const int64_t group_panels = div_ceil<uint32_t>(p.from.group_filters, PANEL);
  const int64_t window = p.from.window, taps = p.from.group_channels * window;
  for (int64_t i = first; i < p.from.groups * group_panels * taps * PANEL; i += step) {
    const int64_t panel = i / PANEL / taps, tap = i / PANEL % taps, filter = panel % group_panels * PANEL + i % PANEL;
    const bool exists = filter < p.from.group_filters;
    const int64_t at = p.from.weights.offset(panel / group_panels, filter, tap / window) + p.from.tap_offset(tap % window);
    p.panels[i] = exists ? load_as_f32(p.from.weights.first, at, p.from.type) : 0.0f;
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
