// The direct product of f16.
#include "direct_product.cuh"

DIRECT_PRODUCT(direct_f16_8x16, f16, 1, 1, 512, 1)
DIRECT_PRODUCT(direct_f16_16x16, f16, 1, 2, 512, 1)
DIRECT_PRODUCT(direct_f16_16x32, f16, 2, 2, 256, 1)
