// One step of 2-D stars and boxes in f32. `variants.rs` lists the same kernels.
#include "tile2d.cuh"

TILE2D_ENTRY(f32, float, star, 1, 4)
TILE2D_ENTRY(f32, float, star, 2, 4)
TILE2D_ENTRY(f32, float, star, 3, 4)
TILE2D_ENTRY(f32, float, star, 4, 4)
TILE2D_ENTRY(f32, float, star, 5, 4)
TILE2D_ENTRY(f32, float, star, 6, 4)
TILE2D_ENTRY(f32, float, star, 7, 4)
TILE2D_ENTRY(f32, float, star, 8, 4)
TILE2D_ENTRY(f32, float, box, 1, 4)
TILE2D_ENTRY(f32, float, box, 2, 4)
TILE2D_ENTRY(f32, float, box, 3, 4)
TILE2D_ENTRY(f32, float, star, 1, 2)
TILE2D_ENTRY(f32, float, star, 2, 2)
TILE2D_ENTRY(f32, float, star, 3, 2)
TILE2D_ENTRY(f32, float, star, 4, 2)
TILE2D_ENTRY(f32, float, star, 5, 2)
