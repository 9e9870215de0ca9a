// The strided product of f16.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_f16_32x32, f16, 32, 32, 1, 16)
STRIDED_PRODUCT(strided_f16_64x32, f16, 64, 32, 2, 8)
STRIDED_PRODUCT(strided_f16_64x64, f16, 64, 64, 4, 4)
STRIDED_PRODUCT(strided_f16_64x128, f16, 64, 128, 4, 3)
STRIDED_PRODUCT(strided_f16_128x128, f16, 128, 128, 8, 2)
