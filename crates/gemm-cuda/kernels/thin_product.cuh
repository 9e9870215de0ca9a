// The product for many rows of X and a small W, where it is a stream over X and Y.
//
// Any strides work, and windows too; aligned rows are faster. A block keeps its columns of W in shared memory, and its
// warps take turns at 16 rows, without waiting on each other. X goes from global memory straight into registers, since
// the order of K does not matter as long as X and W agree on it. f32 is split into two tf32 parts for three products.
#pragma once

#include "repair.cuh"
#include "scattered.cuh"
#include "split_tf32.cuh"

// A piece is 16 bytes of K within one tap, and a chunk is four pieces, one for each lane of a quad.
MIRRORED struct ThinParams {
  Factors factors;
  Divisor tap_pieces;
  int chunks;
  int tile_rows, tile_columns;
  uint32_t x_has_pieces;  // its pieces are adjacent, aligned and whole
  uint32_t x_has_words;   // the same holds for its pairs of 16-bit values
};

// The most of X that one load can take.
enum class Load { Element, Word, Piece };

// A warp takes COLUMNS columns at a time.
template <class T, int COLUMNS, bool WINDOWS>
struct ThinProduct {
  static constexpr bool SPLIT = std::is_same_v<T, float>;
  static constexpr int PIECE = 16 / sizeof(T), BLOCKS = COLUMNS / 8, SUMS = COLUMNS / 2, CHUNKS_IN_FLIGHT = SPLIT ? 2 : WINDOWS && COLUMNS > 32 ? 3 : 4;

  const ThinParams& p;
  const Factors& f;
  const Item item;

  __device__ explicit ThinProduct(const ThinParams& p) : p(p), f(p.factors), item(f.shape, f.order, blockIdx.x) {}

  // Where this lane's piece of a chunk starts.
  __device__ int k_of(int chunk) const {
    uint32_t piece = 4 * chunk + lane_index() % 4;
    if (!WINDOWS) return piece * PIECE;
    const uint32_t within = p.tap_pieces.peel(piece);
    return piece * f.window.pitch() + within * PIECE;
  }

