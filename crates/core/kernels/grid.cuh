// Ordering between the kernels of one stream, under programmatic dependent launch.
#pragma once

#include <cstdint>

// Every thread calls this before it touches operands or scratch, and before it exits. It returns once the previous
// kernel has finished and its writes are visible, and lets the next kernel start its own set-up, so at most two
// kernels overlap. Code for earlier cards is launched in plain stream order and has nothing to wait for.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

template <class T>
__host__ __device__ constexpr T div_ceil(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}
