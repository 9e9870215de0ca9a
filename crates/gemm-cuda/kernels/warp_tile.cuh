// A warp's 16 rows of sums, in the layout of `mma.cuh`, on their way to Y.
//
// With few warps on an SM each branch costs tens of cycles, so the usual layouts get straight, unrolled code.
#pragma once

#include "mma.cuh"
#include "product.cuh"
#include "ragged_rows.cuh"
#include "row_lines.cuh"
#include "spread_strips.cuh"

// Sums pass through a warp's staging panel 32 columns at a time.
MIRRORED constexpr int STRIP_COLUMNS = 32;
MIRRORED constexpr int FEW_COLUMNS = 12;
MIRRORED constexpr int STAGING_BYTES = 16 * STRIP_COLUMNS * 4;

struct WarpTile {
  int output_batch, first_row, first_column;
  int row_end, column_end;  // what lies past these belongs to another tile, or to none

  // Whether the lane's row g, or g + 8, belongs to the tile.
  __device__ bool has_row(int half) const { return first_row + lane_index() / 4 + 8 * half < row_end; }
  __device__ int columns() const { return column_end - first_column; }
  __device__ WarpTile strip(int index) const {
    const int first = first_column + index * STRIP_COLUMNS;
    return {output_batch, first_row, first, row_end, min(column_end, first + STRIP_COLUMNS)};
  }
};

// Where a lane's pair of sums `pair` of a strip lies in the staging panel.
__device__ __forceinline__ float2* staged_pair(char* staging, int pair, int lane = lane_index()) {
  return reinterpret_cast<float2*>(staging + panel_offset(lane / 4 + pair % 2 * 8, pair / 2 * 2 + lane % 4 / 2) + lane % 2 * 8);
}

// Copies one strip out of `sums`. Registers have no run-time index, so this is a jump; it keeps callers' loops rolled.
template <int FIRST = 0, int SUMS>
__device__ __forceinline__ void take_strip(float (&values)[16], const float (&sums)[SUMS], int strip) {
  if constexpr (FIRST + 16 < SUMS)
    if (16 * strip != FIRST) return take_strip<FIRST + 16>(values, sums, strip);
  // The comment makes each case's text differ, or the compiler would merge them and put the sums in local memory.
#pragma unroll
  for (int i = 0; i < 16; i++)
    asm volatile("mov.f32 %0, %1; // %2" : "=f"(values[i]) : "f"(sums[FIRST + i < SUMS ? FIRST + i : 0]), "n"(FIRST));
}

// Asks for the residual, so that it arrives during the main loop.
__device__ __forceinline__ void prefetch_residual(const Destination& to, const WarpTile& tile) {
  const int lane = lane_index(), row = tile.first_row + lane / 2, columns = tile.columns();
  if (tile.first_row >= tile.row_end || to.epilogue.is_gated) return;
  const int bytes = size_bytes(to.type);
  if (to.residual.column_stride != 1) {
    const char* const start = to.residual.base + to.residual_offset(tile.output_batch, tile.first_row, tile.first_column) * bytes;
#pragma unroll 1
    for (int column = lane; column < columns; column += 32) prefetch_to_l2(start + column * to.residual.column_stride * bytes);
  } else if (row < tile.row_end) {
    const char* const start = to.residual.base + to.residual_offset(tile.output_batch, row, tile.first_column) * bytes;
#pragma unroll 1
    for (int offset = lane % 2 * 128; offset < columns * bytes; offset += 256) prefetch_to_l2(start + offset);
  }
}

// A lane's elements of a tile of Y or of the residual. With PAIRS, its two columns of each block are one access.
template <class T, bool PAIRS>
struct LaneElements {
  static constexpr int WIDTH = PAIRS ? 2 : 1;
  using Bits = std::conditional_t<WIDTH * sizeof(T) == 8, uint64_t, std::conditional_t<WIDTH * sizeof(T) == 4, uint32_t, uint16_t>>;
  char* rows[2];
  int columns_left[2];
  uint32_t column_stride;

