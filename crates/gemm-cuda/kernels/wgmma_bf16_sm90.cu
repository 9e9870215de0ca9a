// The product of bf16 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_bf16_128x32, bf16, 128, 32)
WGMMA_PRODUCT(wgmma_bf16_128x96, bf16, 128, 96)
WGMMA_PRODUCT(wgmma_bf16_128x128, bf16, 128, 128)
WGMMA_PRODUCT(wgmma_bf16_128x160, bf16, 128, 160)
WGMMA_PRODUCT(wgmma_bf16_128x256, bf16, 128, 256)
WGMMA_PRODUCT(wgmma_bf16_192x64, bf16, 192, 64)
WGMMA_PRODUCT(wgmma_bf16_192x96, bf16, 192, 96)
WGMMA_PRODUCT(wgmma_bf16_192x128, bf16, 192, 128)
