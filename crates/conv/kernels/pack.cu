// Rounds weights of any type and strides to the layer's type and lays them out in panels; widens the bias to f32.

#include "params.cuh"

// `weights.rs` mirrors it.
struct PackParams {
  const void* weights;
  const void* bias;  // null if there is none
  float* panels;
  float* packed_bias;
  Strides weight_strides;  // with filters in place of images
  int64_t bias_stride;
  uint32_t groups, group_filters, group_channels, rows, columns;
  DType weight_type, bias_type, layer_type;
};
static_assert(sizeof(PackParams) == 104);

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
