// A block's rows of X or W in `strided_product.cuh`: from memory into a panel, and from there into a warp's fragments.
#pragma once

#include "mma.cuh"
#include "product.cuh"
#include "scattered.cuh"

// A stage has 128 bytes of each row, in steps of 32.
constexpr int STEPS = 4;

// One step of a warp's two slabs of 16 rows. Word 2j + i of lane 4g + t is word t + 4j of row g + 8i.
using Fragments = uint32_t[2][4];

// How a block's threads share out the copies of an operand. A line of the panel is a row if `along_k`, and otherwise one
// k of all the tile's rows: whichever is adjacent in memory. The block copies whole lines at a time.
MIRRORED struct Walk {
  int64_t copy_step, stage_step, place_step;  // in bytes of memory: to a thread's next copy, to the next stage, and along a line
  uint32_t along_k;
  uint32_t copy_bytes;  // 16, 8, 4 or 2; halves are copied two at a time
  uint32_t threads_a_line_log2, lines_log2;
  uint32_t places, lines;  // of one thread's copy, and of the block's
};

template <class T, int TILE, int THREADS>
struct Operand {
  // Lines are padded, so that fragments span all banks. `tilings.rs` has the panel's size.
  static constexpr int SIZE = sizeof(T), DEPTH = 128 / SIZE, ROW_PITCH = DEPTH * 9 / 8, K_PITCH = TILE + 8;
  static constexpr int PANEL_BYTES = SIZE * (TILE * ROW_PITCH > DEPTH * K_PITCH ? TILE * ROW_PITCH : DEPTH * K_PITCH);
  static_assert(TILE * SIZE <= 4 * THREADS, "the block copies whole lines at a time");
  const Walk& walk;
  // Of this thread's first copy of the next stage: where it is, and how much of the operand lies ahead of it.
  const char* source;
  uint32_t panel_place;
  int rows_left, k_left;

  __device__ Operand(const Matrix& matrix, const Walk& walk, const Item& item, int first_row, int row_count) : walk(walk) {
    const uint32_t line = threadIdx.x >> walk.threads_a_line_log2, place = (threadIdx.x - (line << walk.threads_a_line_log2)) * walk.places;
    const uint32_t row = first_row + (walk.along_k ? line : place), k = item.k_begin + (walk.along_k ? place : line);
    source = matrix.base + (uint32_t(item.batch) * matrix.batch_stride + row * matrix.row_stride + k * matrix.column_stride) * SIZE;
    panel_place = (line * (walk.along_k ? ROW_PITCH : K_PITCH) + place) * SIZE;
    rows_left = row_count - row, k_left = item.k_end - k;
  }

  __device__ int row_pitch() const { return walk.along_k ? ROW_PITCH : 1; }
  __device__ int k_pitch() const { return walk.along_k ? 1 : K_PITCH; }

  // Starts to copy the next stage. What lies outside the operand, or past the item's K, becomes zeros.
  __device__ void copy_next(T* panel) {
    const uint32_t target = shared_address(panel) + panel_place;
    if (walk.copy_bytes == 16) copy_vectors(target);
    else if (walk.copy_bytes == 8) copy_words<8>(target);
    else if (SIZE == 4 || walk.copy_bytes == 4) copy_words<4>(target);
    else if constexpr (SIZE == 2) prefetch_next(), copy_halves(target);
    source += walk.stage_step, k_left -= DEPTH;
  }

