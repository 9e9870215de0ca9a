// A kernel that only lets time pass. The host reads off it which code the card runs and how many clusters fit, launches
// it as a fence, and holds a stream back with it while work is queued for timing.
#include "grid.cuh"

extern "C" __global__ void probe(unsigned cycles) {
  if (cycles == 0) wait_for_previous_kernel();
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}
