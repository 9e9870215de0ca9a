// Adjacent elements, which move in one access.
#pragma once

#include <type_traits>

#include "core/kernels/element.cuh"

// Whole words keep the compiler from packing halves.
template <class T, int COUNT>
struct alignas(COUNT * sizeof(T)) Run {
  using Word = std::conditional_t<COUNT * sizeof(T) == 2, uint16_t, uint32_t>;
  Word words[COUNT * sizeof(T) / sizeof(Word)];

  __device__ static Run at(const T* address, bool exists) {
    Run run = {};
    if (exists) run = *reinterpret_cast<const Run*>(address);
    return run;
  }

  __device__ static Run of(const float* values) {
    Run run;
#pragma unroll
    for (int i = 0; i < sizeof(Run) / sizeof(Word); i++) {
      if constexpr (sizeof(Run) == 2) reinterpret_cast<T&>(run) = values[0];
      else if constexpr (sizeof(T) == 4) run.words[i] = __float_as_uint(values[i]);
      else if constexpr (std::is_same_v<T, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(run.words[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
      else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(run.words[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
    }
    return run;
  }

  __device__ float operator[](int index) const {
    const uint32_t word = words[index * sizeof(T) / 4];
    if constexpr (sizeof(T) == 4) return __uint_as_float(word);
    else if constexpr (std::is_same_v<T, bf16>) return __uint_as_float(index % 2 ? word & 0xFFFF0000u : word << 16);
    else return index % 2 ? __high2float(reinterpret_cast<const __half2&>(word)) : __low2float(reinterpret_cast<const __half2&>(word));
  }
};
