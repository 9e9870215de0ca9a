// Convolutions with few channels a group, such as stems and grouped layers, on the tensor cores of sm_80 and later.
//
// A block copies the patch under a tile of one image, for a few bundles, into shared memory. Each warp then multiplies 32
// pixels by a chunk of filters at a time. It gathers its operands from the patch, so nothing is laid out twice, and
// reads the weights through L1. f32 is split into two tf32 parts. Steps within an image are below 2^32.
// With a depth, a tile is part of one plane, and the patch has a plane for each of the filter's.
//
// K is padded with zero weights, which turn an infinite input into NaN, as does the split. So any sum that is not
// finite is redone with FMA. The tensor cores limit f32, and memory the 16-bit types.
#include "few_bytes.cuh"
#include "gemm-cuda/kernels/mma.cuh"
#include "gemm-cuda/kernels/product.cuh"
#include "gemm-cuda/kernels/split_tf32.cuh"
#include "patch.cuh"
#include "volume.cuh"

MIRRORED constexpr int MAX_THREADS = 256, WARP_PIXELS = 32, SECTOR_FLOATS = 8;

MIRRORED struct PatchParams {
  Params p;
  const uint2* weights;
  Bundles bundles;
  Divisor filter_width, patch_width, patch_pixels, tile_width, tiles_across, tiles_down, block_chunks;
  Divisor bundle_sets;   // each is one block's
  Divisor pixel_copies;  // the units of a set, or its vectors
  uint32_t tile_height;
  uint32_t block_bundles;
  uint32_t pixel_pitch;  // in units
  uint32_t has_units;    // the input's units are adjacent, aligned and whole
  uint32_t has_vectors;  // so are its vectors of 16 bytes, and those of the patch
  uint32_t has_runs;     // so are each lane's filters in the output and the residual
  uint32_t has_pairs;    // so are pairs of pixels in the output, and in the tiles
  uint32_t turns_pixels;  // the output is planar, and runs of 8 pixels would not fill its sectors
  // From one warp's pixels to the next one's. Where they overlap by a sector of f32, each stores only whole sectors.
  uint32_t warp_step;
  uint32_t taps;  // of one filter
  Divisor filter_height, planes;
  Depth depth;
};

// One output by FMA, with its bias. `slice` counts the planes of all images.
static __device__ __noinline__ float exact_sum(const PatchParams& c, uint32_t slice, uint32_t filter, uint32_t row, uint32_t column) {
  const Params& p = c.p;
  const uint32_t group = filter / p.group_filters, member = filter % p.group_filters, taps = c.taps;
  uint32_t image = slice;
  const uint32_t front = c.depth.axis.first_input(c.planes.peel(image));
  const float* weight = p.panels + (size_t(group) * p.group_panels() + member / PANEL) * taps * PANEL + member % PANEL;
  float sum = p.epilogue.bias[filter];
#pragma unroll 1
  for (uint32_t tap = 0; tap < taps; tap++, weight += PANEL) {
    uint32_t rest = tap;
    const uint32_t x = p.columns.first_input(column) + c.filter_width.peel(rest) * p.columns.dilation;
    const uint32_t y = p.rows.first_input(row) + c.filter_height.peel(rest) * p.rows.dilation;
    const uint32_t z = front + rest % c.depth.axis.filter * c.depth.axis.dilation, channel = group * p.group_channels + rest / c.depth.axis.filter;
    const bool inside = z < c.depth.axis.input && y < p.rows.input && x < p.columns.input;
    sum = fmaf(*weight, inside ? load_as_f32(p.input, p.input_strides.at(image, channel, y, x) + z * c.depth.input_stride, p.input_type) : 0.0f, sum);
  }
  return sum;
}

// T is f16, bf16, tf32, or float for split f32. A PLAIN kernel takes one bundle and no depth, and neither copies vectors
// nor turns pixels. First layers have so few steps that those choices would slow them by several percent.
template <class T, int BLOCKS, bool PLAIN>
class Patch {
  static constexpr bool SPLIT = std::is_same_v<T, float>;
  static constexpr bool WIDE = sizeof(T) == 4;
  static constexpr int UNIT = WIDE ? 1 : 4, UNIT_BYTES = UNIT * sizeof(T), STEP_UNITS = 32 / UNIT_BYTES;
  static constexpr int RUN = 2 * BLOCKS, LANE_PIXELS = WARP_PIXELS / 8;
  using Element = std::conditional_t<sizeof(T) == 4, float, T>;
  using Sums = float[2][BLOCKS][4];

