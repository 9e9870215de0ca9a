// A warp's part of a 16-bit residual, in the Hopper product.
#pragma once

#include "wgmma_output.cuh"

// Asks for a few of its lines with each stage. All SMs asking at once would hold up the stages until DRAM had delivered.
struct PacedPrefetch {
  const char* lines[2] = {};
  int stages_left = -1;

  __device__ void aim(const Destination& to, const WarpTile& tile, int stages) {
    const int lane = fresh_lane_index(), row = tile.first_row + lane / 2;
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const int column = min(tile.first_column + (2 * i + lane % 2) * 64, tile.column_end - 1);
      lines[i] = to.residual.base + 2 * to.residual.offset(tile.output_batch, row, column);
    }
    if (row < tile.row_end) stages_left = lane * min(stages, 64) * 3 / 128;
  }

  __device__ void step() {
    if (stages_left-- == 0) prefetch_to_l2(lines[0]), prefetch_to_l2(lines[1]);
  }
};

// A load of a lane's own pair would use half of each sector, so each lane loads a piece of 8 columns, which passes through
// the staging panel.
template <class T, int SUMS>
struct NarrowResidual {
  static constexpr int PIECES = SUMS / 8;  // by strip, and then by half
  static constexpr int AT_ONCE = 4;        // fill the smallest panel
  static constexpr int IN_FLIGHT = 12;     // more would not fit beside the widest tile's sums

  __device__ static bool suits(const Destination& to, const WarpTile& tile) {
    return sizeof(T) == 2 && to.type != DType::F32 && to.has_pieces && !to.epilogue.is_gated && tile.column_end % 8 == 0;
  }

  __device__ static void add_to(float (&sums)[SUMS], const Destination& to, const WarpTile& tile, char* staging) {
    const int lane = fresh_lane_index(), column = tile.first_column + lane % 4 * 8;
    const T* const first_piece = to.residual.at<T>(tile.output_batch, tile.first_row + lane / 4, column);
    uint4 pieces[PIECES] = {};
    const auto load = [&](int begin, int end) {
#pragma unroll
      for (int i = begin; i < end && i < PIECES; i++) {
        const T* const piece = first_piece + i % 2 * 8 * to.residual.row_stride + i / 2 * STRIP_COLUMNS;
        __builtin_assume(__isGlobal(piece));
        if (tile.has_row(i % 2) && column + i / 2 * STRIP_COLUMNS < tile.column_end) pieces[i] = *reinterpret_cast<const uint4*>(piece);
      }
    };
    load(0, IN_FLIGHT);
    NarrowStorer<T, 2 * SUMS>::wait_until_read();
    // A row is 64 bytes, whose pieces are XORed so that eight rows span all banks.
    const uint32_t own = shared_address(staging) + lane / 4 * 64 + (lane ^ lane / 8) % 4 * 16;
    const uint32_t of_fragments = shared_address(staging) + lane % 8 * 64 + (lane / 8 ^ lane % 8 / 2) * 16;
#pragma unroll
    for (int first = 0; first < PIECES; first += AT_ONCE) {
#pragma unroll
      for (int i = first; i < first + AT_ONCE && i < PIECES; i++)
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(own + (i - first) * 512), "r"(pieces[i].x), "r"(pieces[i].y),
                     "r"(pieces[i].z), "r"(pieces[i].w) : "memory");
      load(first + IN_FLIGHT, first + IN_FLIGHT + AT_ONCE);
      __syncwarp();  // the pieces have been written
#pragma unroll
      for (int i = first; i < first + AT_ONCE && i < PIECES; i++) {
        uint32_t words[4];
        load_matrices(words, of_fragments + (i - first) * 512);
#pragma unroll
        for (int block = 0; block < 4; block++) {
          float* const sum = sums + i / 2 * 16 + 4 * block + i % 2 * 2;
          const float2 pair = widen_pair(words[block], TYPE_OF<T>);
          sum[0] = fmaf(to.beta, pair.x, sum[0]), sum[1] = fmaf(to.beta, pair.y, sum[1]);
        }
      }
      __syncwarp();  // and read
    }
  }
};
