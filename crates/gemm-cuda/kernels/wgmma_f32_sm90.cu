// The product of split f32 on Hopper. What only gradients and transposed convolutions need would slow the rest by up to 2%.
#include "wgmma_product.cuh"

#define TILE(rows, columns)                                                   \
  WGMMA_KERNEL(wgmma_f32_##rows##x##columns, float, rows, columns, false) \
  WGMMA_KERNEL(wgmma_all_passes_f32_##rows##x##columns, float, rows, columns, true)

TILE(192, 32)
TILE(192, 64)
TILE(128, 32)
TILE(128, 64)
TILE(128, 80)
TILE(128, 96)
TILE(128, 128)
