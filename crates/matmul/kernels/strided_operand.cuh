// A block's rows of X or W in `strided_product.cu`: from memory into a panel, and from there into a warp's fragments.
#pragma once

#include "mma.cuh"
#include "product.cuh"
#include "scattered.cuh"

constexpr int THREADS = 128, TILE = 64;
// A stage has 128 bytes of each row, in steps of 32. Its lines are padded by an eighth, so that fragments span all banks.
constexpr int STEPS = 4, PANEL_BYTES = TILE * 128 * 9 / 8;

// One step of a warp's two slabs of 16 rows. Word 2j + i of lane 4g + t is word t + 4j of row g + 8i.
using Fragments = uint32_t[2][4];

// A line of the panel is a row if `along_k`, and otherwise one k of all rows: whichever is adjacent in memory.
template <class T>
struct Operand {
  static constexpr int SIZE = sizeof(T), DEPTH = 128 / SIZE, ROW_PITCH = DEPTH * 9 / 8, K_PITCH = TILE * 9 / 8;
  const Matrix& matrix;
  const bool along_k;
  const int rows;
  // The elements of one copy. A thread's first is at `place` in `line`, and its next one `line_step` lines on.
  int width, line, place, line_step;
  const T* source;

  __device__ Operand(const Matrix& matrix, const Item& item, int first_row, int row_count)
      : matrix(matrix), along_k(matrix.column_stride <= matrix.row_stride), rows(row_count - first_row) {
    const Matrix lines{matrix.base, matrix.batch_stride, line_stride(), along_k ? matrix.column_stride : matrix.row_stride};
    const bool has_pairs = SIZE == 2 && lines.has_vectors(2, SIZE) && (along_k ? item.k_end : row_count) % 2 == 0;
    width = lines.has_vectors(16 / SIZE, SIZE) ? 16 / SIZE : has_pairs ? 2 : 1;
    const int threads_a_line_log2 = __ffs(along_k ? DEPTH : TILE) - __ffs(width);
    line = threadIdx.x >> threads_a_line_log2, line_step = THREADS >> threads_a_line_log2;
    place = (threadIdx.x - (line << threads_a_line_log2)) * width;
    source = matrix.at<T>(item.batch, first_row + (along_k ? line : place), item.k_begin + (along_k ? place : line));
  }

  __device__ int row_pitch() const { return along_k ? ROW_PITCH : 1; }
  __device__ int k_pitch() const { return along_k ? 1 : K_PITCH; }

  // Starts to copy a stage from the item's `k` on. What lies outside the operand, or past `length`, becomes zeros.
  __device__ void copy(T* panel, int k, int length) const {
    const int lines_left = (along_k ? rows : length - k) - line, places_left = (along_k ? length - k : rows) - place;
    T* const target = panel + line * (along_k ? ROW_PITCH : K_PITCH) + place;
    const T* const from = source + k * matrix.column_stride;
    if (width * SIZE == 16) copy_vectors(shared_address(target), from, lines_left, places_left);
    else if (SIZE == 4 || width == 2) copy_words(shared_address(target), from, places_left > 0 ? lines_left : 0);
    else copy_halves(reinterpret_cast<uint16_t*>(target), from, places_left > 0 ? lines_left : 0);
  }

  // `first` is where the warp's first row starts in the panel.
  __device__ void load(Fragments (&steps)[STEPS], const T* first) const {
    const int lane = lane_index();
    if (along_k) {
      const uint32_t own = shared_address(first + lane % 16 * ROW_PITCH) + lane / 16 * 16;
#pragma unroll
      for (int i = 0; i < 2 * STEPS; i++) load_matrices(steps[i / 2][i % 2], own + i % 2 * 16 * ROW_PITCH * SIZE + i / 2 * 32);
    } else if constexpr (SIZE == 2) {
      const uint32_t own = shared_address(first + (lane / 16 * 8 + lane % 8) * K_PITCH + lane / 8 % 2 * 8);
#pragma unroll
      for (int i = 0; i < 2 * STEPS; i++) load_transposed(steps[i / 2][i % 2], own + (i / 2 * 16 * K_PITCH + i % 2 * 16) * SIZE);
    } else {
      const T* const own = first + lane % 4 * K_PITCH + lane / 4;
#pragma unroll
      for (int i = 0; i < 8 * STEPS; i++)
        steps[i / 8][i / 4 % 2][i % 4] = __float_as_uint(own[(i / 8 * 8 + i / 2 % 2 * 4) * K_PITCH + i / 4 % 2 * 16 + i % 2 * 8]);
    }
  }

 private:
  __device__ int64_t line_stride() const { return along_k ? matrix.row_stride : matrix.column_stride; }

  __device__ static void load_transposed(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
  }

  __device__ void copy_vectors(uint32_t target, const T* from, int lines_left, int places_left) const {
    constexpr int COPIES = TILE * 128 / (THREADS * 16);
    const int bytes = max(0, min(16 / SIZE, places_left)) * SIZE;
    const int64_t step = line_step * line_stride();
#pragma unroll
    for (int i = 0; i < COPIES; i++, from += step, lines_left -= line_step)
      copy_async(target + i * PANEL_BYTES / COPIES, from, lines_left > 0 ? bytes : 0);
  }

  // A word is inside or outside as a whole, which takes half the instructions that a count of bytes would.
  __device__ void copy_words(uint32_t target, const T* from, int lines_left) const {
    constexpr int COPIES = TILE * 128 / (THREADS * 4);
    const int64_t step = line_step * line_stride();
    const int copies = (lines_left + line_step - 1) >> (__ffs(line_step) - 1);
#pragma unroll
    for (int i = 0; i < COPIES; i++, from += step)
      asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3; cp.async.ca.shared.global.L2::128B [%0], [%1], 4, outside;}"
                   ::"r"(target + i * PANEL_BYTES / COPIES), "l"(from), "r"(copies), "r"(i) : "memory");
  }

  // cp.async moves at least four bytes, so lone 16-bit values pass through registers.
  __device__ void copy_halves(uint16_t* target, const T* from, int lines_left) const {
    constexpr int LINE_STEP = THREADS / TILE, COPIES = TILE / LINE_STEP;
    const int64_t step = LINE_STEP * line_stride();
    uint32_t halves[COPIES];
#pragma unroll
    for (int i = 0; i < COPIES; i++, from += step) halves[i] = load_element<T>(from, i * LINE_STEP, lines_left);
#pragma unroll
    for (int i = 0; i < COPIES; i++) target[i * LINE_STEP * K_PITCH] = halves[i];
  }
};