  const PatchParams& c;
  const Params& p;
  uint32_t* const offsets;  // for each unit of K, in bytes from a window's corner
  char* const patch;
  uint32_t first_bundle, first_row, first_column;
  uint32_t slice;  // it counts the planes of all images

  __device__ uint32_t block_bundles() const { return PLAIN ? 1 : c.block_bundles; }
  // Keeps a place in shared memory in a register. With a depth, the compiler would work it out anew in each step.
  template <class Value>
  __device__ static const Value* held(const Value* place) {
    if (PLAIN) return place;
    uint32_t address = shared_address(place);
    asm volatile("" : "+r"(address));
    return static_cast<const Value*>(__cvta_shared_to_generic(address));
  }
  __device__ uint32_t filter_depth() const { return PLAIN ? 1 : c.depth.axis.filter; }
  __device__ Pixel first_output() const {
    uint32_t image = slice;
    const uint32_t plane = PLAIN ? 0 : c.planes.peel(image);
    return {image, plane, first_row, first_column};
  }

  __device__ void list_offsets() const {
    for (uint32_t index = threadIdx.x; index < STEP_UNITS * c.bundles.steps; index += blockDim.x) {
      uint32_t r = WIDE ? (index & ~7) + index % 8 / 2 + index % 2 * 4 : index;  // a lane's two units are listed together
      const uint32_t unit = c.bundles.units.peel(r), s = c.filter_width.peel(r);
      const uint32_t q = PLAIN ? 0 : c.filter_height.divide(r), down = (r - q * p.rows.filter) * p.rows.dilation;
      const uint32_t pixel = q * c.patch_pixels.value + down * c.patch_width.value + s * p.columns.dilation;
      offsets[index] = r < filter_depth() * p.rows.filter ? UNIT_BYTES * (pixel * c.pixel_pitch + unit) : 0;
    }
  }

