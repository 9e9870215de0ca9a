// Convolutions of f32 whose whole window has few terms, as in a first layer of any rank, into planes without gaps.
// With a depth, all planes of one filter and image count as one.
//
// A thread gathers the windows of four adjacent outputs into registers, once, and takes them through the block's filters,
// whose weights are broadcast from shared memory. L2 is slow on parts of sectors, so a block takes only filters whose planes
// start at the same place within one, and moves its pixels back by that much. Writes limit it, and FMA issue past 20 terms.
//
// Grid: x counts the blocks of each plane and then the images, and y the phases, chunks of filters and groups.
#include "few_bytes.cuh"
#include "gemm-cuda/kernels/mma.cuh"
#include "volume.cuh"

MIRRORED constexpr int THREADS = 128, PIXELS = 4, SECTOR_FLOATS = 8, MAX_BLOCK_FILTERS = 64, MAX_TERMS = 27;

MIRRORED struct WindowsParams {
  Params p;
  Depth depth;
  int64_t offsets[MAX_TERMS];  // of the terms' inputs, in bytes from a window's corner
  uint32_t first_taps[3];      // for each axis, a bit for each term whose tap is the first along it
  Divisor plane_blocks, width, height, chunks;
  Divisor period;  // of the filters whose planes start alike
  uint32_t plane;
};

// Clears the bits of the terms that lie in the padding of one axis, whose taps are `step` terms apart.
__device__ __forceinline__ void clear_padding(uint32_t (&inside)[PIXELS], const Axis& axis, const uint32_t (&firsts)[PIXELS], uint32_t terms, uint32_t step) {
#pragma unroll 1
  for (uint32_t tap = 0; tap < axis.filter; tap++, terms <<= step) {
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++)
      if (firsts[pixel] + tap * axis.dilation >= axis.input) inside[pixel] &= ~terms;
  }
}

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
  const uint32_t terms = p.group_channels * c.depth.axis.filter * p.rows.filter * p.columns.filter;
  for (uint32_t index = threadIdx.x; index < count * (TERMS + 1); index += THREADS) {
    const uint32_t skipped = index / (TERMS + 1) * period, member = first_member + skipped, term = index % (TERMS + 1) - 1;
    const float* const weights = p.panels + (size_t(group) * p.group_panels() + member / PANEL) * terms * PANEL + member % PANEL;
    const float* const source = term < terms ? weights + term * PANEL : p.epilogue.bias + first_filter + skipped;
    copy_few_async<sizeof(float)>(shared_address(&filters[0].bias + index), source, term + 1 <= terms ? sizeof(float) : 0);
  }
  commit_copies();

  float* output = static_cast<float*>(p.output) + p.output_strides.at(image, first_filter, 0, 0);
  const int first_pixel = (block * THREADS + threadIdx.x) * PIXELS - reinterpret_cast<uintptr_t>(output) / sizeof(float) % SECTOR_FLOATS;
  const auto exists = [&](int pixel) { return uint32_t(first_pixel + pixel) < c.plane; };
  uint32_t fronts[PIXELS], tops[PIXELS], lefts[PIXELS], inside[PIXELS];
  int64_t corners[PIXELS];
#pragma unroll
  for (int pixel = 0; pixel < PIXELS; pixel++) {
    uint32_t rest = exists(pixel) ? first_pixel + pixel : 0;
    lefts[pixel] = p.columns.first_input(c.width.peel(rest)), tops[pixel] = p.rows.first_input(c.height.peel(rest));
    fronts[pixel] = c.depth.axis.first_input(rest), inside[pixel] = (1u << terms) - 1;
    const int64_t corner = p.input_strides.at(image, group * p.group_channels, int(tops[pixel]), int(lefts[pixel]));
    corners[pixel] = computed_now(__cvta_generic_to_global(static_cast<const float*>(p.input) + corner + int(fronts[pixel]) * c.depth.input_stride));
  }
  clear_padding(inside, c.depth.axis, fronts, c.first_taps[0], p.rows.filter * p.columns.filter);
  clear_padding(inside, p.rows, tops, c.first_taps[1], p.columns.filter);
  clear_padding(inside, p.columns, lefts, c.first_taps[2], 1);
  wait_for_previous_kernel();
  float windows[TERMS][PIXELS];
#pragma unroll
  for (int term = 0; term < TERMS; term++) {
    const int64_t offset = computed_now(c.offsets[term]);
#pragma unroll
    for (int pixel = 0; pixel < PIXELS; pixel++) {
      const float* const cell = static_cast<const float*>(__cvta_global_to_generic(corners[pixel] + offset));
      windows[term][pixel] = inside[pixel] >> term & 1 ? *cell : 0.0f;
    }
  }
  wait_for_copies<0>();
  __syncthreads();  // the filters have arrived

  const float* residual = static_cast<const float*>(p.epilogue.residual) + p.residual_strides.at(image, first_filter, 0, 0) + first_pixel;
  const bool is_whole = exists(0) && exists(PIXELS - 1);
  output += first_pixel;
  const int64_t output_step = computed_now(period * p.output_strides.channel);
  const auto sum = [&](const Filter filter, float (&sums)[PIXELS]) {
#pragma unroll
    for (float& sum : sums) sum = filter.bias;
#pragma unroll
    for (int i = 0; i < TERMS * PIXELS; i++) sums[i % PIXELS] = fmaf(filter.weights[i / PIXELS], windows[i / PIXELS][i % PIXELS], sums[i % PIXELS]);
  };
  float sums[PIXELS];
  const bool is_outside = first_pixel + PIXELS <= 0 || first_pixel >= int(c.plane);
  if (__all_sync(~0u, is_whole || is_outside) && !p.epilogue.residual) {  // the usual case, which is spared the tests below
    if (is_outside) return;
#pragma unroll 1
    for (const Filter* filter = filters; filter < filters + count; filter++, output += output_step) {
      sum(*filter, sums);
      if (p.epilogue.activation != Activation::Identity) activate(sums, p.epilogue);
      *reinterpret_cast<float4*>(output) = {sums[0], sums[1], sums[2], sums[3]};
    }
    return;
  }
#pragma unroll 1
  for (uint32_t index = 0; index < count; index++, output += output_step, residual += period * p.residual_strides.channel) {
    sum(filters[index], sums);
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
WINDOWS(27, 3)
