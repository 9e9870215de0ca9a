// Scales and splits the rows of an f32 W, as `split.cuh` describes. W may have any strides.
//
// A block takes one slice of K of blockDim.y rows, and reads it twice: for the rows' ranges, and then from a cache to
// split them. The threads along x and z share a row, 8 values at a time. Each row becomes blocks of 64 high and 64 low
// parts, padded with zeros. Memory is the limit.
#pragma once

#include "scattered.cuh"
#include "split.cuh"
#include "window.cuh"

MIRRORED struct SplitWeightsParams {
  Matrix w;
  Images images;
  SplitWeights split;
  int n, k, slice_k;
  int terms;         // of a row, without those that only pad it
  int scales_pitch;  // the rows that have a scale, with those that only pad
  Divisor row_groups, slices;
};

constexpr int MAX_THREADS = 1024, UNIT = 8, IN_FLIGHT = 2;

// Combines a value of each thread of a row, in a fixed order. `shared` has one for each y and z.
template <class T, class Combine>
__device__ __forceinline__ T across_row(T value, T neutral, T* shared, Combine combine) {
  const auto across_x = [&] {
#pragma unroll 1
    for (int distance = blockDim.x / 2; distance > 0; distance /= 2) value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  };
  across_x();
  if (blockDim.z == 1) return value;
  shared += threadIdx.y * blockDim.z;
  if (threadIdx.x == 0) shared[threadIdx.z] = value;
  __syncthreads();  // each warp's value has been written
  value = neutral;
#pragma unroll 1
  for (int z = threadIdx.x; z < blockDim.z; z += blockDim.x) value = combine(value, shared[z]);
  across_x();
  return value;
}

// Calls `visit(values, k)` for this thread's units of a row, from `k_begin` to the whole block that holds `k_end`.
template <class Visit>
__device__ __forceinline__ void for_each_unit(const SplitWeightsParams& p, const float* row, int k_begin, int k_end, Visit visit) {
  const int step = UNIT * blockDim.x * blockDim.z, padded_end = div_ceil(k_end, SPLIT_DEPTH) * SPLIT_DEPTH;
  const bool has_vectors = p.w.has_vectors(4, 4) && (!p.images.skip || (p.images.skip | p.images.pixels.value) % 4 == 0);
#pragma unroll 1
  for (int first = k_begin + UNIT * (threadIdx.z * blockDim.x + threadIdx.x); first < padded_end; first += IN_FLIGHT * step) {
    alignas(16) float values[IN_FLIGHT][UNIT];
#pragma unroll
    for (int unit = 0; unit < IN_FLIGHT; unit++) {
      const int k = first + unit * step;
      const float* source = row + k * p.w.column_stride;
      if (has_vectors && k + UNIT <= k_end) {
#pragma unroll
        for (int i = 0; i < UNIT; i += 4)
          reinterpret_cast<float4*>(values[unit])[i / 4] = *reinterpret_cast<const float4*>(source + i + p.images.before(k + i));
      } else if (p.images.skip) {
#pragma unroll
        for (int i = 0; i < UNIT; i++, source += p.w.column_stride)
          values[unit][i] = __uint_as_float(load_element<float>(source + p.images.before(k + i), i, k_end - k));
      } else {
#pragma unroll
        for (int i = 0; i < UNIT; i++, source += p.w.column_stride) values[unit][i] = __uint_as_float(load_element<float>(source, i, k_end - k));
      }
    }
#pragma unroll
    for (int unit = 0; unit < IN_FLIGHT; unit++)
      if (first + unit * step < padded_end) visit(values[unit], first + unit * step);
  }
}

__device__ __forceinline__ RowRange across_row(RowRange range) {
  __shared__ float largests[MAX_THREADS / 4];
  __shared__ uint32_t smallest_keys[MAX_THREADS / 4];
  range.largest = across_row(range.largest, 0.0f, largests, [](float a, float b) { return fmaxf(a, b); });
  range.smallest_key = across_row(range.smallest_key, ~0u, smallest_keys, [](uint32_t a, uint32_t b) { return min(a, b); });
  return range;
}

__device__ __forceinline__ void split_unit(const SplitWeightsParams& p, uint32_t batch, int row, int k, const float (&values)[UNIT], float scale) {
  uint4 high, low;
  split_pair(values[0], values[4], scale, high.x, low.x), split_pair(values[1], values[5], scale, high.y, low.y);
  split_pair(values[2], values[6], scale, high.z, low.z), split_pair(values[3], values[7], scale, high.w, low.w);
  uint32_t* const target = p.split.parts.at<uint32_t>(batch, row, 0) + k - k % SPLIT_DEPTH / 2;
  *reinterpret_cast<uint4*>(target) = high;
  *reinterpret_cast<uint4*>(target + SPLIT_DEPTH / 2) = low;
}

// `magnitude` is the sum of the slice's scaled magnitudes.
__device__ __forceinline__ void write_scale(const SplitWeightsParams& p, uint32_t batch, int row, int slice, RowRange range, float magnitude) {
  if (threadIdx.x > 0 || threadIdx.z > 0 || row >= p.scales_pitch) return;
  const int terms = min(p.terms - slice * p.slice_k, p.slice_k);
  p.split.scales_at(batch, slice)[row] = ColumnScale::of(range, magnitude / terms, terms);
}

// All threads of the block call it.
__device__ __forceinline__ void split_row(const SplitWeightsParams& p, uint32_t batch, int row, int slice) {
  __shared__ float magnitudes[MAX_THREADS / 4];
  const int k_begin = slice * p.slice_k, k_end = row < p.n ? min(p.k - k_begin, p.slice_k) + k_begin : 0;
  const float* const source = p.w.at<float>(batch, row, 0);

  RowRange range = RowRange::empty();
  for_each_unit(p, source, k_begin, k_end, [&](const float(&values)[UNIT], int) {
#pragma unroll
    for (const float value : values) range.add(value);
  });
  range = across_row(range);

  const float scale = range.scale();
  float magnitude = 0.0f;
  for_each_unit(p, source, k_begin, k_end, [&](const float(&values)[UNIT], int k) {
    split_unit(p, batch, row, k, values, scale);
#pragma unroll
    for (const float value : values) magnitude = fmaf(fabsf(value), scale, magnitude);
  });
  write_scale(p, batch, row, slice, range, across_row(magnitude, 0.0f, magnitudes, [](float a, float b) { return a + b; }));
}