  // Starts on the plane of the patch that lies under plane `q` of the filter.
  __device__ void copy_plane(uint32_t q) const {
    char* const patch = this->patch + UNIT_BYTES * q * c.patch_pixels.value * c.pixel_pitch;
    const uint32_t front = PLAIN ? 0 : c.depth.axis.first_input(first_output().plane) + q * c.depth.axis.dilation;
    const uint32_t rows_inside = PLAIN || front < c.depth.axis.input ? p.rows.input : 0;
    const uint32_t top = p.rows.first_input(first_row), left = p.columns.first_input(first_column);
    const Element* const corner = static_cast<const Element*>(p.input) + computed_now(p.input_strides.at(first_output().image, first_bundle * c.bundles.channels, int(top), int(left)) + front * c.depth.input_stride);
    const uint32_t count = c.patch_pixels.value * c.pixel_copies.value;
    // Calls `visit(where in the patch, source, how many channels are there)`.
    const auto locate = [&](uint32_t index, bool units_first, auto visit, uint32_t units_a_copy = 1) {
      uint32_t y = index, unit = index;
      if (units_first) unit = c.pixel_copies.peel(y) * units_a_copy;
      else y = c.patch_pixels.peel(unit);
      const uint32_t target = UNIT_BYTES * (y * c.pixel_pitch + unit), x = c.patch_width.peel(y);
      const bool inside = index < count && top + y < rows_inside && left + x < p.columns.input;
      const Element* const source = stepped(stepped(stepped(corner, y, p.input_strides.row), x, p.input_strides.column), unit * UNIT, p.input_strides.channel);
      visit(target, source, inside ? block_bundles() * c.bundles.channels - unit * UNIT : 0);
    };
    const bool units_first = p.input_strides.channel < p.input_strides.column;
    if (q == 0) wait_for_previous_kernel();
    if (!PLAIN && c.has_vectors) {  // they also bypass L1, which keeps the weights there
#pragma unroll 2
      for (uint32_t index = threadIdx.x; index < count; index += blockDim.x) {
        const auto copy = [&](uint32_t target, const Element* source, uint32_t channels) {
          copy_async(shared_address(patch) + target, channels ? source : p.input, channels ? 16 : 0);
        };
        locate(index, true, copy, 16 / UNIT_BYTES);
      }
      return;
    }
    if (WIDE || c.has_units) {
#pragma unroll 2
      for (uint32_t index = threadIdx.x; index < count; index += blockDim.x) {
        locate(index, units_first, [&](uint32_t target, const Element* source, uint32_t channels) {
          copy_few_async<UNIT_BYTES>(shared_address(patch) + target, channels ? source : p.input, channels ? UNIT_BYTES : 0);
        });
      }
      return;
    }
    constexpr int IN_FLIGHT = 4;
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < count; first += IN_FLIGHT * blockDim.x) {
      uint32_t targets[IN_FLIGHT], bits[IN_FLIGHT][4];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        locate(first + i * blockDim.x, units_first, [&](uint32_t target, const Element* source, uint32_t channels) {
          targets[i] = target;
#pragma unroll
          for (int j = 0; j < 4; j++) {
            const uint16_t* const element = stepped(reinterpret_cast<const uint16_t*>(source), j, p.input_strides.channel);
            bits[i][j] = j < channels ? *element : 0;
          }
        });
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        if (first + i * blockDim.x < count) *reinterpret_cast<uint2*>(patch + targets[i]) = {bits[i][0] | bits[i][1] << 16, bits[i][2] | bits[i][3] << 16};
    }
  }

  template <int WORDS>
  __device__ static void prepare(uint32_t (&words)[WORDS], uint32_t (&lows)[WORDS]) {
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
      if constexpr (SPLIT) split_tf32(words[i], words[i], lows[i]);
      if constexpr (std::is_same_v<T, tf32>) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(words[i]) : "f"(__uint_as_float(words[i])));
    }
  }

  __device__ static void multiply(Sums& sums, const char* const (&corners)[LANE_PIXELS], const uint32_t* step_offsets, const uint2* weights) {
    using Operand = std::conditional_t<SPLIT, tf32, T>;
    const uint2 at = WIDE ? *reinterpret_cast<const uint2*>(step_offsets) : uint2{*step_offsets};
    uint32_t a[2][4], a_low[2][4], b[BLOCKS][2], b_low[BLOCKS][2];
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
      const uint2 unit = __ldg(weights + 32 * block);
      b[block][0] = unit.x, b[block][1] = unit.y;
    }
