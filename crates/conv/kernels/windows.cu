// Convolutions of f32 whose whole window has few terms, as in a first layer of any rank, into planes without gaps.
//
// A thread gathers the windows of four adjacent outputs into registers, once, and takes them through the block's filters,
// whose weights are broadcast from shared memory. L2 is slow on parts of sectors, so a block takes only filters whose planes
// start at the same place within one, and moves its pixels back by that much. Writes limit it, and FMA issue past 20 terms.
//
// Grid: x counts the blocks of each plane and then the images, and y the phases, chunks of filters and groups.
#include "params.cuh"

MIRRORED constexpr int THREADS = 128, PIXELS = 4, SECTOR_FLOATS = 8, MAX_BLOCK_FILTERS = 64;

MIRRORED struct WindowsParams {
  Params p;
  Divisor plane_blocks, width, chunks;
  Divisor period;  // of the filters whose planes start alike
  uint32_t plane;
};

template <int TERMS>
__device__ __forceinline__ void convolve(const WindowsParams& c) {
  struct alignas(16) Filter {
    float bias, weights[TERMS];
  };
  __shared__ Filter filters[MAX_BLOCK_FILTERS];
  const Params& p = c.p;
  uint32_t image = blockIdx.x, group = blockIdx.y;
  const uint32_t block = c.plane_blocks.peel(image), phase = c.period.peel(group), period = c.period.value;
  const uint32_t first_member = c.chunks.peel(group) * p.block_filters * period + phase, first_filter = group * p.group_filters + first_member;
  if (first_member >= p.group_filters) return wait_for_previous_kernel();
  const uint32_t count = min(p.block_filters, c.period.divide(p.group_filters - first_member + period - 1));
  const uint32_t terms = p.group_channels * p.rows.filter * p.columns.filter;
  for (uint32_t index = threadIdx.x; index < count * (TERMS + 1); index += THREADS) {
    const uint32_t skipped = index / (TERMS + 1) * period, member = first_member + skipped, term = index % (TERMS + 1) - 1;
    const float* const weights = p.panels + (size_t(group) * p.group_panels() + member / PANEL) * terms * PANEL + member % PANEL;
    (&filters[0].bias)[index] = term == ~0u ? p.epilogue.bias[first_filter + skipped] : term < terms ? weights[term * PANEL] : 0.0f;
  }

  float* output = static_cast<float*>(p.output) + p.output_strides.at(image, first_filter, 0, 0);
  const int first_pixel = (block * THREADS + threadIdx.x) * PIXELS - reinterpret_cast<uintptr_t>(output) / sizeof(float) % SECTOR_FLOATS;
  const auto exists = [&](int pixel) { return uint32_t(first_pixel + pixel) < c.plane; };
  uint32_t tops[PIXELS], lefts[PIXELS];
  const float* corners[PIXELS];
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; pixel++) {
    uint32_t row = exists(pixel) ? first_pixel + pixel : 0;
    lefts[pixel] = p.columns.first_input(c.width.peel(row)), tops[pixel] = p.rows.first_input(row);
    corners[pixel] = static_cast<const float*>(p.input) + p.input_strides.at(image, group * p.group_channels, int(tops[pixel]), int(lefts[pixel]));
  }
  wait_for_previous_kernel();
  float windows[TERMS][PIXELS];
  uint32_t channel = 0, r = 0, s = 0;
#pragma unroll
  for (int term = 0; term < TERMS; term++) {
    const uint32_t down = r * p.rows.dilation, across = s * p.columns.dilation;
    const int64_t offset = p.input_strides.at(0, channel, down, across);
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
      const bool inside = term < terms && tops[pixel] + down < p.rows.input && lefts[pixel] + across < p.columns.input;
      windows[term][pixel] = inside ? corners[pixel][offset] : 0.0f;
    }
    if (++s == p.columns.filter) s = 0, r++;
    if (r == p.rows.filter) r = 0, channel++;
  }
  __syncthreads();  // the filters have been written

  const float* residual = static_cast<const float*>(p.epilogue.residual) + p.residual_strides.at(image, first_filter, 0, 0) + first_pixel;
  const bool is_whole = exists(0) && exists(PIXELS - 1);
  output += first_pixel;
#pragma unroll 2
  for (uint32_t index = 0; index < count; index++, output += period * p.output_strides.channel, residual += period * p.residual_strides.channel) {
    const Filter filter = filters[index];
    float sums[PIXELS] = {filter.bias, filter.bias, filter.bias, filter.bias};
#pragma unroll
    for (int i = 0; i < TERMS * PIXELS; i++) sums[i % PIXELS] = fmaf(filter.weights[i / PIXELS], windows[i / PIXELS][i % PIXELS], sums[i % PIXELS]);
    if (p.epilogue.residual || p.epilogue.activation != Activation::Identity)
      finish(sums, p.epilogue, [&](int pixel) { return exists(pixel) ? residual[pixel] : 0.0f; });
    if (is_whole) {
      *reinterpret_cast<float4*>(output) = {sums[0], sums[1], sums[2], sums[3]};
    } else {
#pragma unroll
      for (int pixel = 0; pixel < PIXELS; pixel++)
        if (exists(pixel)) output[pixel] = sums[pixel];
    }
  }
}

#define WINDOWS(terms, blocks) \
  extern "C" __global__ void __launch_bounds__(THREADS, blocks) windows_##terms(const __grid_constant__ WindowsParams c) { convolve<terms>(c); }

WINDOWS(11, 4)
WINDOWS(27, 2)
