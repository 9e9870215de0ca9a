// The 16 bytes of a row that one thread works on, and copies into shared memory that run in the background.
#pragma once

#include "core/kernels/grid.cuh"

constexpr int WARP = 32;
constexpr uint32_t ALL_LANES = 0xffffffff;
constexpr int VECTOR_BYTES = 16;

template <class T>
struct alignas(VECTOR_BYTES) Vector {
  static constexpr int CELLS = VECTOR_BYTES / sizeof(T);
  T at[CELLS];

  static __device__ __forceinline__ Vector all(T value) {
    Vector vector;
#pragma unroll
    for (T& cell : vector.at) cell = value;
    return vector;
  }

  static __device__ __forceinline__ Vector read(const T* cells) { return *reinterpret_cast<const Vector*>(cells); }

  __device__ __forceinline__ void write_shared(T* cells) const { *reinterpret_cast<Vector*>(cells) = *this; }

  // In assembly, since the compiler splits a plain assignment into single cells, and makes the condition a branch.
  __device__ __forceinline__ void write_global_if(bool wanted, T* cells) const {
    const uint4& words = reinterpret_cast<const uint4&>(*this);
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.L1::no_allocate.v4.b32 [%1], {%2, %3, %4, %5}; }"
                 :: "r"(int{wanted}), "l"(cells), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w) : "memory");
  }

  // Of a warp's vectors, the cells WARP apart from number `lane` on, so that the stores of one instruction are
  // neighbours. `relays` has a vector of shared memory for each thread.
  __device__ __forceinline__ Vector spread(T* relays) const {
    T* own = relays + threadIdx.x * CELLS;
    __syncwarp();  // the last reads, before this write
    write_shared(own);
    __syncwarp();  // this write, before other lanes read it
    Vector cells;
#pragma unroll
    for (int i = 0; i < CELLS; ++i) cells.at[i] = (own - threadIdx.x % WARP * (CELLS - 1))[i * WARP];
    return cells;
  }

  // Takes the cells of `other` whose bit is set in `mask`.
  __device__ __forceinline__ void blend(uint32_t mask, const Vector& other) {
#pragma unroll
    for (int i = 0; i < CELLS; ++i) at[i] = mask >> i & 1 ? other.at[i] : at[i];
  }
};

// Whether vectors are aligned at `first`, and after any steps by strides whose bitwise or is `strides`.
template <class T>
__device__ __forceinline__ bool is_aligned(const T* first, int64_t strides) {
  return (reinterpret_cast<uintptr_t>(first) | strides * sizeof(T)) % VECTOR_BYTES == 0;
}

// The condition is a predicate of the instruction: around a branch the compiler works each address out anew.
template <int N, class T>
__device__ __forceinline__ void copy_async_if(bool wanted, uint32_t shared, const T* global) {
  if constexpr (N * sizeof(T) == VECTOR_BYTES) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16; }"
                 :: "r"(int{wanted}), "r"(shared), "l"(global) : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.ca.shared.global [%1], [%2], %3; }"
                 :: "r"(int{wanted}), "r"(shared), "l"(global), "n"(N * sizeof(T)) : "memory");
  }
}

__device__ __forceinline__ void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int LATEST>
__device__ __forceinline__ void wait_for_groups_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
}

// The same value, of which the compiler knows nothing. So it is worked out just where this stands: neither again in
// each turn of a later loop, nor ahead of the loop around a rare branch, where it would hold registers.
template <class Value>
__device__ __forceinline__ Value opaque(Value value) {
  static_assert(sizeof(Value) <= 4);
  uint32_t word = value;
  asm volatile("" : "+r"(word));
  return static_cast<Value>(word);
}

// The block's dynamic shared memory.
template <class T>
__device__ __forceinline__ T* shared_cells() {
  extern __shared__ __align__(128) unsigned char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}
