// Strided transposed convolutions whose groups have few channels or few filters, in any type, on the FMA units. It also
// takes forward ones with few filters, which have one phase.
//
// The outputs of one stride by one stride form a cell, and all of its phases read the same few inputs. A thread sums
// PHASES phases of CELLS cells for a chunk of filters. It loads each input once through L1, and gives it to those
// phases that have a tap on it, so no zeros are inserted. The block's weights are in shared memory, as f32. Steps
// within an image are below 2^32. Instruction issue limits many channels, and memory few.
#include "master.cuh"
#include "run.cuh"
#include "volume.cuh"
#include "walk.cuh"

MIRRORED constexpr int THREADS = 128, CELLS = 4, PHASES = 4;

// Phase f of cell n is output `n * phases + f - shift`. For each j below `inputs`, it takes input
// `n * leap + first_input + j * step` times tap `f + first_tap + j * tap_step`, if there is one. All of that wraps.
MIRRORED struct CellAxis {
  Divisor cells, phases;
  uint32_t shift, inputs, first_input, leap, step, first_tap, tap_step;
};

MIRRORED struct PhasesParams {
  Params p;
  Depth depth;
  Located weights;
  int64_t input_steps[3];  // in bytes, between channels, and a cell's rows and columns of inputs
  CellAxis down, across;
  Route deep;
  // A slot is a chunk of a group's filters. Neighbouring threads take `lanes` slots, which are one block's set.
  Divisor lanes, chunks, sets, phase_sets, planes;
  Divisor plane_taps, filter_width, channels;
  // After the list of taps, shared memory is [slot][step of the walk in depth][row][column][channel][filter].
  uint32_t tap_pitch, slot_pitch;
  uint32_t has_vectors;  // the channels of a step are adjacent and aligned in the input
  uint32_t has_runs;     // so are a chunk's four filters in the output
  uint32_t has_pairs;    // so are each two phases
};

// STEP channels are taken at a time, and divide those of a group.
template <int FILTERS, int STEP>
class Cells {
  using Sums = float[PHASES * FILTERS];
  struct alignas((STEP * FILTERS) % 4 ? 4 : 16) Weights {
    float values[STEP][FILTERS];
  };

  // A cell's first input.
  struct Corner {
    const char* address;
    uint32_t row, column;
  };

  const PhasesParams& c;
  const Params& p;
  uint32_t first_slot, lane, first_phase, plane, first_cell;
  Walk deep;

  // Its row and column count cells. Past the last cell, its image does not exist.
  __device__ Pixel cell(uint32_t index) const {
    uint32_t image = first_cell + index * c.lanes.divide(THREADS);
    const uint32_t column = c.across.cells.peel(image), row = c.down.cells.peel(image);
    return {image, plane, row, column};
  }

  // Its column and row within a cell. Past the last phase, the row is one that no tap or output has.
  __device__ uint2 phase(int index) const {
    uint32_t row = first_phase + index;
    const uint32_t column = c.across.phases.peel(row);
    return {column, row < c.down.phases.value ? row : 1u << 31};
  }

