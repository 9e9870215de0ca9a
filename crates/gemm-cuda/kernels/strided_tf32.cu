// The strided product of tf32.
#include "strided_product.cuh"

STRIDED_PRODUCT(strided_tf32_64x64, tf32, 64, 64, 4, 3)
