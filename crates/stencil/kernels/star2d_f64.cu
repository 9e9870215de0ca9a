// The 2-D star kernels for f64, one for each radius.
#include "star2d.cuh"

STAR2D_ENTRY(f64, double, 1)
STAR2D_ENTRY(f64, double, 2)
STAR2D_ENTRY(f64, double, 3)
STAR2D_ENTRY(f64, double, 4)
STAR2D_ENTRY(f64, double, 5)
STAR2D_ENTRY(f64, double, 6)
STAR2D_ENTRY(f64, double, 7)
STAR2D_ENTRY(f64, double, 8)
