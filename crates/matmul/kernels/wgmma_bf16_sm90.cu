// The product of bf16 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_bf16_128x32, bf16, 1, 32)
WGMMA_PRODUCT(wgmma_bf16_128x48, bf16, 1, 48)
WGMMA_PRODUCT(wgmma_bf16_128x64, bf16, 1, 64)
WGMMA_PRODUCT(wgmma_bf16_128x80, bf16, 1, 80)
WGMMA_PRODUCT(wgmma_bf16_128x96, bf16, 1, 96)
WGMMA_PRODUCT(wgmma_bf16_128x128, bf16, 1, 128)
WGMMA_PRODUCT(wgmma_bf16_128x160, bf16, 1, 160)
WGMMA_PRODUCT(wgmma_bf16_128x192, bf16, 1, 192)
WGMMA_PRODUCT(wgmma_bf16_128x256, bf16, 1, 256)
WGMMA_PRODUCT(wgmma_bf16_256x64, bf16, 2, 64)
WGMMA_PRODUCT(wgmma_bf16_256x96, bf16, 2, 96)
WGMMA_PRODUCT(wgmma_bf16_256x128, bf16, 2, 128)
