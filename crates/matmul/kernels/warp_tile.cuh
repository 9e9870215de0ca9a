// A warp's 16 rows of sums, in the layout of `mma.cuh`, on their way to Y through shared memory.
#pragma once

#include "mma.cuh"
#include "product.cuh"

// Sums pass through a warp's staging panel 32 columns at a time.
constexpr int STRIP_COLUMNS = 32;
constexpr int STAGING_BYTES = 16 * PANEL_ROW_BYTES;

struct WarpTile {
  int output_batch, first_row, first_column;
  int row_end;  // rows from here on belong to another tile, or to none
};

// Where a lane's pair of sums `pair` of a strip lies in the staging panel.
__device__ __forceinline__ float2* staged_pair(char* staging, int pair) {
  const int lane = lane_index();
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

// Asks for what the epilogue will read, so that it arrives during the main loop.
template <int COLUMNS>
__device__ __forceinline__ void prefetch_epilogue(const Destination& to, const Shape& shape, const WarpTile& tile) {
  const int lane = lane_index(), row = tile.first_row + lane / 2;
  if (to.epilogue.bias && 8 * lane < COLUMNS) prefetch_to_l1(to.epilogue.bias + tile.first_column + 8 * lane);
  if (!to.epilogue.residual || !to.has_quads || row >= tile.row_end) return;
  const int bytes = size_bytes(to.type), row_bytes = min(COLUMNS, shape.n - tile.first_column) * bytes;
  const char* const start = to.residual.base + to.residual.offset(tile.output_batch, row, tile.first_column) * bytes;
  for (int offset = lane % 2 * 128; offset < row_bytes; offset += 256) prefetch_to_l2(start + offset);
}

// Finishes and writes the tile, for any destination.
template <int SUMS>
__device__ __forceinline__ void write_warp_tile(const Destination& to, const Shape& shape, const WarpTile& tile,
                                                const float (&sums)[SUMS], char* staging) {
  const int lane = lane_index();
  const int strips = div_ceil(min(2 * SUMS, shape.n - tile.first_column), STRIP_COLUMNS);
#pragma unroll 1
  for (int strip = 0; strip < strips; strip++) {
    const int column = strip * STRIP_COLUMNS + lane % 8 * 4;
    const auto quad = [&](int i) {
      const int row = tile.first_row + 4 * i + lane / 8;
      return Quad(shape, tile.output_batch, row, tile.first_column + column, row < tile.row_end && column < 2 * SUMS);
    };
    float4 residuals[4];
#pragma unroll
    for (int i = 0; i < 4; i++) residuals[i] = load_residual(to, quad(i));
    float values[16];
    take_strip(values, sums, strip);
    __syncwarp();  // the previous strip has been read
#pragma unroll
    for (int pair = 0; pair < 8; pair++) *staged_pair(staging, pair) = {values[2 * pair], values[2 * pair + 1]};
    __syncwarp();  // this one has been written
    float4 staged[4];
#pragma unroll
    for (int i = 0; i < 4; i++) staged[i] = *reinterpret_cast<float4*>(staging + panel_offset(4 * i + lane / 8, lane % 8));
#pragma unroll
    for (int i = 0; i < 4; i++) write_quad(to, quad(i), staged[i], residuals[i]);
  }
}
