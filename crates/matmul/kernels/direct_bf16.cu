// The direct product of bf16.
#include "direct_product.cuh"

DIRECT_PRODUCT(direct_bf16_8x16, bf16, 1, 1, 512, 1)
DIRECT_PRODUCT(direct_bf16_16x16, bf16, 1, 2, 512, 1)
DIRECT_PRODUCT(direct_bf16_16x32, bf16, 2, 2, 256, 1)
