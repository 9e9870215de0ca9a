// The strided product of tf32.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_tf32_32x32, tf32, 32, 32, 1, 16)
STRIDED_PRODUCT(strided_tf32_64x32, tf32, 64, 32, 2, 8)
STRIDED_PRODUCT(strided_tf32_64x64, tf32, 64, 64, 4, 3)
STRIDED_PRODUCT(strided_tf32_64x128, tf32, 64, 128, 4, 3)
