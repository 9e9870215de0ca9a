// Hopper's asynchronous machinery: barriers in shared memory, the tensor memory accelerator, and clusters.
// Addresses of shared memory are the 32-bit ones that `shared_address` gives.
#pragma once

#include "grid.cuh"

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

// True in one lane of a converged warp. Under any other test, each copy is compiled into a loop over the lanes.
__device__ __forceinline__ bool is_elected_lane() {
  uint32_t elected;
  asm volatile("{.reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.u32 %0, 1, 0, one;}" : "=r"(elected));
  return elected;
}

__device__ __forceinline__ void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Makes new barriers visible to the copy engine and to the cluster. A block or cluster barrier must follow.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and keeps the phase open until copies of `bytes` have landed.
__device__ __forceinline__ void barrier_expect(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// The same without arriving, for a thread that will arrive later.
__device__ __forceinline__ void barrier_expect_more(uint32_t barrier, uint32_t bytes) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits until the phase of this parity has ended. On a new barrier, parity 1 has.
__device__ __forceinline__ void barrier_wait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{.reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}" ::"r"(barrier), "r"(parity)
      : "memory");
}

// The same place in the shared memory of the cluster's block `rank`.
__device__ __forceinline__ uint32_t in_block(uint32_t address, uint32_t rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// The address comes from `in_block`.
__device__ __forceinline__ void barrier_arrive_in_cluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Stores 16 bytes, and counts them on `barrier`. Both addresses come from `in_block`.
__device__ __forceinline__ void send_quad(uint32_t target, const float* values, uint32_t barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
               ::"r"(target), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier) : "memory");
}

// A barrier for every thread of the cluster that has not exited. It does not wait for earlier stores to land.
__device__ __forceinline__ void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
__device__ __forceinline__ void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
__device__ __forceinline__ void cluster_sync() { cluster_arrive(), cluster_wait(); }

// As `__syncthreads`, for warps that reach it at different places in the code.
__device__ __forceinline__ void block_sync() { asm volatile("barrier.sync 0;" ::: "memory"); }

__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Coordinates go from the innermost axis out.
__device__ __forceinline__ void tma_load(uint32_t target, const TensorMap& map, int3 at, uint32_t barrier) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier) : "memory");
}

// The same, for lines that L2 should drop first. Only for those that one block reads: hinted requests are slower when shared.
__device__ __forceinline__ void tma_load_once(uint32_t target, const TensorMap& map, int3 at, uint32_t barrier) {
  asm volatile("{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
               " cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
               " [%0], [%1, {%2, %3, %4}], [%5], policy;}"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier) : "memory");
}

// Loads to the same place, and signals the same barrier, in each block whose rank is a bit of `ranks`.
__device__ __forceinline__ void tma_load_multicast(uint32_t target, const TensorMap& map, int3 at, uint32_t barrier,
                                                   uint16_t ranks) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3, %4}], [%5], %6;"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier), "h"(ranks) : "memory");
}

// Loads one tap of consecutive windows of an image. `at` is channel, x, y and image of the first window's corner.
__device__ __forceinline__ void tma_load_windows(uint32_t target, const TensorMap& map, int4 at, ushort2 tap, uint32_t barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "h"(tap.x), "h"(tap.y) : "memory");
}

// The same, for each block whose rank is a bit of `ranks`.
__device__ __forceinline__ void tma_load_windows_multicast(uint32_t target, const TensorMap& map, int4 at, ushort2 tap, uint32_t barrier,
                                                           uint16_t ranks) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}, %9;"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "h"(tap.x), "h"(tap.y), "h"(ranks) : "memory");
}

// Both for a map of five axes, where `at` ends with the plane.
__device__ __forceinline__ void tma_load_windows(uint32_t target, const TensorMap& map, int4 at, int image, ushort3 tap, uint32_t barrier) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10};"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(image), "r"(barrier), "h"(tap.x), "h"(tap.y),
               "h"(tap.z) : "memory");
}

__device__ __forceinline__ void tma_load_windows_multicast(uint32_t target, const TensorMap& map, int4 at, int image, ushort3 tap,
                                                           uint32_t barrier, uint16_t ranks) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10}, %11;"
               ::"r"(target), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(image), "r"(barrier), "h"(tap.x), "h"(tap.y),
               "h"(tap.z), "h"(ranks) : "memory");
}

// Each thread calls this between its ordinary stores to shared memory and the barrier before the copy engine or the
// tensor cores read them.
__device__ __forceinline__ void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void tma_store(const TensorMap& map, int3 at, uint32_t source) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
               ::"l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(source) : "memory");
}

__device__ __forceinline__ void tma_commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until this thread's committed stores have read their shared memory.
__device__ __forceinline__ void tma_wait_for_sources() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Addresses and sizes of bulk operations are multiples of 16.
__device__ __forceinline__ void bulk_load(uint32_t target, const void* source, uint32_t bytes, uint32_t barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(target), "l"(source), "r"(bytes), "r"(barrier) : "memory");
}

__device__ __forceinline__ void bulk_prefetch(const void* address, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes) : "memory");
}

// Whether the first phase has ended, without waiting.
__device__ __forceinline__ bool barrier_has_passed(uint32_t barrier) {
  uint32_t passed;
  asm volatile("{.reg .pred done; mbarrier.test_wait.parity.shared::cta.b64 done, [%1], 0; selp.u32 %0, 1, 0, done;}"
               : "=r"(passed) : "r"(barrier) : "memory");
  return passed;
}
