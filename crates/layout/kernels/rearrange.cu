// Copies a tensor between any two layouts, and between floating-point types. Equal types keep their bits.
//
// It packs weights, converts the layouts that `transpose.cu` cannot, and gives operands the aligned rows that TMA and cp.async need. A block moves one
// tile of two axes through shared memory, and each side goes along its own nearer axis. The host works out the steps
// from pass to pass, which leaves few instructions an element, so that memory is the limit.
#include "core/kernels/element.cuh"
#include "core/kernels/grid.cuh"

MIRRORED constexpr int THREADS = 256, PASSES = 8, AXES = 6;

// From a thread's first element to that of a later pass.
MIRRORED struct Pass {
  int64_t offset;
  int2 cell;
  uint32_t shared_offset;
};

MIRRORED struct Side {
  void* base;
  int64_t strides[AXES];  // the tile's two axes come first
  int64_t square_step;    // from the first word of a square to the second; 0 if cells are single elements
  Pass passes[PASSES];
  DType type;
  uint32_t lanes_axis;  // the axis of the tile along which neighbouring threads go
};

MIRRORED struct RearrangeParams {
  Side source, target;
  uint32_t sizes[2], tile_shifts[2];
  uint32_t blocks[AXES];  // along each axis
  uint32_t pitch;         // of the tile in shared memory
};

// A thread's elements of one side of the tile.
struct Elements {
  const Side& side;
  int64_t offset = 0;
  int2 left;
  uint32_t shared_offset;

  __device__ Elements(const RearrangeParams& p, const Side& side, const uint32_t (&corner)[AXES]) : side(side) {
    const uint32_t shift = side.lanes_axis ? p.tile_shifts[1] : p.tile_shifts[0];
    const uint32_t along = threadIdx.x & ((1 << shift) - 1), across = threadIdx.x >> shift;
    const uint32_t cell[2] = {side.lanes_axis ? across : along, side.lanes_axis ? along : across};
    // Axes of one cell stand last.
#pragma unroll
    for (int axis = 0; axis < AXES && (axis < 2 || p.blocks[axis] > 1); axis++)
      offset += (corner[axis] + (axis < 2 ? cell[axis] : 0)) * side.strides[axis];
    const auto left_along = [&](int axis) { return int(min(p.sizes[axis] - corner[axis], 1u << p.tile_shifts[axis]) - cell[axis]); };
    left = {left_along(0), left_along(1)};
    shared_offset = cell[1] * p.pitch + cell[0];
  }

  // Calls `visit(pass, element, index in shared memory)`.
  template <class T, class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int index = 0; index < PASSES; index++) {
      const Pass& pass = side.passes[index];
      if (pass.cell.x < left.x && pass.cell.y < left.y) visit(index, static_cast<T*>(side.base) + offset + pass.offset, shared_offset + pass.shared_offset);
    }
  }
};

// All of a thread's loads are in flight together.
template <class Bits>
__device__ __forceinline__ void copy_bits(const Elements& source, const Elements& target, uint32_t* tile) {
  Bits values[PASSES];
  source.for_each<Bits>([&](int pass, const Bits* element, uint32_t) { values[pass] = *element; });
  source.for_each<Bits>([&](int pass, const Bits*, uint32_t at) { tile[at] = values[pass]; });
  __syncthreads();  // the tile has been written
  target.for_each<Bits>([&](int, Bits* element, uint32_t at) { *element = tile[at]; });
}

// 16-bit elements are transposed in squares of 2x2, as two words. Offsets count words.
__device__ __forceinline__ void copy_squares(const Elements& source, const Elements& target, uint2* tile) {
  uint2 squares[PASSES];
  source.for_each<uint32_t>([&](int pass, const uint32_t* word, uint32_t) { squares[pass] = {word[0], word[source.side.square_step]}; });
  source.for_each<uint32_t>([&](int pass, const uint32_t*, uint32_t at) {
    tile[at] = {__byte_perm(squares[pass].x, squares[pass].y, 0x5410), __byte_perm(squares[pass].x, squares[pass].y, 0x7632)};
  });
  __syncthreads();  // the tile has been written
  target.for_each<uint32_t>([&](int, uint32_t* word, uint32_t at) {
    const uint2 square = tile[at];
    word[0] = square.x, word[target.side.square_step] = square.y;
  });
}

// An f64 on its way to 16 bits is rounded to odd, so that rounding it again is as good as rounding once.
__device__ __forceinline__ float load_for(DType target, const void* base, int64_t index, DType type) {
  if (type != DType::F64 || target == DType::F32) return load_as_f32(base, index, type);
  const double exact = static_cast<const double*>(base)[index];
  const float truncated = __double2float_rz(exact);
  return __uint_as_float(__float_as_uint(truncated) | (truncated != exact));
}

// A product waits for this to widen its bias, so here too the loads are in flight together.
template <class T, DType TYPE>
__device__ __forceinline__ void load_converted(const Elements& source, DType target, uint32_t* tile) {
  T values[PASSES];
  source.for_each<T>([&](int pass, const T* element, uint32_t) { values[pass] = *element; });
  source.for_each<T>([&](int pass, const T*, uint32_t at) { tile[at] = __float_as_uint(load_for(target, &values[pass], 0, TYPE)); });
}

__device__ __forceinline__ void convert(const Elements& source, const Elements& target, uint32_t* tile) {
  const DType from = source.side.type, to = target.side.type;
  if (from == DType::F16) load_converted<f16, DType::F16>(source, to, tile);
  else if (from == DType::BF16) load_converted<bf16, DType::BF16>(source, to, tile);
  else if (from == DType::F32) load_converted<float, DType::F32>(source, to, tile);
  else load_converted<double, DType::F64>(source, to, tile);
  __syncthreads();  // the tile has been written
  if (to == DType::F32) return target.for_each<uint32_t>([&](int, uint32_t* element, uint32_t at) { *element = tile[at]; });
#pragma unroll 1
  for (const Pass& pass : target.side.passes)
    if (pass.cell.x < target.left.x && pass.cell.y < target.left.y)
      store_from_f32(target.side.base, target.offset + pass.offset, to, __uint_as_float(tile[target.shared_offset + pass.shared_offset]));
}

extern "C" __global__ void __launch_bounds__(THREADS, 6) rearrange(const __grid_constant__ RearrangeParams p) {
  extern __shared__ __align__(8) uint32_t tile[];
  uint32_t corner[AXES] = {}, rest = blockIdx.x;
#pragma unroll
  for (int axis = 0; axis < AXES && rest; axis++) {
    const uint32_t outer = rest < p.blocks[axis] ? 0 : rest / p.blocks[axis];
    corner[axis] = (rest - outer * p.blocks[axis]) << (axis < 2 ? p.tile_shifts[axis] : 0);
    rest = outer;
  }
  const Elements source(p, p.source, corner), target(p, p.target, corner);
  wait_for_previous_kernel();
  if (p.source.type != p.target.type) convert(source, target, tile);
  else if (p.target.square_step) copy_squares(source, target, reinterpret_cast<uint2*>(tile));
  else if (p.source.type == DType::F32) copy_bits<uint32_t>(source, target, tile);
  else copy_bits<uint16_t>(source, target, tile);
}
