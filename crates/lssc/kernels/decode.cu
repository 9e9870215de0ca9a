// The decoder for contiguous tensors. A thread block decodes one tile into shared memory, and writes it out 16 bytes
// at a time: storing each block's rows directly leaves L2 with partial sectors, and measured half as fast.
//
// A tile is either whole strips, which are one gapless run of values, or part of one wide strip, which is a run for
// each of its rows. A run has the same place among the 16-byte chunks in shared memory as in global memory. f32 is
// staged in 16 bits, and widened on the way out. Memory is the limit.
#include "core/kernels/grid.cuh"
#include "decode_block.cuh"
#include "extras.cuh"
#include "planes.cuh"

constexpr int THREADS = 128;
constexpr int WHOLE_BLOCKS_PER_THREAD = 2;
// Values in 16 bytes.
template <class Value>
constexpr uint32_t CHUNK = sizeof(uint4) / sizeof(Value);
// A tile's cells, and up to a chunk before each of four runs for its alignment.
constexpr int STAGED_VALUES = THREADS * WHOLE_BLOCKS_PER_THREAD * 16 + 4 * CHUNK<f16>;

struct Params {
  const Block* packed;
  void* values;
  Planes planes;
  Rounding rounding;
  Divisor tiles_per_strip;
  // With one tile a strip, a whole number of strips, and otherwise even. At most what the threads take.
  uint32_t tile_blocks;
};
static_assert(sizeof(Params) == 72);

struct Tile {
  uint32_t first_block, blocks;
  Corner origin;
  uint32_t runs, run_len;
  uint32_t pitch;  // between rows in shared memory
};

template <class Form>
__device__ __forceinline__ Tile this_tile(const Params& p) {
  const Planes& planes = p.planes;
  if (Form::COLUMNS < 4 || p.tiles_per_strip.value == 1) {
    const uint32_t first = blockIdx.x * p.tile_blocks, blocks = min(p.tile_blocks, planes.blocks - first);
    const Corner origin = planes.corner<Form>(first);
    const uint32_t rows = planes.corner<Form>(first + blocks).row - origin.row;
    return {first, blocks, origin, 1, rows * planes.width, planes.width};
  }
  const uint32_t strip = p.tiles_per_strip.quotient(blockIdx.x), strip_blocks = planes.blocks_per_strip.value;
  const uint32_t skipped = (blockIdx.x - strip * p.tiles_per_strip.value) * p.tile_blocks;
  const uint32_t first = strip * strip_blocks + skipped, blocks = min(p.tile_blocks, strip_blocks - skipped);
  const Corner origin = planes.corner<Form>(first);
  const uint32_t rows = origin.extent.rows, pitch = 4 * p.tile_blocks + planes.width % CHUNK<f16>;
  return {first, blocks, origin, rows, min(4 * blocks, planes.width - origin.column), pitch};
}

template <class Value>
__device__ __forceinline__ uint32_t values_past_chunk(const Value* address) {
  return reinterpret_cast<uintptr_t>(address) / sizeof(Value) % CHUNK<Value>;
}

// The compiler splits a plain store of these into four.
__device__ __forceinline__ void store_whole(float4* address, float4 chunk) {
  asm volatile("st.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(chunk.x), "f"(chunk.y), "f"(chunk.z),
               "f"(chunk.w));
}

template <bool IS_EXTENDED, class Value>
__device__ __forceinline__ void copy_chunk(const uint16_t* from, Value* to) {
  if constexpr (sizeof(Value) == 2) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
  } else {
    const uint2 pairs = *reinterpret_cast<const uint2*>(from);
    const float2 front = widen<FormatOf<Value>>(pairs.x), back = widen<FormatOf<Value>>(pairs.y);
    if constexpr (IS_EXTENDED) store_whole(reinterpret_cast<float4*>(to), {front.x, front.y, back.x, back.y});
    else *reinterpret_cast<float4*>(to) = {front.x, front.y, back.x, back.y};
  }
}

