// The product of f16 on Hopper.
#include "wgmma_product.cuh"

WGMMA_PRODUCT(wgmma_f16_128x32, f16, 1, 32)
