// 2-D stars: y[i] = sum of w[d] * x[i + d] over the offsets d along the two axes, by one FMA for each weight that is
// not zero, in row-major order.
//
// Columns have stride 1 and each side is below 2^30; pitch and alignment are free. A block copies a tile and its halo
// into shared memory, with all copies in flight at once, and works through it in bands as they arrive. In a band a
// warp takes ROWS rows, and a thread 16 bytes of each. Boundaries only change how the halo is filled, and only in
// blocks at the grid's edge. DRAM limits it.
#pragma once

#include "axis.cuh"
#include "core/kernels/grid.cuh"

constexpr int MAX_RADIUS = 8;
constexpr int WARP = 32;
constexpr int VECTOR_BYTES = 16;
constexpr int LINE_BYTES = 128;

// The fastest of the shapes that were timed on an H100, on both 1024x1024 and 8192x8192. `planner.rs` mirrors it.
constexpr int WARPS = 4, ROWS = 4, BANDS = 2;
constexpr int THREADS = WARPS * WARP;
constexpr int BAND = WARPS * ROWS;
constexpr int HEIGHT = BANDS * BAND;

template <class T>
struct StarParams {
  Grids<T> grids;
  uint32_t tiles_down, tiles_across;
  // By offset + MAX_RADIUS. The centre's weight is in `across`.
  T down[2 * MAX_RADIUS + 1], across[2 * MAX_RADIUS + 1];
};
static_assert(sizeof(StarParams<float>) == 392 && sizeof(StarParams<double>) == 528);

// The condition is a predicate of the instruction: around a branch the compiler works each address out anew.
template <int N, class T>
__device__ __forceinline__ void copy_async_if(bool wanted, uint32_t shared, const T* global) {
  if constexpr (N * sizeof(T) == VECTOR_BYTES) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.cg.shared.global [%1], [%2], 16; }"
                 :: "r"(int{wanted}), "r"(shared), "l"(global) : "memory");
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p cp.async.ca.shared.global [%1], [%2], %3; }"
                 :: "r"(int{wanted}), "r"(shared), "l"(global), "n"(N * sizeof(T)) : "memory");
  }
}

__device__ __forceinline__ void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int LATEST>
__device__ __forceinline__ void wait_for_groups_but() {
  asm volatile("cp.async.wait_group %0;" ::"n"(LATEST) : "memory");
}

template <class T>
__device__ __forceinline__ bool rows_are_aligned(const T* first, int64_t pitch) {
  return (reinterpret_cast<uintptr_t>(first) | pitch * sizeof(T)) % VECTOR_BYTES == 0;
}

template <class T, int RADIUS>
struct Star {
  static constexpr int VECTOR = VECTOR_BYTES / sizeof(T);
  static constexpr int WIDTH = WARP * VECTOR;
  static constexpr int HALO = div_ceil(RADIUS, VECTOR) * VECTOR;
  // Cache lines of the input land on whole lines of shared memory. One more line holds the halos between two rows.
  static constexpr int GAP = LINE_BYTES / sizeof(T);
  static constexpr int PITCH = WIDTH + GAP;
  static_assert(2 * HALO <= GAP);

  struct alignas(VECTOR_BYTES) Vector {
    T at[VECTOR];
  };
  using Sums = Vector[ROWS];
  struct alignas(LINE_BYTES) Shared {
    Vector results[WARPS][WARP];
    T tile[(HEIGHT + 2 * RADIUS) * PITCH];
  };

  const StarParams<T>& p;
  const Axis &rows, &columns;
  Shared& shared;
  const T* input;     // this block's grid
  T* output;          // the first cell of this block's tile
  int top, left;      // that cell's place in the input
  int height, width;  // of the part of the tile that lies in the output
  int warp, lane;

  __device__ __forceinline__ Star(const StarParams<T>& p, Shared& shared)
      : p(p), rows(p.grids.rows), columns(p.grids.columns), shared(shared) {
    const uint32_t strip = blockIdx.x / p.tiles_across, grid = strip / p.tiles_down;
    const int row = (strip - grid * p.tiles_down) * HEIGHT, column = (blockIdx.x - strip * p.tiles_across) * WIDTH;
    input = p.grids.input + grid * p.grids.batch.input_stride;
    output = p.grids.output + grid * p.grids.batch.output_stride + row * rows.output_stride + column;
    top = row + static_cast<int>(rows.origin);
    left = column + static_cast<int>(columns.origin);
    height = min(HEIGHT, static_cast<int>(rows.output_size) - row);
    width = min(WIDTH, static_cast<int>(columns.output_size) - column);
    warp = threadIdx.x / WARP;
    lane = threadIdx.x % WARP;
  }

