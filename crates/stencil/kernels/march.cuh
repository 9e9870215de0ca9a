// Stars and boxes by marching along the outermost axis, one step or several at once: y[i] = sum of w[d] * x[i + d], by
// one FMA for each weight that is not zero, in row-major order. A 2-D grid comes as planes of one row.
//
// Columns have stride 1 and each side is below 2^30; pitch and alignment are free. A block owns a tile of each plane in
// a range, and a thread 16 bytes of ROWS rows. Planes arrive in a ring in shared memory, AHEAD of their use. Each adds
// its taps to the sums of the 2 * RADIUS + 1 planes around it, which stay in registers, and finishes the oldest.
//
// Each fused step is a level with its own sums, which takes in what the level before finished one turn earlier, so a
// turn has one barrier. Every level spoils more of the tile's rim, and tiles overlap by that margin. DRAM limits one
// level. Several leave room for few warps, so the usual turn is one straight piece of code, with all else in branches
// before and after it.
#pragma once

#include "ghosts.cuh"
#include "pattern.cuh"
#include "plane_loader.cuh"
#include "plane_writer.cuh"
#include "turns.cuh"
#include "update.cuh"

template <class T, Form FORM, int RANK, int RADIUS, int LEVELS, int WARPS, int ROWS, int AHEAD>
struct March {
  static constexpr int RY = RANK == 3 ? RADIUS : 0;
  using Taps = Pattern<T, FORM, RADIUS, RY, RADIUS>;
  static constexpr int VECTOR = Taps::VECTOR, HALO = Taps::HALO;
  static constexpr int THREADS = WARPS * WARP, ACROSS = RANK == 3 ? WARP : THREADS;
  static constexpr int LINES = THREADS / ACROSS * ROWS + 2 * RY;
  using Loader = PlaneLoader<T, THREADS, LINES, ACROSS, HALO>;
  static constexpr int PITCH = Loader::PITCH, PLANE = LINES * PITCH;
  static_assert(RANK == 3 || ROWS == 1);

  // Rings reach RADIUS planes back, for kept cells, folded ends and the update.
  static constexpr int INPUT_SLOTS = RADIUS + 1 + AHEAD, SLOTS = RADIUS + 2;
  using InputPlace = RingPlace<INPUT_SLOTS, PLANE * sizeof(T)>;
  using LevelPlace = RingPlace<SLOTS, PLANE * sizeof(T)>;
  // Shared memory holds the loader's table, the writer's relays, the input's ring, and one for each later level.
  static constexpr int TABLE = 1024 / sizeof(T), RINGS = TABLE + THREADS * VECTOR;
  static_assert(LINES * sizeof(int64_t) <= TABLE * sizeof(T));
  static_assert(LEVELS * 2 * RADIUS * LINES <= THREADS && (LEVELS - 1) * 2 * RY * PITCH / VECTOR <= THREADS,
                "a thread makes one ghost for each axis");

  using Rows = Vector<T>[ROWS];
  using Sums = Rows[Taps::DEPTH];

  const PatternParams<T>& p;
  const Grids<T>& g;
  const int levels;     // with fewer than LEVELS, the last sums are still the last level's; some before them are idle
  const Place corner;   // the block's first output; the first range of planes starts before the grid
  const int top, left;  // the tile's first cell in the input, margin included
  const int row, column;  // this thread's first, in the tile
  const T* requested;     // the plane that this turn asks for, as if it lay inside; at first, this block's grid
  const Loader loader;
  const uint32_t own;  // the address of this thread's first cell in the first slot
  const uint32_t kept;
  int first_plane, planes;  // that the first level takes in
  PlaneWriter<T, ROWS> writer;
  Ghost column_ghost, row_ghost;
  uint32_t ghost_axes;  // bit 0 if the tile has ghosts beyond the columns, and bit 1 if beyond the rows
  // The turns that ask for a plane inside the grid, by vectors.
  Stretch vector_requests;
  // The turns on which every plane in hand is inside and not kept, and those on which this thread has nothing to
  // prepare, and no sum to replace.
  Stretch calm, nothing_before, nothing_after;

  int turn = 0;
  // Of the planes that this turn takes in, asks for and passes on.
  InputPlace input_place = {0}, free_place = {AHEAD * PLANE * sizeof(T)};
  LevelPlace taken_place = {0}, passed_place = taken_place.next();
  Sums sums[LEVELS] = {};
  UpdateCells<T, ROWS, VECTOR> update{g.update};

