// The product of split f32 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_f32_128x32, float, 32)
WGMMA_PRODUCT(wgmma_f32_128x48, float, 48)
WGMMA_PRODUCT(wgmma_f32_128x64, float, 64)
WGMMA_PRODUCT(wgmma_f32_128x80, float, 80)
WGMMA_PRODUCT(wgmma_f32_128x96, float, 96)
WGMMA_PRODUCT(wgmma_f32_128x128, float, 128)
