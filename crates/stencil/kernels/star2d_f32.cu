// The 2-D star kernels for f32, one for each radius.
#include "star2d.cuh"

STAR2D_ENTRY(f32, float, 1)
STAR2D_ENTRY(f32, float, 2)
STAR2D_ENTRY(f32, float, 3)
STAR2D_ENTRY(f32, float, 4)
STAR2D_ENTRY(f32, float, 5)
STAR2D_ENTRY(f32, float, 6)
STAR2D_ENTRY(f32, float, 7)
STAR2D_ENTRY(f32, float, 8)