  __device__ LaneElements(const Destination& to, const Matrix& matrix, int64_t image_skip, const WarpTile& tile) : column_stride(matrix.column_stride) {
    const uint32_t column = tile.first_column + lane_index() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const uint32_t row = tile.first_row + lane_index() / 4 + 8 * half;
      const int64_t offset = row * matrix.row_stride + (PAIRS ? column : uint64_t(column) * column_stride + to.image_of(row) * image_skip);
      rows[half] = matrix.base + (uint32_t(tile.output_batch) * matrix.batch_stride + offset) * sizeof(T);
      columns_left[half] = tile.has_row(half) ? tile.column_end - column : 0;
      asm volatile("" : "+l"(rows[half]));  // or each access would compute it anew
    }
  }

  __device__ static int column_of(int index) { return index / 4 * 8 + index % 2; }
  __device__ bool has(int index) const { return column_of(index) < columns_left[index / 2 % 2]; }
  __device__ Bits* at(int index) const {
    const uint32_t bytes = column_of(index) * sizeof(T);
    char* address = rows[index / 2 % 2] + bytes;
    if (!PAIRS) asm volatile("mad.wide.u32 %0, %1, %2, %3;" : "=l"(address) : "r"(column_stride), "r"(bytes), "l"(rows[index / 2 % 2]));
    __builtin_assume(__isGlobal(address));
    return reinterpret_cast<Bits*>(address);
  }

  template <int SUMS>
  __device__ void add_to(float (&sums)[SUMS], float factor) const {
#pragma unroll
    for (int i = 0; i < SUMS; i += WIDTH) {
      if (i > 0 && i % 32 == 0) __syncwarp();  // keeps the loads from all being hoisted, into too many registers
      const Bits* const address = at(i);
      const uint64_t bits = has(i) ? *address : 0;
      const float2 pair = sizeof(T) == 4 ? float2{__uint_as_float(bits), __uint_as_float(bits >> 32)} : widen_pair(bits, TYPE_OF<T>);
      sums[i] = fmaf(factor, pair.x, sums[i]);
      if constexpr (PAIRS) sums[i + 1] = fmaf(factor, pair.y, sums[i + 1]);
    }
  }

  template <int SUMS>
  __device__ void store(const float (&sums)[SUMS]) const {
    if constexpr (PAIRS && sizeof(T) == 2) store_quads(sums);
    else store_each(sums);
  }

 private:
  template <int SUMS>
  __device__ void store_each(const float (&sums)[SUMS]) const {
#pragma unroll
    for (int i = 0; i < SUMS; i += WIDTH) {
      const float first = sums[i], second = sums[i + WIDTH - 1];
      Bits* const address = at(i);
      uint64_t bits = narrow_pair(first, second, TYPE_OF<T>);
      if constexpr (sizeof(T) == 4) asm("mov.b64 %0, {%1, %2};" : "=l"(bits) : "f"(first), "f"(second));
      if (has(i)) *address = bits;
    }
  }

  // A block's 16 bytes a row are half a sector, which L2 writes slowly. So even lanes take four columns of one block,
  // and odd lanes four of the next.
  template <int SUMS>
  __device__ void store_quads(const float (&sums)[SUMS]) const {
    const bool is_odd = lane_index() % 2;
    const int shift = is_odd ? 6 : 0;
#pragma unroll
    for (int first = 0; first < SUMS; first += 8) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int i = first + 2 * half;
        const uint32_t left = narrow_pair(sums[i], sums[i + 1], TYPE_OF<T>), right = narrow_pair(sums[i + 4], sums[i + 5], TYPE_OF<T>);
        const uint32_t other = __shfl_xor_sync(ALL_LANES, is_odd ? left : right, 1);
        char* const address = rows[half] + (shift + column_of(i)) * sizeof(T);
        __builtin_assume(__isGlobal(address));
        if (column_of(i) < columns_left[half] - shift) *reinterpret_cast<uint2*>(address) = {is_odd ? other : left, is_odd ? right : other};
      }
    }
  }
};

struct Declines {
  __device__ bool operator()() const { return false; }
};

// Writes the sums of a product of T, whose output is of T or of f32. `staging` is the warp's own panel.
// Only with SPREADS can Y be spread.
template <class T, Curves CURVES = Curves::ByFours, bool SPREADS = false>
struct TileWriter {
  const Destination& to;
  const WarpTile& tile;
  const float* bias;  // from the tile's first column on, or its first row; unused if there is none
  char* staging;

  __device__ bool is_narrow() const { return sizeof(T) == 2 && to.type != DType::F32; }
  __device__ bool has_pairs() const { return to.access == Access::Quads && tile.column_end % 4 == 0; }