  // The first `count` of a piece's elements, and zeros for the others.
  __device__ static uint4 gather(const T* first, int64_t stride, int count) {
    constexpr int A_WORD = PIECE / 4;
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < PIECE; i++, first += stride) words[i / A_WORD] |= load_element<T>(first, i, count) << i % A_WORD * 16;
    return {words[0], words[1], words[2], words[3]};
  }

  // The same for adjacent elements, whose words are aligned and whole.
  __device__ static uint4 gather_words(const T* first, int count) {
    const auto word = [&](int i) { return load_element<uint32_t>(first + i * PIECE / 4, i * PIECE / 4, count); };
    return {word(0), word(1), word(2), word(3)};
  }

  // Lays W out as the lanes read it: by strip of columns, chunk, block of 8 columns, and lane.
  __device__ void copy_w(uint4* pieces, int first_column, int strips) const {
    constexpr int IN_FLIGHT = 4;
    const bool has_vectors = WINDOWS || f.w.has_vectors(PIECE, sizeof(T));  // a convolution's weights are packed
    const bool has_words = !has_vectors && (SPLIT || (f.w.has_vectors(2, sizeof(T)) && f.shape.k % 2 == 0));
#pragma unroll 1
    for (int block = warp_index(); block < strips * BLOCKS; block += blockDim.x / 32) {
      // Columns past the last get zeros. If all blocks read one row for them, they would queue at one slice of L2.
      const int column = first_column + 8 * block + lane_index() / 4, k_end = column < f.shape.n ? f.shape.k : 0;
      const T* const row = f.w.at<T>(item.batch, min(column, f.shape.n - 1), 0);
      uint4* target = pieces + (block / BLOCKS * p.chunks * BLOCKS + block % BLOCKS) * 32 + lane_index();
#pragma unroll 1
      for (int chunk = 0; has_vectors && chunk < p.chunks; chunk++, target += 32 * BLOCKS) {
        const int k = k_of(chunk), count = max(0, min(PIECE, k_end - k));
        if (count > 0) copy_async(shared_address(target), row + k, count * sizeof(T));
        else *target = {};
      }
#pragma unroll 1
      for (int chunk = 0; has_words && chunk < p.chunks; chunk++, target += 32 * BLOCKS) {
        const int k = k_of(chunk);
        const int64_t step = SPLIT ? f.w.column_stride : 1;
#pragma unroll
        for (int i = 0; i < PIECE; i += PIECE / 4) copy_word_async(shared_address(target) + i * sizeof(T), row + (k + i) * step, i, k_end - k);
      }
#pragma unroll 1
      for (int first = 0; !has_vectors && !has_words && first < p.chunks; first += IN_FLIGHT) {
        uint4 gathered[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) gathered[i] = gather(row + k_of(first + i) * f.w.column_stride, f.w.column_stride, k_end - k_of(first + i));
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
          if (first + i < p.chunks) target[(first + i) * 32 * BLOCKS] = gathered[i];
      }
    }
    commit_copies();
  }

  // One of a lane's two rows.
  struct Row {
    const T* start;
    Corner corner;
  };

  __device__ Row row_at(int row) const {
    row = min(row, f.shape.m - 1);
    if (!WINDOWS) return {f.x.at<T>(item.batch, row, 0)};
    asm volatile("" : "+r"(row));  // or parts of the corner would be worked out ahead of time, and kept
    const Corner corner = f.window.corner(row);
    return {reinterpret_cast<const T*>(f.x.base) + f.window.offset(f.x, item.batch, corner, {}), corner};
  }

  template <Load LOAD>
  __device__ void load_x(uint4 (&x)[2], const Row (&rows)[2], int chunk) const {
    const int k = k_of(chunk);
    const Tap tap = WINDOWS ? f.window.tap(k) : Tap{k};
    const int64_t offset = tap.channel * (LOAD == Load::Element ? f.x.column_stride : 1) + tap.x * f.x.row_stride +
                           tap.y * f.window.line_stride + tap.z * f.window.plane_stride;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const int count = !WINDOWS || k >= f.shape.k ? f.shape.k - k : f.window.channels_left(rows[half].corner, tap);
      const T* const source = rows[half].start + offset;
      __builtin_assume(__isGlobal(source));
      if (LOAD == Load::Piece) x[half] = count > 0 ? *reinterpret_cast<const uint4*>(source) : uint4{};
      else if (LOAD == Load::Word) x[half] = gather_words(source, count);
      else x[half] = gather(source, f.x.column_stride, count);
    }
  }

  __device__ static void multiply(float (&sums)[SUMS], const uint4 (&x)[2], const uint4* w) {
    const uint32_t a[2][4] = {{x[0].x, x[1].x, x[0].y, x[1].y}, {x[0].z, x[1].z, x[0].w, x[1].w}};
    uint32_t a_high[2][4], a_low[2][4];
#pragma unroll
    for (int i = 0; i < 8 && SPLIT; i++) split_tf32(a[i / 4][i % 4], a_high[i / 4][i % 4], a_low[i / 4][i % 4]);
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
      const uint4 piece = w[32 * block];
      const uint32_t b[4] = {piece.x, piece.y, piece.z, piece.w};
      if constexpr (SPLIT) {
        uint32_t high[4], low[4];
        float part[4] = {};
#pragma unroll
        for (int i = 0; i < 4; i++) split_tf32(b[i], high[i], low[i]);
        // The cross products come first: see `mma`.
#pragma unroll
        for (int step = 0; step < 2; step++) {
          mma<tf32>(part, a_low[step], high[2 * step], high[2 * step + 1]);
          mma<tf32>(part, a_high[step], low[2 * step], low[2 * step + 1]);
        }
#pragma unroll
        for (int step = 0; step < 2; step++) mma<tf32>(part, a_high[step], high[2 * step], high[2 * step + 1]);
        // The tensor cores truncate their own sums, so each chunk's part joins the total in a rounded addition.
#pragma unroll
        for (int i = 0; i < 4; i++) sums[4 * block + i] += part[i];
      } else {
#pragma unroll
        for (int step = 0; step < 2; step++) mma<T>(sums + 4 * block, a[step], b[2 * step], b[2 * step + 1]);
      }
    }
  }

  template <Load LOAD>
  __device__ void multiply_rows(float (&sums)[SUMS], int first_row, const uint4* w) const {
    constexpr int IN_FLIGHT = LOAD != Load::Element ? CHUNKS_IN_FLIGHT : SPLIT ? 2 : 1;
    const Row rows[2] = {row_at(first_row + lane_index() / 4), row_at(first_row + lane_index() / 4 + 8)};
#pragma unroll 1
    for (int first = 0; first < p.chunks; first += IN_FLIGHT, w += IN_FLIGHT * 32 * BLOCKS) {
      uint4 x[IN_FLIGHT][2];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        if (i == 0 || first + i < p.chunks) load_x<LOAD>(x[i], rows, first + i);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        if (i == 0 || first + i < p.chunks) multiply(sums, x[i], w + i * 32 * BLOCKS);
    }
  }

  // Short rows leave a warp too few bytes in flight to hide DRAM.
  __device__ void prefetch_x(int row, int row_end) const {
    row += lane_index() / 2;
    const int k_end = WINDOWS || row >= row_end || f.x.column_stride != 1 ? 0 : f.shape.k;
#pragma unroll 1
    for (int k = lane_index() % 2 * 4 * PIECE; k < k_end; k += 8 * PIECE) prefetch_to_l2(f.x.at<T>(item.batch, row, 0) + k);
  }

  __device__ void run() const {
    extern __shared__ __align__(128) char shared[];  // each warp's staging panel, the bias, and then W
    float* const bias = reinterpret_cast<float*>(shared + blockDim.x / 32 * STAGING_BYTES);
    uint4* const w = reinterpret_cast<uint4*>(bias + p.tile_columns);
    const int first_column = item.tile_n * p.tile_columns, column_end = min(f.shape.n, first_column + p.tile_columns);
    const int first_row = item.tile_m * p.tile_rows, row_end = min(f.shape.m, first_row + p.tile_rows);

    if (!f.w_is_settled) wait_for_previous_kernel();
    const int strips = div_ceil<uint32_t>(column_end - first_column, COLUMNS);
#pragma unroll 1
    for (int column = 4 * threadIdx.x; f.to.epilogue.bias && !f.to.is_transposed && column < strips * COLUMNS; column += 4 * blockDim.x)
      copy_async(shared_address(bias + column), f.to.bias_at(item.batch, 0, first_column + column), 16);
    copy_w(w, first_column, strips);
    wait_for_previous_kernel();
    prefetch_x(first_row + 16 * warp_index(), row_end);
    wait_for_copies<0>();
    __syncthreads();  // W has arrived
#pragma unroll 1
    for (int row = first_row + 16 * warp_index(); row < row_end; row += blockDim.x / 2) {
      // Before Hopper, narrow strips of f32 have no register left for this.
      if (!SPLIT || COLUMNS > 32 || __CUDA_ARCH__ >= 900) prefetch_x(row + blockDim.x / 2, row_end);
      const uint4* strip = w + lane_index();
#pragma unroll 1
      for (int column = first_column; column < column_end; column += COLUMNS, strip += p.chunks * 32 * BLOCKS) {
        int panel = (WINDOWS ? threadIdx.x / 32 : warp_index()) * STAGING_BYTES, batch = item.batch;
        asm volatile("" : "+r"(row), "+r"(panel), "+r"(batch));  // addresses are cheaper to compute again than to keep
        char* const staging = shared + panel;
        const WarpTile tile{batch, row, column, row_end, min(column_end, column + COLUMNS)};
        if (f.to.epilogue.residual) prefetch_residual(f.to, tile);
        float sums[SUMS] = {};
        if (p.x_has_pieces) multiply_rows<Load::Piece>(sums, row, strip);
        else if (!SPLIT && !WINDOWS && p.x_has_words) multiply_rows<Load::Word>(sums, row, strip);
        else multiply_rows<Load::Element>(sums, row, strip);
        if constexpr (SPLIT) {
#pragma unroll
          for (float& sum : sums) sum *= 1.0f / (TF32_SCALE * TF32_SCALE);
          const Repair<2, 0> repair{{f, tile, batch, 0, f.shape.k, p.x_has_pieces != 0}};
          if (__builtin_expect(needs_repair(sums, tile), false)) repair.apply(sums, staging);
        }
        const TileWriter<T> writer{f.to, tile, f.to.is_transposed ? f.to.bias_at(batch, row, 0) : bias + (column - first_column), staging};
        writer.write(sums, [&] { return writer.store_lines(sums); });
      }
    }
  }
};

// 16 warps fit an SM, but before Hopper wide strips of f32 leave registers for only 8. The planner has the same.
template <class T, int COLUMNS>
constexpr int THIN_BLOCKS_AN_SM = sizeof(T) == 4 && COLUMNS > 32 && __CUDA_ARCH__ < 900 ? 1 : 2;

#define THIN_PRODUCT(name, T, columns, windows)                                                                                   \
  extern "C" __global__ void __launch_bounds__(256, (THIN_BLOCKS_AN_SM<T, columns>)) name(const __grid_constant__ ThinParams p) { \
    ThinProduct<T, columns, windows>(p).run();                                                                                    \
  }
