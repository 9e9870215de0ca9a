// One step of 3-D stars and boxes in f32. `variants.rs` lists the same kernels.
#include "march.cuh"

MARCH_ENTRY(f32, float, star, 3, 1, 1, 8, 2, 3, 2)
MARCH_ENTRY(f32, float, star, 3, 2, 1, 8, 2, 4, 1)
MARCH_ENTRY(f32, float, star, 3, 3, 1, 8, 2, 4, 1)
MARCH_ENTRY(f32, float, star, 3, 4, 1, 8, 2, 3, 1)
MARCH_ENTRY(f32, float, box, 3, 1, 1, 8, 2, 3, 2)
MARCH_ENTRY(f32, float, flux, 3, 1, 1, 8, 2, 3, 2)
MARCH_ENTRY(f32, float, flux, 3, 1, 1, 8, 2, 4, 1)
