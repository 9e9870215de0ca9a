// A block's rows of X or W in `strided_product.cuh`: from memory into a panel, and from there into a warp's fragments.
#pragma once

#include "mma.cuh"
#include "product.cuh"
#include "scattered.cuh"

// A stage has 128 bytes of each row, in steps of 32.
constexpr int STEPS = 4;

// One step of a warp's two slabs of 16 rows. Word 2j + i of lane 4g + t is word t + 4j of row g + 8i.
using Fragments = uint32_t[2][4];

// A line of the panel is a row if `along_k`, and otherwise one k of all TILE rows: whichever is adjacent in memory.
template <class T, int TILE, int THREADS>
struct Operand {
  // Lines are padded, so that fragments span all banks. `tilings.rs` has the panel's size.
  static constexpr int SIZE = sizeof(T), DEPTH = 128 / SIZE, ROW_PITCH = DEPTH * 9 / 8, K_PITCH = TILE + 8;
  static constexpr int PANEL_BYTES = SIZE * (TILE * ROW_PITCH > DEPTH * K_PITCH ? TILE * ROW_PITCH : DEPTH * K_PITCH);
  static_assert(TILE * SIZE <= 4 * THREADS, "the block copies whole lines at a time");
  const Matrix& matrix;
  const bool along_k;
  const int rows;
  // A thread's first copy, of a vector or a word, is at `place` in `line`, and its next one `line_step` lines on.
  bool has_vectors, has_words;
  int line, place, line_step;
  const T* source;

  __device__ Operand(const Matrix& matrix, const Item& item, int first_row, int row_count)
      : matrix(matrix), along_k(matrix.column_stride <= matrix.row_stride), rows(row_count - first_row) {
    const Matrix lines{matrix.base, matrix.batch_stride, line_stride(), place_stride()};
    has_vectors = lines.has_vectors(16 / SIZE, SIZE);
    has_words = SIZE == 4 || (lines.has_vectors(2, SIZE) && (along_k ? item.k_end : row_count) % 2 == 0);
    const int width = (has_vectors ? 16 : 4) / SIZE, threads_a_line_log2 = __ffs(along_k ? DEPTH : TILE) - __ffs(width);
    line = threadIdx.x >> threads_a_line_log2, line_step = THREADS >> threads_a_line_log2;
    place = (threadIdx.x - (line << threads_a_line_log2)) * width;
    source = matrix.at<T>(item.batch, first_row + (along_k ? line : place), item.k_begin + (along_k ? place : line));
  }

  __device__ int row_pitch() const { return along_k ? ROW_PITCH : 1; }
  __device__ int k_pitch() const { return along_k ? 1 : K_PITCH; }

  // Starts to copy a stage from the item's `k` on. What lies outside the operand, or past `length`, becomes zeros.
  __device__ void copy(T* panel, int k, int length) const {
    const int lines_left = (along_k ? rows : length - k) - line, places_left = (along_k ? length - k : rows) - place;
    const uint32_t target = shared_address(panel + line * (along_k ? ROW_PITCH : K_PITCH) + place);
    const T* const from = source + k * matrix.column_stride;
    if (has_vectors) copy_vectors(target, from, lines_left, places_left);
    else if (has_words) copy_words(target, from, places_left > 0 ? lines_left : 0);
    else if constexpr (SIZE == 2) prefetch(k + DEPTH, length), copy_halves(target, from, lines_left, places_left);
  }

  // `first` is where the first step of the warp's first row starts in the panel.
  template <int COUNT>
  __device__ void load(Fragments (&steps)[COUNT], const T* first) const {
    const int lane = lane_index();
    if (along_k) {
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

  __device__ int64_t line_stride() const { return along_k ? matrix.row_stride : matrix.column_stride; }
  __device__ int64_t place_stride() const { return along_k ? matrix.column_stride : matrix.row_stride; }

  // The elements between a thread's copies in memory. If nvcc 13.0 sees that two ways of copying have the same addresses,
  // it may leave those of one undefined.
  __device__ int64_t source_step() const {
    int64_t step = line_step * line_stride();
    asm volatile("" : "+l"(step));
    return step;
  }

  // The bytes between them in the panel.
  template <int BYTES>
  __device__ uint32_t target_step() const {
    return (along_k ? TILE * ROW_PITCH : DEPTH * K_PITCH) * SIZE / COPIES<BYTES>;
  }

  __device__ int copies_in(int lines_left) const { return (lines_left + line_step - 1) >> (__ffs(line_step) - 1); }

  __device__ static void load_transposed(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
  }

  __device__ void copy_vectors(uint32_t target, const T* from, int lines_left, int places_left) const {
    const int bytes = max(0, min(16 / SIZE, places_left)) * SIZE;
    const int64_t step = source_step();
#pragma unroll
    for (int i = 0; i < COPIES<16>; i++, from += step, lines_left -= line_step, target += target_step<16>())
      copy_async(target, from, lines_left > 0 ? bytes : 0);
  }

  // A word is inside or outside as a whole, which takes half the instructions that a count of bytes would.
  __device__ void copy_words(uint32_t target, const T* from, int lines_left) const {
    const int64_t step = source_step();
    const int copies = copies_in(lines_left);
#pragma unroll
    for (int i = 0; i < COPIES<4>; i++, from += step, target += target_step<4>())
      asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3; cp.async.ca.shared.global.L2::128B [%0], [%1], 4, outside;}"
                   ::"r"(target), "l"(from), "r"(copies), "r"(i) : "memory");
  }

  // A warp waits for its halves, so it asks for the next stage's. Each thread takes the line of one of its copies.
  __device__ void prefetch(int k, int length) const {
    const int lines = threadIdx.x % COPIES<4> * line_step;
    if ((along_k ? line + lines : place) < rows && k + (along_k ? place : line + lines) < length)
      prefetch_to_l2(source + k * matrix.column_stride + lines * line_stride());
  }

  // cp.async moves at least four bytes, so lone 16-bit values pass through registers.
  __device__ void copy_halves(uint32_t target, const T* from, int lines_left, int places_left) const {
    constexpr int AT_ONCE = COPIES<4> < 16 ? COPIES<4> : 16;
    const int64_t step = source_step(), second = place_stride();
    int copies[2] = {places_left > 0 ? copies_in(lines_left) : 0, places_left > 1 ? copies_in(lines_left) : 0};
#pragma unroll 1
    for (int first = 0; first < COPIES<4>; first += AT_ONCE, copies[0] -= AT_ONCE, copies[1] -= AT_ONCE) {
      uint32_t halves[AT_ONCE][2];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, from += step) halves[i][0] = load_element<T>(from, i, copies[0]), halves[i][1] = load_element<T>(from + second, i, copies[1]);
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++, target += target_step<4>())
        asm volatile("st.shared.b32 [%0], %1;" ::"r"(target), "r"(__byte_perm(halves[i][0], halves[i][1], 0x5410)) : "memory");
    }
  }
};