  __device__ __forceinline__ explicit March(const PatternParams<T>& p)
      : p(p), g(p.grids), levels(LEVELS == 1 ? 1 : p.tiling.steps), corner(p.tiling.corner()),
        top(corner.y + g.rows.origin - p.tiling.margins[1]), left(corner.x + g.columns.origin - p.tiling.margins[2]),
        row(threadIdx.x / ACROSS * ROWS), column(threadIdx.x % ACROSS * VECTOR),
        requested(g.input + corner.grid * g.batch.input_stride),
        loader(g, requested, top - RY, left - HALO, reinterpret_cast<int64_t*>(shared_cells<T>()), rings()),
        own(opaque(shared_address(rings() + (RY + row) * PITCH + HALO + column))),
        kept(opaque(kept_cells<ROWS>(g, top + row, left + column))) {
    const int start = corner.z - p.tiling.margins[0], first = max(start, 0), size = g.planes.input_size;
    first_plane = first + g.planes.origin - levels * RADIUS;
    planes = min(start + p.tiling.sizes[0], static_cast<int>(g.planes.output_size)) - first + 2 * levels * RADIUS;
    requested += (first_plane + AHEAD) * g.planes.input_stride;
    writer.start(g, p.tiling, {corner.grid, first, corner.y, corner.x}, first_output_turn(), row, column);

    // The loader folds the input's rows, and finds the fill value in place for those that it leaves out.
    const TileAxis<int> columns = {left - HALO, PITCH, 1, RADIUS}, rows = {top - RY, LINES, PITCH / VECTOR, RY};
    ghost_axes = opaque(columns.meets_ghosts(g.columns) | rows.meets_ghosts(g.rows) << 1);
    column_ghost = own_ghost(columns, g.columns, PLANE, 0);
    if constexpr (LEVELS > 1 && RY > 0) row_ghost = own_ghost(rows, g.rows, PLANE / VECTOR, 1);

    const int rim = g.planes.boundary == Boundary::Keep ? g.planes.radius : 0;
    vector_requests =
        Stretch::of(-first_plane - AHEAD, min(planes, size - first_plane) - AHEAD).only_if(loader.loads_vectors);
    nothing_before = vector_requests.only_if(!meets_ghosts() & (levels == LEVELS));
    calm = Stretch::of(rim + LEVELS * (RADIUS + 1) - 1 - first_plane, size - rim + RADIUS - first_plane);
    nothing_after = calm.only_if(kept == 0);
  }

  // This thread's ghost among those of the levels from `first_level` on, counted from the slot of the input's ring or
  // of the second level's. A plane has `len` items.
  __device__ __forceinline__ Ghost own_ghost(const TileAxis<int>& along, const Axis& axis, int len,
                                             int first_level) const {
    if (!along.meets_ghosts(axis)) return {NO_SOURCE, NO_SOURCE};
    const int count = along.ghost_count(len), level = first_level + threadIdx.x / count;
    const Ghost ghost = along.ghost(axis, threadIdx.x % count);
    const auto place = [&](int cell) {
      return opaque(cell == NO_SOURCE ? cell : max(level - 1, 0) * SLOTS * len + cell);
    };
    return {place(level < levels ? ghost.target : NO_SOURCE), place(ghost.source)};
  }

  static __device__ __forceinline__ T* rings(int bytes = 0) { return shared_cells<T>() + RINGS + bytes / sizeof(T); }
  // Where the ring starts that `level`, which is not the first, takes in from.
  static __device__ __forceinline__ int ring(int level) { return InputPlace::BYTES + (level - 1) * LevelPlace::BYTES; }

  __device__ __forceinline__ T* own_at(int bytes) const {
    return static_cast<T*>(__cvta_shared_to_generic(own + bytes));
  }

  // This thread's cells of the plane that the level with these sums took in `age` turns ago.
  __device__ __forceinline__ const T* own_cells(int index, int age) const {
    if (index == 0) return own_at(age == 0 ? input_place.bytes : input_place.before(age).bytes);
    const int place = age == 0 ? taken_place.bytes : taken_place.before(age).bytes;
    return own_at(ring(level_of(index)) + place);
  }

  __device__ __forceinline__ int level_of(int index) const { return index == LEVELS - 1 ? levels - 1 : index; }
  // The plane that `level` takes in on this turn. It finishes the one RADIUS before.
  __device__ __forceinline__ int plane_of(int level) const { return first_plane + turn - level * (RADIUS + 1); }
  __device__ __forceinline__ int first_output_turn() const { return levels * (2 * RADIUS + 1) - 1; }
  __device__ __forceinline__ bool meets_ghosts() const { return ghost_axes & (LEVELS > 1 && RY > 0 ? 3 : 1); }
  __device__ __forceinline__ bool folds() const {
    return LEVELS > 1 && needs_ghosts(g.planes) & (g.planes.boundary != Boundary::Constant);
  }

