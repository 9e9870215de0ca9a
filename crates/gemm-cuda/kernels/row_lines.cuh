// Stores a warp's finished sums in rows of aligned pieces of 16 bytes, through its staging panel.
//
// Straight from the fragments, each store touches one sector in each of eight lines, which L2 takes a fifth slower
// while all SMs write. Under the swizzle here, a step along a row of the panel is an XOR.
#pragma once

#include "mma.cuh"
#include "product.cuh"

template <class Out, int SUMS>
struct RowLines {
  static constexpr int SIZE = sizeof(Out), PIECE = 16 / SIZE, BLOCK_BYTES = 8 * SIZE;
  // The columns that are staged at a time, and how the lanes of one store are spread over them.
  static constexpr int WIDTH = 2 * SUMS < 8 * PIECE ? 2 * SUMS : 8 * PIECE, ACROSS = WIDTH / PIECE, DOWN = 32 / ACROSS, STORES = 16 / DOWN;
  static_assert(32 % ACROSS == 0);

  const Matrix& y;
  const int batch, first_row, first_column, row_end, column_end;
  const uint32_t staging;

  __device__ void store(const float (&sums)[SUMS]) const {
    const uint32_t lane = fresh_lane_index(), row = lane / ACROSS, column = first_column + lane % ACROSS * PIECE;
    const uint32_t own_pair = staged(lane / 4, lane % 4 * 2 * SIZE), own_piece = staged(row, lane % ACROSS * 16);
    char* targets[STORES] = {y.base + (uint32_t(batch) * y.batch_stride + (first_row + row) * y.row_stride + column) * SIZE};
    int columns_left[STORES];
#pragma unroll
    for (int i = 0; i < STORES; i++) {
      if (i > 0) targets[i] = targets[i - 1] + DOWN * SIZE * y.row_stride;
      columns_left[i] = int(first_row + row) + DOWN * i < row_end ? column_end - column : 0;
    }
#pragma unroll
    for (int first = 0; first < 2 * SUMS; first += WIDTH) {
#pragma unroll
      for (int pair = 0; pair < WIDTH / 4 && first / 2 + 2 * pair < SUMS; pair++)
        stage_pair((own_pair ^ pair / 2 * BLOCK_BYTES) + pair % 2 * 8 * PANEL_ROW_BYTES, sums + first / 2 + 2 * pair);
      __syncwarp();  // the panel has been written
      uint4 pieces[STORES];
#pragma unroll
      for (int i = 0; i < STORES; i++) pieces[i] = load_piece((own_piece ^ shift_of(DOWN * i)) + DOWN * i * PANEL_ROW_BYTES);
      __syncwarp();  // and is free again
#pragma unroll
      for (int i = 0; i < STORES; i++) store_piece(targets[i] + first * SIZE, pieces[i], first, columns_left[i]);
    }
  }

 private:
  __device__ static uint32_t shift_of(uint32_t row) { return row * BLOCK_BYTES % PANEL_ROW_BYTES; }
  __device__ uint32_t staged(uint32_t row, uint32_t byte) const { return staging + row * PANEL_ROW_BYTES + (byte ^ shift_of(row)); }

  __device__ static void stage_pair(uint32_t address, const float* pair) {
    if constexpr (SIZE == 4) asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(pair[0]), "f"(pair[1]) : "memory");
    else asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(narrow_pair(pair[0], pair[1], TYPE_OF<Out>)) : "memory");
  }

  __device__ static uint4 load_piece(uint32_t address) {
    uint4 words;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(address) : "memory");
    return words;
  }

  // Stores if `index < count`. The predicate is spelled out, or the compiler would branch round each store and its load.
  __device__ static void store_piece(char* address, uint4 words, int index, int count) {
    asm volatile("{.reg .pred inside; setp.lt.s32 inside, %5, %6; @inside st.global.v4.b32 [%0], {%1, %2, %3, %4};}"
                 ::"l"(address), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(index), "r"(count) : "memory");
  }
};