// Copies whole chunks, and the values before and after them one by one. Both ends are equally aligned.
template <bool IS_EXTENDED, class Value>
__device__ __forceinline__ void copy_run(const uint16_t* from, Value* to, uint32_t len) {
  constexpr uint32_t STEP = CHUNK<Value>;
  const uint32_t head = min(len, -values_past_chunk(to) % STEP), body = (len - head) / STEP * STEP;
#pragma unroll 2
  for (uint32_t i = STEP * threadIdx.x; i < body; i += STEP * THREADS) {
    copy_chunk<IS_EXTENDED>(from + head + i, to + head + i);
  }
  const uint32_t loose = threadIdx.x < head ? threadIdx.x : threadIdx.x + body;
  if (loose < len) to[loose] = from_cell<Value>(from[loose]);
}

// The compiler would move a plain load down into the branch that uses it, and a thread's loads would then take turns.
__device__ __forceinline__ Block load_now(const Block* address) {
  Block block;
  asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(block.endpoints), "=r"(block.indices) : "l"(address));
  return block;
}

template <class Value, class Form, bool IS_EXTENDED = false>
__device__ __forceinline__ void decode(const Params& p, const uint16_t* signs = nullptr) {
  constexpr int BLOCKS_PER_THREAD = WHOLE_BLOCKS_PER_THREAD * Form::SHRINKAGE;
  __shared__ alignas(uint4) uint16_t staging[STAGED_VALUES];
  const Tile tile = this_tile<Form>(p);
  Value* const target = static_cast<Value*>(p.values) + p.planes.offset(tile.origin);
  uint16_t* const staged = staging + values_past_chunk(target);
  wait_for_previous_kernel();

  Block blocks[BLOCKS_PER_THREAD];
  uint32_t own_signs[BLOCKS_PER_THREAD];
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    const uint32_t block = tile.first_block + min(k * THREADS + threadIdx.x, tile.blocks - 1);
    blocks[k] = load_now(&p.packed[block]);
    own_signs[k] = signs ? load_if(signs + block, true) : 0;
  }
#pragma unroll
  for (int k = 0; k < BLOCKS_PER_THREAD; ++k) {
    if (k * THREADS + threadIdx.x >= tile.blocks) continue;
    const Corner corner = p.planes.corner<Form>(tile.first_block + k * THREADS + threadIdx.x);
    const uint32_t offset = (corner.row - tile.origin.row) * tile.pitch + corner.column - tile.origin.column;
    Cells cells = decode_block<FormatOf<Value>>(blocks[k], p.rounding);
    if (signs) cells = with_signs<FormatOf<Value>>(cells, own_signs[k]);
    store_cells<Form>(cells, staged + offset, corner.extent, tile.pitch);
  }
  // Orders every block's stores before the copies, which read other threads' cells.
  __syncthreads();
#pragma unroll 1
  for (uint32_t run = 0; run < tile.runs; ++run) {
    copy_run<IS_EXTENDED>(staged + run * tile.pitch, target + uint64_t{run} * p.planes.width, tile.run_len);
  }
}

#define ENTRY(name, ...)                                                                                  \
  extern "C" __global__ void __launch_bounds__(THREADS) decode_##name(const __grid_constant__ Params p) { \
    decode<__VA_ARGS__>(p);                                                                               \
  }
FOR_EACH_TYPE_AND_FORM(ENTRY)

#define EXTENDED_ENTRY(name, ...)                                          \
  extern "C" __global__ void __launch_bounds__(THREADS)                    \
      decode_extended_##name(const __grid_constant__ Extended<Params> p) { \
    decode<__VA_ARGS__, true>(p.plain, p.extras.signs);                    \
  }
FOR_EACH_EXTENDED_TYPE_AND_FORM(EXTENDED_ENTRY)
