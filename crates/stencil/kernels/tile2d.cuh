// One step of a 2-D star or box: y[i] = sum of w[d] * x[i + d], by one FMA for each weight that is not zero, in
// row-major order.
//
// Columns have stride 1 and each side is below 2^30; pitch and alignment are free. A block copies a tile and its halo
// into shared memory, with all copies in flight at once. Then a warp takes ROWS rows, and a thread 16 bytes of each.
// Boundaries only change how the halo is filled, and only in blocks at the grid's edge. DRAM limits it.
#pragma once

#include "update.cuh"
#include "pattern.cuh"

constexpr int LINE_BYTES = 128;

// The fastest of the shapes that were timed on an H100: 4 warps, and 2 where a grid is one wave. The planner mirrors it.
constexpr int ROWS = 4;

// With 32 warps an SM has room, on a small grid, for all of the next launch's blocks to set themselves up. The widest
// windows need more registers than that leaves.
template <class T>
constexpr int warps_per_sm(Form form, int radius) {
  if (form == Form::box) return radius > 2 ? 16 : 32;
  return sizeof(T) == 4 || radius < 4 ? 32 : radius < 8 ? 24 : 20;
}

template <class T, Form FORM, int RADIUS, int WARPS>
struct Tile {
  static constexpr int THREADS = WARPS * WARP, HEIGHT = WARPS * ROWS;
  using Taps = Pattern<T, FORM, RADIUS>;
  static constexpr int VECTOR = Taps::VECTOR, HALO = Taps::HALO;
  static constexpr int WIDTH = WARP * VECTOR;
  // Rows above and below the tile whose halos are read.
  static constexpr int CORNER = FORM == Form::box ? RADIUS : 0;
  // Cache lines of the input land on whole lines of shared memory. One more line holds the halos between two rows.
  static constexpr int GAP = LINE_BYTES / sizeof(T);
  static constexpr int PITCH = WIDTH + GAP;
  static_assert(2 * HALO <= GAP);

  struct alignas(LINE_BYTES) Shared {
    T relays[WARPS * WIDTH];
    T tile[GAP + (HEIGHT + 2 * RADIUS) * PITCH];
  };

  const PatternParams<T>& p;
  const Axis &rows, &columns;
  Shared& shared;
  Place corner;       // the tile's first cell in the output
  const T* input;     // this block's grid
  int top, left;      // that cell's place in the input
  int height, width;  // of the part of the tile that lies in the output
  int warp, lane;

  __device__ __forceinline__ Tile(const PatternParams<T>& p, Shared& shared)
      : p(p), rows(p.grids.rows), columns(p.grids.columns), shared(shared), corner(p.tiling.corner()) {
    const int row = corner.y, column = corner.x;
    input = p.grids.input + corner.grid * p.grids.batch.input_stride;
    top = row + static_cast<int>(rows.origin);
    left = column + static_cast<int>(columns.origin);
    height = min(HEIGHT, static_cast<int>(rows.output_size) - row);
    width = min(WIDTH, static_cast<int>(columns.output_size) - column);
    warp = threadIdx.x / WARP;
    lane = threadIdx.x % WARP;
  }

  // Rows and columns count from the tile's first cell, so the halo's are negative.
  __device__ __forceinline__ T* cell(int row, int column) const {
    return &shared.tile[GAP + (RADIUS + row) * PITCH + column];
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
        const int row = place_outside<int>(rows, RADIUS, index) - top;
        if (row < -RADIUS || row >= HEIGHT + RADIUS) continue;
        const int y = source_index(rows, top + row);
#pragma unroll
        for (int first = -CORNER; first < WIDTH + CORNER; first += WARP) {
          const int column = first + lane;
          if (column < width + CORNER && is_inside(columns, left + column)) load_from(row, column, y, left + column);
        }
      }
    }
    if (is_padded(columns)) {
      wait_for_previous_kernel();
#pragma unroll 1
      for (int index = threadIdx.x; index < (height + 2 * CORNER) * 2 * RADIUS; index += THREADS) {
        const int row = index / (2 * RADIUS) - CORNER;
        const int column = place_outside<int>(columns, RADIUS, index % (2 * RADIUS)) - left;
        if (column < -RADIUS || column >= WIDTH + RADIUS) continue;
        load_from(row, column, source_index(rows, top + row), source_index(columns, left + column));
      }
    }
  }

  // Starts the copies of the cells that lie in the grid, N at a time.
  template <int N>
  __device__ __forceinline__ void load_inside() const {
    constexpr int LINES = HEIGHT + 2 * RADIUS, SIDES = 2 * HALO / N, PIECES = (HEIGHT + 2 * CORNER) * SIDES;
    const int64_t pitch = rows.input_stride;
    const T* origin = input + top * pitch + left;
    const T* line = origin + (warp - RADIUS) * pitch + lane * N;
    const uint32_t target = shared_address(cell(warp - RADIUS, lane * N));
    wait_for_previous_kernel();  // here, in a branch, because ptxas would otherwise hoist it above the set-up
#pragma unroll
    for (int first = 0; first < LINES; first += WARPS, line += WARPS * pitch) {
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
      const int row = piece / SIDES - CORNER, along = piece % SIDES * N;
      const int column = along - HALO + (along < HALO ? 0 : WIDTH);
      const bool inside = (piece < PIECES) & is_inside(rows, top + row) & is_inside(columns, left + column);
      copy_async_if<N>(inside, shared_address(cell(row, column)), origin + row * pitch + column);
    }
    end_group_of_copies();
  }

  // Fetches what the update will read, one sector for each thread at a time.
  __device__ __forceinline__ void prefetch_update() const {
    const Update<T>& update = p.grids.update;
    const int column = threadIdx.x % 16 * 2 * VECTOR;
#pragma unroll 1
    for (int row = threadIdx.x / 16; row < height && column < width; row += THREADS / 16) {
      const auto prefetch = [&](const Field<T>& field) {
        const T* cell = field_at(field, {corner.grid, 0, corner.y + row, corner.x + column});
        if (field.cells) asm volatile("prefetch.global.L2 [%0];" ::"l"(cell));
      };
      prefetch(update.a), prefetch(update.b), prefetch(update.c), prefetch(update.v);
    }
  }

  // Cell by cell, for outputs that are not aligned and for the update. It uses up `results`.
  __device__ __forceinline__ void write_rows(int first_row, Vector<T> (&results)[ROWS]) const {
    const int first = opaque(lane);
    uint32_t mask = 0;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) mask |= uint32_t{first + i * WARP < width} << i;
