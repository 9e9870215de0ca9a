// The products for cards without Hopper's instructions.
#include "mma_product.cuh"

#define MMA_PRODUCT(name, T, slabs, columns)                                                      \
  extern "C" __global__ void __launch_bounds__(256, 1) name(const __grid_constant__ Factors f) { \
    MmaProduct<T, slabs, columns>::run(f);                                                        \
  }

MMA_PRODUCT(mma_f32_128x64, float, 1, 64)
MMA_PRODUCT(mma_tf32_128x128, tf32, 1, 128)
MMA_PRODUCT(mma_f16_128x64, f16, 1, 64)
MMA_PRODUCT(mma_f16_256x128, f16, 2, 128)
MMA_PRODUCT(mma_bf16_128x64, bf16, 1, 64)
MMA_PRODUCT(mma_bf16_256x128, bf16, 2, 128)
