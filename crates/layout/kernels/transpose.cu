// Transposes two axes of a tensor at the speed of a copy, where their sizes and strides allow vectors on both sides.
//
// `rearrange.cu` takes all other copies. Elements are 16 or 32 bits, which are kept.
#include <type_traits>

#include "core/kernels/divisor.cuh"
#include "core/kernels/grid.cuh"

MIRRORED constexpr int AXES = 6;

MIRRORED enum class Method : uint32_t { Squares, FromSpans, ToSpans };

// The first two axes are the tile's, and blocks go along the first before the others.
MIRRORED struct TransposeParams {
  void *source, *target;
  int64_t source_strides[AXES], target_strides[AXES];
  Divisor blocks[AXES];
  uint32_t sizes[2], tile[2];
  uint32_t lanes_shift, warps_shift;
  Method method;
  uint32_t element_bytes;
};

template <class T, int COUNT>
struct alignas(COUNT * sizeof(T)) Vector {
  T values[COUNT];
};

// A plain assignment may be compiled to a store for each element.
template <class T, int COUNT>
__device__ __forceinline__ void store(T* target, const Vector<T, COUNT>& vector) {
  using Words = std::conditional_t<sizeof(vector) == 16, uint4, uint2>;
  __stwb(reinterpret_cast<Words*>(target), reinterpret_cast<const Words&>(vector));
}

// A block's tile: where it starts on both sides, and how much of the tensor is left from there.
template <class T>
struct Tile {
  const T* source;
  T* target;
  uint32_t left[2];

  __device__ explicit Tile(const TransposeParams& p) : source(static_cast<const T*>(p.source)), target(static_cast<T*>(p.target)) {
    uint32_t rest = blockIdx.x;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
      const uint32_t first = p.blocks[axis].peel(rest) * (axis < 2 ? p.tile[axis] : 1);
      source += first * p.source_strides[axis], target += first * p.target_strides[axis];
      if (axis < 2) left[axis] = p.sizes[axis] - first;
    }
  }
};

// A thread turns a square of 4x4 in its registers. The first axis is adjacent in the target, and the second in the source.
// So many lanes, and then so many warps, go along the second.
template <class T>
__device__ __forceinline__ void turn_squares(const TransposeParams& p) {
  using Quad = Vector<T, 4>;
  const Tile<T> tile(p);
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const uint32_t row = 4 * ((warp >> p.warps_shift << (5 - p.lanes_shift)) + (lane >> p.lanes_shift));
  const uint32_t column = 4 * (((warp & ((1 << p.warps_shift) - 1)) << p.lanes_shift) + (lane & ((1 << p.lanes_shift) - 1)));
  const T* const source = tile.source + row * p.source_strides[0] + column;
  T* const target = tile.target + column * p.target_strides[1] + row;
  wait_for_previous_kernel();
  if (row >= tile.left[0] || column >= tile.left[1]) return;
  Quad rows[4];
#pragma unroll
  for (int i = 0; i < 4; i++) rows[i] = *reinterpret_cast<const Quad*>(source + i * p.source_strides[0]);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    Quad turned;
#pragma unroll
    for (int j = 0; j < 4; j++) turned.values[j] = rows[j].values[i];
    store(target + i * p.target_strides[1], turned);
  }
}

// The second axis is short and whole in the tile, which on one side is a span without gaps. That span is in shared
// memory as it is, and the other side's lines along the first axis are picked from it, each by so many lanes.
template <class T, bool FROM_SPANS>
__device__ __forceinline__ void turn_spans(const TransposeParams& p) {
  constexpr int COUNT = 16 / sizeof(T), IN_FLIGHT = 4;
  using Piece = Vector<T, COUNT>;
  extern __shared__ uint4 span[];
  const Tile<T> tile(p);
  const uint32_t lines = p.sizes[1], length = min(p.tile[0], tile.left[0]), vectors = length / COUNT * lines;
  const uint32_t along = (threadIdx.x & ((1 << p.lanes_shift) - 1)) * COUNT, step = blockDim.x >> p.lanes_shift;
  const uint32_t first_line = along < length ? threadIdx.x >> p.lanes_shift : lines;
  T* const cells = reinterpret_cast<T*>(span) + along * lines;
  wait_for_previous_kernel();
  if constexpr (FROM_SPANS) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < vectors; i += blockDim.x)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(span + i)), "l"(tile.source + i * COUNT) : "memory");
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();  // the span has been written
#pragma unroll 1
    for (uint32_t line = first_line; line < lines; line += step) {
      Piece piece;
#pragma unroll
      for (int i = 0; i < COUNT; i++) piece.values[i] = cells[i * lines + line];
      store(tile.target + line * p.target_strides[1] + along, piece);
    }
  } else {
#pragma unroll 1
    for (uint32_t line = first_line; line < lines; line += IN_FLIGHT * step) {
      uint4 pieces[IN_FLIGHT];
#pragma unroll
      for (int nth = 0; nth < IN_FLIGHT; nth++)
        if (line + nth * step < lines) pieces[nth] = *reinterpret_cast<const uint4*>(tile.source + (line + nth * step) * p.source_strides[1] + along);
#pragma unroll
      for (int nth = 0; nth < IN_FLIGHT && line + nth * step < lines; nth++)
#pragma unroll
        for (int i = 0; i < COUNT; i++) cells[i * lines + line + nth * step] = (&pieces[nth].x)[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8;
    }
    __syncthreads();  // the span has been written
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < vectors; i += blockDim.x) reinterpret_cast<uint4*>(tile.target)[i] = span[i];
  }
}

template <class T>
__device__ __forceinline__ void turn(const TransposeParams& p) {
  if (p.method == Method::Squares) turn_squares<T>(p);
  else if (p.method == Method::FromSpans) turn_spans<T, true>(p);
  else turn_spans<T, false>(p);
}

extern "C" __global__ void __launch_bounds__(256, 6) transpose(const __grid_constant__ TransposeParams p) {
  if (p.element_bytes == 4) turn<uint32_t>(p);
  else turn<uint16_t>(p);
}
