// The strided product of f32.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_f32_64x64, float, 64, 64, 4, 3)
