// The strided product of bf16.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_bf16_64x64, bf16, 64, 64, 4, 4)
