// The strided product of f16.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_f16_64x64, f16, 64, 64, 4, 4)
