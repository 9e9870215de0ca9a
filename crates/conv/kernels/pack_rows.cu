// Lays a selection of weights out in rows whose channels are adjacent. The same launch splits f32 for the matrix engine,
// and can copy the weights into the master, so that a refill reads them from memory once.
//
// A row is a filter in one phase, in the order of `spread.cuh`. A block takes blockDim.y rows, a tile of their channels
// and taps at a time. It reads that in the order of memory, and turns it in shared memory.
#include "gemm-cuda/kernels/split_rows.cuh"
#include "master.cuh"

MIRRORED constexpr int ROW_THREADS = 512, TILE_VALUES = 9216, MOST_TILE_TAPS = 64;

MIRRORED struct RowParams {
  Selected from;
  SplitWeightsParams splitting;  // blank if nothing is split
  void* target;
  void* copy;  // gets each weight at its offset from the first, or is null
  const float* bias;
  float* target_bias;                          // one for each row, or null
  int64_t row_step, tap_step, phase_steps[3];  // the rows of all groups are evenly spaced
  Divisor phases[3], run, group_rows;
  Divisor tile_taps, tile_middle;  // the middle axis is the channels, or the rows if those lie closer
  uint32_t tile_channels, rows_are_closer, bias_pitch;
};

template <class Bits>
__device__ __forceinline__ void pack(const RowParams& p) {
  constexpr int IN_FLIGHT = 6;
  __shared__ Bits tile[TILE_VALUES + TILE_VALUES / 32];
  __shared__ int64_t row_offsets[ROW_THREADS / 32], tap_offsets[MOST_TILE_TAPS];
  const auto cell = [&](uint32_t index) -> Bits& { return tile[index + index / 32]; };  // so that columns span the banks
  const uint32_t in_row = threadIdx.z * 32 + threadIdx.x, thread = (threadIdx.z * blockDim.y + threadIdx.y) * 32 + threadIdx.x;
  const uint32_t first_row = blockIdx.x * blockDim.y, row = first_row + threadIdx.y, rows = p.from.groups * p.group_rows.value;
  uint32_t group = row;
  const uint32_t member = p.group_rows.peel(group);
  uint32_t rest = member;
  const uint32_t within_run = p.run.peel(rest);
  int64_t phase_offset = 0;
#pragma unroll
  for (int axis = 2; axis >= 0; axis--) phase_offset += p.phases[axis].peel(rest) * p.phase_steps[axis];
  const uint32_t filter = rest * p.run.value + within_run;
  if (in_row == 0) row_offsets[threadIdx.y] = p.from.weights.offset(group, filter, 0) + phase_offset;
  wait_for_previous_kernel();
  if (in_row == 0 && row < rows && p.target_bias) p.target_bias[group * p.bias_pitch + member] = p.bias[group * p.from.group_filters + filter];

  const uint32_t tile_taps = p.tile_taps.value, tile_values = tile_taps * p.tile_channels * blockDim.y;
#pragma unroll 1
  for (uint32_t first_tap = 0; first_tap < p.from.window; first_tap += tile_taps) {
    const uint32_t taps = min(tile_taps, p.from.window - first_tap);
    if (thread < taps) tap_offsets[thread] = p.from.tap_offset(first_tap + thread);
#pragma unroll 1
    for (uint32_t first_channel = 0; first_channel < p.from.group_channels; first_channel += p.tile_channels) {
      const uint32_t channels = min(p.tile_channels, p.from.group_channels - first_channel);
      __syncthreads();  // the offsets have been written, and the previous tile read
#pragma unroll 1
      for (uint32_t first = thread; first < tile_values; first += IN_FLIGHT * ROW_THREADS) {
        Bits values[IN_FLIGHT] = {};
        int64_t offsets[IN_FLIGHT];
        bool exists[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
          uint32_t outer = first + i * ROW_THREADS;
          const uint32_t tap = p.tile_taps.peel(outer), middle = p.tile_middle.peel(outer);
          const uint32_t down = p.rows_are_closer ? middle : outer, channel = p.rows_are_closer ? outer : middle;
          exists[i] = tap < taps && channel < channels && down < min(blockDim.y, rows - first_row);
          offsets[i] = row_offsets[down % (ROW_THREADS / 32)] + tap_offsets[tap] + (first_channel + channel) * p.from.weights.channel_step;
          if (exists[i]) values[i] = static_cast<const Bits*>(p.from.weights.first)[offsets[i]];
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
          if (exists[i]) cell(first + i * ROW_THREADS) = values[i];
          if (exists[i] && p.copy) static_cast<Bits*>(p.copy)[offsets[i]] = values[i];
        }
      }
      __syncthreads();  // the tile has been written
#pragma unroll 1
      for (uint32_t channel = in_row; channel < channels && row < rows; channel += 32 * blockDim.z) {
        const uint32_t first = (p.rows_are_closer ? channel * blockDim.y + threadIdx.y : threadIdx.y * p.tile_channels + channel) * tile_taps;
        Bits* target = static_cast<Bits*>(p.target) + row * p.row_step + first_tap * p.tap_step + first_channel + channel;
#pragma unroll 4  // with 3, nvcc leaves the remainder's loop out
        for (uint32_t tap = 0; tap < taps; tap++, target += p.tap_step) *target = cell(first + tap);
      }
    }
  }
  if (sizeof(Bits) < 4 || !p.splitting.split.scales) return;
  __syncthreads();  // the rows have been written
  group = row;
  asm volatile("" : "+r"(group));  // they are cheaper to compute again than to keep
  const uint32_t own = p.group_rows.peel(group);
  split_row(p.splitting, row < rows ? group : 0, row < rows ? own : p.splitting.scales_pitch, 0);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 2) pack_rows_16(const __grid_constant__ RowParams p) { pack<uint16_t>(p); }
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 2) pack_rows_32(const __grid_constant__ RowParams p) { pack<uint32_t>(p); }
