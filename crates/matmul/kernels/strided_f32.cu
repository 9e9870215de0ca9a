// The strided product of f32.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_f32_32x32, float, 32, 32, 1, 12)
STRIDED_PRODUCT(strided_f32_64x32, float, 64, 32, 2, 6)
STRIDED_PRODUCT(strided_f32_64x64, float, 64, 64, 4, 3)
STRIDED_PRODUCT(strided_f32_64x128, float, 64, 128, 4, 2)
