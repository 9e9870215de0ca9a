// The direct product of bf16.
#include "direct_product.cuh"

DIRECT_PRODUCT(direct_bf16_16x16, bf16, 1, 2, 512, 1)