  __device__ __forceinline__ void fill(T* cells, int count) const {
#pragma unroll 1
    for (int i = opaque(threadIdx.x) * VECTOR; i < count; i += THREADS * VECTOR) {
      Vector<T>::all(g.fill).write_shared(cells + i);
    }
  }

  // Starts the copies of input plane `number`, wherever it lies.
  __device__ __forceinline__ void request(int number, int bytes) const {
    if (number >= planes) return;
    int z = first_plane + number;
    if (!is_inside(g.planes, z)) z = near_source_index(g.planes, z);
    const T* plane = requested + (z - plane_of(0) - AHEAD) * g.planes.input_stride;
    if (z == NO_SOURCE) fill(rings(bytes), g.planes.boundary == Boundary::Constant ? PLANE : 0);
    else if (loader.loads_vectors) loader.template load<VECTOR>(bytes, plane, true);
    else loader.template load<1>(bytes, plane, true);
  }

  // Afterwards each level finds what it has to take in where the sums before its own end.
  __device__ __forceinline__ void make_ghosts() {
    T* finished = rings(ring(1) + taken_place.bytes);
    if (ghost_axes & 1) {
      column_ghost.make(threadIdx.x < 2 * RADIUS * LINES ? rings(input_place.bytes) : finished, g.fill);
      __syncthreads();  // these writes, before the rows' ghosts or the sums read them
    }
    if (LEVELS > 1 && RY > 0 && ghost_axes & 2) {
      row_ghost.make(reinterpret_cast<Vector<T>*>(finished), Vector<T>::all(g.fill));
      __syncthreads();  // these writes, before the sums read them
    }
#pragma unroll
    for (int index = 1; index < LEVELS; ++index) read_rows(sums[index - 1][0], own_cells(index, 0));
  }