  // Rows and columns count from the tile's first cell, so the halo's are negative.
  __device__ __forceinline__ T* cell(int row, int column) const {
    return &shared.tile[(RADIUS + row) * PITCH + column];
  }

  __device__ __forceinline__ Vector own_vector(int row, int column = 0) const {
    return *reinterpret_cast<const Vector*>(cell(row, lane * VECTOR + column));
  }

  // Number `index` of the 2 * RADIUS places that lie just off the ends of an axis.
  static __device__ __forceinline__ int place_outside(const Axis& axis, int index) {
    return index - RADIUS + (index < RADIUS ? 0 : static_cast<int>(axis.input_size));
  }

  __device__ __forceinline__ void load_from(int row, int column, int y, int x) const {
    if (y == NO_SOURCE || x == NO_SOURCE) *cell(row, column) = p.grids.fill;
    else copy_async_if<1>(true, shared_address(cell(row, column)), input + y * rows.input_stride + x);
  }

  // Supplies the cells of the tile and its halo that lie beyond the grid.
  __device__ __forceinline__ void load_outside() const {
    if (is_padded(rows)) {
      wait_for_previous_kernel();
#pragma unroll 1
      for (int index = warp; index < 2 * RADIUS; index += WARPS) {
        const int row = place_outside(rows, index) - top;
        if (row < -RADIUS || row >= HEIGHT + RADIUS) continue;
        const int y = source_index(rows, top + row);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
          const int column = i * WARP + lane;
          if (column < width) load_from(row, column, y, left + column);
        }
      }
    }
    if (is_padded(columns)) {
      wait_for_previous_kernel();
#pragma unroll 1
      for (int index = threadIdx.x; index < height * 2 * RADIUS; index += THREADS) {
        const int row = index / (2 * RADIUS), column = place_outside(columns, index % (2 * RADIUS)) - left;
        if (column < -RADIUS || column >= WIDTH + RADIUS) continue;
        load_from(row, column, top + row, source_index(columns, left + column));
      }
    }
  }

  // Starts the copies of the cells that lie in the grid, N at a time, in one group for each band. Corners go unused.
  template <int N>
  __device__ __forceinline__ void load_inside() const {
    constexpr int LINES = HEIGHT + 2 * RADIUS, FIRST_LINES = div_ceil(BAND + 2 * RADIUS, WARPS) * WARPS;
    constexpr int SIDES = 2 * HALO / N, PIECES = BAND * SIDES;
    const int64_t pitch = rows.input_stride;
    const T* corner = input + top * pitch + left;
    const T* line = corner + (warp - RADIUS) * pitch + lane * N;
    const uint32_t target = shared_address(cell(warp - RADIUS, lane * N));
    wait_for_previous_kernel();  // here, in a branch, because ptxas would otherwise hoist it above the set-up
#pragma unroll
    for (int band = 0; band < BANDS; ++band) {
      const int end = FIRST_LINES + band * BAND;
#pragma unroll
      for (int first = band == 0 ? 0 : end - BAND; first < end; first += WARPS, line += WARPS * pitch) {
        const bool in_tile = first + WARPS <= LINES || first + warp < LINES;
        const bool wanted = in_tile & is_inside(rows, top + first + warp - RADIUS);
#pragma unroll
        for (int column = 0; column < WIDTH; column += WARP * N) {
          const bool inside = wanted & is_inside(columns, left + column + lane * N);
          copy_async_if<N>(inside, target + (first * PITCH + column) * sizeof(T), line + column);
        }
      }
#pragma unroll
      for (int first = 0; first < PIECES; first += THREADS) {
        const uint32_t piece = first + threadIdx.x;
        const int row = band * BAND + piece / SIDES, along = piece % SIDES * N;
        const int column = along - HALO + (along < HALO ? 0 : WIDTH);
        const bool inside = (piece < PIECES) & is_inside(rows, top + row) & is_inside(columns, left + column);
        copy_async_if<N>(inside, shared_address(cell(row, column)), corner + row * pitch + column);
      }
      end_group_of_copies();
    }
  }

  static __device__ __forceinline__ void add_tap(Vector& sum, T weight, const T* values) {
    if (weight == 0) return;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) sum.at[i] = fma(weight, values[i], sum.at[i]);
  }

  // Reads each row once, from the top, which gives every sum its taps in row-major order.
  __device__ __forceinline__ void add_taps(Sums& sums, int first_row) const {
#pragma unroll
    for (int row = -RADIUS; row < ROWS + RADIUS; ++row) {
      const Vector middle = own_vector(first_row + row);
#pragma unroll
      for (int target = 0; target < ROWS; ++target) {
        const int offset = row - target;
        if (offset == 0 || offset < -RADIUS || offset > RADIUS) continue;
        add_tap(sums[target], p.down[MAX_RADIUS + offset], middle.at);
      }
      if (row < 0 || row >= ROWS) continue;
      T line[VECTOR + 2 * HALO];
#pragma unroll
      for (int column = -HALO; column <= HALO; column += VECTOR) {
        const Vector part = column == 0 ? middle : own_vector(first_row + row, column);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) line[HALO + column + i] = part.at[i];
      }
#pragma unroll
      for (int offset = -RADIUS; offset <= RADIUS; ++offset) {
        add_tap(sums[row], p.across[MAX_RADIUS + offset], &line[HALO + offset]);
      }
    }
  }

  __device__ __forceinline__ void restore_kept_cells(Sums& sums, int first_row) const {
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const Vector old = own_vector(first_row + row);
      const bool row_is_kept = is_kept(rows, top + first_row + row);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        if (row_is_kept | is_kept(columns, left + lane * VECTOR + i)) sums[row].at[i] = old.at[i];
      }
    }
  }

  // By an intrinsic, since the compiler splits a plain assignment into single cells.
  __device__ __forceinline__ void store_vector(T* line, const Vector& sum) const {
    __stwb(reinterpret_cast<uint4*>(line) + lane, reinterpret_cast<const uint4&>(sum));
  }

  // Passes the sums through shared memory, so that a warp's single cells are still neighbours in the output.
  __device__ __forceinline__ void store_cells(T* line, const Vector& sum) const {
    __syncwarp();  // the reads of the row before, before this write
    shared.results[warp][lane] = sum;
    __syncwarp();  // this write, before other lanes read it
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
      const int column = i * WARP + lane;
      if (column < width) line[column] = reinterpret_cast<const T*>(shared.results[warp])[column];
    }
  }

  __device__ __forceinline__ void run() const {
    const int below = static_cast<int>(rows.input_size) - top - HEIGHT;
    const int right = static_cast<int>(columns.input_size) - left - WIDTH;
    const bool at_edge = (min(top, below) < max(RADIUS, static_cast<int>(rows.radius))) |
                         (min(left, right) < max(RADIUS, static_cast<int>(columns.radius)));
    // No vector may straddle an end of the row.
    const bool loads_vectors = rows_are_aligned(input + left, rows.input_stride) &
                               ((left >= HALO) | (left % VECTOR == 0)) & ((right >= HALO) | (right % VECTOR == 0));
    const bool stores_vectors = (width == WIDTH) & rows_are_aligned(output, rows.output_stride);

    if (at_edge) load_outside();
    loads_vectors ? load_inside<VECTOR>() : load_inside<1>();
#pragma unroll 1
    for (int band = 0; band < BANDS; ++band) {
      wait_for_groups_but<BANDS - 1>();
      end_group_of_copies();  // an empty group, so that the same wait covers one more band next time
      __syncthreads();        // every thread's copies for this band, before any thread reads them
      const int first_row = band * BAND + warp * ROWS;
      Sums sums = {};
      add_taps(sums, first_row);
      if (at_edge) restore_kept_cells(sums, first_row);
      T* line = output + first_row * rows.output_stride;
      if (stores_vectors) {
#pragma unroll
        for (int row = 0; row < ROWS; ++row, line += rows.output_stride) {
          if (first_row + row < height) store_vector(line, sums[row]);
        }
      } else {
#pragma unroll
        for (int row = 0; row < ROWS; ++row, line += rows.output_stride) {
          if (first_row + row < height) store_cells(line, sums[row]);
        }
      }
    }
  }
};

#define STAR2D_ENTRY(NAME, T, RADIUS)                                                 \
  extern "C" __global__ __launch_bounds__(THREADS, 4) void star2d_##NAME##_r##RADIUS( \
      const __grid_constant__ StarParams<T> p) {                                      \
    __shared__ Star<T, RADIUS>::Shared shared;                                        \
    Star<T, RADIUS>(p, shared).run();                                                 \
  }
