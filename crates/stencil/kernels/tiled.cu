// Any stencil whose window fits in shared memory, one step or several: y[i] = sum of w[d] * x[i + d], by one FMA for
// each weight that is not zero, in row-major order. In flux form it is y[i] = x[i] + sum of w[d] * (x[i + d] - x[i]).
//
// Columns have stride 1; pitch and alignment are free. A block copies a tile and its halo into shared memory, and a
// thread sums VECTORS vectors of it. Weights come as a table of vectors, so that a run of neighbouring taps reads each
// cell once. A fused step writes its sums back into the tile, which spoils the rim, so tiles overlap by a margin. DRAM
// limits few taps, and instruction issue many.
#include "ghosts.cuh"
#include "update.cuh"

constexpr int THREADS = 256, VECTORS = 4;

// The weights of one vector of columns from `columns` on, which is a multiple of the vector's length.
template <class T>
struct Piece {
  struct alignas(16) Where {
    int32_t planes, rows, columns;
    bool continues;   // the piece before this one lies just to the left, and has read this one's first vector
    bool reads_next;  // a second vector is needed
  } where;
  Vector<T> weights;
};

template <class T>
struct TiledParams {
  Grids<T> grids;
  Tiling tiling;
  const Piece<T>* pieces;
  uint32_t piece_count;
  uint32_t shifts[2];  // log2 of the tile's vectors in a plane and in a row, without halos
  int32_t radii[3];    // of the taps
  Divisor padded[3];   // planes, rows, and vectors in a row, with halos
};
static_assert(sizeof(TiledParams<float>) == 616 && sizeof(TiledParams<double>) == 616);

// Fluxes between nearest neighbours, as of heat, are summed without the table's loop.
enum class Terms { Products, Fluxes, NearestFluxes };

template <class T, Terms TERMS>
struct Tiled {
  static constexpr bool FLUX = TERMS != Terms::Products;
  static constexpr int VECTOR = Vector<T>::CELLS;
  using Sums = Vector<T>[VECTORS];

  const TiledParams<T>& p;
  const Grids<T>& g;
  const Place corner;  // the block's first output
  T* const tile = shared_cells<T>();
  TileAxis<int64_t> planes, rows, columns;
  int halo;          // the radius along the columns, in whole vectors
  int own[VECTORS];  // where in the tile this thread's vectors lie

