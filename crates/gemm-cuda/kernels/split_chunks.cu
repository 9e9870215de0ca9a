// Splits an f32 W whose K is outermost and long, as `split_rows.cuh` does, in two launches.
//
// Whole cache lines take 32 rows a block, and a weight gradient has too few of those to fill the chip. So blocks share a
// slice in chunks: the first launch surveys each chunk, and the second scales it by the surveys of all. Memory is the limit.
#include "split_rows.cuh"

MIRRORED constexpr int CHUNK_ROWS = 32;
MIRRORED constexpr int CHUNK_LANES = 4;
MIRRORED constexpr int CHUNK_WARPS = 4;
MIRRORED constexpr int SURVEY_BYTES = 16;

// Of one row in one chunk. The magnitudes are summed before their scale is known, which takes the range of f64.
struct alignas(SURVEY_BYTES) Survey {
  RowRange range;
  double magnitude;
};

MIRRORED struct SplitChunksParams {
  SplitWeightsParams rows;
  Survey* surveys;  // CHUNK_ROWS for each block
  int chunk_k;
  Divisor chunks;  // of a slice
};

struct Chunk {
  uint32_t batch;
  int row, index, slice, k_begin, k_end;

  __device__ Chunk(const SplitChunksParams& p, uint32_t block) : batch(block) {
    row = p.rows.row_groups.peel(batch) * CHUNK_ROWS + threadIdx.y;
    index = p.chunks.peel(batch), slice = p.rows.slices.peel(batch);
    const int first = slice * p.rows.slice_k, count = min(p.rows.k - first, p.rows.slice_k);
    k_begin = first + index * p.chunk_k;
    k_end = row < p.rows.n && index * p.chunk_k < count ? first + min(count, (index + 1) * p.chunk_k) : 0;
  }

  template <class Visit>
  __device__ void for_each(const SplitChunksParams& p, Visit visit) const {
    for_each_unit(p.rows, p.rows.w.at<float>(batch, row, 0), k_begin, k_end, visit);
  }
};

__device__ __forceinline__ Survey across_row(Survey survey) {
  __shared__ double magnitudes[CHUNK_ROWS * CHUNK_WARPS];
  return {across_row(survey.range), across_row(survey.magnitude, 0.0, magnitudes, [](double a, double b) { return a + b; })};
}

constexpr int THREADS = CHUNK_LANES * CHUNK_ROWS * CHUNK_WARPS;

extern "C" __global__ void __launch_bounds__(THREADS, 2) survey_chunks(const __grid_constant__ SplitChunksParams p) {
  const Chunk chunk(p, blockIdx.x);
  Survey survey = {RowRange::empty(), 0.0};
  wait_for_previous_kernel();
  chunk.for_each(p, [&](const float(&values)[UNIT], int) {
#pragma unroll
    for (const float value : values) survey.range.add(value), survey.magnitude += fabsf(value);
  });
  survey = across_row(survey);
  if (threadIdx.x == 0 && threadIdx.z == 0) p.surveys[uint64_t(blockIdx.x) * CHUNK_ROWS + threadIdx.y] = survey;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) split_chunks(const __grid_constant__ SplitChunksParams p) {
  // What was surveyed last is still in L2.
  const uint32_t block = gridDim.x - 1 - blockIdx.x, row_groups = p.rows.row_groups.value;
  const Chunk chunk(p, block);
  Survey all = {RowRange::empty(), 0.0};
  wait_for_previous_kernel();
  for (uint32_t other = threadIdx.z * CHUNK_LANES + threadIdx.x; other < p.chunks.value; other += CHUNK_LANES * CHUNK_WARPS) {
    const Survey survey = p.surveys[uint64_t(block + (other - chunk.index) * row_groups) * CHUNK_ROWS + threadIdx.y];
    all.range = {fmaxf(all.range.largest, survey.range.largest), min(all.range.smallest_key, survey.range.smallest_key)};
    all.magnitude += survey.magnitude;
  }
  all = across_row(all);
  const float scale = all.range.scale();
  if (chunk.index == 0) write_scale(p.rows, chunk.batch, chunk.row, chunk.slice, all.range, float(all.magnitude * scale));
  chunk.for_each(p, [&](const float(&values)[UNIT], int k) { split_unit(p.rows, chunk.batch, chunk.row, k, values, scale); });
}
