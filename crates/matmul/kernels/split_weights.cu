// Scales and splits the rows of an f32 W, as `split.cuh` describes. W may have any strides.
//
// A block takes 8 rows, and reads them twice: for their ranges, and then from L2 to split them. A thread takes 16
// values of K at a time. Each row becomes blocks of 64 high and 64 low parts, padded with zeros. Memory is the limit.
#include "split.cuh"

struct SplitWeightsParams {
  Matrix w, split;  // the strides of `split` count pairs of f16
  ColumnScale* scales;
  int64_t scales_batch_stride;
  int n, k;
  uint32_t row_groups;  // of one matrix, with those that only pad the scales
  int terms;            // of a row, without those that only pad it
};
static_assert(sizeof(SplitWeightsParams) == 96);

constexpr int ROWS = 8, THREADS_A_ROW = 32;

extern "C" __global__ void __launch_bounds__(ROWS* THREADS_A_ROW, 2) split_weights(const __grid_constant__ SplitWeightsParams p) {
  __shared__ RowRange ranges[ROWS][THREADS_A_ROW + 1];
  __shared__ float magnitudes[ROWS][THREADS_A_ROW + 1];
  const bool along_k = p.w.column_stride <= p.w.row_stride, has_vectors = p.w.has_vectors(4, 4);
  const int local_row = along_k ? threadIdx.x / THREADS_A_ROW : threadIdx.x % ROWS;
  const int member = along_k ? threadIdx.x % THREADS_A_ROW : threadIdx.x / ROWS;
  const int batch = blockIdx.x / p.row_groups, row = blockIdx.x % p.row_groups * ROWS + local_row;
  const int padded_k = row < p.n ? div_ceil(p.k, SPLIT_DEPTH) * SPLIT_DEPTH : 0;
  const auto read = [&](float4(&quads)[4], int k) {
    const int64_t offset = p.w.offset(batch, row, k), stride = p.w.column_stride;
#pragma unroll
    for (int i = 0; i < 4; i++)
      quads[i] = has_vectors && k + 16 <= p.k ? load_aligned_quad(p.w.base, offset + 4 * i, DType::F32)
                                              : load_scattered_quad(p.w.base, offset + 4 * i * stride, stride, p.k - k - 4 * i, DType::F32);
  };
  wait_for_previous_kernel();

  RowRange range = RowRange::empty();
  float4 quads[4];
  for (int k = 16 * member; k < padded_k; k += 16 * THREADS_A_ROW) {
    read(quads, k);
#pragma unroll
    for (const float4& quad : quads) range.add(quad.x), range.add(quad.y), range.add(quad.z), range.add(quad.w);
  }
  ranges[local_row][member] = range;
  __syncthreads();  // all ranges have been written
  for (int other = 0; other < THREADS_A_ROW; other++) {
    range.largest = fmaxf(range.largest, ranges[local_row][other].largest);
    range.smallest_key = min(range.smallest_key, ranges[local_row][other].smallest_key);
  }

  const float scale = range.scale();
  float magnitude = 0.0f;
  for (int k = 16 * member; k < padded_k; k += 16 * THREADS_A_ROW) {
    read(quads, k);
    uint32_t* const target = p.split.at<uint32_t>(batch, row, k / SPLIT_DEPTH * SPLIT_DEPTH + k % SPLIT_DEPTH / 2);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const float4 first = quads[2 * half], second = quads[2 * half + 1];
      uint4 high, low;
      split_pair(first.x, second.x, scale, high.x, low.x), split_pair(first.y, second.y, scale, high.y, low.y);
      split_pair(first.z, second.z, scale, high.z, low.z), split_pair(first.w, second.w, scale, high.w, low.w);
      reinterpret_cast<uint4*>(target)[half] = high;
      reinterpret_cast<uint4*>(target + SPLIT_DEPTH / 2)[half] = low;
    }
#pragma unroll
    for (const float4& quad : quads) magnitude += fabsf(quad.x) * scale + fabsf(quad.y) * scale + fabsf(quad.z) * scale + fabsf(quad.w) * scale;
  }
  magnitudes[local_row][member] = magnitude;
  __syncthreads();  // all magnitudes have been written
  if (member > 0) return;
  for (int other = 1; other < THREADS_A_ROW; other++) magnitude += magnitudes[local_row][other];
  p.scales[batch * p.scales_batch_stride + row] = ColumnScale::of(range, magnitude / p.terms, p.terms);
}