  // Where Y has pairs or adjacent rows, `take_over()` may see to the finished sums in the place of this, and then returns true.
  // So may `add_residual()` to the residual.
  template <int SUMS, class TakeOver = Declines, class AddResidual = Declines>
  __device__ void write(float (&sums)[SUMS], TakeOver take_over = {}, AddResidual add_residual = {}) const {
    if (tile.first_row >= tile.row_end) return;
    scale_and_add_bias(sums);
    if (__builtin_expect(to.epilogue.is_gated, false)) return write_gated(sums);
    if (SPREADS && __builtin_expect(to.is_spread(), false)) return spread(sums);
    // Wide outputs of narrow operands without pairs are too rare to be worth their code.
    const bool has_own_type = sizeof(T) == 4 || is_narrow(), has_rows = to.access >= Access::AdjacentRows && has_own_type;
    // Rows of one strip are mostly ends, and gain nothing.
    const bool is_ragged = 2 * SUMS > STRIP_COLUMNS && to.has_ragged_rows && has_own_type && tile.columns() > STRIP_COLUMNS;
    if (__builtin_expect(!has_pairs() && !has_rows && !is_ragged, false)) return write_by_strips(sums);
    if (to.epilogue.residual || to.epilogue.activation != Activation::Identity) {
      finish_together<CURVES>(sums, to.epilogue, [&] {
        if (add_residual()) return;
        with_elements(to.residual, to.residual_image_skip, [&](const auto& residual) { residual.add_to(sums, to.beta); });
      });
    }
    if (take_over()) return;
    if (__builtin_expect(is_ragged, false)) return store_ragged_rows(sums);
    if constexpr (sizeof(T) == 2)
      if (to.access == Access::RowQuads && (tile.first_row | tile.row_end) % 4 == 0) return store_row_quads(sums);
    with_elements(to.y, to.y_image_skip, [&](const auto& y) { y.store(sums); });
  }

  // A `take_over` that stores whole lines, if Y has the operands' type and its rows are aligned pieces.
  template <int SUMS>
  __device__ bool store_lines(const float (&sums)[SUMS]) const {
    using Lines = RowLines<Own, SUMS>;
    if (!to.has_pieces || tile.column_end % Lines::PIECE != 0 || (sizeof(T) == 2 && !is_narrow())) return false;
    Lines{to.y, tile.output_batch, tile.first_row, tile.first_column, tile.row_end, tile.column_end, shared_address(staging)}.store(sums);
    return true;
  }

  // Whether `store_as_they_are` can stand in for `write`, whose choices are felt where sums are short.
  __device__ bool is_plain() const { return to.is_plain && tile.column_end % 4 == 0; }

  template <int SUMS>
  __device__ void store_as_they_are(const float (&sums)[SUMS]) const {
    if (is_narrow()) LaneElements<Own, true>(to, to.y, 0, tile).store(sums);
    else LaneElements<float, true>(to, to.y, 0, tile).store(sums);
  }

 private:
  using Own = std::conditional_t<sizeof(T) == 2, T, float>;
  // For the rare paths.
  static constexpr Curves CALLED = CURVES == Curves::Inline ? Curves::ByEights : CURVES;

  // Whether Y and the residual are 16-bit, and their rows aligned pieces of 8 up to `column_end`.
  __device__ bool has_narrow_pieces(int column_end) const { return is_narrow() && to.has_pieces && column_end % 8 == 0; }

  template <class Visit>
  __device__ void with_elements(const Matrix& matrix, int64_t image_skip, Visit visit) const {
    if (!has_pairs()) visit(LaneElements<Own, false>(to, matrix, image_skip, tile));
    else if (is_narrow()) visit(LaneElements<Own, true>(to, matrix, image_skip, tile));
    else visit(LaneElements<float, true>(to, matrix, image_skip, tile));
  }

  template <int SUMS>
  __device__ void store_ragged_rows(const float (&sums)[SUMS]) const {
    static_assert(8 * RaggedRows<Own>::PITCH <= STAGING_BYTES);
    constexpr uint32_t SIZE = sizeof(Own);
    char* const first_row = to.y.base + to.y.offset(tile.output_batch, tile.first_row, tile.first_column) * SIZE;
    RaggedRows<Own>{first_row, uint32_t(to.y.row_stride) * SIZE, min(16, tile.row_end - tile.first_row),
                    tile.columns() * SIZE, staging}.store(sums);
  }

