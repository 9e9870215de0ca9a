// Several steps of stars and boxes in f64. `variants.rs` lists the same kernels.
#include "march.cuh"

MARCH_ENTRY(f64, double, star, 2, 1, 8, 4, 1, 6, 3)
MARCH_ENTRY(f64, double, star, 2, 2, 4, 4, 1, 6, 3)
MARCH_ENTRY(f64, double, star, 2, 4, 3, 4, 1, 6, 2)
MARCH_ENTRY(f64, double, box, 2, 1, 6, 4, 1, 6, 3)
MARCH_ENTRY(f64, double, star, 3, 1, 3, 8, 3, 2, 1)
MARCH_ENTRY(f64, double, flux, 2, 1, 8, 4, 1, 7, 2)
MARCH_ENTRY(f64, double, flux, 3, 1, 3, 8, 3, 4, 1)
