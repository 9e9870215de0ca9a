// Lays a selection of a layer's master weights out in the forms that kernels read: panels of f32, or rows in the
// layer's type. A third kernel turns panels into the weights of `patch.cu`.

#include "patch.cuh"

// Some taps of the master weights, as weights of their own.
MIRRORED struct Selected {
  const void* first;
  int64_t group_step, filter_step, channel_step, tap_steps[3];  // those of the taps may be negative
  uint32_t groups, group_filters, group_channels, counts[3];
  DType type;

  __device__ int64_t window() const { return int64_t{counts[0]} * counts[1] * counts[2]; }

  __device__ float load(int64_t group, int64_t filter, int64_t channel, int64_t tap) const {
    const int64_t line = tap / counts[2];
    const int64_t at = line / counts[1] * tap_steps[0] + line % counts[1] * tap_steps[1] + tap % counts[2] * tap_steps[2];
    return load_as_f32(first, group * group_step + filter * filter_step + channel * channel_step + at, type);
  }
};

MIRRORED struct PanelParams {
  Selected from;
  float* panels;
};

extern "C" __global__ void pack_panels(const __grid_constant__ PanelParams p) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, step = int64_t{gridDim.x} * blockDim.x;
  const int64_t group_panels = div_ceil<uint32_t>(p.from.group_filters, PANEL);
  const int64_t window = p.from.window(), taps = p.from.group_channels * window;
  for (int64_t i = first; i < p.from.groups * group_panels * taps * PANEL; i += step) {
    const int64_t panel = i / PANEL / taps, tap = i / PANEL % taps, filter = panel % group_panels * PANEL + i % PANEL;
    const bool exists = filter < p.from.group_filters;
    p.panels[i] = exists ? p.from.load(panel / group_panels, filter, tap / window, tap % window) : 0.0f;
  }
}

// The target's channels are adjacent, and the filters of all groups evenly spaced.
MIRRORED struct RowParams {
  Selected from;
  void* target;
  int64_t filter_step, tap_step;
};

extern "C" __global__ void pack_rows(const __grid_constant__ RowParams p) {
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x, step = int64_t{gridDim.x} * blockDim.x;
  const int64_t filters = p.from.group_filters, channels = p.from.group_channels, window = p.from.window();
  for (int64_t i = first; i < p.from.groups * filters * window * channels; i += step) {
    const int64_t channel = i % channels, tap = i / channels % window, filter = i / channels / window;
    const float weight = p.from.load(filter / filters, filter % filters, channel, tap);
    store_from_f32(p.target, filter * p.filter_step + tap * p.tap_step + channel, p.from.type, weight);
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