  // 16-bit outputs whose rows are adjacent. Each block is transposed, so that four lanes fill a sector of one column.
  template <int SUMS>
  __device__ void store_row_quads(const float (&sums)[SUMS]) const {
    const bool is_odd = lane_index() % 2;
    const int row = tile.first_row + lane_index() % 4 * 2 + (is_odd ? 6 : 0), column = tile.first_column + lane_index() / 4;
    const int columns_left = row < tile.row_end ? tile.column_end - column : 0;
    uint16_t* target = reinterpret_cast<uint16_t*>(to.y.base) + to.y_offset(tile.output_batch, row, column);
#pragma unroll
    for (int i = 0; i < SUMS; i += 4, target += 8 * to.y.column_stride) {
      uint32_t upper = narrow_pair(sums[i], sums[i + 1], TYPE_OF<T>), lower = narrow_pair(sums[i + 2], sums[i + 3], TYPE_OF<T>);
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(upper));
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(lower));
      const uint32_t other = __shfl_xor_sync(ALL_LANES, is_odd ? upper : lower, 1);
      __builtin_assume(__isGlobal(target));
      if (2 * i < columns_left) *reinterpret_cast<uint2*>(target) = {is_odd ? other : upper, is_odd ? lower : other};
    }
  }

  template <int SUMS>
  __device__ void scale_and_add_bias(float (&sums)[SUMS]) const {
    if (!to.epilogue.bias && to.alpha == 1.0f) return;
    if (to.epilogue.bias && to.is_transposed) {
      const float halves[2] = {bias[lane_index() / 4], bias[lane_index() / 4 + 8]};
#pragma unroll
      for (int i = 0; i < SUMS; i++) sums[i] = fmaf(to.alpha, sums[i], halves[i / 2 % 2]);
      return;
    }
    const float2* const pairs = reinterpret_cast<const float2*>(bias) + lane_index() % 4;
#pragma unroll
    for (int first = 0; first < SUMS; first += 4) {
      const float2 pair = to.epilogue.bias ? pairs[first] : float2{};
#pragma unroll
      for (int i = first; i < first + 4; i++) sums[i] = fmaf(to.alpha, sums[i], i % 2 ? pair.y : pair.x);
    }
  }

  // A lane has one output of each block. The four lanes of a row trade theirs, so that each stores four neighbours.
  template <int SUMS>
  __device__ void write_gated(const float (&sums)[SUMS]) const {
    if constexpr (CURVES == Curves::Inline)
      if (!to.epilogue.residual && has_narrow_pieces(tile.column_end / 2)) return write_gated_pieces(sums);
    const int lane = fresh_lane_index();
#pragma unroll 1
    for (int strip = 0; tile.first_column + strip * STRIP_COLUMNS < tile.column_end; strip++) {
      float values[16], outputs[8];  // outputs by block, and then by half
      take_strip(values, sums, strip);
#pragma unroll
      for (int i = 0; i < 8; i++) outputs[i] = values[2 * i];
      activate<CALLED>(outputs, to.epilogue);
#pragma unroll
      for (int i = 0; i < 8; i++) outputs[i] *= values[2 * i + 1];
      transpose_in_quad<2>(outputs);
      const int column = (tile.first_column + strip * STRIP_COLUMNS) / 2 + lane % 4 * 4;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const int row = tile.first_row + lane / 4 + 8 * half, count = row < tile.row_end ? tile.column_end / 2 - column : 0;
        store_gated(to, {tile.output_batch, row, column, count}, {outputs[half], outputs[2 + half], outputs[4 + half], outputs[6 + half]});
      }
    }
  }

  // The same for 16-bit outputs, which are traded in pairs, and stored eight at a time.
  template <int SUMS>
  __device__ void write_gated_pieces(const float (&sums)[SUMS]) const {
    float outputs[SUMS / 2];  // by block, and then by half
#pragma unroll
    for (int i = 0; i < SUMS / 2; i++) outputs[i] = sums[2 * i];
    activate<CURVES>(outputs, to.epilogue);
    const auto output = [&](int i) { return i < SUMS / 2 ? outputs[i] * sums[2 * i + 1] : 0.0f; };
    const int lane = fresh_lane_index(), column = tile.first_column / 2 + lane % 4 * 8;
    Own* const first = to.y.at<Own>(tile.output_batch, tile.first_row + lane / 4, column);
#pragma unroll
    for (int i = 0; i < 2 * div_ceil(SUMS, 32); i++) {
      const int half = i % 2, across = i / 2 * 32, start = i / 2 * 16 + half;
      float words[4];
#pragma unroll
      for (int j = 0; j < 4; j++) words[j] = __uint_as_float(narrow_pair(output(start + 4 * j), output(start + 4 * j + 2), TYPE_OF<T>));
      transpose_in_quad<1>(words);  // word j now holds this lane's columns j and j + 4
      const auto pair = [&](int j, uint32_t halves) { return __byte_perm(__float_as_uint(words[j]), __float_as_uint(words[j + 1]), halves); };
      Own* const piece = first + half * 8 * to.y.row_stride + across;
      __builtin_assume(__isGlobal(piece));
      if (tile.has_row(half) && column + across < tile.column_end / 2)
        *reinterpret_cast<uint4*>(piece) = {pair(0, 0x5410), pair(2, 0x5410), pair(0, 0x7632), pair(2, 0x7632)};
    }
  }

  template <int SUMS>
  __device__ void stage_strip(const float (&sums)[SUMS], int strip, int lane) const {
    float values[16];
    take_strip(values, sums, strip);
    __syncwarp();  // the previous strip has been read
#pragma unroll
    for (int pair = 0; pair < 8; pair++) *staged_pair(staging, pair, lane) = {values[2 * pair], values[2 * pair + 1]};
    __syncwarp();  // this one has been written
  }

  template <int SUMS>
  __device__ void spread(const float (&sums)[SUMS]) const {
    const SpreadStrips<Own, CALLED> strips(to, tile.output_batch, tile.first_row, tile.row_end);
#pragma unroll 1
    for (int strip = 0; tile.first_column + strip * STRIP_COLUMNS < tile.column_end; strip++) {
      stage_strip(sums, strip, fresh_lane_index());
      strips.write(staging, tile.first_column + strip * STRIP_COLUMNS, tile.column_end);
    }
    __syncwarp();  // the panel is free again
  }

  // For any strides. Each strip is turned in shared memory, so that lanes store adjacent columns.
  template <int SUMS>
  __device__ void write_by_strips(const float (&sums)[SUMS]) const {
    const int lane = fresh_lane_index();
#pragma unroll 1
    for (int strip = 0; tile.first_column + strip * STRIP_COLUMNS < tile.column_end; strip++) {
      stage_strip(sums, strip, lane);
      const int first_column = tile.first_column + strip * STRIP_COLUMNS;
      const int rows = min(16, tile.row_end - tile.first_row), columns = min(STRIP_COLUMNS, tile.column_end - first_column);
      const auto staged = [&](int row, int column) { return *reinterpret_cast<float*>(staging + panel_offset(row, column / 4) + column % 4 * 4); };
      const auto store = [&](int64_t offset, float value) {
        if (is_narrow()) reinterpret_cast<uint16_t*>(to.y.base)[offset] = narrow_pair(value, value, TYPE_OF<T>);
        else reinterpret_cast<float*>(to.y.base)[offset] = value;
      };
      if (!to.epilogue.residual && !to.image_rows && columns > FEW_COLUMNS) {
        float values[16];
#pragma unroll
        for (int row = 0; row < 16; row++) values[row] = staged(row, lane);
        activate<CALLED>(values, to.epilogue);
        int64_t offset = to.y.offset(tile.output_batch, tile.first_row, first_column + lane);
#pragma unroll
        for (int row = 0; row < 16; row++, offset += to.y.row_stride)
          if (row < (lane < columns ? rows : 0)) store(offset, values[row]);
        continue;
      }
      // Lanes run on into the next row, so that short rows share a store. L2 takes the parts of a sector one by one.
      const float rows_a_column = __fdividef(1.0f, columns);
#pragma unroll 1
      for (int index = lane; index < rows * columns; index += 32) {
        const int down = (index + 0.5f) * rows_a_column, across = index - down * columns;
        const int row = tile.first_row + down, column = first_column + across;
        float value[1] = {staged(down, across)};
        finish(value, to.epilogue, [&](int) {
          return to.beta * load_as_f32(to.residual.base, to.residual_offset(tile.output_batch, row, column), is_narrow() ? TYPE_OF<T> : DType::F32);
        });
        store(to.y_offset(tile.output_batch, row, column), value[0]);
      }
    }
    __syncwarp();  // the panel is free again
  }
};
