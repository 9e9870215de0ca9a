// What a card can do at best: plain copies, fused multiply-adds, and a launch that does nothing.
//
// They wait for the previous kernel as every other kernel does, so they gain as much from starting early.
#include "core/kernels/grid.cuh"

// Both addresses are aligned to 16 bytes.
struct CopyParams {
  const uint4* source;
  uint4* target;
  int64_t vectors;
};
static_assert(sizeof(CopyParams) == 24);

struct FmaParams {
  float* sink;
  float factor;
  uint32_t rounds;
};
static_assert(sizeof(FmaParams) == 16);

constexpr int FMA_CHAINS = 8;
constexpr int FMAS_PER_ROUND = 256;

// A block takes tiles of LOADS vectors a thread, and has all of a tile's loads in flight before it stores.
template <int LOADS>
__device__ __forceinline__ void copy(const CopyParams& params) {
  const int64_t tile = int64_t{blockDim.x} * LOADS;
  int64_t first = blockIdx.x * tile + threadIdx.x;
  wait_for_previous_kernel();
#pragma unroll 1  // Unrolling would cost a 64-bit division for the trip count.
  for (; first < params.vectors; first += gridDim.x * tile) {
    uint4 values[LOADS];
#pragma unroll
    for (int load = 0; load < LOADS; ++load) {
      const int64_t index = first + load * blockDim.x;
      if (index < params.vectors) values[load] = params.source[index];
    }
#pragma unroll
    for (int load = 0; load < LOADS; ++load) {
      const int64_t index = first + load * blockDim.x;
      if (index < params.vectors) params.target[index] = values[load];
    }
  }
}

extern "C" __global__ void copy_1(const __grid_constant__ CopyParams params) { copy<1>(params); }
extern "C" __global__ void copy_4(const __grid_constant__ CopyParams params) { copy<4>(params); }

extern "C" __global__ void multiply_add(const __grid_constant__ FmaParams params) {
  float chains[FMA_CHAINS];
#pragma unroll
  for (int chain = 0; chain < FMA_CHAINS; ++chain) chains[chain] = threadIdx.x + chain;
  wait_for_previous_kernel();
#pragma unroll 1
  for (uint32_t round = 0; round < params.rounds; ++round) {
#pragma unroll
    for (int step = 0; step < FMAS_PER_ROUND; ++step) {
      chains[step % FMA_CHAINS] = fmaf(chains[step % FMA_CHAINS], params.factor, 1.0f);
    }
  }
  float sum = 0.0f;
#pragma unroll
  for (float value : chains) sum += value;
  // Never true for a positive factor, but the compiler cannot know, and so keeps the arithmetic.
  if (sum < 0.0f) *params.sink = sum;
}

extern "C" __global__ void empty(const __grid_constant__ uint32_t) { wait_for_previous_kernel(); }
