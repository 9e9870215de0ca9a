// The product of tf32 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_tf32_128x64, tf32, 128, 64)
WGMMA_PRODUCT(wgmma_tf32_128x128, tf32, 128, 128)
WGMMA_PRODUCT(wgmma_tf32_128x192, tf32, 128, 192)
WGMMA_PRODUCT(wgmma_tf32_128x256, tf32, 128, 256)
