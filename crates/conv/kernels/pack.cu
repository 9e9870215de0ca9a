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

MIRRORED constexpr int THREAD_TAPS = 9;

// The target's channels are adjacent, and the rows of all groups evenly spaced. A row is a filter in one phase, in the
// order of `spread.cuh`.
MIRRORED struct RowParams {
  Selected from;
  void* target;
  const float* bias;
  float* target_bias;  // one for each row, or null
  int64_t row_step, tap_step, phase_steps[3];
  Divisor phases[3], counts[3], run, group_rows;
  Divisor channel_blocks, tap_blocks;
  uint32_t bias_pitch;
};

// A block's x counts channels, and its y rows. A thread's taps are near each other in the master, so L1 serves most.
extern "C" __global__ void pack_rows(const __grid_constant__ RowParams p) {
  uint32_t rest = blockIdx.x;
  const uint32_t channel = p.channel_blocks.peel(rest) * blockDim.x + threadIdx.x, first_tap = p.tap_blocks.peel(rest) * THREAD_TAPS;
  const uint32_t row = rest * blockDim.y + threadIdx.y, taps = p.from.window();
  uint32_t group = row;
  const uint32_t member = rest = p.group_rows.peel(group), within_run = p.run.peel(rest);
  int64_t first = group * p.from.group_step + channel * p.from.channel_step;
#pragma unroll
  for (int axis = 2; axis >= 0; axis--) first += p.phases[axis].peel(rest) * p.phase_steps[axis];
  const uint32_t filter = rest * p.run.value + within_run;
  wait_for_previous_kernel();
  if (group >= p.from.groups || channel >= p.from.group_channels) return;

  float weights[THREAD_TAPS];
#pragma unroll
  for (int i = 0; i < THREAD_TAPS; i++) {
    int64_t at = first + filter * p.from.filter_step;
    rest = min(first_tap + i, taps - 1);
    at += p.counts[2].peel(rest) * p.from.tap_steps[2];
    at += p.counts[1].peel(rest) * p.from.tap_steps[1];
    weights[i] = load_as_f32(p.from.first, at + rest * p.from.tap_steps[0], p.from.type);
  }
#pragma unroll
  for (int i = 0; i < THREAD_TAPS; i++)
    if (first_tap + i < taps) store_from_f32(p.target, row * p.row_step + (first_tap + i) * p.tap_step + channel, p.from.type, weights[i]);
  if (p.target_bias && channel + first_tap == 0) p.target_bias[group * p.bias_pitch + member] = p.bias[group * p.from.group_filters + filter];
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
