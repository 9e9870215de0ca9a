// Any convolution or transposed convolution, in any type and with any strides, on the FMA units.
//
// A thread sums one output pixel for one panel of filters. A block's pixels are of one phase of a transposed
// convolution's stride, so they meet the same taps and no zeros are inserted. The block lists those terms in shared
// memory, a part at a time, with their weights from the master. Consecutive blocks are the panels and phases of the
// same pixels, so they find the input in the cache. Load instructions limit it: there are five for every eight
// multiply-adds.

#include "master.cuh"
#include "run.cuh"
#include "volume.cuh"
#include "walk.cuh"

MIRRORED constexpr int THREADS = 128;
static_assert(THREADS == PARTIAL_TERMS, "each thread lists one term of a part");

MIRRORED struct GeneralParams {
  Params p;
  Depth depth;
  Located weights;
  uint64_t tiles;
  Route deep, down, across;
  uint32_t phases[3], cells[3];  // along each axis, and the most outputs that a phase has there
};

// Its input is relative to the corner of a thread's window.
struct alignas(16) Term {
  uint32_t plane, row, column, unused;
  float weights[PANEL];
  int64_t offset;
};

__device__ __forceinline__ uint32_t peel(uint64_t& number, uint32_t size) {
  const uint64_t whole = number;
  number = whole / size;
  return whole - number * size;
}

__device__ __forceinline__ void convolve_tile(const GeneralParams& g, uint64_t tile, Term* terms) {
  const Params& p = g.p;
  const uint32_t first = peel(tile, p.group_panels()) * PANEL, group = peel(tile, p.groups);
  const uint32_t filters = p.group_filters - first, channel = group * p.group_filters + first;
  const Pixel phase = {0, peel(tile, g.phases[0]), peel(tile, g.phases[1]), peel(tile, g.phases[2])};
  const Walk deep = Walk::to(phase.plane, g.depth.axis, g.deep);
  const Walk down = Walk::to(phase.row, p.rows, g.down), across = Walk::to(phase.column, p.columns, g.across);

  uint64_t image = tile * THREADS + threadIdx.x;
  const uint32_t x = peel(image, g.cells[2]), y = peel(image, g.cells[1]), z = peel(image, g.cells[0]);
  const Pixel pixel = {uint32_t(image), z * g.phases[0] + phase.plane, y * g.phases[1] + phase.row,
                       x * g.phases[2] + phase.column};
  const bool exists = image < p.batch && pixel.plane < g.depth.axis.output && pixel.row < p.rows.output &&
                      pixel.column < p.columns.output;
  const uint32_t front = deep.first_input + z * g.deep.leap, top = down.first_input + y * g.down.leap;
  const uint32_t left = across.first_input + x * g.across.leap;
  const int64_t corner =
      p.input_strides.at(image, group * p.group_channels, int(top), int(left)) + int(front) * g.depth.input_stride;

  const auto list = [&](uint64_t number, Term& term) {
    const uint32_t s = peel(number, across.count), r = peel(number, down.count), q = peel(number, deep.count);
    term.plane = q * g.deep.step, term.row = r * g.down.step, term.column = s * g.across.step;
    term.offset = p.input_strides.at(0, number, term.row, term.column) + term.plane * g.depth.input_stride;
    const int64_t* const steps = g.weights.tap_steps;
    const int64_t tap = deep.tap(q) * steps[0] + down.tap(r) * steps[1] + across.tap(s) * steps[2];
    with_elements(g.weights.first, p.input_type, [&](const auto* weights) {
      weights += g.weights.offset(group, first, number) + tap;
#pragma unroll
      for (int f = 0; f < PANEL; f++) term.weights[f] = f < filters ? float(weights[f * g.weights.filter_step]) : 0.0f;
    });
  };

  float sums[PANEL];
#pragma unroll
  for (int f = 0; f < PANEL; f++) sums[f] = f < filters ? p.epilogue.bias[channel + f] : 0.0f;
  const uint64_t all_terms = uint64_t{p.group_channels} * deep.count * down.count * across.count;
  for (uint64_t done = 0; done < all_terms; done += PARTIAL_TERMS) {
    const uint32_t count = min(all_terms - done, uint64_t{PARTIAL_TERMS});
    __syncthreads();  // the previous terms have been read
    if (threadIdx.x < count) list(done + threadIdx.x, terms[threadIdx.x]);
    __syncthreads();  // these have been written
    float partial[PANEL] = {};
    with_elements(p.input, p.input_type, [&]<class T>(const T* input) {
#pragma unroll 4
      for (uint32_t index = 0; index < count; index++) {
        const Term term = terms[index];
        const bool inside = exists & (front + term.plane < g.depth.axis.input) & (top + term.row < p.rows.input) &
                            (left + term.column < p.columns.input);
        const float value = Run<T, 1>::at(input + corner + term.offset, inside)[0];
#pragma unroll
        for (int f = 0; f < PANEL; f++) partial[f] = fmaf(term.weights[f], value, partial[f]);
      }
    });
#pragma unroll
    for (int f = 0; f < PANEL; f++) sums[f] += partial[f];
  }
  if (!exists) return;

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

extern "C" __global__ void __launch_bounds__(THREADS) general(const __grid_constant__ GeneralParams g) {
  __shared__ Term terms[PARTIAL_TERMS];
  wait_for_previous_kernel();
  for (uint64_t tile = blockIdx.x; tile < g.tiles; tile += gridDim.x) convolve_tile(g, tile, terms);
}
