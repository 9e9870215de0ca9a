// Copies the same tile of one plane after another into shared memory, with its halo.
//
// Where each row and column comes from is worked out once, so blocks at the grid's edge run the usual loop.
// Rows without a source are never written, nor columns beyond an end unless they wrap.
#pragma once

#include "axis.cuh"
#include "vector.cuh"

// The tile has LINES rows with its halo. Each has ACROSS vectors, and HALO more cells on either side.
template <class T, int THREADS, int LINES, int ACROSS, int HALO>
struct PlaneLoader {
  static constexpr int VECTOR = Vector<T>::CELLS;
  static constexpr int WIDTH = ACROSS * VECTOR, PITCH = WIDTH + 2 * HALO;
  static_assert(LINES <= THREADS && THREADS % ACROSS == 0);

  const int64_t* row_bytes;  // in shared memory: how far into a plane each row starts, or -1
  // The columns that this thread copies, in the body and in a halo. Vectors need only the first.
  int body[VECTOR], side;
  uint32_t body_target, side_target;  // in the first tile
  bool loads_vectors;

  // Pieces of N cells of the halos are dealt out to the threads in row-major order.
  template <int N>
  static __device__ __forceinline__ int side_line() {
    return threadIdx.x / (2 * HALO / N);
  }
  template <int N>
  static __device__ __forceinline__ int side_column() {
    const int along = threadIdx.x % (2 * HALO / N) * N;
    return along < HALO ? along : along + WIDTH;
  }

  // The halo starts at row `top` and column `left` of `input`. A barrier must follow before the first load.
  __device__ __forceinline__ PlaneLoader(const Grids<T>& g, const T* input, int top, int left, int64_t* table, T* tiles)
      : row_bytes(table) {
    if (LINES > 1 && threadIdx.x < LINES) {
      const int y = near_source_index(g.rows, top + threadIdx.x);
      table[threadIdx.x] = y == NO_SOURCE ? -1 : y * g.rows.input_stride * int64_t{sizeof(T)};
    }
    // No vector may straddle an end of the row.
    const int size = g.columns.input_size;
    const bool wraps = g.columns.boundary == Boundary::Wrap, meets_start = left < 0, meets_end = left + PITCH > size;
    const bool straddles = (meets_start | meets_end) & ((left | (meets_end | wraps ? size : 0)) % VECTOR != 0);
    loads_vectors = opaque(!straddles & is_aligned(input + left, g.planes.input_stride | g.rows.input_stride));

    const auto source = [&](int column) {
      const int x = left + column, wrapped = wraps ? x + (x < 0 ? size : x >= size ? -size : 0) : x;
      return opaque(is_inside(g.columns, wrapped) ? wrapped : NO_SOURCE);
    };
    const int first = HALO + threadIdx.x % ACROSS * (loads_vectors ? VECTOR : 1);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) body[i] = source(first + i * ACROSS);
    body_target = opaque(shared_address(tiles + threadIdx.x / ACROSS * PITCH + first));
    const int line = loads_vectors ? side_line<VECTOR>() : side_line<1>();
    const int column = loads_vectors ? side_column<VECTOR>() : side_column<1>();
    // Threads that are left over after a whole number of rows stay idle.
    side = line < min(LINES, THREADS / (2 * HALO / (loads_vectors ? VECTOR : 1))) ? source(column) : NO_SOURCE;
    side = opaque(side);
    side_target = opaque(shared_address(tiles + line * PITCH + column));
  }

  // Copies COUNT pieces of N cells from each of the lines DOWN apart from `first` on.
  template <int N, int DOWN, int COUNT>
  __device__ __forceinline__ void load_lines(int first, uint32_t target, const T* plane, const int* columns,
                                             bool wanted) const {
#pragma unroll
    for (int line = 0; line < LINES; line += DOWN) {
      const bool exists = LINES == 1 || line + DOWN < LINES || first + line < LINES;
      const int64_t bytes = LINES == 1 ? 0 : row_bytes[exists ? first + line : 0];
      const T* row = reinterpret_cast<const T*>(reinterpret_cast<const char*>(plane) + bytes);
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const bool has_source = (static_cast<int>(bytes >> 32) | columns[i]) >= 0;
        copy_async_if<N>(wanted & exists & has_source, target + (line * PITCH + i * ACROSS) * sizeof(T),
                         offset(row, columns[i]));
      }
    }
  }

  // In assembly, since the compiler would rather keep each column as 64 bits and add it to each term of the address.
  static __device__ __forceinline__ const T* offset(const T* row, int column) {
    asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(row) : "r"(column), "n"(sizeof(T)));
    return row;
  }

  // Copies to the tile that lies `tile_bytes` after the first. N agrees with `loads_vectors`, unless it is not
  // `wanted`.
  template <int N>
  __device__ __forceinline__ void load(int tile_bytes, const T* plane, bool wanted) const {
    load_lines<N, THREADS / ACROSS, VECTOR / N>(threadIdx.x / ACROSS, body_target + tile_bytes, plane, body, wanted);
    load_lines<N, THREADS / (2 * HALO / N), 1>(side_line<N>(), side_target + tile_bytes, plane, &side, wanted);
  }
};