  // `first` is where the first step of the warp's first row starts in the panel.
  template <int COUNT>
  __device__ void load(Fragments (&steps)[COUNT], const T* first) const {
    const int lane = lane_index();
    if (walk.along_k) {
      const uint32_t own = shared_address(first + lane % 16 * ROW_PITCH) + lane / 16 * 16;
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++) load_matrices(steps[i / 2][i % 2], own + i % 2 * 16 * ROW_PITCH * SIZE + i / 2 * 32);
    } else if constexpr (SIZE == 2) {
      const uint32_t own = shared_address(first + (lane / 16 * 8 + lane % 8) * K_PITCH + lane / 8 % 2 * 8);
#pragma unroll
      for (int i = 0; i < 2 * COUNT; i++) load_transposed(steps[i / 2][i % 2], own + (i / 2 * 16 * K_PITCH + i % 2 * 16) * SIZE);
    } else {
      const uint32_t* const own = reinterpret_cast<const uint32_t*>(first) + lane % 4 * K_PITCH + lane / 4;
#pragma unroll
      for (int i = 0; i < 8 * COUNT; i++)
        steps[i / 8][i / 4 % 2][i % 4] = own[(i / 8 * 8 + i / 2 % 2 * 4) * K_PITCH + i / 4 % 2 * 16 + i % 2 * 8];
    }
#pragma unroll
    for (int i = 0; i < 2 * COUNT; i++) round_if_tf32<T>(steps[i / 2][i % 2]);
  }

 private:
  // Of a thread, in a stage.
  template <int BYTES>
  static constexpr int COPIES = TILE * 128 / (THREADS * BYTES);

  __device__ int lines_left(int k_skipped = 0) const { return walk.along_k ? rows_left : k_left - k_skipped; }
  __device__ int places_left(int k_skipped = 0) const { return walk.along_k ? k_left - k_skipped : rows_left; }

  // The carry is spelled out, or each address would be worked out from the first with a wide multiplication. And if
  // nvcc 13.0 sees that two ways of copying have the same addresses, it may leave those of one undefined.
  __device__ void advance(const char*& from) const {
    asm volatile("{.reg .b32 a, b, c, d; mov.b64 {a, b}, %0; mov.b64 {c, d}, %1; add.cc.u32 a, a, c; addc.u32 b, b, d; mov.b64 %0, {a, b};}"
                 : "+l"(from) : "l"(walk.copy_step));
  }

  // The bytes between a thread's copies in the panel.
  template <int BYTES>
  __device__ uint32_t target_step() const {
    return (walk.along_k ? TILE * ROW_PITCH : DEPTH * K_PITCH) * SIZE / COPIES<BYTES>;
  }

  // How many of a thread's copies have their element `place` inside the operand.
  __device__ int copies_with(int place) const { return place < places_left() ? (lines_left() + int(walk.lines) - 1) >> walk.lines_log2 : 0; }

  __device__ void copy_vectors(uint32_t target) const {
    const int bytes = min(16 / SIZE, places_left()) * SIZE, copies = copies_with(0);
    const char* from = source;
#pragma unroll
    for (int i = 0; i < COPIES<16>; i++, advance(from), target += target_step<16>()) copy_async(target, from, i < copies ? bytes : 0);
  }

  // Each word of BYTES is inside or outside as a whole.
  template <int BYTES>
  __device__ void copy_words(uint32_t target) const {
    const int copies = copies_with(0);
    const char* from = source;
#pragma unroll
    for (int i = 0; i < COPIES<BYTES>; i++, advance(from), target += target_step<BYTES>()) copy_word_async<BYTES>(target, from, i, copies);
  }

  // A warp waits for its halves, so it asks for the next stage's. Each thread takes the line of one of its copies.
  __device__ void prefetch_next() const {
    const uint32_t copy = threadIdx.x % COPIES<4>;
    if (int(copy * walk.lines) < lines_left(DEPTH) && places_left(DEPTH) > 0) prefetch_to_l2(source + walk.stage_step + copy * walk.copy_step);
  }

  // cp.async moves at least four bytes, so lone 16-bit values pass through registers.
  __device__ void copy_halves(uint32_t target) const {
    constexpr int AT_ONCE = COPIES<4> < 16 ? COPIES<4> : 16;
    const char* from = source;
    int copies[2] = {copies_with(0), copies_with(1)};
#pragma unroll 1
    for (int first = 0; first < COPIES<4>; first += AT_ONCE, copies[0] -= AT_ONCE, copies[1] -= AT_ONCE) {
      uint32_t halves[AT_ONCE][2];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, advance(from))
        halves[i][0] = load_element<T>(from, i, copies[0]), halves[i][1] = load_element<T>(from + walk.place_step, i, copies[1]);
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, target += target_step<4>())
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(target), "r"(__byte_perm(halves[i][0], halves[i][1], 0x5410)) : "memory");
    }
  }
};
