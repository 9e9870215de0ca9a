// Writes a warp's staged strips of sums to a spread Y.
//
// Two lanes share a row, and take its elements or pieces in turn. So a store fills whole sectors where the channels are
// adjacent, and also where planes are and two phases lie side by side.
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
    const int own_column = first_column + fresh_lane_index();
    Column column = to.spread.of_column(own_column);
    if (own_column >= column_end) column.mask = ~0u;
    const bool has_pieces = to.spread.has_pieces && size_bytes(to.type) == sizeof(Own);
#pragma unroll 1
    for (int first = 0; first < min(32, column_end - first_column); first += 2 * COUNT) {
      const auto with = [&](auto visit) {
        if (has_pieces) visit(Share<16 / sizeof(Own)>{to, row, column, first, TYPE_OF<Own>});
        else visit(Share<1>{to, row, column, first, sizeof(Own) == 4 || to.type == DType::F32 ? DType::F32 : TYPE_OF<Own>});
      };
      alignas(16) float values[COUNT];
      with([&](const auto& share) { share.take(values, staging); });
      if (to.epilogue.residual || to.epilogue.activation != Activation::Identity)
        finish_together<CURVES>(values, to.epilogue, [&] { with([&](const auto& share) { share.add_residual(values); }); });
      with([&](const auto& share) { share.store(values); });
    }
  }

 private:
  static constexpr int COUNT = 8;
  using Column = Place<uint32_t>;

  // A lane's COUNT values of the strip's columns from `first` on, of which WIDTH at a time are adjacent.
  template <int WIDTH>
  struct Share {
    static constexpr int LOADED = WIDTH < 4 ? WIDTH : 4;
    const Destination& to;
    const Place<int64_t>& row;
    const Column& column;  // each lane knows one of the strip's
    int first;
    DType type;
    int lane = fresh_lane_index();

    __device__ int column_of(int index) const { return first + (index / WIDTH * 2 + lane % 2) * WIDTH; }
    __device__ bool has(int index) const { return (row.mask & __shfl_sync(ALL_LANES, column.mask, column_of(index))) == 0; }
    __device__ int64_t offset(int side, int index) const {
      return row.offsets[side] + __shfl_sync(ALL_LANES, column.offsets[side], column_of(index)) + index % WIDTH;
    }

    __device__ void take(float (&values)[COUNT], const char* staging) const {
#pragma unroll
      for (int i = 0; i < COUNT; i += LOADED) {
        const int at = column_of(i) + i % WIDTH;
        const char* const staged = staging + panel_offset(lane / 2, at >> 2);
        if constexpr (WIDTH == 1) values[i] = reinterpret_cast<const float*>(staged)[at & 3];
        else reinterpret_cast<float4*>(values)[i / 4] = *reinterpret_cast<const float4*>(staged);
      }
    }

    __device__ void add_residual(float (&values)[COUNT]) const {
#pragma unroll
      for (int i = 0; i < COUNT; i += LOADED) {
        const int64_t at = offset(1, i);
        if constexpr (WIDTH == 1) values[i] += has(i) ? load_as_f32(to.residual.base, at, type) : 0.0f;
        else reinterpret_cast<float4*>(values)[i / 4] += has(i) ? load_aligned_quad(to.residual.base, at, type) : float4{};
      }
    }

    __device__ void store(const float (&values)[COUNT]) const {
#pragma unroll
      for (int i = 0; i < COUNT; i += WIDTH) {
        const int64_t at = offset(0, i);
        const auto pair = [&](int index) { return narrow_pair(values[index], values[index + 1], type); };
        if (!has(i)) continue;
        if constexpr (WIDTH == 8) *reinterpret_cast<uint4*>(to.y.base + 2 * at) = {pair(0), pair(2), pair(4), pair(6)};
        else if constexpr (WIDTH == 4) store_aligned_quad(to.y.base, at, type, values + i);
        else store_from_f32(to.y.base, at, type, values[i]);
      }
    }
  };
};
