// The operands of Y[b,m,n] = sum over k of X[b,m,k] * W[b,n,k], and the one way in which finished sums are written.
#pragma once

#include "core/kernels/divisor.cuh"
#include "core/kernels/element.cuh"
#include "core/kernels/grid.cuh"
#include "layer/kernels/epilogue.cuh"
#include "spread.cuh"

// K may be cut into slices, each of which is a product of its own with its own output matrix.
MIRRORED struct Shape {
  int m, n, k;
  int slices, slice_k;
  uint32_t tiles_m, tiles_n;
  uint32_t items;  // tiles of all slices of the whole batch
};

// Strides count elements. The columns of X and W are K.
MIRRORED struct Matrix {
  char* base;
  int64_t batch_stride, row_stride, column_stride;

  __device__ int64_t offset(int batch, int row, int column) const {
    return batch * batch_stride + row * row_stride + column * column_stride;
  }
  template <class T>
  __device__ T* at(int batch, int row, int column) const {
    return reinterpret_cast<T*>(base) + offset(batch, row, column);
  }
  // Whether columns are adjacent, and each group of `count` of them starts at a multiple of its size.
  __device__ bool has_vectors(int count, int element_bytes) const {
    return column_stride == 1 && ((batch_stride | row_stride) & (count - 1)) == 0 &&
           (reinterpret_cast<uintptr_t>(base) & (count * element_bytes - 1)) == 0;
  }
};

// What the layouts of Y and the residual both allow.
MIRRORED enum class Access : uint32_t {
  Scattered,
  Spread,
  Quads,         // four adjacent, aligned columns at a time, and no skips
  AdjacentRows,  // with columns less than 2^31 elements apart
  RowQuads,      // the same, and Y has four adjacent, aligned rows at a time
};

// Y = finish(alpha * sum + bias), with beta times the residual.
MIRRORED struct Destination {
  Matrix y, residual;
  int64_t y_image_skip, residual_image_skip;  // an extra step after each `image_rows` rows
  Epilogue epilogue;                          // its bias is padded with zeros to a whole tile
  float alpha, beta;
  DType type;
  Access access;
  uint32_t image_rows;  // 0 if there are no skips
  uint32_t bias_batch_stride;
  uint16_t is_transposed;    // the bias then goes by row
  uint16_t has_ragged_rows;  // columns are adjacent and there are no skips, but Y's rows start within sectors
  uint16_t has_pieces;       // there are quads, and the rows of Y and the residual start on 16 bytes
  uint16_t is_plain;         // there are quads, rows are not ragged, and sums are stored as they are
  Spread spread;             // with that access, for which only the matrices' batch strides count

  __device__ bool is_spread() const { return access == Access::Spread; }
  __device__ uint32_t image_of(int row) const { return image_rows ? row / image_rows : 0; }
  __device__ int64_t y_offset(int batch, int row, int column) const {
    return y.offset(batch, row, column) + image_of(row) * y_image_skip;
  }
  __device__ int64_t residual_offset(int batch, int row, int column) const {
    return residual.offset(batch, row, column) + image_of(row) * residual_image_skip;
  }
  __device__ const float* bias_at(int batch, int row, int column) const {
    return epilogue.bias + size_t(batch) * bias_batch_stride + (is_transposed ? row : column);
  }
};

// How items are numbered. Tiles go down bands of rows of tiles, so that those in flight together share their operands in L2.
MIRRORED struct Order {
  Divisor tiles, slices;
  Divisor band_tiles, band_height, last_band_height;
  uint32_t last_band;
};

// One tile of one slice of one product.
struct Item {
  int batch, output_batch, tile_m, tile_n, k_begin, k_end;

  __device__ Item(const Shape& shape, const Order& order, uint32_t index) {
    uint32_t band = order.tiles.peel(index);
    output_batch = index;
    k_begin = order.slices.peel(index) * shape.slice_k;
    k_end = min(shape.k, k_begin + shape.slice_k);
    batch = index;
    uint32_t within = order.band_tiles.peel(band);
    const Divisor& height = band == order.last_band ? order.last_band_height : order.band_height;
    tile_m = band * order.band_height.value + height.peel(within);
    tile_n = within;
  }
};

// Up to four neighbouring outputs of one row. The first column is a multiple of 4.
struct Quad {
  int batch, row, column;
  int count;  // how many are inside Y; none if 0 or less

  __device__ Quad(int batch, int row, int column, int count) : batch(batch), row(row), column(column), count(count) {}
  __device__ Quad(const Shape& shape, int batch, int row, int column, bool wanted = true)
      : batch(batch), row(row), column(column), count(wanted && row < shape.m ? shape.n - column : 0) {}
};

__device__ __forceinline__ uint32_t narrow_pair(float first, float second, DType type) {
  uint32_t pair;
  if (type == DType::F16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ __forceinline__ float2 widen_pair(uint32_t pair, DType type) {
  if (type == DType::F16) return __half22float2(reinterpret_cast<const __half2&>(pair));
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000u)};
}

// Four adjacent, aligned elements.
__device__ __forceinline__ float4 load_aligned_quad(const char* base, int64_t offset, DType type) {
  if (type == DType::F32) return *reinterpret_cast<const float4*>(base + offset * 4);
  const uint2 pairs = *reinterpret_cast<const uint2*>(base + offset * 2);
  const float2 first = widen_pair(pairs.x, type), second = widen_pair(pairs.y, type);
  return {first.x, first.y, second.x, second.y};
}

