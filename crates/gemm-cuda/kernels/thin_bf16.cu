// The thin product of bf16.
#include "thin_product.cuh"

THIN_PRODUCT(thin_bf16_16x32, bf16, 32, false)
THIN_PRODUCT(thin_bf16_16x64, bf16, 64, false)
THIN_PRODUCT(thin_windows_bf16_16x32, bf16, 32, true)
THIN_PRODUCT(thin_windows_bf16_16x64, bf16, 64, true)
