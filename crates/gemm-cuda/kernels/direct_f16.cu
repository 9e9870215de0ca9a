// The direct product of f16.
#include "direct_product.cuh"

DIRECT_PRODUCT(direct_f16_16x16, f16, 1, 2, 512, 1)
