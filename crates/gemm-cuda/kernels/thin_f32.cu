// The thin product of f32.
#include "thin_product.cuh"

THIN_PRODUCT(thin_f32_16x32, float, 32, false)
THIN_PRODUCT(thin_f32_16x64, float, 64, false)
THIN_PRODUCT(thin_windows_f32_16x32, float, 32, true)
THIN_PRODUCT(thin_windows_f32_16x64, float, 64, true)