  // They are read in the master's order. Filters past a group's last are zeros.
  __device__ void copy_weights(float* shared) const {
    const uint32_t count = c.lanes.value * c.channels.value * FILTERS * c.plane_taps.value;
    with_elements(c.weights.first, p.input_type, [&]<class T>(const T* weights) {
#pragma unroll 1
      for (uint32_t q = 0; q < deep.count; q++, shared += c.plane_taps.value * c.tap_pitch) {
        const T* const slice = weights + deep.tap(q) * c.weights.tap_steps[0];
        constexpr int IN_FLIGHT = 4;
#pragma unroll 1
        for (uint32_t first = threadIdx.x; first < count; first += IN_FLIGHT * THREADS) {
          Run<T, 1> values[IN_FLIGHT];
          uint32_t targets[IN_FLIGHT];
#pragma unroll
          for (int i = 0; i < IN_FLIGHT; i++) {
            uint32_t rest = min(first + i * THREADS, count - 1);
            const uint32_t tap = c.plane_taps.peel(rest), member = rest % FILTERS;
            uint32_t slot = rest / FILTERS;
            const uint32_t channel = c.channels.peel(slot);
            uint32_t group = first_slot + slot;
            const uint32_t filter = c.chunks.peel(group) * FILTERS + member;
            const uint32_t r = c.filter_width.divide(tap), s = tap - r * c.filter_width.value;
            const int32_t offset =
                c.weights.offset(group, filter, channel) + r * c.weights.tap_steps[1] + s * c.weights.tap_steps[2];
            values[i] = Run<T, 1>::at(slice + offset, filter < p.group_filters);
            targets[i] = slot * c.slot_pitch + tap * c.tap_pitch + channel * FILTERS + member;
          }
#pragma unroll
          for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * THREADS < count) shared[targets[i]] = values[i][0];
        }
      }
    });
  }

  // For each of a cell's inputs and each phase, the bytes from a plane's weights to its tap's, or -1 if it has none.
  __device__ void list_taps(int* offsets) const {
    for (uint32_t index = threadIdx.x; index < c.down.inputs * c.across.inputs * PHASES; index += THREADS) {
      const uint32_t y = index / PHASES / c.across.inputs, x = index / PHASES % c.across.inputs;
      const uint32_t r = phase(index % PHASES).y + c.down.first_tap + y * c.down.tap_step;
      const uint32_t s = phase(index % PHASES).x + c.across.first_tap + x * c.across.tap_step;
      const int offset = (r * p.columns.filter + s) * c.tap_pitch * sizeof(float);
      offsets[index] = r < p.rows.filter && s < p.columns.filter ? offset : -1;
    }
  }

  __device__ void load(float (&values)[CELLS][STEP], const char* const (&sources)[CELLS],
                       const bool (&inside)[CELLS]) const {
    with_elements(nullptr, p.input_type, [&]<class T>(const T*) {
      const auto load_runs = [&]<int RUN>() {
        Run<T, RUN> runs[CELLS][STEP / RUN];
#pragma unroll
        for (int i = 0; i < CELLS; i++) {
          const T* source = reinterpret_cast<const T*>(sources[i]);
          __builtin_assume(__isGlobal(source));
#pragma unroll
          for (int j = 0; j < STEP / RUN; j++, source = next(source, uint32_t(p.input_strides.channel)))
            runs[i][j] = Run<T, RUN>::at(source, inside[i]);
        }
#pragma unroll
        for (int i = 0; i < CELLS * STEP; i++) values[i / STEP][i % STEP] = runs[i / STEP][i % STEP / RUN][i % RUN];
      };
      if (STEP > 1 && c.has_vectors) load_runs.template operator()<STEP>();
      else load_runs.template operator()<1>();
    });
  }

  // Adds one plane's inputs of STEP channels, which are `start` bytes from the cells' corners.
  __device__ void add_step(Sums (&sums)[CELLS], const Corner (&corners)[CELLS], int64_t start, uint32_t rows_inside,
                           const int4* taps, const char* weights) const {
#pragma unroll 1
    for (uint32_t y = 0; y < c.down.inputs; y++, start += c.input_steps[1]) {
      int64_t offset = start;
#pragma unroll 1
      for (uint32_t x = 0; x < c.across.inputs; x++, offset += c.input_steps[2], taps++) {
        const char* sources[CELLS];
        bool inside[CELLS];
#pragma unroll
        for (int i = 0; i < CELLS; i++) {
          sources[i] = corners[i].address + offset;
          inside[i] = (corners[i].row + y * c.down.step < rows_inside) &
                      (corners[i].column + x * c.across.step < p.columns.input);
        }
        float values[CELLS][STEP];
        load(values, sources, inside);
        const int offsets[PHASES] = {taps->x, taps->y, taps->z, taps->w};
#pragma unroll
        for (int k = 0; k < PHASES; k++) {
          if (offsets[k] < 0) continue;
          const Weights tap = *reinterpret_cast<const Weights*>(weights + offsets[k]);
#pragma unroll
          for (int i = 0; i < STEP * FILTERS * CELLS; i++) {
            const int j = i / CELLS / FILTERS, f = i / CELLS % FILTERS;
            float& sum = sums[i % CELLS][k * FILTERS + f];
            sum = fmaf(tap.values[j][f], values[i % CELLS][j], sum);
          }
        }
      }
    }
  }

  __device__ void write(Sums& sums, const Pixel& cell, uint32_t filter, uint32_t filters) const {
    const uint32_t top = cell.row * c.down.phases.value - c.down.shift;
    const uint32_t left = cell.column * c.across.phases.value - c.across.shift;
    const auto exists = [&](int k) {
      return (phase(k).y < c.down.phases.value) & (top + phase(k).y < p.rows.output) &
             (left + phase(k).x < p.columns.output);
    };
    const auto offset = [&](const Strides& strides, int64_t plane_stride, int k) {
      return strides.at(cell.image, filter, int(top), int(left)) + plane * plane_stride +
             strides.at(0, 0, phase(k).y, phase(k).x);
    };
    finish_together(sums, p.epilogue, [&] {
      with_elements(p.epilogue.residual, p.output_type, [&]<class Out>(const Out* residual) {
#pragma unroll
        for (int i = 0; i < PHASES * FILTERS; i++) {
          const int k = i / FILTERS, f = i % FILTERS;
          const Out* const first = residual + offset(p.residual_strides, c.depth.residual_stride, k);
          sums[i] += Run<Out, 1>::at(stepped(first, f, p.residual_strides.channel), exists(k) & (f < filters))[0];
        }
      });
    });
    with_elements(p.output, p.output_type, [&]<class Out>(const Out*) {
      // Each store takes ALONG phases of ACROSS filters.
      const auto store = [&]<int ALONG, int ACROSS>() {
        using Outputs = Run<Out, ALONG * ACROSS>;
#pragma unroll
        for (int k = 0; k < PHASES; k += ALONG) {
          Out* const first = static_cast<Out*>(p.output) + offset(p.output_strides, c.depth.output_stride, k);
#pragma unroll
          for (int f = 0; f < FILTERS; f += ACROSS) {
            float values[ALONG * ACROSS];
#pragma unroll
            for (int i = 0; i < ALONG * ACROSS; i++) values[i] = sums[(k + i / ACROSS) * FILTERS + f + i % ACROSS];
            Outputs* const target = reinterpret_cast<Outputs*>(stepped(first, f, p.output_strides.channel));
            if (exists(k) & (f < filters)) *target = Outputs::of(values);
          }
        }
      };
      if (FILTERS == 4 && c.has_runs) store.template operator()<1, FILTERS == 4 ? 4 : 1>();
      else if (c.has_pairs) store.template operator()<2, 1>();
      else store.template operator()<1, 1>();
    });
  }

 public:
  __device__ explicit Cells(const PhasesParams& c) : c(c), p(c.p) {
    uint32_t tile = blockIdx.x, thread = threadIdx.x;
    first_slot = c.sets.peel(tile) * c.lanes.value, lane = c.lanes.peel(thread);
    first_phase = c.phase_sets.peel(tile) * PHASES, plane = c.planes.peel(tile);
    first_cell = tile * c.lanes.divide(THREADS) * CELLS + thread;
    deep = Walk::to(plane, c.depth.axis, c.deep);
  }

  __device__ __forceinline__ void run(int4* taps) const {
    float* const shared = reinterpret_cast<float*>(taps + c.down.inputs * c.across.inputs);
    list_taps(&taps->x);
    copy_weights(shared);
    uint32_t group = first_slot + lane;
    const uint32_t member = c.chunks.peel(group) * FILTERS, filter = group * p.group_filters + member;
    Sums sums[CELLS];
    Corner corners[CELLS];
#pragma unroll
    for (int i = 0; i < CELLS; i++) {
      const Pixel at = cell(i);
      const uint32_t row = at.row * c.down.leap + c.down.first_input;
      const uint32_t column = at.column * c.across.leap + c.across.first_input;
      const int64_t offset =
          p.input_strides.at(min(at.image, p.batch - 1), group * p.group_channels, int(row), int(column));
      corners[i] = {static_cast<const char*>(p.input) + computed_now(offset * size_bytes(p.input_type)), row, column};
#pragma unroll
      for (int j = 0; j < PHASES * FILTERS; j++) sums[i][j] = __ldg(p.epilogue.bias + filter + j % FILTERS);  // padded
    }
    wait_for_previous_kernel();
    __syncthreads();  // the taps and the weights have been written

#pragma unroll 1
    for (uint32_t q = 0; q < deep.count; q++) {
      const uint32_t front = deep.first_input + q * c.deep.step;
      const uint32_t rows_inside = front < c.depth.axis.input ? p.rows.input : 0;
      const float* weights = shared + lane * c.slot_pitch + q * c.plane_taps.value * c.tap_pitch;
      int64_t start = front * c.depth.input_stride * size_bytes(p.input_type);
#pragma unroll 1
      for (uint32_t left = p.group_channels; left > 0;
           left -= STEP, start += STEP * c.input_steps[0], weights += STEP * FILTERS)
        add_step(sums, corners, start, rows_inside, taps, reinterpret_cast<const char*>(weights));
    }

    // The sums move down, so that the kernel holds one copy of the epilogue.
#pragma unroll 1
    for (uint32_t index = 0; index < CELLS && cell(index).image < p.batch; index++) {
      write(sums[0], cell(index), filter, p.group_filters - member);
#pragma unroll
      for (int i = 0; i < (CELLS - 1) * PHASES * FILTERS; i++) {
        const int to = i / (PHASES * FILTERS), j = i % (PHASES * FILTERS);
        sums[to][j] = sums[to + 1][j];
      }
    }
  }
};

// sm_80's code would spill with four blocks an SM.
#if __CUDA_ARCH__ >= 900
constexpr int BLOCKS_AN_SM = 4;
#else
constexpr int BLOCKS_AN_SM = 3;
#endif

// `phases.rs` knows these forms.
#define PHASES_OF(filters, step)                                            \
  extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)       \
      phases_f##filters##_c##step(const __grid_constant__ PhasesParams c) { \
    extern __shared__ __align__(16) int4 shared[];                          \
    Cells<filters, step>(c).run(shared);                                    \
  }
PHASES_OF(1, 1)
PHASES_OF(1, 8)
PHASES_OF(3, 8)
PHASES_OF(4, 1)
PHASES_OF(4, 4)
