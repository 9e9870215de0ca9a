// The direct product of f32.
#include "direct_product.cuh"

DIRECT_PRODUCT(direct_f32_16x16, float, 1, 2, 512, 1)
