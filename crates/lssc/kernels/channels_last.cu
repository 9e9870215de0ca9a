// The codec for values whose channels lie side by side. The words keep their order, plane by plane.
//
// A thread block takes a tile of one image: some channels, by some successive blocks of their planes. Each thread codes
// one block, with a warp's lanes along the channels, so that it moves values in gapless runs. The words change hands
// in shared memory, and move with the lanes along the blocks. Memory is the limit.
#include "core/kernels/grid.cuh"
#include "decode_block.cuh"
#include "encode_block.cuh"
#include "extras.cuh"
#include "planes.cuh"

constexpr int THREAD_BITS = 8, THREADS = 1 << THREAD_BITS;
using AnyForm = Form<4, 4, 1>;

struct Tiles {
  uint32_t channels, height, width, plane_blocks;
  Divisor blocks_per_strip, across_channels, across_plane;
  uint32_t channel_bits;  // a tile has 2^this channels
};

struct Params {
  void* values;
  Block* packed;
  unsigned long long* non_finite_blocks;
  uint64_t image_step;
  uint32_t pitch, step;  // between rows and columns; below 2^30
  Tiles tiles;
  Rounding rounding;
};
static_assert(sizeof(Params) == 104);

// One block of the tile.
struct Place {
  uint32_t image, channel, block;
  uint32_t slot;  // in shared memory
  bool exists;
};

// A slot is skipped after every 16, so that lanes along the channels fall in different banks.
struct Staging {
  Block blocks[THREADS + THREADS / 16];
  uint32_t signs[THREADS + THREADS / 16];
};

enum class Lanes { AlongChannels, AlongBlocks };

__device__ __forceinline__ Place this_place(const Tiles& tiles, Lanes lanes) {
  const uint32_t block_bits = THREAD_BITS - tiles.channel_bits;
  const bool along_channels = lanes == Lanes::AlongChannels;
  const uint32_t lane_bits = along_channels ? tiles.channel_bits : block_bits;
  const uint32_t major = threadIdx.x >> lane_bits, minor = threadIdx.x - (major << lane_bits);
  const uint32_t own_channel = along_channels ? minor : major, own_block = along_channels ? major : minor;

  const uint32_t run = tiles.across_channels.quotient(blockIdx.x), image = tiles.across_plane.quotient(run);
  const uint32_t channel = ((blockIdx.x - run * tiles.across_channels.value) << tiles.channel_bits) + own_channel;
  const uint32_t block = ((run - image * tiles.across_plane.value) << block_bits) + own_block;
  const uint32_t index = (own_channel << block_bits) + own_block;
  return {image, channel, block, index + index / 16, channel < tiles.channels && block < tiles.plane_blocks};
}

__device__ __forceinline__ uint32_t packed_index(const Tiles& tiles, Place place) {
  return (place.image * tiles.channels + place.channel) * tiles.plane_blocks + place.block;
}

template <class Value>
struct Window {
  Value* corner;
  Extent extent;
};

template <class Value>
__device__ __forceinline__ Window<Value> window_at(const Params& p, Place place) {
  const uint32_t strip = p.tiles.blocks_per_strip.quotient(place.block);
  const uint32_t y = 4 * strip, x = 4 * (place.block - strip * p.tiles.blocks_per_strip.value);
  const uint64_t offset = place.image * p.image_step + uint64_t{y} * p.pitch + uint64_t{x} * p.step + place.channel;
  return {static_cast<Value*>(p.values) + offset, Extent::of(p.tiles.height - y, p.tiles.width - x)};
}

template <Quality QUALITY, class Value>
__device__ __forceinline__ void encode(const Params& p, Extras extras) {
  __shared__ Staging staging;
  const Place coded = this_place(p.tiles, Lanes::AlongChannels);
  const auto [corner, extent] = window_at<Value>(p, coded);
  wait_for_previous_kernel();
  if (coded.exists) {
    const auto [cells, signs] = load_signed_cells<AnyForm>(corner, extent, p.pitch, p.step);
    staging.signs[coded.slot] = signs;
    staging.blocks[coded.slot] =
        encode_block<FormatOf<Value>, AnyForm>(cells, extent, QUALITY, p.non_finite_blocks, extras.is_full_range);
  }
  // Orders the stores to the slots before the loads by other threads.
  __syncthreads();
  const Place moved = this_place(p.tiles, Lanes::AlongBlocks);
  if (!moved.exists) return;
  p.packed[packed_index(p.tiles, moved)] = staging.blocks[moved.slot];
  if (extras.signs) extras.signs[packed_index(p.tiles, moved)] = staging.signs[moved.slot];
}

template <class Value>
__device__ __forceinline__ void decode(const Params& p, Extras extras) {
  __shared__ Staging staging;
  const Place moved = this_place(p.tiles, Lanes::AlongBlocks), coded = this_place(p.tiles, Lanes::AlongChannels);
  wait_for_previous_kernel();
  if (moved.exists) {
    const uint32_t index = packed_index(p.tiles, moved);
    const uint32_t signs = load_if(extras.signs + index, extras.signs != nullptr);
    staging.blocks[moved.slot] = p.packed[index];
    staging.signs[moved.slot] = signs;
  }
  // Orders the stores to the slots before the loads by other threads.
  __syncthreads();
  if (!coded.exists) return;
  Cells cells = decode_block<FormatOf<Value>>(staging.blocks[coded.slot], p.rounding);
  if (extras.signs) cells = with_signs<FormatOf<Value>>(cells, staging.signs[coded.slot]);
  const auto [corner, extent] = window_at<Value>(p, coded);
  store_cells<AnyForm>(cells, corner, extent, p.pitch, p.step);
}

// Left to itself, the compiler keeps the encoder to 32 registers by making some of its loads wait for others.
#define ENTRY(name, BLOCKS_PER_SM, ...)                                  \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)   \
      channels_last_##name(const __grid_constant__ Extended<Params> p) { \
    __VA_ARGS__(p.plain, p.extras);                                      \
  }
#define ENTRIES(ENTRY, stem, Value)                     \
  ENTRY(encode_##stem, 6, encode<Quality::Ccv, Value>)  \
  ENTRY(refit_##stem, 4, encode<Quality::Refit, Value>) \
  ENTRY(decode_##stem, 8, decode<Value>)
FOR_EACH_EXTENDED_TYPE(ENTRIES, ENTRY)