#pragma unroll 1
    for (int row = first_row; row < min(height, first_row + ROWS); ++row) {
      Vector<T> cells = results[0].spread(shared.relays);
      write_cells<WARP>(p.grids, {corner.grid, 0, corner.y + row, corner.x + first}, mask, cells.at);
#pragma unroll
      for (int later = 1; later < ROWS; ++later) results[later - 1] = results[later];
    }
  }

  __device__ __forceinline__ void run() const {
    const int below = static_cast<int>(rows.input_size) - top - HEIGHT;
    const int right = static_cast<int>(columns.input_size) - left - WIDTH;
    const bool at_edge = (min(top, below) < max(RADIUS, static_cast<int>(rows.radius))) |
                         (min(left, right) < max(RADIUS, static_cast<int>(columns.radius)));
    // No vector may straddle an end of the row.
    const bool loads_vectors = is_aligned(input + left, rows.input_stride) &
                               ((left >= HALO) | (left % VECTOR == 0)) & ((right >= HALO) | (right % VECTOR == 0));
    T* output = output_at(p.grids, corner);
    const bool stores_vectors = !p.grids.has_update & (width % VECTOR == 0) & is_aligned(output, rows.output_stride);
    const int first_row = warp * ROWS;
    // Set-up runs beside the previous kernel. Reading the weights now also spares a miss in the constant cache later.
    const bool is_full = Taps::is_full(p.weights);
    const int vector_rows = opaque(stores_vectors & (lane * VECTOR < width) ? height - first_row : 0);
    output += first_row * rows.output_stride + lane * VECTOR;
    uint32_t kept = 0;
    if (at_edge) {
      kept = opaque(kept_cells<ROWS>(p.grids, top + first_row, left + lane * VECTOR));
      load_outside();
    }
    loads_vectors ? load_inside<VECTOR>() : load_inside<1>();
    if (p.grids.has_update) prefetch_update();
    const T* own = cell(first_row, lane * VECTOR);
    wait_for_groups_but<0>();
    __syncthreads();  // every thread's copies, before any thread reads them

    Vector<T> sums[ROWS] = {};
    if (is_full) Taps::template sum<true, PITCH>(sums, own, p.weights);
    else Taps::template sum<false, PITCH>(sums, own, p.weights);
    if (kept != 0) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i)
        sums[i].blend(kept >> i * VECTOR, p.grids.clears_border ? Vector<T>{} : Vector<T>::read(own + i * PITCH));
    }
#pragma unroll
    for (int i = 0; i < ROWS; ++i) sums[i].write_global_if(i < vector_rows, output + i * rows.output_stride);
    if (!stores_vectors) write_rows(first_row, sums);
  }
};

#define TILE2D_ENTRY(NAME, T, FORM, RADIUS, WARPS)                                                          \
  extern "C" __global__ __launch_bounds__(WARPS * WARP, warps_per_sm<T>(Form::FORM, RADIUS) / WARPS) void \
      tile_##NAME##_##FORM##2d_r##RADIUS##_w##WARPS(const __grid_constant__ PatternParams<T> p) {           \
    __shared__ Tile<T, Form::FORM, RADIUS, WARPS>::Shared shared;                                           \
    Tile<T, Form::FORM, RADIUS, WARPS>(p, shared).run();                                                    \
  }
