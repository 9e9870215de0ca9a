// The frame of the kernels that sum the weights' gradient from tiles of x and dy in shared memory.
//
// A block takes a share of the gradient, which is some whole groups or a part of one, and a slice of the tiles. It
// copies one tile while it sums the one before. Both tensors keep their layout there, so all steps are parameters.
//
// A line is a few taps along one row of one channel of the filters, which a run of outputs slides over x. A task is a
// panel of filters times a bundle of lines, and its sums stay in the registers of a worker: a thread or a warp. Where a
// block has more workers than tasks, each sums a part of the runs. Their total goes to scratch, for `add_sums.cu`.
#pragma once

#include "core/kernels/grid.cuh"
#include "region.cuh"

// The coordinates of a tile's corner.
MIRRORED constexpr int COLUMN = 0, ROW = 1, PLANE = 2, IMAGE = 3, CHANNEL = 4, FILTER = 5;
MIRRORED constexpr int MOST_CELLS = 14;

MIRRORED struct TileAxis {
  // A tile's outputs are `phases` apart, so that it needs no cells between the taps of a dilated filter.
  Divisor phases, tiles;
  uint32_t size, outputs;
  Divisor starts;  // where workers begin. From a row they go on to each `starts`th.
  Divisor lines;   // of a filter
  uint32_t taps;
  uint32_t x_pitch, dy_pitch, tap_pitch;  // in bytes of shared memory, for an output and for a tap
};

MIRRORED struct TileParams {
  Region regions[2];  // of x and dy
  float* sums;
  TileAxis axes[CHANNEL];
  Divisor rounds;  // the blocks of one share and slice, if it has more tasks than a block has workers
  Divisor channel_shares, filter_shares, group_shares, share_groups, bundles, tasks;
  Divisor adjacent_parts;     // all or 1, whichever keeps a warp's loads in different banks
  Divisor adjacent_channels;  // likewise, among the lines
  Divisor run_phases;         // the step between a run's outputs
  Divisor line_phases;        // the lines of a row that start among its first `tap_step` taps
  uint32_t tap_step;  // between a line's taps. Each then lies where the one before it does for the run's next output.
  uint32_t share_channels, share_filters, groups, group_channels, group_filters;
  uint32_t slices, tiles, parts, walks;
  uint32_t x_start, dy_start, stage_bytes, channel_pitch, filter_pitch;
  uint32_t x_cells[MOST_CELLS], dy_cells[MOST_CELLS];  // the offsets of what a thread loads for a run
  uint32_t channel_step, window_step;                  // within a filter of the scratch
};

extern __shared__ __align__(16) char tile_memory[];

// A block's first group, channel, filter and task, and its slice.
struct Share {
  uint32_t group, channel, filter, task, slice;
};

struct Task {
  uint32_t group, first_filter, first_line;  // within the share
};

struct Line {
  uint32_t channel, plane, row, column;
};

// A worker has THREADS threads, and a run RUN outputs.
template <class T, int FILTERS, int LINES, int TAPS, int THREADS, int RUN>
class WeightTiles {
  const TileParams& p;
  uint32_t part;
  Task own;

  // Worked out anew at each use, so that it takes no registers from the sums.
  __device__ Share share() const {
    uint32_t block;
    asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
    const uint32_t task = p.rounds.peel(block) * p.tasks.value;
    const uint32_t channel = p.channel_shares.peel(block) * p.share_channels;
    const uint32_t filter = p.filter_shares.peel(block) * p.share_filters;
    const uint32_t group = p.group_shares.peel(block) * p.share_groups.value;
    return {group, channel, filter, task, block};
  }

  __device__ Task task(uint32_t number) const {
    const uint32_t group = p.share_groups.peel(number), bundle = p.bundles.peel(number);
    return {group, number * FILTERS, bundle * LINES};
  }

  __device__ Line line(uint32_t number) const {
    const uint32_t channel = p.adjacent_channels.peel(number);
    uint32_t piece = p.axes[COLUMN].lines.peel(number);
    const uint32_t phase = p.line_phases.peel(piece);
    const uint32_t row = p.axes[ROW].lines.peel(number), plane = p.axes[PLANE].lines.peel(number);
    return {channel + number * p.adjacent_channels.value, plane, row, phase + piece * TAPS * p.tap_step};
  }

  // Moves the lanes' coordinates to this tile.
  __device__ uint32_t corner_of(uint32_t tile, uint32_t corner) const {
    const uint32_t lane = threadIdx.x % 32;
#pragma unroll
    for (int a = 0; a < CHANNEL; a++) {
      const TileAxis& axis = p.axes[a];
      const uint32_t phase = a == IMAGE ? 0 : axis.phases.peel(tile);
      const uint32_t first = (a == IMAGE ? tile : axis.tiles.peel(tile)) * axis.size;
      if (lane == a) corner = first * axis.phases.value + phase;
    }
    return corner;
  }

