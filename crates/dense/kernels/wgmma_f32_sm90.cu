// The product of split f32 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_f32_128x32, float, 1, 32)
WGMMA_PRODUCT(wgmma_f32_128x64, float, 1, 64)
WGMMA_PRODUCT(wgmma_f32_128x96, float, 1, 96)
WGMMA_PRODUCT(wgmma_f32_128x128, float, 1, 128)
WGMMA_PRODUCT(wgmma_f32_128x144, float, 1, 144)
