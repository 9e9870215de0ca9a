// Teaching kernels for the channel layer Y[b,m,o] = sum over c,i of X[b,c,i] * W[o,c,i,m], in f32 on unpacked weights.
//
// They use neither shared memory nor tensor cores, and stride over their work, so any launch shape is right.
// With one output a thread, each multiply-add needs two loads, and issuing loads is the limit. With a block of
// BATCH x NEURONS x CHANNELS outputs a thread, each value of X serves NEURONS x CHANNELS multiply-adds, and each weight
// BATCH. Where the sizes are fixed at compile time, divisions become multiplications and offsets become immediates.
#include "gemm-cuda/kernels/product.cuh"

MIRRORED struct Sizes {
  int batch, in_channels, in_neurons, out_channels, out_neurons;
};

MIRRORED struct ChannelParams {
  const float *x, *w;  // both without gaps
  Destination to;
  Sizes sizes;
};

template <int BATCH, int NEURONS, int CHANNELS>
__device__ __forceinline__ void channel_layer(const ChannelParams& p, const Sizes sizes) {
  const int terms = sizes.in_channels * sizes.in_neurons;
  const int neuron_groups = div_ceil(sizes.out_neurons, NEURONS), channel_groups = div_ceil(sizes.out_channels, CHANNELS);
  const int groups = div_ceil(sizes.batch, BATCH) * channel_groups * neuron_groups;
  wait_for_previous_kernel();
  for (int group = blockIdx.x * blockDim.x + threadIdx.x; group < groups; group += gridDim.x * blockDim.x) {
    // Neighbouring threads take neighbouring neurons, which are adjacent in W.
    const int first_neuron = group % neuron_groups, first_channel = group / neuron_groups % channel_groups * CHANNELS;
    const int first_row = group / neuron_groups / channel_groups * BATCH;
    // A block that hangs over the edge reads the last row, neuron or channel again, and does not write it.
    const float *xs[BATCH], *ws[NEURONS][CHANNELS];
#pragma unroll
    for (int b = 0; b < BATCH; b++) xs[b] = p.x + min(first_row + b, sizes.batch - 1) * terms;
#pragma unroll
    for (int i = 0; i < NEURONS * CHANNELS; i++) {
      const int neuron = min(first_neuron + i / CHANNELS * neuron_groups, sizes.out_neurons - 1);
      ws[i / CHANNELS][i % CHANNELS] = p.w + min(first_channel + i % CHANNELS, sizes.out_channels - 1) * terms * sizes.out_neurons + neuron;
    }

    float sums[BATCH * NEURONS * CHANNELS] = {};
#pragma unroll 4
    for (int term = 0; term < terms; term++) {
#pragma unroll
      for (int i = 0; i < BATCH * NEURONS * CHANNELS; i++)
        sums[i] = fmaf(xs[i / CHANNELS / NEURONS][term], ws[i / CHANNELS % NEURONS][i % CHANNELS][term * sizes.out_neurons], sums[i]);
    }

#pragma unroll
    for (int i = 0; i < BATCH * NEURONS * CHANNELS; i++) {
      const int row = first_row + i / CHANNELS / NEURONS, channel = first_channel + i % CHANNELS;
      const int neuron = first_neuron + i / CHANNELS % NEURONS * neuron_groups, column = neuron * sizes.out_channels + channel;
      if (row >= sizes.batch || neuron >= sizes.out_neurons || channel >= sizes.out_channels) continue;
      float value[1] = {sums[i] + (p.to.epilogue.bias ? p.to.epilogue.bias[column] : 0.0f)};
      finish(value, p.to.epilogue, [&](int) { return *p.to.residual.at<float>(0, row, column); });
      *p.to.y.at<float>(0, row, column) = value[0];
    }
  }
}

#define CHANNEL_LAYER(batch, neurons, channels, suffix, ...)                                                       \
  extern "C" __global__ void channel_##batch##x##neurons##x##channels##suffix(const __grid_constant__ ChannelParams p) { \
    channel_layer<batch, neurons, channels>(p, __VA_ARGS__);                                                       \
  }
#define CHANNEL_LAYERS(batch, neurons, channels)                                   \
  CHANNEL_LAYER(batch, neurons, channels, , p.sizes)                               \
  CHANNEL_LAYER(batch, neurons, channels, _200x20x32, Sizes{200, 20, 32, 20, 32})  \
  CHANNEL_LAYER(batch, neurons, channels, _200x52x48, Sizes{200, 52, 48, 52, 48})

CHANNEL_LAYERS(1, 1, 1)
CHANNEL_LAYERS(4, 1, 1)
CHANNEL_LAYERS(2, 1, 2)
CHANNEL_LAYERS(4, 1, 2)
CHANNEL_LAYERS(4, 1, 4)
CHANNEL_LAYERS(4, 2, 4)
CHANNEL_LAYERS(8, 2, 4)
