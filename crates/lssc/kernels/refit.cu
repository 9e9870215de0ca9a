// The entry points of encode.cuh with least-squares endpoints.
#include "encode.cuh"

#define ENTRY(name, ...)                                                                                 \
  extern "C" __global__ void __launch_bounds__(THREADS) refit_##name(const __grid_constant__ Params p) { \
    encode<Quality::Refit, __VA_ARGS__>(p);                                                              \
  }
FOR_EACH_TYPE_AND_FORM(ENTRY)

#define EXTENDED_ENTRY(name, ...)                                         \
  extern "C" __global__ void __launch_bounds__(THREADS)                   \
      refit_extended_##name(const __grid_constant__ Extended<Params> p) { \
    encode<Quality::Refit, __VA_ARGS__>(p);                               \
  }
FOR_EACH_EXTENDED_TYPE_AND_FORM(EXTENDED_ENTRY)
