// 2-D stars and boxes, whose places are fixed at compile time and whose weights are not, and their sums.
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

template <class T, Form FORM, int RADIUS>
struct Pattern {
  static constexpr int VECTOR = Vector<T>::CELLS;
  static constexpr int HALO = div_ceil(RADIUS, VECTOR) * VECTOR;
  static constexpr int CENTRE = FORM == Form::box ? 2 * RADIUS * (RADIUS + 1) : 2 * RADIUS;

  static constexpr bool has(int dy, int dx) {
    return dy >= -RADIUS && dy <= RADIUS && (FORM == Form::box || dy == 0 || dx == 0);
  }

  static constexpr int index(int dy, int dx) {
    if (FORM == Form::box) return CENTRE + dy * (2 * RADIUS + 1) + dx;
    return CENTRE + dy + dx + (dy < 0 ? -RADIUS : dy > 0 ? RADIUS : 0);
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
    constexpr bool SHUFFLES_LAST = VECTOR == 4 && RADIUS % VECTOR == 1;
#pragma unroll
    for (int column = VECTOR; column <= HALO - SHUFFLES_LAST * VECTOR; column += VECTOR) {
      const Vector<T> left = Vector<T>::read(own - column), right = Vector<T>::read(own + column);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line[HALO - column + i] = left.at[i], line[HALO + column + i] = right.at[i];
    }
    if constexpr (SHUFFLES_LAST) {
      T &first = line[HALO - RADIUS], &last = line[HALO + VECTOR - 1 + RADIUS];
      first = __shfl_up_sync(ALL_LANES, line[HALO - RADIUS + VECTOR], 1);
      last = __shfl_down_sync(ALL_LANES, line[HALO - 1 + RADIUS], 1);
      if (threadIdx.x % WARP == 0) first = own[-RADIUS];
      if (threadIdx.x % WARP == WARP - 1) last = own[VECTOR - 1 + RADIUS];
    }
  }

  // A thread's sums, from a tile in shared memory. Each row is read once, from the top, so every sum gets its taps in
  // row-major order.
  template <bool IS_FULL, int PITCH, int ROWS>
  static __device__ __forceinline__ void sum(Vector<T> (&sums)[ROWS], const T* own, const T* weights) {
    if constexpr (FORM == Form::flux) sum_fluxes<IS_FULL, PITCH>(sums, own, weights);
    else sum_taps<IS_FULL, PITCH>(sums, own, weights);
  }

  // Two neighbours share the difference between them.
  template <bool IS_FULL, int PITCH, int ROWS>
  static __device__ __forceinline__ void sum_fluxes(Vector<T> (&sums)[ROWS], const T* own, const T* weights) {
    Vector<T> rows[ROWS + 2];
#pragma unroll
    for (int row = -1; row <= ROWS; ++row) rows[1 + row] = Vector<T>::read(own + row * PITCH);
    // `rise` is the later of the two cells less the earlier.
    const auto add = [&](T& sum, int dy, int dx, T rise) {
      const T weight = weights[index(dy, dx)];
      if (IS_FULL || weight != 0) sum = fma(dy + dx < 0 ? -weight : weight, rise, sum);
    };
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      T line[VECTOR + 2 * HALO];
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line[HALO + i] = rows[1 + row].at[i];
      read_halos(line, own + row * PITCH);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        const T centre = line[HALO + i];
        T sum = centre;
        add(sum, -1, 0, centre - rows[row].at[i]);
        add(sum, 0, -1, centre - line[HALO + i - 1]);
        add(sum, 0, 1, line[HALO + i + 1] - centre);
        add(sum, 1, 0, rows[row + 2].at[i] - centre);
        sums[row].at[i] = sum;
      }
    }
  }

  template <bool IS_FULL, int PITCH, int ROWS>
  static __device__ __forceinline__ void sum_taps(Vector<T> (&sums)[ROWS], const T* own, const T* weights) {
#pragma unroll
    for (int row = -RADIUS; row < ROWS + RADIUS; ++row) {
      T line[VECTOR + 2 * HALO];
      const Vector<T> middle = Vector<T>::read(own + row * PITCH);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) line[HALO + i] = middle.at[i];
      if (FORM == Form::box || (row >= 0 && row < ROWS)) read_halos(line, own + row * PITCH);
#pragma unroll
      for (int target = 0; target < ROWS; ++target) add_line<IS_FULL>(sums[target], &line[HALO], row - target, weights);
    }
  }

  template <bool IS_FULL>
  static __device__ __forceinline__ void add_line(Vector<T>& sum, const T* line, int dy, const T* weights) {
#pragma unroll
    for (int dx = -RADIUS; dx <= RADIUS; ++dx) {
      if (!has(dy, dx)) continue;
      const T weight = weights[index(dy, dx)];
      if ((!IS_FULL || index(dy, dx) == CENTRE) && weight == 0) continue;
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
