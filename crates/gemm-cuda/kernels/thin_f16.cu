// The thin product of f16.
#include "thin_product.cuh"

THIN_PRODUCT(thin_f16_16x32, f16, 32, false)
THIN_PRODUCT(thin_f16_16x64, f16, 64, false)
THIN_PRODUCT(thin_windows_f16_16x32, f16, 32, true)
THIN_PRODUCT(thin_windows_f16_16x64, f16, 64, true)
