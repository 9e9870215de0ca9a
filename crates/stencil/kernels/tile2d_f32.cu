// One step of 2-D stars and boxes in f32. `variants.rs` lists the same kernels.
#include "tile2d.cuh"

TILE2D_ENTRY(f32, float, star, 1)
TILE2D_ENTRY(f32, float, star, 2)
TILE2D_ENTRY(f32, float, star, 3)
TILE2D_ENTRY(f32, float, star, 4)
TILE2D_ENTRY(f32, float, star, 5)
TILE2D_ENTRY(f32, float, star, 6)
TILE2D_ENTRY(f32, float, star, 7)
TILE2D_ENTRY(f32, float, star, 8)
TILE2D_ENTRY(f32, float, box, 1)
TILE2D_ENTRY(f32, float, box, 2)
TILE2D_ENTRY(f32, float, box, 3)
