// The product of bf16 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_bf16_128x32, bf16, 32)
WGMMA_PRODUCT(wgmma_bf16_128x48, bf16, 48)
WGMMA_PRODUCT(wgmma_bf16_128x64, bf16, 64)
WGMMA_PRODUCT(wgmma_bf16_128x80, bf16, 80)
WGMMA_PRODUCT(wgmma_bf16_128x96, bf16, 96)
WGMMA_PRODUCT(wgmma_bf16_128x128, bf16, 128)
WGMMA_PRODUCT(wgmma_bf16_128x144, bf16, 144)
WGMMA_PRODUCT(wgmma_bf16_128x160, bf16, 160)
WGMMA_PRODUCT(wgmma_bf16_128x192, bf16, 192)
WGMMA_PRODUCT(wgmma_bf16_128x256, bf16, 256)
