// One step of 2-D stars and boxes in f64. `variants.rs` lists the same kernels.
#include "tile2d.cuh"

TILE2D_ENTRY(f64, double, star, 1, 4)
TILE2D_ENTRY(f64, double, star, 2, 4)
TILE2D_ENTRY(f64, double, star, 3, 4)
TILE2D_ENTRY(f64, double, star, 4, 4)
TILE2D_ENTRY(f64, double, star, 5, 4)
TILE2D_ENTRY(f64, double, star, 6, 4)
TILE2D_ENTRY(f64, double, star, 7, 4)
TILE2D_ENTRY(f64, double, star, 8, 4)
TILE2D_ENTRY(f64, double, box, 1, 4)
TILE2D_ENTRY(f64, double, box, 2, 4)
TILE2D_ENTRY(f64, double, box, 3, 4)
TILE2D_ENTRY(f64, double, flux, 1, 4)