  static __device__ __forceinline__ void read_rows(Rows& rows, const T* cells) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) rows[i] = Vector<T>::read(cells + i * PITCH);
  }

  // `middle` holds this thread's part of the plane.
  template <bool IS_FULL>
  __device__ __forceinline__ void take_in(Sums& sums, const T* cells, const Rows* middle = nullptr) const {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
#pragma unroll
      for (int later = 1; later < Taps::DEPTH; ++later) sums[later - 1][i] = sums[later][i];
      sums[Taps::DEPTH - 1][i] = {};
    }
    Taps::template add_plane<IS_FULL, PITCH>(sums, cells, p.weights, middle);
  }

  // A level reads a folded plane from its source's slot. The first planes' sources lie ahead of them, so once the last
  // of those has come, it takes in the whole first window again.
  __device__ __forceinline__ void take_in_with_care(int index) {
    if (index == 0) return take_in<false>(sums[0], own_cells(0, 0));
    const int plane = plane_of(level_of(index));
    int next = folds() & (plane == RADIUS) ? -RADIUS : plane;
#pragma unroll 1
    do {
      // Past the end nothing more is stored, so a source may be older than the ring is long.
      uint32_t age = 0;
      if (folds() & (plane >= RADIUS)) age = uint32_t(plane - max(near_source_index(g.planes, next), 0)) % SLOTS;
      take_in<false>(sums[index], own_cells(index, age));
    } while (++next <= plane);
  }

  // Puts the input or the fill value in place of the sums that do not count.
  __device__ __forceinline__ void replace_sums(bool is_calm) {
#pragma unroll
    for (int index = 0; index < LEVELS; ++index) {
      const int finished = plane_of(level_of(index)) - RADIUS;
      const uint32_t cells = !is_calm && is_kept(g.planes, finished) ? ~0u : kept;
      const bool is_filled = !is_calm && (g.planes.boundary == Boundary::Constant) & !is_inside(g.planes, finished);
      Rows old;
      read_rows(old, own_cells(index, RADIUS));
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        // Later levels copy the zeros of the first.
        sums[index][0][i].blend(cells >> i * VECTOR, index == 0 && g.clears_border ? Vector<T>{} : old[i]);
        if (index < LEVELS - 1 && is_filled) sums[index][0][i] = Vector<T>::all(g.fill);
      }
    }
  }

  // Updates this turn's results, and starts to read the operands for the next.
  __device__ __forceinline__ void apply_update() {
    Rows old;
    read_rows(old, own_cells(0, RADIUS));
    const int z = turn + 1 - first_output_turn();
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
#pragma unroll
      for (int cell = 0; cell < VECTOR; ++cell) {
        sums[0][0][i].at[cell] = update.apply(g.update, i, cell, sums[0][0][i].at[cell], old[i].at[cell]);
      }
    }
    if (!Span{0, planes - 2 * RADIUS}.holds(z)) return;
    const Place at = {corner.grid, first_plane + RADIUS - g.planes.origin + z, corner.y + row, corner.x + column};
    update.template read_fields<1>(g.update, at, writer.own_cells);
  }

  template <bool IS_PLAIN>
  __device__ __forceinline__ void take_turn() {
    wait_for_groups_but<AHEAD - 1>();
    __syncthreads();  // this turn's input and the last turn's planes before their reads; its reads before new writes
    if (!IS_PLAIN || !nothing_before.holds(turn)) {
      if (meets_ghosts() | (levels < LEVELS)) make_ghosts();
      if (!IS_PLAIN || !vector_requests.holds(turn)) request(turn + AHEAD, free_place.bytes);
    }
    // From the last level back, since each finds its own cells where the one before left them.
#pragma unroll
    for (int index = LEVELS - 1; index >= 0; --index) {
      if (IS_PLAIN) take_in<true>(sums[index], own_cells(index, 0), index > 0 ? &sums[index - 1][0] : nullptr);
      else if (index == LEVELS - 1 || index < levels - 1) take_in_with_care(index);
    }
    if (IS_PLAIN) loader.template load<VECTOR>(free_place.bytes, requested, vector_requests.holds(turn));
    end_group_of_copies();
    if (LEVELS == 1 && g.has_update) apply_update();
    if (!nothing_after.holds(turn)) IS_PLAIN && calm.holds(turn) ? replace_sums(true) : replace_sums(false);
#pragma unroll
    for (int level = 0; level < LEVELS - 1; ++level) {
      // A folded plane is not stored, since it would push its source out of the ring.
      if (!IS_PLAIN && folds() & !is_inside(g.planes, plane_of(level) - RADIUS)) continue;
      T* cells = own_at(ring(level + 1) + passed_place.bytes);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) sums[level][0][i].write_shared(cells + i * PITCH);
    }
    writer.write(g, turn, sums[LEVELS - 1][0], shared_cells<T>() + TABLE);
    ++turn, requested += g.planes.input_stride;
    input_place = input_place.next(), free_place = free_place.next();
    taken_place = passed_place, passed_place = passed_place.next();
  }

  // Turns need care while a level takes in its first window again, or a folded plane.
  __device__ __forceinline__ int end_of_plain_turns() const {
    const int turns = planes + levels - 1;
    if (!folds()) return turns;
    const int end = min(turns, static_cast<int>(g.planes.input_size) + RADIUS - first_plane);
    return plane_of(levels - 1) > RADIUS ? end : min(end, 2 * RADIUS + 1 - first_plane);
  }

  __device__ __forceinline__ void run() {
    if (RY > 0 && ghost_axes & 2) fill(rings(), INPUT_SLOTS * PLANE);
    __syncthreads();  // the fill and the loader's table, before the first copies
    const bool is_full = Taps::is_full(p.weights);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int number = 0; number < AHEAD; ++number) {
      request(number, number * PLANE * sizeof(T));
      end_group_of_copies();
    }
    // The plain turns have a loop of their own, in which no sum moves between registers.
#pragma unroll 1
    while (turn < planes + levels - 1) {
      const int end = is_full ? end_of_plain_turns() : 0;
      // Fluxes need the plane before. Over two turns its registers and this one's swap roles, and never move.
      constexpr bool TWICE = FORM == Form::flux && LEVELS > 1;
#pragma unroll 1
      while (TWICE && turn + 1 < end) take_turn<true>(), take_turn<true>();
#pragma unroll 1
      while (!TWICE && turn < end) take_turn<true>();
      if (turn < planes + levels - 1) take_turn<false>();
    }
  }
};

// The name holds all that the planner must know of the kernel, so that one that it describes wrongly is not found.
#define MARCH_ENTRY(NAME, T, FORM, RANK, RADIUS, LEVELS, WARPS, ROWS, AHEAD, BLOCKS)                  \
  extern "C" __global__ __launch_bounds__(WARPS * WARP, BLOCKS) void                                  \
      march_##NAME##_##FORM##RANK##d_r##RADIUS##_l##LEVELS##_##WARPS##x##ROWS##_a##AHEAD##_b##BLOCKS( \
          const __grid_constant__ PatternParams<T> p) {                                               \
    March<T, Form::FORM, RANK, RADIUS, LEVELS, WARPS, ROWS, AHEAD>(p).run();                          \
  }
