// Stars and boxes, whose places are fixed at compile time and whose weights are not, and their sums.
#pragma once

#include "axis.cuh"
#include "vector.cuh"

// `flux` is the star of radius 1 in flux form: y = u + sum of w * (x - u), over the neighbours x of the centre u.
enum class Form { star, box, flux };

template <class T>
struct PatternParams {
  Grids<T> grids;
  Tiling tiling;
  alignas(8) T weights[392 / sizeof(T)];  // one for each place of the pattern, in row-major order
};
static_assert(sizeof(PatternParams<float>) == 936 && sizeof(PatternParams<double>) == 936);

// A star or box with these radii along planes, rows and columns.
template <class T, Form FORM, int RZ, int RY, int RX>
struct Pattern {
  static constexpr int VECTOR = Vector<T>::CELLS;
  static constexpr int HALO = div_ceil(RX, VECTOR) * VECTOR;
  static constexpr int DEPTH = 2 * RZ + 1;
  static constexpr int CENTRE = FORM == Form::box ? DEPTH * (2 * RY + 1) * (2 * RX + 1) / 2 : RZ + RY + RX;

  static constexpr bool has(int dz, int dy, int dx) {
    return dy >= -RY && dy <= RY && (FORM == Form::box || (dz != 0) + (dy != 0) + (dx != 0) <= 1);
  }

  static constexpr int index(int dz, int dy, int dx) {
    if (FORM == Form::box) return CENTRE + (dz * (2 * RY + 1) + dy) * (2 * RX + 1) + dx;
    const int skipped = dz != 0 ? RY + RX : dy != 0 ? RX : 0, offset = dz + dy + dx;
    return CENTRE + offset + (offset < 0 ? -skipped : skipped);
  }

  // Whether no weight is zero but perhaps the centre's.
  static __device__ __forceinline__ bool is_full(const T* weights) {
    bool full = true;
#pragma unroll
    for (int i = 0; i <= 2 * CENTRE; ++i) full &= (i == CENTRE) | (weights[i] != 0);
    return opaque(full);
  }

  // Reads the halos of `line`, whose own cells lie at `own` in shared memory. The lanes of a warp hold neighbours.
  static __device__ __forceinline__ void read_halos(T (&line)[VECTOR + 2 * HALO], const T* own) {
    // A single f32 from each vector would meet a four-way bank conflict, which a shuffle does not.
    constexpr bool SHUFFLES_LAST = VECTOR == 4 && RX % VECTOR == 1;
#pragma unroll
    for (int column = VECTOR; column <= HALO - SHUFFLES_LAST * VECTOR; column += VECTOR) {
      const Vector<T> left = Vector<T>::read(own - column), right = Vector<T>::read(own + column);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line[HALO - column + i] = left.at[i], line[HALO + column + i] = right.at[i];
    }
    if constexpr (SHUFFLES_LAST) {
      T &first = line[HALO - RX], &last = line[HALO + VECTOR - 1 + RX];
      first = __shfl_up_sync(ALL_LANES, line[HALO - RX + VECTOR], 1);
      last = __shfl_down_sync(ALL_LANES, line[HALO - 1 + RX], 1);
      if (threadIdx.x % WARP == 0) first = own[-RX];
      if (threadIdx.x % WARP == WARP - 1) last = own[VECTOR - 1 + RX];
    }
  }

  // Adds what one plane in shared memory gives to a thread's sums in DEPTH planes, of which it is the last for the
  // first. Each row is read once, from the top, so every sum gets its taps in row-major order. The thread's own
  // rows may be `held` in registers already.
  template <bool IS_FULL, int PITCH, int ROWS>
  static __device__ __forceinline__ void add_plane(Vector<T> (&sums)[DEPTH][ROWS], const T* own, const T* weights,
                                                   const Vector<T> (*held)[ROWS] = nullptr) {
    if constexpr (FORM == Form::flux) add_fluxes<IS_FULL, PITCH>(sums, own, weights, held);
    else add_taps<IS_FULL, PITCH>(sums, own, weights, held);
  }

