// The product of split f32 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_f32_192x32, float, 192, 32)
WGMMA_PRODUCT(wgmma_f32_192x64, float, 192, 64)
WGMMA_PRODUCT(wgmma_f32_128x32, float, 128, 32)
WGMMA_PRODUCT(wgmma_f32_128x64, float, 128, 64)
WGMMA_PRODUCT(wgmma_f32_128x80, float, 128, 80)
WGMMA_PRODUCT(wgmma_f32_128x96, float, 128, 96)
WGMMA_PRODUCT(wgmma_f32_128x128, float, 128, 128)
