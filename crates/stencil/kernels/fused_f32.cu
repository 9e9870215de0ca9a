// Several steps of stars and boxes in f32. `variants.rs` lists the same kernels.
#include "march.cuh"

MARCH_ENTRY(f32, float, star, 2, 1, 4, 4, 1, 6, 4)
MARCH_ENTRY(f32, float, star, 2, 1, 8, 4, 1, 6, 3)
MARCH_ENTRY(f32, float, star, 2, 2, 4, 4, 1, 6, 3)
MARCH_ENTRY(f32, float, star, 2, 3, 3, 4, 1, 6, 3)
MARCH_ENTRY(f32, float, star, 2, 4, 3, 4, 1, 6, 2)
MARCH_ENTRY(f32, float, star, 2, 5, 2, 4, 1, 6, 3)
MARCH_ENTRY(f32, float, star, 2, 6, 2, 4, 1, 6, 2)
MARCH_ENTRY(f32, float, star, 2, 7, 2, 4, 1, 6, 2)
MARCH_ENTRY(f32, float, star, 2, 8, 2, 4, 1, 6, 2)
MARCH_ENTRY(f32, float, box, 2, 1, 6, 4, 1, 6, 3)
MARCH_ENTRY(f32, float, box, 2, 2, 3, 4, 1, 6, 3)
MARCH_ENTRY(f32, float, star, 3, 1, 3, 8, 3, 2, 1)
MARCH_ENTRY(f32, float, star, 3, 2, 2, 8, 3, 2, 1)
MARCH_ENTRY(f32, float, box, 3, 1, 2, 8, 4, 2, 1)
