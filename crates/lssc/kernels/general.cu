// The codec for any shape, any strides and any alignment. One thread codes one block, moving one value at a time.
// The 64-bit divisions and the narrow accesses limit its speed.
#include "core/kernels/grid.cuh"
#include "encode_block.cuh"
#include "extras.cuh"

constexpr int THREADS = 256;
using AnyForm = Form<4, 4, 1>;

struct Params {
  void* values;
  uint16_t* packed;
  unsigned long long* non_finite_blocks;
  uint64_t blocks;
  uint64_t shape[4], strides[4];  // images, channels, rows, columns
  Rounding rounding;
  Quality quality;
};
static_assert(sizeof(Params) == 104);

// Calls `body` with the packed words, the first cell and the extent of each of this thread's blocks.
template <class Value, class Body>
__device__ __forceinline__ void for_each_block(const Params& p, Body body) {
  const auto [images, channels, height, width] = p.shape;
  const uint64_t strips_per_plane = div_ceil<uint64_t>(height, 4), blocks_per_strip = div_ceil<uint64_t>(width, 4);
  const uint64_t first = uint64_t{blockIdx.x} * THREADS + threadIdx.x, threads = uint64_t{gridDim.x} * THREADS;
  wait_for_previous_kernel();
  for (uint64_t block = first; block < p.blocks; block += threads) {
    const uint64_t strip = block / blocks_per_strip, plane = strip / strips_per_plane;
    const uint64_t y = strip % strips_per_plane * 4, x = block % blocks_per_strip * 4;
    Value* start = static_cast<Value*>(p.values) + plane / channels * p.strides[0] + plane % channels * p.strides[1];
    body(p.packed + 4 * block, start + y * p.strides[2] + x * p.strides[3], Extent::of(height - y, width - x));
  }
}

template <class Value>
__device__ __forceinline__ void encode(const Params& p, Extras extras = {}) {
  for_each_block<Value>(p, [&](uint16_t* words, const Value* corner, Extent extent) {
    const auto [cells, signs] = load_signed_cells<AnyForm>(corner, extent, p.strides[2], p.strides[3]);
    if (extras.signs) extras.signs[(words - p.packed) / 4] = signs;
    const Block block =
        encode_block<FormatOf<Value>, AnyForm>(cells, extent, p.quality, p.non_finite_blocks, extras.is_full_range);
    words[0] = block.endpoints, words[1] = block.endpoints >> 16;
    words[2] = block.indices, words[3] = block.indices >> 16;
  });
}

template <class Value>
__device__ __forceinline__ void decode(const Params& p, Extras extras = {}) {
  for_each_block<Value>(p, [&](const uint16_t* words, Value* corner, Extent extent) {
    const Block block{words[0] | uint32_t{words[1]} << 16, words[2] | uint32_t{words[3]} << 16};
    Cells cells = decode_block<FormatOf<Value>>(block, p.rounding);
    if (extras.signs) cells = with_signs<FormatOf<Value>>(cells, extras.signs[(words - p.packed) / 4]);
    store_cells<AnyForm>(cells, corner, extent, p.strides[2], p.strides[3]);
  });
}

#define ENTRY(name, body) \
  extern "C" __global__ void __launch_bounds__(THREADS) general_##name(const __grid_constant__ Params p) { body(p); }
ENTRY(encode_f16, encode<f16>)
ENTRY(encode_bf16, encode<bf16>)
ENTRY(encode_f32, encode<float>)
ENTRY(decode_f16, decode<f16>)
ENTRY(decode_bf16, decode<bf16>)
ENTRY(decode_f32, decode<float>)

#define EXTENDED_ENTRY(name, ...)                                           \
  extern "C" __global__ void __launch_bounds__(THREADS)                     \
      general_extended_##name(const __grid_constant__ Extended<Params> p) { \
    __VA_ARGS__(p.plain, p.extras);                                         \
  }
#define BOTH_WAYS(ENTRY, stem, Value) ENTRY(encode_##stem, encode<Value>) ENTRY(decode_##stem, decode<Value>)
FOR_EACH_EXTENDED_TYPE(BOTH_WAYS, EXTENDED_ENTRY)
