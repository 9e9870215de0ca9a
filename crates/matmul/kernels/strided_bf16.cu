// The strided product of bf16.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_bf16_32x32, bf16, 32, 32, 1, 16)
STRIDED_PRODUCT(strided_bf16_64x32, bf16, 64, 32, 2, 8)
STRIDED_PRODUCT(strided_bf16_64x64, bf16, 64, 64, 4, 4)
STRIDED_PRODUCT(strided_bf16_64x128, bf16, 64, 128, 4, 3)
STRIDED_PRODUCT(strided_bf16_128x128, bf16, 128, 128, 8, 2)