  __device__ __forceinline__ explicit Tiled(const TiledParams<T>& p) : p(p), g(p.grids), corner(p.tiling.corner()) {
    const int32_t* margins = p.tiling.margins;
    const int pitch = p.padded[2].value * VECTOR, height = p.padded[1].value, depth = p.padded[0].value;
    halo = div_ceil(p.radii[2], VECTOR) * VECTOR;
    planes = {corner.z + g.planes.origin - margins[0] - p.radii[0], depth, height * pitch, p.radii[0]};
    rows = {corner.y + g.rows.origin - margins[1] - p.radii[1], height, pitch, p.radii[1]};
    columns = {corner.x + g.columns.origin - margins[2] - halo, pitch, 1, p.radii[2]};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
      const int3 at = place_of(i);
      own[i] = (at.z + planes.radius) * planes.stride + (at.y + rows.radius) * pitch + at.x + halo;
    }
  }

  // The first cell of one of this thread's vectors, from the tile's first without halos.
  __device__ __forceinline__ int3 place_of(int vector) const {
    const int number = vector * THREADS + threadIdx.x, in_plane = number & ((1 << p.shifts[0]) - 1);
    return make_int3((number & ((1 << p.shifts[1]) - 1)) * VECTOR, in_plane >> p.shifts[1], number >> p.shifts[0]);
  }

  __device__ __forceinline__ void load() const {
    const T* input = g.input + corner.grid * g.batch.input_stride;
    const uint32_t vectors = planes.size * planes.stride / VECTOR;
#pragma unroll 1
    for (uint32_t number = threadIdx.x; number < vectors; number += THREADS) {
      uint32_t rest = number;
      const int64_t x = columns.first + p.padded[2].split_off(rest) * VECTOR;
      const int64_t y = source_index(g.rows, rows.first + p.padded[1].split_off(rest));
      const int64_t z = source_index(g.planes, planes.first + rest);
      const T* row = input + z * g.planes.input_stride + y * g.rows.input_stride;
      T* target = tile + number * VECTOR;
      if ((y == NO_SOURCE) | (z == NO_SOURCE)) {
        Vector<T>::all(g.fill).write_shared(target);
      } else if ((x >= 0) & (x + VECTOR <= g.columns.input_size)) {
        const bool aligned = is_aligned(row + x, 0);
        copy_async_if<VECTOR>(aligned, shared_address(target), row + x);
        if (aligned) continue;
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) copy_async_if<1>(true, shared_address(target + i), row + x + i);
      } else {
#pragma unroll 1
        for (int i = 0; i < VECTOR; ++i) {
          const int64_t column = source_index(g.columns, x + i);
          if (column == NO_SOURCE) target[i] = g.fill;
          else copy_async_if<1>(true, shared_address(target + i), row + column);
        }
      }
    }
    end_group_of_copies();
  }

  __device__ __forceinline__ void read(Sums& vectors, const T* first) const {
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) vectors[i] = Vector<T>::read(first + own[i]);
  }

  // `left` and `right` are the two vectors under the piece's taps.
  __device__ __forceinline__ void add_piece(Sums& sums, const Piece<T>& piece, const Sums& centres, Sums& left,
                                            Sums& right) const {
    const auto& where = piece.where;
    const T* first = tile + where.planes * planes.stride + where.rows * rows.stride + where.columns;
    if (!where.continues) read(left, first);
    if (where.reads_next) read(right, first + VECTOR);
#pragma unroll
    for (int tap = 0; tap < VECTOR; ++tap) {
      const T weight = piece.weights.at[tap];
      if (weight == 0) continue;
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
#pragma unroll
        for (int cell = 0; cell < VECTOR; ++cell) {
          const T value = (cell + tap < VECTOR ? left : right)[i].at[(cell + tap) % VECTOR];
          sums[i].at[cell] = fma(weight, FLUX ? value - centres[i].at[cell] : value, sums[i].at[cell]);
        }
      }
    }
  }

  __device__ __forceinline__ Piece<T> piece(uint32_t number) const {
    const uint4* words = reinterpret_cast<const uint4*>(p.pieces + number);
    const uint4 copy[] = {__ldg(words), __ldg(words + 1)};
    return reinterpret_cast<const Piece<T>&>(copy);
  }

  // The table has an even length, and one more piece after that. The two sets of vectors swap roles, and never move.
  __device__ __forceinline__ void add_taps(Sums& sums) const {
    Sums one = {}, other = {}, centres = {};
    if constexpr (FLUX) read(centres, tile), read(sums, tile);
    Piece<T> even = piece(0);
#pragma unroll 1
    for (uint32_t number = 0; number < p.piece_count; number += 2) {
      const Piece<T> odd = piece(number + 1);
      add_piece(sums, even, centres, one, other);
      even = piece(number + 2);
      add_piece(sums, odd, centres, other, one);
    }
  }

  // In row-major order.
  __device__ __forceinline__ void read_nearest_weights(T (&weights)[6]) const {
#pragma unroll 1
    for (uint32_t number = 0; number < p.piece_count; ++number) {
      const auto [where, values] = piece(number);
      const int way = 3 * where.planes + 2 * where.rows;
      const T weight = way != 0 ? values.at[0] : where.columns < 0 ? values.at[VECTOR - 1] : values.at[1];
      const int side = way < 0 ? way + 3 : way > 0 ? way + 2 : where.columns < 0 ? 2 : 3;
#pragma unroll
      for (int i = 0; i < 6; ++i) weights[i] += i == side ? weight : T(0);
    }
  }

  __device__ __forceinline__ void add_nearest_fluxes(Sums& sums, const T (&weights)[6]) const {
    const int steps[] = {-planes.stride, -rows.stride, -1, 1, rows.stride, planes.stride};
    Sums centres;
    read(centres, tile), read(sums, tile);
#pragma unroll
    for (int side = 0; side < 6; ++side) {
      if (weights[side] == 0) continue;
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) {
        Vector<T> others;
        if (side == 2 || side == 3) {
#pragma unroll
          for (int cell = 0, at = side == 2 ? -1 : 1; cell < VECTOR; ++cell, ++at)
            others.at[cell] = at < 0 || at == VECTOR ? tile[own[i] + at] : centres[i].at[at];
        } else {
          others = Vector<T>::read(tile + own[i] + steps[side]);
        }
#pragma unroll
        for (int cell = 0; cell < VECTOR; ++cell)
          sums[i].at[cell] = fma(weights[side], others.at[cell] - centres[i].at[cell], sums[i].at[cell]);
      }
    }
  }

  // A bit for each of this thread's cells that gets no sum.
  __device__ __forceinline__ uint32_t kept_cells() const {
    const auto meets_kept = [](const Axis& axis, const TileAxis<int64_t>& along) {
      return (axis.boundary == Boundary::Keep) & (axis.radius > 0) &
             (is_kept(axis, along.first) | is_kept(axis, along.first + along.size - 1));
    };
    if (!(meets_kept(g.planes, planes) | meets_kept(g.rows, rows) | meets_kept(g.columns, columns))) return 0;
    uint32_t cells = 0;
#pragma unroll 1
    for (int i = 0; i < VECTORS; ++i) {
      const int3 at = place_of(i);
      const bool row_is_kept =
          is_kept(g.planes, planes.first + planes.radius + at.z) | is_kept(g.rows, rows.first + rows.radius + at.y);
#pragma unroll
      for (int cell = 0; cell < VECTOR; ++cell) {
        cells |= (row_is_kept | is_kept(g.columns, columns.first + halo + at.x + cell)) << (i * VECTOR + cell);
      }
    }
    return cells;
  }

  __device__ __forceinline__ void make_ghosts(const TileAxis<int64_t>& along, const Axis& axis) const {
    if (!along.meets_ghosts(axis)) return;
    const uint32_t count = along.ghost_count(planes.size * planes.stride);
#pragma unroll 1
    for (uint32_t number = opaque(threadIdx.x); number < count; number += THREADS) {
      along.ghost(axis, number).make(tile, g.fill);
    }
    __syncthreads();  // these writes, before the next axis or the sums read them
  }

  __device__ __forceinline__ void store(Sums& sums) const {
    const Span zs = p.tiling.outputs(0, g.planes, corner.z), ys = p.tiling.outputs(1, g.rows, corner.y);
    const Span xs = p.tiling.outputs(2, g.columns, corner.x);
#pragma unroll 1
    for (int i = 0; i < VECTORS; ++i) {
      const int3 at = place_of(i);
      if (zs.holds(at.z) & ys.holds(at.y) & xs.holds(at.x)) {
        const Place place = {corner.grid, corner.z + (at.z - zs.first), corner.y + (at.y - ys.first),
                             corner.x + (at.x - xs.first)};
        T* output = output_at(g, place);
        const int count = min(VECTOR, xs.end - at.x);
        if (!g.has_update & (count == VECTOR) & is_aligned(output, 0)) sums[0].write_global_if(true, output);
        else write_cells<1>(g, place, (1u << count) - 1, sums[0].at);
      }
#pragma unroll
      for (int later = 1; later < VECTORS; ++later) sums[later - 1] = sums[later];
    }
  }

  __device__ __forceinline__ void run() const {
    const uint32_t kept = kept_cells();
    T nearest_weights[6] = {};
    if constexpr (TERMS == Terms::NearestFluxes) read_nearest_weights(nearest_weights);
    wait_for_previous_kernel();
    load();
    wait_for_groups_but<0>();
    __syncthreads();  // every thread's copies, before any thread reads them
#pragma unroll 1
    for (int step = 1;; ++step) {
      Sums sums = {};
      if constexpr (TERMS == Terms::NearestFluxes) add_nearest_fluxes(sums, nearest_weights);
      else add_taps(sums);
      if (kept != 0) {
#pragma unroll
        for (int i = 0; i < VECTORS; ++i)
          sums[i].blend(kept >> i * VECTOR, g.clears_border ? Vector<T>{} : Vector<T>::read(tile + own[i]));
      }
      if (step == p.tiling.steps) return store(sums);
      __syncthreads();  // this step's reads, before its writes
#pragma unroll
      for (int i = 0; i < VECTORS; ++i) sums[i].write_shared(tile + own[i]);
      __syncthreads();  // those writes, before the reads of ghosts and of the next step
      make_ghosts(columns, g.columns);
      make_ghosts(rows, g.rows);
      make_ghosts(planes, g.planes);
    }
  }
};

// As many blocks an SM as need no spills.
#if __CUDA_ARCH__ >= 900
constexpr int F32_BLOCKS = 3;
#else
constexpr int F32_BLOCKS = 2;
#endif

#define TILED_ENTRY(NAME, T, TERMS, BLOCKS)                                                                       \
  extern "C" __global__ __launch_bounds__(THREADS, BLOCKS) void NAME(const __grid_constant__ TiledParams<T> p) { \
    Tiled<T, Terms::TERMS>(p).run();                                                                             \
  }

TILED_ENTRY(tiled_f32, float, Products, F32_BLOCKS)
TILED_ENTRY(tiled_f64, double, Products, 2)
TILED_ENTRY(tiled_f32_flux, float, Fluxes, 2)
TILED_ENTRY(tiled_f64_flux, double, Fluxes, 2)
TILED_ENTRY(tiled_f32_nearest_flux, float, NearestFluxes, F32_BLOCKS)
TILED_ENTRY(tiled_f64_nearest_flux, double, NearestFluxes, 2)