  template <class Visit>
  __device__ void visit_runs(uint32_t stage, uint32_t corner, Visit visit) const {
    uint32_t counts[CHANNEL];  // of the outputs that exist
#pragma unroll
    for (int a = 0; a < CHANNEL; a++) {
      const TileAxis& axis = p.axes[a];
      const uint32_t left = axis.outputs - __shfl_sync(~0u, corner, a);
      counts[a] = min(axis.size, a == IMAGE ? left : axis.phases.divide(left + axis.phases.value - 1));
    }
#pragma unroll 1
    for (uint32_t walk = part < p.parts ? part : p.walks; walk < p.walks; walk += p.parts) {
      uint32_t rest = walk, at[CHANNEL], x = stage + p.x_start, dy = stage + p.dy_start;
      const uint32_t phase = p.run_phases.peel(rest);
      bool exists = true;
#pragma unroll
      for (int a = 0; a < CHANNEL; a++) {
        at[a] = a == IMAGE ? rest : p.axes[a].starts.peel(rest);
        if (a == COLUMN) at[a] = at[a] * RUN * p.run_phases.value + phase;
        x += at[a] * p.axes[a].x_pitch, dy += at[a] * p.axes[a].dy_pitch, exists &= at[a] < counts[a];
      }
      if (!exists) continue;
      const uint32_t outputs = p.run_phases.divide(counts[COLUMN] - at[COLUMN] + p.run_phases.value - 1);
      const TileAxis& rows = p.axes[ROW];
#pragma unroll 1
      for (uint32_t row = at[ROW]; row < counts[ROW]; row += rows.starts.value) {
        visit(x, dy, outputs);
        x += rows.starts.value * rows.x_pitch, dy += rows.starts.value * rows.dy_pitch;
      }
    }
  }

 public:
  __device__ explicit WeightTiles(const TileParams& p) : p(p) {
    uint32_t worker = threadIdx.x / THREADS;
    const uint32_t adjacent = p.adjacent_parts.peel(worker);
    own = task(share().task + p.tasks.peel(worker));
    part = worker * p.adjacent_parts.value + adjacent;
  }

  // Where the task's filters and lines lie, from a run's start. Any past the share's end are read, but never stored.
  __device__ uint32_t filter_offset(uint32_t filter) const {
    return (own.group * p.share_filters + min(own.first_filter + filter, p.share_filters - 1)) * p.filter_pitch;
  }

  __device__ uint32_t line_offset(uint32_t number) const {
    const Line at = line(own.first_line + number);
    return (own.group * p.share_channels + min(at.channel, p.share_channels - 1)) * p.channel_pitch +
           at.plane * p.axes[PLANE].tap_pitch + at.row * p.axes[ROW].tap_pitch + at.column * p.axes[COLUMN].tap_pitch;
  }

  // Calls `visit(x, dy, outputs)` with the start of each of the worker's runs, and the outputs left in its row.
  template <class Visit>
  __device__ void for_each_run(Visit visit) const {
    const Share first = share();
    uint32_t corner = threadIdx.x % 32 == CHANNEL ? first.group * p.group_channels + first.channel
                                                  : first.group * p.group_filters + first.filter;
    uint32_t stage = shared_address(tile_memory), other_stage = stage + p.stage_bytes;
#pragma unroll 1
    for (uint32_t next = first.slice; next < p.tiles + p.slices; next += p.slices) {
      const uint32_t next_corner = corner_of(next, corner), next_stage = other_stage;
      // Few warps may be needed, so x takes them from the first up and dy from the last down.
#pragma unroll 1
      for (uint32_t side = 0; side < 2 && next < p.tiles; side++) {
        copy_region<T>(p.regions[side], next_corner, next_stage + side * p.dy_start,
                       threadIdx.x ^ side * (TILE_THREADS - 32));
      }
      commit_copies();
      if (next >= p.slices) {
        wait_for_copies<1>();
        __syncthreads();  // the tile has been copied before it is read
        visit_runs(stage, corner, visit);
        __syncthreads();  // and has been read before its stage is written again
      }
      corner = next_corner, other_stage = stage, stage = next_stage;
    }
  }

  // Where the worker leaves one of its sums for `store`.
  __device__ static float& result(uint32_t filter, uint32_t line, uint32_t tap,
                                  uint32_t worker = threadIdx.x / THREADS) {
    return reinterpret_cast<float*>(tile_memory)[((worker * FILTERS + filter) * LINES + line) * TAPS + tap];
  }

  __device__ void store() const {
    __syncthreads();  // the results have been written
    const Share first = share();
    const uint32_t part_step = p.adjacent_parts.value > 1 ? 1 : p.tasks.value;
    const uint32_t filter_step = p.group_channels * p.axes[PLANE].taps * p.axes[ROW].taps * p.axes[COLUMN].taps;
#pragma unroll 1
    for (uint32_t cell = threadIdx.x; cell < p.tasks.value * LINES * TAPS; cell += TILE_THREADS) {
      const uint32_t tap = cell % TAPS, member = cell / TAPS % LINES, number = cell / (TAPS * LINES);
      float sums[FILTERS] = {};
#pragma unroll(FILTERS > 4 ? 1 : 4)
      for (uint32_t other = 0; other < p.parts; other++) {
        const uint32_t worker = number * p.adjacent_parts.value + other * part_step;
#pragma unroll
        for (int f = 0; f < FILTERS; f++) sums[f] += result(f, member, tap, worker);
      }
      const Task of = task(first.task + number);
      const Line at = line(of.first_line + member);
      const uint32_t group = first.group + of.group, column = at.column + tap * p.tap_step;
      const uint32_t channels = min(p.share_channels, p.group_channels - first.channel);
      if (group >= p.groups || at.channel >= channels || column >= p.axes[COLUMN].taps) continue;
      const uint32_t filters = min(p.share_filters, p.group_filters - first.filter);
      const uint32_t place = (at.plane * p.axes[ROW].taps + at.row) * p.axes[COLUMN].taps + column;
      const uint64_t filter =
          (uint64_t{first.slice} * p.groups + group) * p.group_filters + first.filter + of.first_filter;
      float* target =
          p.sums + filter * filter_step + (first.channel + at.channel) * p.channel_step + place * p.window_step;
#pragma unroll
      for (int f = 0; f < FILTERS; f++, target += filter_step) {
        if (of.first_filter + f < filters) *target = sums[f];
      }
    }
  }
};
