// Writes a warp's staged strips of sums to a spread Y.
//
// Where Y has pieces, a store takes whole rows of the strip. Otherwise it takes two columns of all rows, which fills
// sectors where Y is planes and two phases lie side by side. Each lane works out one row and one column for all.
#pragma once

#include "mma.cuh"
#include "product.cuh"

template <class Own, Curves CURVES>
struct SpreadStrips {
  const Destination& to;
  Place<int64_t> row;

  __device__ SpreadStrips(const Destination& to, int batch, int first_row, int row_end) : to(to) {
    const int own_row = first_row + fresh_lane_index() / 2;
    row = to.spread.of_row(own_row);
    row.offsets[0] += batch * to.y.batch_stride, row.offsets[1] += batch * to.residual.batch_stride;
    // The top bit stands for the columns past the end.
    row.mask = own_row < row_end ? row.mask | 1u << 31 : ~0u;
  }

  __device__ void write(const char* staging, int first_column, int column_end) const {
    const bool has_own_type = size_bytes(to.type) == sizeof(Own), has_pieces = to.spread.has_pieces && has_own_type;
    const int lane = fresh_lane_index(), own_column = first_column + (has_pieces ? lane * PIECE % 32 : lane);
    Column column = to.spread.of_column(own_column);
    if (own_column >= column_end) column.mask = ~0u;
#pragma unroll 1
    for (int half = 0; half < (has_pieces || column_end - first_column > 16 ? 2 : 1); half++) {
      const auto with = [&](auto visit) {
        if (has_pieces) visit(Share<Own, PIECE>{to, row, column, half});
        else if (sizeof(Own) == 4 || has_own_type) visit(Share<Own, 1>{to, row, column, half});
        else visit(Share<float, 1>{to, row, column, half});
      };
      alignas(16) float values[COUNT];
      with([&](const auto& share) { share.take(values, staging); });
      if (to.epilogue.residual || to.epilogue.activation != Activation::Identity)
        finish_together<CURVES>(values, to.epilogue, [&] { with([&](const auto& share) { share.add_residual(values); }); });
      with([&](const auto& share) { share.store(values); });
    }
  }

 private:
  static constexpr int COUNT = 8, PIECE = 16 / sizeof(Own);
  using Column = Place<uint32_t>;

  // A lane's COUNT values of half of the strip, of which WIDTH at a time are adjacent.
  template <class T, int WIDTH>
  struct Share {
    static constexpr int RUNS = COUNT / WIDTH, LOADED = WIDTH < 4 ? WIDTH : 4;
    const Destination& to;
    const Place<int64_t>& row;
    const Column& column;
    int half;
    uint32_t lane = fresh_lane_index();

    __device__ int row_of(int run) const { return WIDTH == 1 ? lane / 2 : 8 * half + WIDTH * run + lane * WIDTH / 32; }
    __device__ int column_of(int run) const { return WIDTH == 1 ? 16 * half + 2 * run + lane % 2 : lane * WIDTH % 32; }

    // Calls `visit(index, address, exists)` for each run in Y or the residual. All shuffles come first, to be in flight together.
    template <class Visit>
    __device__ void for_each(int side, char* base, Visit visit) const {
      uint32_t clashes[RUNS];
      std::conditional_t<WIDTH == 1, uint32_t, int64_t> offsets[RUNS];
      T* const first = reinterpret_cast<T*>(base) + (WIDTH == 1 ? row.offsets[side] : column.offsets[side]);
#pragma unroll
      for (int run = 0; run < RUNS; run++) {
        const auto fetch = [&](const auto& shared, const auto& own, int source) {
          clashes[run] = __shfl_sync(ALL_LANES, shared.mask, source) & own.mask;
          offsets[run] = __shfl_sync(ALL_LANES, shared.offsets[side], source);
        };
        if constexpr (WIDTH == 1) fetch(column, row, column_of(run));
        else fetch(row, column, 2 * row_of(run));
      }
#pragma unroll
      for (int run = 0; run < RUNS; run++) {
        T* address = first + offsets[run];
        asm volatile("" : "+l"(address));  // or the access would get a branch, and not a predicate
        __builtin_assume(__isGlobal(address));
        visit(WIDTH * run, reinterpret_cast<char*>(address), clashes[run] == 0);
      }
    }

    __device__ void take(float (&values)[COUNT], const char* staging) const {
#pragma unroll
      for (int i = 0; i < COUNT; i += LOADED) {
        const int at = column_of(i / WIDTH) + i % WIDTH;
        const char* const staged = staging + panel_offset(row_of(i / WIDTH), at >> 2);
        if constexpr (WIDTH == 1) values[i] = reinterpret_cast<const float*>(staged)[at & 3];
        else reinterpret_cast<float4*>(values)[i / 4] = *reinterpret_cast<const float4*>(staged);
      }
    }

    __device__ void add_residual(float (&values)[COUNT]) const {
      for_each(1, to.residual.base, [&](int first, const char* address, bool exists) {
#pragma unroll
        for (int i = 0; i < WIDTH; i += LOADED) {
          if constexpr (WIDTH == 1) values[first] += exists ? load_as_f32(address, 0, TYPE_OF<T>) : 0.0f;
          else reinterpret_cast<float4*>(values)[(first + i) / 4] += exists ? load_aligned_quad(address, i, TYPE_OF<T>) : float4{};
        }
      });
    }

    __device__ void store(const float (&values)[COUNT]) const {
      for_each(0, to.y.base, [&](int first, char* address, bool exists) {
        const auto word = [&](int i) {
          if constexpr (sizeof(T) == 4) return __float_as_uint(values[first + i]);
          else return narrow_pair(values[first + 2 * i], values[first + (WIDTH > 1) * (2 * i + 1)], TYPE_OF<T>);
        };
        if constexpr (WIDTH > 1) {
          const uint4 piece = {word(0), word(1), word(2), word(3)};
          if (exists) *reinterpret_cast<uint4*>(address) = piece;
        } else {
          const std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t> bits = word(0);
          if (exists) *reinterpret_cast<std::remove_const_t<decltype(bits)>*>(address) = bits;
        }
      });
    }
  };
};