  // Two neighbours share the difference between them. A plane's sum starts only when the plane comes, and until then
  // its place holds the cells of the plane before.
  template <bool IS_FULL, int PITCH, int ROWS>
  static __device__ __forceinline__ void add_fluxes(Vector<T> (&sums)[DEPTH][ROWS], const T* own, const T* weights,
                                                    const Vector<T> (*held)[ROWS]) {
    Vector<T> rows[ROWS + 2 * RY];
#pragma unroll
    for (int row = -RY; row < ROWS + RY; ++row)
      rows[RY + row] = held && row >= 0 && row < ROWS ? (*held)[row] : Vector<T>::read(own + row * PITCH);
    // `rise` is the later of the two cells less the earlier.
    const auto add = [&](T& sum, int dz, int dy, int dx, T rise) {
      const T weight = weights[index(dz, dy, dx)];
      if (IS_FULL || weight != 0) sum = fma(dz + dy + dx < 0 ? -weight : weight, rise, sum);
    };
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      T line[VECTOR + 2 * HALO];
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line[HALO + i] = rows[RY + row].at[i];
      read_halos(line, own + row * PITCH);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        const T centre = line[HALO + i];
        T sum = centre;
        if constexpr (RZ > 0) {
          const T rise = centre - sums[1][row].at[i];
          add(sums[0][row].at[i], 1, 0, 0, rise);
          add(sum, -1, 0, 0, rise);
          sums[2][row].at[i] = centre;
        }
        if constexpr (RY > 0) add(sum, 0, -1, 0, centre - rows[row].at[i]);
        add(sum, 0, 0, -1, centre - line[HALO + i - 1]);
        add(sum, 0, 0, 1, line[HALO + i + 1] - centre);
        if constexpr (RY > 0) add(sum, 0, 1, 0, rows[row + 2].at[i] - centre);
        sums[RZ][row].at[i] = sum;
      }
    }
  }

  template <bool IS_FULL, int PITCH, int ROWS>
  static __device__ __forceinline__ void add_taps(Vector<T> (&sums)[DEPTH][ROWS], const T* own, const T* weights,
                                                  const Vector<T> (*held)[ROWS]) {
#pragma unroll
    for (int row = -RY; row < ROWS + RY; ++row) {
      const bool is_own = row >= 0 && row < ROWS;
      T line[VECTOR + 2 * HALO];
      const Vector<T> middle = held && is_own ? (*held)[row] : Vector<T>::read(own + row * PITCH);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line[HALO + i] = middle.at[i];
      if (FORM == Form::box || is_own) read_halos(line, own + row * PITCH);
#pragma unroll
      for (int plane = 0; plane < DEPTH; ++plane) {
#pragma unroll
        for (int target = 0; target < ROWS; ++target) {
          add_line<IS_FULL>(sums[plane][target], &line[HALO], RZ - plane, row - target, weights);
        }
      }
    }
  }

  template <bool IS_FULL>
  static __device__ __forceinline__ void add_line(Vector<T>& sum, const T* line, int dz, int dy, const T* weights) {
    if (!has(dz, dy, 0)) return;
#pragma unroll
    for (int dx = -RX; dx <= RX; ++dx) {
      if (!has(dz, dy, dx)) continue;
      const T weight = weights[index(dz, dy, dx)];
      if ((!IS_FULL || index(dz, dy, dx) == CENTRE) && weight == 0) continue;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) sum.at[i] = fma(weight, line[dx + i], sum.at[i]);
    }
  }
};

// A bit for each cell of ROWS vectors, the first at input row `y` and column `x`, that gets no sum.
template <int ROWS, class T>
__device__ __forceinline__ uint32_t kept_cells(const Grids<T>& g, int y, int x) {
  constexpr int VECTOR = Vector<T>::CELLS;
  static_assert(ROWS * VECTOR <= 32);
  uint32_t columns = 0, cells = 0;
#pragma unroll
  for (int i = 0; i < VECTOR; ++i) columns |= uint32_t{is_kept(g.columns, x + i)} << i;
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
    cells |= (is_kept(g.rows, y + row) ? (1u << VECTOR) - 1 : columns) << row * VECTOR;
  return cells;
}
