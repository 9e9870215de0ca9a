// 16-bit 1x1 layers with few filters, whose planes have no gaps and come in aligned runs of 8 pixels.
//
// A warp takes 8 runs through 16 or 32 filters. Runs go from memory straight into registers, and the tensor cores take
// one pixel of each at a time, so a lane ends up with whole runs of outputs. The weights come through L1. Memory limits it.
#include "gemm-cuda/kernels/mma.cuh"
#include "params.cuh"
#include "run.cuh"

MIRRORED constexpr int RUN = 8, WARP_RUNS = 8, WARPS = 4;

MIRRORED struct PointwiseParams {
  Params p;
  const void* weights;  // in the input's type, filter by filter, each padded with zeros to a multiple of 16 bytes
  Divisor plane_runs, filter_tiles;
  uint32_t weights_pitch, runs;
};

// A warp takes BLOCKS blocks of 16 filters.
template <class T, int BLOCKS>
__device__ __forceinline__ void pointwise(const PointwiseParams& c) {
  constexpr int STEPS = 2;  // of 16 channels, whose loads are in flight together
  const Params& p = c.p;
  const uint32_t quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  uint32_t tile = blockIdx.x;
  const uint32_t first_filter = c.filter_tiles.peel(tile) * 16 * BLOCKS + quad, first_run = (tile * WARPS + threadIdx.x / 32) * WARP_RUNS;
  const auto offset_of = [&](uint32_t run, const Strides& strides) {
    const uint32_t pixel = c.plane_runs.peel(run) * RUN;
    return run * strides.image + pixel;
  };
  // In this order, a quad's stores are adjacent.
  const uint32_t input_run = first_run + quad / 2 + quad % 2 * 4, channels_inside = input_run < c.runs ? p.group_channels : 0;
  const T* input = static_cast<const T*>(p.input) + computed_now(offset_of(input_run, p.input_strides) + 4 * member * p.input_strides.channel);
  const T* const weights = static_cast<const T*>(c.weights) + size_t(first_filter) * c.weights_pitch;
  float biases[2 * BLOCKS];
#pragma unroll
  for (int row = 0; row < 2 * BLOCKS; row++) biases[row] = p.epilogue.bias[min(first_filter + 8 * row, p.group_filters - 1)];
  wait_for_previous_kernel();

  float sums[BLOCKS][RUN][4] = {};
#pragma unroll 1
  for (uint32_t first = 0; first < p.group_channels; first += 16 * STEPS, input += 16 * STEPS * p.input_strides.channel) {
    Run<T, RUN> x[STEPS][4];
    Run<T, 4> w[STEPS][2 * BLOCKS];
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      const uint32_t channel = first + 16 * step + 4 * member;
#pragma unroll
      for (int i = 0; i < 4; i++) x[step][i] = Run<T, RUN>::at(stepped(input, 16 * step + i, p.input_strides.channel), channel + i < channels_inside);
#pragma unroll
      for (int row = 0; row < 2 * BLOCKS; row++)
        w[step][row] = Run<T, 4>::at(stepped(weights + channel, 8 * row, c.weights_pitch), channel < p.group_channels && first_filter + 8 * row < p.group_filters);
    }
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
#pragma unroll
      for (int pixel = 0; pixel < RUN; pixel++) {
        const auto pair = [&](int i) { return __byte_perm(x[step][i].words[pixel / 2], x[step][i + 1].words[pixel / 2], pixel % 2 ? 0x7632 : 0x5410); };
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
          const Run<T, 4>&upper = w[step][2 * block], &lower = w[step][2 * block + 1];
          mma<T>(sums[block][pixel], {upper.words[0], lower.words[0], upper.words[1], lower.words[1]}, pair(0), pair(2));
        }
      }
    }
  }

  with_output_type<T>(p, [&]<class Out>(Out*) {
    using Outputs = Run<Out, RUN>;
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
      // A lane has two runs of two filters.
      const auto filter_of = [&](int part) { return first_filter + 16 * block + part / 2 * 8; };
      const auto run_of = [&](int part) { return first_run + member + part % 2 * 4; };
      const auto exists = [&](int part) { return filter_of(part) < p.group_filters && run_of(part) < c.runs; };
      const auto locate = [&](const void* base, const Strides& strides, int part) {
        return static_cast<Out*>(const_cast<void*>(base)) + offset_of(run_of(part), strides) + uint64_t(filter_of(part)) * uint32_t(strides.channel);
      };
      float values[4 * RUN];
#pragma unroll
      for (int i = 0; i < 4 * RUN; i++) values[i] = sums[block][i % RUN][i / RUN] + biases[2 * block + i / RUN / 2];
      Outputs residuals;
      finish(values, p.epilogue, [&](int i) {
        if (i % RUN == 0) residuals = Outputs::at(locate(p.epilogue.residual, p.residual_strides, i / RUN), exists(i / RUN));
        return residuals[i % RUN];
      });
#pragma unroll
      for (int part = 0; part < 4; part++)
        if (exists(part)) *reinterpret_cast<Outputs*>(locate(p.output, p.output_strides, part)) = Outputs::of(values + part * RUN);
    }
  });
}

#define POINTWISE(type_name, T, filters, blocks)                                                                                        \
  extern "C" __global__ void __launch_bounds__(32 * WARPS, blocks) pointwise_##type_name##_##filters(const __grid_constant__ PointwiseParams c) { \
    pointwise<T, filters / 16>(c);                                                                                                      \
  }

POINTWISE(f16, f16, 16, 5)
POINTWISE(f16, f16, 32, 3)
POINTWISE(bf16, bf16, 16, 5)
POINTWISE(bf16, bf16, 32, 3)