__device__ __forceinline__ void store_aligned_quad(char* base, int64_t offset, DType type, const float* values) {
  if (type == DType::F32) *reinterpret_cast<float4*>(base + offset * 4) = {values[0], values[1], values[2], values[3]};
  else *reinterpret_cast<uint2*>(base + offset * 2) = {narrow_pair(values[0], values[1], type), narrow_pair(values[2], values[3], type)};
}

// The first `count` of four elements that are `stride` apart, and zeros for the others.
__device__ __forceinline__ float4 load_scattered_quad(const char* base, int64_t offset, int64_t stride, int count,
                                                      DType type) {
  float values[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int64_t at = offset + i * stride;
    if (type == DType::F32) values[i] = i < count ? reinterpret_cast<const float*>(base)[at] : 0.0f;
    else values[i] = widen_pair(i < count ? reinterpret_cast<const uint16_t*>(base)[at] : 0, type).x;
  }
  return {values[0], values[1], values[2], values[3]};
}

// Apart from `write_quad`, so that callers can have several loads in flight: the residual may be Y itself.
__device__ __forceinline__ float4 load_residual(const Destination& to, const Quad& quad, bool is_of_outputs = false) {
  if (!to.epilogue.residual || quad.count <= 0 || (to.epilogue.is_gated && !is_of_outputs)) return {};
  const int64_t offset = to.residual_offset(quad.batch, quad.row, quad.column);
  if (to.access == Access::Quads && quad.count >= 4) return load_aligned_quad(to.residual.base, offset, to.type);
  return load_scattered_quad(to.residual.base, offset, to.residual.column_stride, quad.count, to.type);
}

__device__ __forceinline__ void store_quad(const Destination& to, const Quad& quad, const float (&values)[4]) {
  const int64_t offset = to.y_offset(quad.batch, quad.row, quad.column);
  if (to.access == Access::Quads && quad.count >= 4) return store_aligned_quad(to.y.base, offset, to.type, values);
#pragma unroll
  for (int i = 0; i < 4 && i < quad.count; i++) {
    const int64_t at = offset + i * to.y.column_stride;
    if (to.type == DType::F32) reinterpret_cast<float*>(to.y.base)[at] = values[i];
    else reinterpret_cast<uint16_t*>(to.y.base)[at] = narrow_pair(values[i], 0.0f, to.type);
  }
}

// Adds the residual to gated outputs, and stores them.
static __device__ __noinline__ void store_gated(const Destination& to, Quad outputs, float4 values) {
  const float4 residual = load_residual(to, outputs, true);
  store_quad(to, outputs, {values.x + residual.x, values.y + residual.y, values.z + residual.z, values.w + residual.w});
}

__device__ __forceinline__ void write_quad(const Destination& to, const Quad& quad, float4 sums, float4 residual) {
  if (quad.count <= 0) return;
  const float* const first = to.bias_at(quad.batch, quad.row, quad.column);
  float4 bias = {};
  if (to.epilogue.bias) bias = to.is_transposed ? float4{*first, *first, *first, *first} : *reinterpret_cast<const float4*>(first);
  float values[4] = {fmaf(to.alpha, sums.x, bias.x), fmaf(to.alpha, sums.y, bias.y), fmaf(to.alpha, sums.z, bias.z),
                     fmaf(to.alpha, sums.w, bias.w)};
  const float residuals[4] = {residual.x, residual.y, residual.z, residual.w}, multipliers[2] = {values[1], values[3]};
  finish(values, to.epilogue, [&](int i) { return to.beta * residuals[i]; });
  if (!to.epilogue.is_gated) return store_quad(to, quad, values);
  store_gated(to, {quad.batch, quad.row, quad.column / 2, min(quad.count, 4) / 2}, {values[0] * multipliers[0], values[2] * multipliers[1]});
}

// `write_quad` for a spread Y.
static __device__ __noinline__ void spread_quad(const Destination& to, Quad quad, float4 sums) {
  const auto row = to.spread.of_row(quad.row);
#pragma unroll 1
  for (int i = 0; i < min(quad.count, 4); i++, sums = {sums.y, sums.z, sums.w}) {
    const auto column = to.spread.of_column(quad.column + i);
    if (row.mask & column.mask) continue;
    float value[1] = {to.epilogue.bias ? sums.x + *to.bias_at(quad.batch, 0, quad.column + i) : sums.x};
    finish(value, to.epilogue, [&](int) {
      return load_as_f32(to.residual.base, quad.batch * to.residual.batch_stride + row.offsets[1] + column.offsets[1], to.type);
    });
    store_from_f32(to.y.base, quad.batch * to.y.batch_stride + row.offsets[0] + column.offsets[0], to.type, value[0]);
  }
}

__device__ __forceinline__ void prefetch_to_l1(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }
__device__ __forceinline__ void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

__device__ __forceinline__ void operator+=(float4& sum, const float4& term) {
  sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
}

constexpr uint32_t ALL_LANES = 0xFFFFFFFFu;

__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }

// For rare paths. The compiler cannot see through it, and so keeps none of their addresses in registers across a loop.
__device__ __forceinline__ int fresh_lane_index() {
  int lane = lane_index();
  asm volatile("" : "+r"(lane));
  return lane;
}

// The shuffle tells the compiler that the value is the same in all lanes.
__device__ __forceinline__ int warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }
