// Warp-level tensor-core instructions of sm_80 and later, and the shared-memory layout that all tiles use.
//
// In a 16x8 block of sums, lane 4g + t holds columns 2t and 2t + 1 of row g, and then those of row g + 8.
#pragma once

#include <type_traits>

#include "core/kernels/element.cuh"

// Names f32 data that the tensor cores read with 11 significant bits.
struct tf32 {
  float value;
};

template <class T>
constexpr DType TYPE_OF = std::is_same_v<T, f16> ? DType::F16 : std::is_same_v<T, bf16> ? DType::BF16 : DType::F32;

// A panel is rows of 128 bytes, whose 16-byte chunks are XORed with the row so that columns span all banks.
constexpr int PANEL_ROW_BYTES = 128;

__device__ __forceinline__ uint32_t panel_offset(int row, int chunk) {
  return row * PANEL_ROW_BYTES + ((chunk ^ row) & 7) * 16;
}

// Lane l gives the address of row l % 8 of matrix l / 8, and lane 4g + t gets word t of row g of each.
__device__ __forceinline__ void load_matrices(uint32_t (&words)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

// The same with each matrix of 16-bit values transposed.
__device__ __forceinline__ void load_transposed(uint32_t (&words)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

__device__ __forceinline__ uint32_t load_word(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

// The A operand for 16 rows from `first_row`, and the 32 bytes of K that are the panel's `step`.
__device__ __forceinline__ void load_a(uint32_t (&a)[4], uint32_t panel, int first_row, int step) {
  const int lane = threadIdx.x % 32;
  load_matrices(a, panel + panel_offset(first_row + lane % 16, 2 * step + lane / 16));
}

// The tensor cores would truncate f32 to tf32, with twice the error of rounding and a bias.
template <class T>
__device__ __forceinline__ void round_if_tf32(uint32_t (&words)[4]) {
#pragma unroll
  for (int i = 0; i < 4 && std::is_same_v<T, tf32>; i++)
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));  // one instruction, and not two
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
#endif
}

// sums += A B, for 32 bytes of K.
//
// The tensor cores truncate each product at the scale of the largest addend, the sum included. Accuracy rule 1 has room
// for one such loss a term, so the two cross products of split f32 must never join a sum that holds high ones.
template <class T>
__device__ __forceinline__ void mma(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define PURLIN_MMA(shape, type)                                                                                  \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32"                                             \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                         \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, f16>) PURLIN_MMA("m16n8k16", "f16");
  else if constexpr (std::is_same_v<T, bf16>) PURLIN_MMA("m16n8k16", "bf16");
  else PURLIN_MMA("m16n8k8", "tf32");
#undef PURLIN_MMA
}

// The four lanes of a quad each have four runs of RUN values. Afterwards lane t has run t of each of them.
template <int RUN>
__device__ __forceinline__ void transpose_in_quad(float (&values)[4 * RUN]) {
#pragma unroll
  for (int bit = 1; bit < 4; bit *= 2) {
    const bool is_upper = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < 4 * RUN; i++) {
      if (i / RUN & bit) continue;
      float &lower = values[i], &upper = values[i + bit * RUN];
      const float other = __shfl_xor_sync(~0u, is_upper ? lower : upper, bit);
      lower = is_upper ? other : lower, upper = is_upper ? upper : other;
    }
  }
}

// Copies `bytes` bytes, at most 16, and fills up to 16 with zeros.
__device__ __forceinline__ void copy_async(uint32_t target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes) : "memory");
}

__device__ __forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

__device__ __forceinline__ uint32_t dynamic_shared_bytes() {
  uint32_t bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}