#pragma unroll
    for (int i = 0; i < LANE_PIXELS; i++) {
      const auto word = [&](uint32_t offset) { return *reinterpret_cast<const uint32_t*>(corners[i] + offset); };
      const uint2 unit = WIDE ? uint2{word(at.x), word(at.y)} : *reinterpret_cast<const uint2*>(corners[i] + at.x);
      a[i / 2][i % 2] = unit.x, a[i / 2][i % 2 + 2] = unit.y;
    }
    prepare(a[0], a_low[0]), prepare(a[1], a_low[1]);
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) prepare(b[block], b_low[block]);
#pragma unroll
    for (int term = SPLIT ? 0 : 2; term < 3; term++) {
#pragma unroll
      for (int i = 0; i < 2 * BLOCKS; i++) {
        const uint32_t* const right = term == 1 ? b_low[i / 2] : b[i / 2];
        mma<Operand>(sums[i % 2][i / 2], term == 0 ? a_low[i % 2] : a[i % 2], right[0], right[1]);
      }
    }
  }

  // The values of each of the lane's pixels, for its run of filters.
  __device__ void sum(float (&values)[LANE_PIXELS * RUN], const char* const (&corners)[LANE_PIXELS], uint32_t bundle, uint32_t chunk) const {
    // The tensor cores truncate their own sums, so those of f32 join the total in rounded additions. There are no
    // registers to keep cross products apart (see `mma`), so each step after a part's first may lose 30 units of 2^-24.
    // Rule 1 has room for one such step in every 36 terms.
    const uint32_t steps_a_part = min(1 + p.group_channels * filter_depth() * p.rows.filter * p.columns.filter / 36, 4u);
    const uint2* const weights = c.weights + size_t(bundle * c.bundles.chunks.value + chunk) * c.bundles.steps * BLOCKS * 32 + threadIdx.x % 32;
    const uint32_t* const lane_offsets = held(offsets + threadIdx.x % 4 * STEP_UNITS / 4);
#pragma unroll
    for (float& value : values) value = 0.0f;
    for (uint32_t step = 0; step < c.bundles.steps;) {
      Sums part = {};
      const uint32_t end = SPLIT ? min(step + steps_a_part, c.bundles.steps) : c.bundles.steps;
#pragma unroll(SPLIT ? 1 : 3)
      for (; step < end; step++) multiply(part, corners, lane_offsets + STEP_UNITS * step, weights + step * BLOCKS * 32);
#pragma unroll
      for (int i = 0; i < LANE_PIXELS * RUN; i++) {
        const float term = part[i / RUN / 2][i % RUN / 2][i / RUN % 2 * 2 + i % 2];
        values[i] = SPLIT ? values[i] + term : term;
      }
      if (!SPLIT) break;
    }
  }

  // Lanes with neighbouring pixels trade 16-bit values, so that a store fills sectors of a plane. L2 is slow on halves.
  template <class Out>
  __device__ void store_pairs(const float (&values)[LANE_PIXELS * RUN], const uint2 (&places)[LANE_PIXELS], const int (&counts)[LANE_PIXELS], uint32_t filter) const {
    const Strides& strides = p.output_strides;
    Out* const first = static_cast<Out*>(p.output) + first_output().offset(strides, c.depth.output_stride, 0) + uint64_t(filter) * uint32_t(strides.channel);
    const bool is_odd = threadIdx.x & 4;
#pragma unroll
    for (int pixel = 0; pixel < LANE_PIXELS; pixel += 2) {
      const uint2 place = is_odd ? places[pixel + 1] : places[pixel];
      const int count = is_odd ? counts[pixel + 1] : counts[pixel];
      Out* const pair = stepped(first, place.y, strides.row) + (place.x & ~1);
#pragma unroll
      for (int i = 0; i < RUN; i++) {
        const uint32_t mine = narrow_pair(values[pixel * RUN + i], values[(pixel + 1) * RUN + i], TYPE_OF<Out>);
        const uint32_t word = __byte_perm(mine, __shfl_xor_sync(~0u, mine, 4), is_odd ? 0x3276 : 0x5410);
        if (i < count) *reinterpret_cast<uint32_t*>(stepped(pair, i, strides.channel)) = word;
      }
    }
  }

  // The lanes of a quad trade their four pixels for all of their filters, so that a store covers 32 pixels of one plane.
  template <class Out>
  __device__ void store_turned(float (&values)[LANE_PIXELS * RUN], uint32_t first_pixel, uint32_t bundle, uint32_t chunk) const {
    transpose_in_quad<RUN>(values);
    uint2 place;
    const uint32_t member = chunk * 8 * BLOCKS;
    const int pixel = threadIdx.x % 4 * 8 + threadIdx.x % 32 / 4;
    if (!locate_output(first_pixel + pixel, place)) return;
    Out* const corner = static_cast<Out*>(p.output) + first_output().offset(p.output_strides, c.depth.output_stride, bundle * c.bundles.filters + member);
    Out* const first = stepped(stepped(corner, place.y, p.output_strides.row), place.x, p.output_strides.column);
    // In each plane a warp leaves the pixels before the first sector's start to the warp before it, if there is one.
    const uint32_t overlap_mask = c.warp_step < WARP_PIXELS ? SECTOR_FLOATS - 1 : 0, start = reinterpret_cast<uintptr_t>(corner) / sizeof(Out);
#pragma unroll
    for (int i = 0; i < LANE_PIXELS * RUN; i++) {
      Out* const element = stepped(first, i, p.output_strides.channel);
      const int own = pixel - int(-(start + i * uint32_t(p.output_strides.channel)) & overlap_mask);
      if (i < c.bundles.filters - member && own < int(c.warp_step) && (own >= 0 || first_pixel == 0)) *element = values[i];
    }
  }

  template <class Out, class StoreTurned>
  __device__ void write(float (&values)[LANE_PIXELS * RUN], const uint2 (&places)[LANE_PIXELS], const int (&counts)[LANE_PIXELS], uint32_t filter,
                        StoreTurned store_turned) const {
    struct alignas(RUN * sizeof(Out) < 16 ? RUN * sizeof(Out) : 16) Run {
      Out values[RUN];
    };
    const auto for_each_run = [&](const void* base, const Strides& strides, int64_t plane_stride, auto whole, auto single) {
      Out* const tile = static_cast<Out*>(const_cast<void*>(base)) + first_output().offset(strides, plane_stride, 0);
      Out* const first = tile + uint64_t(filter) * uint32_t(strides.channel);
      const auto run_of = [&](int pixel) { return stepped(stepped(first, places[pixel].y, strides.row), places[pixel].x, strides.column); };
      if (c.has_runs) {
#pragma unroll
        for (int pixel = 0; pixel < LANE_PIXELS; pixel++) {
          Out* const run = run_of(pixel);
          if (counts[pixel] > 0) whole(pixel, *reinterpret_cast<Run*>(run));
        }
      } else {
#pragma unroll
        for (int i = 0; i < LANE_PIXELS * RUN; i++) {
          Out* const element = stepped(run_of(i / RUN), i % RUN, strides.channel);
          if (i % RUN < counts[i / RUN]) single(i, *element);
        }
      }
    };
    if (p.epilogue.residual) {
      Run residuals[LANE_PIXELS] = {};
      for_each_run(p.epilogue.residual, p.residual_strides, c.depth.residual_stride, [&](int pixel, Run& run) { residuals[pixel] = run; },
                   [&](int i, Out& value) { residuals[i / RUN].values[i % RUN] = value; });
      finish(values, p.epilogue, [&](int i) { return float(residuals[i / RUN].values[i % RUN]); });
    } else {
      activate(values, p.epilogue);
    }
    if (!PLAIN && c.turns_pixels) return store_turned();
    if constexpr (sizeof(Out) == 2)
      if (c.has_pairs) return store_pairs<Out>(values, places, counts, filter);
    const auto store_run = [&](int pixel, Run& target) {
      using Words = std::conditional_t<sizeof(Run) == 8, uint2, uint4>;
      uint32_t words[sizeof(Run) / 4];
      const float* const run = values + pixel * RUN;
#pragma unroll
      for (int i = 0; i < sizeof(Run) / 4; i++) words[i] = sizeof(Out) == 4 ? __float_as_uint(run[i]) : narrow_pair(run[2 * i % RUN], run[(2 * i + 1) % RUN], TYPE_OF<Out>);
#pragma unroll
      for (int i = 0; i < sizeof(Run) / sizeof(Words); i++) {
        if constexpr (sizeof(Run) == 8) reinterpret_cast<uint2&>(target) = {words[0], words[1]};
        else reinterpret_cast<uint4*>(&target)[i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]};
      }
    };
    for_each_run(p.output, p.output_strides, c.depth.output_stride, store_run, [&](int i, Out& value) { value = values[i]; });
  }

  // Whether the tile's pixel of this number exists, and its column and row there.
  __device__ bool locate_output(uint32_t pixel, uint2& place) const {
    place.x = c.tile_width.peel(pixel), place.y = pixel;
    return place.y < min(c.tile_height, p.rows.output - first_row) && place.x < p.columns.output - first_column;
  }

  __device__ void convolve(uint32_t first_pixel, uint32_t block_bundle, uint32_t chunk) const {
    const uint32_t bundle = first_bundle + block_bundle, member = chunk * 8 * BLOCKS + threadIdx.x % 4 * RUN, filter = bundle * c.bundles.filters + member;
    const char* corners[LANE_PIXELS];
    uint2 places[LANE_PIXELS];
    int counts[LANE_PIXELS];  // of the filters that are written for each pixel
#pragma unroll
    for (int i = 0; i < LANE_PIXELS; i++) {
      const bool inside = locate_output(first_pixel + 8 * i + threadIdx.x % 32 / 4, places[i]);
      const uint32_t corner = places[i].y * p.rows.stride * c.patch_width.value + places[i].x * p.columns.stride;
      counts[i] = inside ? c.bundles.filters - member : 0;
      corners[i] = held(patch + (inside ? UNIT_BYTES * (corner * c.pixel_pitch + block_bundle * c.bundles.units.value) : 0));
    }
    float biases[RUN], values[LANE_PIXELS * RUN], probes[2] = {};
#pragma unroll
    for (int i = 0; i < RUN; i++) biases[i] = __ldg(p.epilogue.bias + filter + i);  // padded by a chunk
    sum(values, corners, bundle, chunk);
#pragma unroll
    for (int i = 0; i < LANE_PIXELS * RUN; i++) {
      values[i] = fmaf(values[i], SPLIT ? 1.0f / (TF32_SCALE * TF32_SCALE) : 1.0f, biases[i % RUN]);
      probes[i % 2] = fmaf(values[i], 0.0f, probes[i % 2]);
    }
    if (__builtin_expect(isnan(probes[0] + probes[1]), false)) {
#pragma unroll
      for (int i = 0; i < LANE_PIXELS * RUN; i++)
        if (!isfinite(values[i]) && i % RUN < counts[i / RUN]) values[i] = exact_sum(c, slice, filter + i % RUN, first_row + places[i / RUN].y, first_column + places[i / RUN].x);
    }
    with_output_type<Element>(p, [&]<class Out>(Out*) {
      write<Out>(values, places, counts, filter, [&] { store_turned<Out>(values, first_pixel, bundle, chunk); });
    });
  }

 public:
  __device__ Patch(const PatchParams& c, uint32_t* shared)
      : c(c), p(c.p), offsets(shared), patch(reinterpret_cast<char*>(shared + STEP_UNITS * c.bundles.steps)), slice(blockIdx.x) {
    first_bundle = c.bundle_sets.peel(slice) * block_bundles();
    first_column = c.tiles_across.peel(slice) * c.tile_width.value;
    first_row = c.tiles_down.peel(slice) * c.tile_height;
  }

  __device__ void run() const {
    list_offsets();
#pragma unroll 1
    for (uint32_t q = 0; q < filter_depth(); q++) copy_plane(q);
    commit_copies();
    wait_for_copies<0>();
    __syncthreads();  // the offsets and the patch have been written
    const uint32_t pixels = min(c.tile_height, p.rows.output - first_row) * c.tile_width.value;
    for (uint32_t item = __shfl_sync(~0u, threadIdx.x / 32, 0);; item += blockDim.x / 32) {
      uint32_t group_of_pixels = item;
      const uint32_t block_chunk = blockIdx.y * c.block_chunks.value + c.block_chunks.peel(group_of_pixels);
      const uint32_t block_bundle = PLAIN ? 0 : c.bundles.chunks.divide(block_chunk), chunk = block_chunk - block_bundle * c.bundles.chunks.value;
      const uint32_t first_pixel = group_of_pixels * (PLAIN ? WARP_PIXELS : c.warp_step);
      if (first_pixel >= pixels) return;
      if (block_chunk < block_bundles() * c.bundles.chunks.value) convolve(first_pixel, block_bundle, chunk);
      __syncwarp();
    }
  }
};

#define PATCH(name, bounds, ...)                                                           \
  extern "C" __global__ void bounds patch_##name(const __grid_constant__ PatchParams c) { \
    extern __shared__ __align__(16) uint32_t shared[];                                     \
    Patch<__VA_ARGS__>(c, shared).run();                                                   \
  }
// With 96 registers an SM holds 20 warps.
#define PATCHES_OF(name, T)                                            \
  PATCH(name##_b2, __maxnreg__(96), T, 2, false)                       \
  PATCH(name##_b4, __launch_bounds__(MAX_THREADS, 2), T, 4, false)     \
  PATCH(name##_b4_plain, __launch_bounds__(MAX_THREADS, 2), T, 4, true)

PATCHES_OF(f32, float)
PATCHES_OF(tf32, tf32)
PATCHES_OF(f16, f16)
PATCHES_OF(bf16, bf16)
