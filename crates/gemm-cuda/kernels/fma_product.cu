// The general product: FMA only, for any type, shape and strides.
//
// A block of 256 threads takes a tile, and each thread DOWN x ACROSS patches of 4x4 sums. X and W pass through registers
// into shared memory as f32 with K outermost, one step of DEPTH terms ahead of the arithmetic. The FMA units are the limit.
#include "factors.cuh"

// It keeps rows aligned, and spreads the transposing stores over the banks.
MIRRORED constexpr int PANEL_PADDING = 4;

template <int DOWN, int ACROSS, int DEPTH>
struct FmaProduct {
  static constexpr int THREADS = 256, ROWS = 64 * DOWN, COLUMNS = 64 * ACROSS;
  template <int TILE>
  using Panel = float[DEPTH][TILE + PANEL_PADDING];

  template <int TILE>
  __device__ static void store_along_k(Panel<TILE>& panel, int k, int row, float4 values) {
    panel[k][row] = values.x, panel[k + 1][row] = values.y, panel[k + 2][row] = values.z, panel[k + 3][row] = values.w;
  }

  // A thread's quads of each step, along whichever axis is adjacent in memory.
  template <int TILE>
  struct Loader {
    static constexpr int QUADS = TILE * DEPTH / (4 * THREADS);
    // From one of them to the next.
    static constexpr int ROW_STEP = TILE / QUADS, K_STEP = DEPTH / QUADS;
    const Matrix& matrix;
    const bool along_k;
    const int row, k, rows_left;
    int64_t offset;
    bool is_vector;
    float4 quads[QUADS];

    __device__ Loader(const Matrix& matrix, DType type, int batch, int first_row, int row_count, int k_begin)
        : matrix(matrix), along_k(matrix.column_stride <= matrix.row_stride),
          row(along_k ? threadIdx.x / (DEPTH / 4) : threadIdx.x % (TILE / 4) * 4),
          k(along_k ? threadIdx.x % (DEPTH / 4) * 4 : threadIdx.x / (TILE / 4)), rows_left(row_count - first_row - row),
          offset(matrix.offset(batch, first_row + row, k_begin + k)) {
      const Matrix transposed{matrix.base, matrix.batch_stride, matrix.column_stride, matrix.row_stride};
      is_vector = rows_left >= (along_k ? 1 + TILE - ROW_STEP : 4) && (along_k ? matrix : transposed).has_vectors(4, size_bytes(type));
    }

    __device__ void load(DType type, int k_left) {
      const int64_t at = offset, step = along_k ? ROW_STEP * matrix.row_stride : K_STEP * matrix.column_stride;
      offset += DEPTH * matrix.column_stride;
      if (is_vector && k_left >= DEPTH) {
#pragma unroll
        for (int i = 0; i < QUADS; i++) quads[i] = load_vector(at + i * step, type);
        return;
      }
#pragma unroll
      for (int i = 0; i < QUADS; i++) {
        const int count = along_k ? (rows_left > i * ROW_STEP ? k_left - k : 0) : (k + i * K_STEP < k_left ? rows_left : 0);
        quads[i] = load_scattered_quad(matrix.base, at + i * step, along_k ? matrix.column_stride : matrix.row_stride, count, type);
      }
    }

    // A step takes only a sector or two of each row, for which DRAM would open a page each time.
    __device__ float4 load_vector(int64_t at, DType type) const {
      if (type != DType::F32) return load_aligned_quad(matrix.base, at, type);
      float4 values;
      asm volatile("ld.global.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w) : "l"(matrix.base + 4 * at));
      return values;
    }

    __device__ void store(Panel<TILE>& panel) const {
      if (along_k) {
#pragma unroll
        for (int i = 0; i < QUADS; i++) store_along_k<TILE>(panel, k, row + i * ROW_STEP, quads[i]);
      } else {
#pragma unroll
        for (int i = 0; i < QUADS; i++) *reinterpret_cast<float4*>(&panel[k + i * K_STEP][row]) = quads[i];
      }
    }
  };

  // The same for the windows of a convolution: four channels of one tap of one pixel.
  struct WindowLoader {
    const Factors& f;
    const int group, first_row;
    int row, k, next_k;
    float4 quad;

    __device__ WindowLoader(const Factors& f, int group, int first_row, int k_begin) : f(f), group(group), first_row(first_row) {
      const int pixels = f.window.sums_pixels ? DEPTH : ROWS, quads = THREADS / pixels;
      const bool along_channels = f.x.column_stride <= f.x.row_stride;
      const int pixel = along_channels ? threadIdx.x / quads : threadIdx.x % pixels;
      const int channel = 4 * (along_channels ? threadIdx.x % quads : threadIdx.x / pixels);
      row = f.window.sums_pixels ? channel : pixel, k = f.window.sums_pixels ? pixel : channel, next_k = k_begin + k;
    }

    __device__ void load(DType type, int k_left) {
      const Corner corner = f.window.corner(f.window.sums_pixels ? next_k : first_row + row);
      const Tap tap = f.window.tap(f.window.sums_pixels ? first_row + row : next_k);
      const int count = k < k_left && first_row + row < f.shape.m ? f.window.channels_left(corner, tap) : 0;
      quad = load_scattered_quad(f.x.base, f.window.offset(f.x, group, corner, tap), f.x.column_stride, count, type);
      next_k += DEPTH;
    }

    __device__ void store(Panel<ROWS>& panel) const {
      if (f.window.sums_pixels) *reinterpret_cast<float4*>(&panel[k][row]) = quad;
      else store_along_k<ROWS>(panel, k, row, quad);
    }
  };

  template <bool IS_F32, bool WINDOWS>
  __device__ static void run(const Factors& f) {
    static_assert(!WINDOWS || ROWS * DEPTH == 4 * THREADS);
    extern __shared__ __align__(16) float panels[];  // two of X, and then two of W
    Panel<ROWS>* const xs = reinterpret_cast<Panel<ROWS>*>(panels);
    Panel<COLUMNS>* const ws = reinterpret_cast<Panel<COLUMNS>*>(xs + 2);
    const DType type = IS_F32 ? DType::F32 : f.type == DType::F16 ? DType::F16 : DType::BF16;
    const Item item(f.shape, f.order, blockIdx.x);
    const int first_row = item.tile_m * ROWS, first_column = item.tile_n * COLUMNS;
    auto x = [&] {
      if constexpr (WINDOWS) return WindowLoader(f, item.batch, first_row, item.k_begin);
      else return Loader<ROWS>(f.x, type, item.batch, first_row, f.shape.m, item.k_begin);
    }();
    Loader<COLUMNS> w(f.w, type, item.batch, first_column, f.shape.n, item.k_begin);
    // A warp is 4 x 8 threads, and neighbouring lanes read the same values of W, which shared memory serves at once.
    const int lane = lane_index(), warp = threadIdx.x / 32;
    const int row = (warp / 2 * 4 + lane / 16 * 2 + lane % 2) * 4, column = (warp % 2 * 8 + lane / 2 % 8) * 4;
    wait_for_previous_kernel();

    float sums[4 * DOWN][4 * ACROSS] = {};
    int k_left = item.k_end - item.k_begin;
    x.load(type, k_left), w.load(type, k_left);
    struct Values {
      float x[4 * DOWN], w[4 * ACROSS];
    };
    const auto values_at = [&](int buffer, int k) {
      Values values;
#pragma unroll
      for (int i = 0; i < DOWN; i++) reinterpret_cast<float4*>(values.x)[i] = *reinterpret_cast<float4*>(&xs[buffer][k][64 * i + row]);
#pragma unroll
      for (int j = 0; j < ACROSS; j++) reinterpret_cast<float4*>(values.w)[j] = *reinterpret_cast<float4*>(&ws[buffer][k][64 * j + column]);
      return values;
    };
    // Rows go back and forth, so that each multiply-add reuses an operand of the one before.
    const auto multiply = [&](const Values& values) {
#pragma unroll
      for (int i = 0; i < 4 * DOWN; i++)
#pragma unroll
        for (int step = 0; step < 4 * ACROSS; step++) {
          const int j = i % 2 ? 4 * ACROSS - 1 - step : step;
          sums[i][j] = fmaf(values.x[i], values.w[j], sums[i][j]);
        }
    };
    // Each term's values are read while the term before is multiplied, also across the barrier.
    x.store(xs[0]), w.store(ws[0]);
    __syncthreads();  // the first buffer is full
    Values next = values_at(0, 0);
#pragma unroll 1
    for (int buffer = 0; k_left > 0;) {
      if ((k_left -= DEPTH) > 0) x.load(type, k_left), w.load(type, k_left);
#pragma unroll
      for (int k = 1; k < DEPTH - 1; k++) {
        const Values now = next;
        next = values_at(buffer, k);
        multiply(now);
      }
      const Values last = values_at(buffer, DEPTH - 1);
      buffer ^= 1;
      x.store(xs[buffer]), w.store(ws[buffer]);
      multiply(next);
      __syncthreads();  // that buffer is full, and all warps have read the other one
      next = values_at(buffer, 0);
      multiply(last);
    }

    // The sums move up a row in each round, so that the kernel holds few copies of the epilogue.
#pragma unroll 1
    for (int i = 0; i < 4 * DOWN; i++) {
#pragma unroll
      for (int j = 0; j < ACROSS; j++) {
        const Quad quad(f.shape, item.output_batch, first_row + i / 4 * 64 + row + i % 4, first_column + 64 * j + column);
        const float* const four = sums[0] + 4 * j;
        if (WINDOWS && f.to.is_spread()) spread_quad(f.to, quad, {four[0], four[1], four[2], four[3]});
        else write_quad(f.to, quad, {four[0], four[1], four[2], four[3]}, load_residual(f.to, quad));
      }
#pragma unroll
      for (int at = 4 * ACROSS; at < 16 * DOWN * ACROSS; at++) sums[at / (4 * ACROSS) - 1][at % (4 * ACROSS)] = sums[at / (4 * ACROSS)][at % (4 * ACROSS)];
    }
  }
};

#define FMA_PRODUCT(name, down, across, depth, is_f32, windows, blocks)                                \
  extern "C" __global__ void __launch_bounds__(256, blocks) name(const __grid_constant__ Factors f) { \
    FmaProduct<down, across, depth>::run<is_f32, windows>(f);                                          \
  }

// The middle tile just fits 128 registers on Hopper, and would spill elsewhere.
constexpr int MIDDLE_BLOCKS = __CUDA_ARCH__ >= 900 ? 2 : 1;

FMA_PRODUCT(fma_f32_64x64, 1, 1, 16, true, false, 3)
FMA_PRODUCT(fma_f32_128x128, 2, 2, 8, true, false, MIDDLE_BLOCKS)
FMA_PRODUCT(fma_f32_128x256, 2, 4, 8, true, false, 1)
FMA_PRODUCT(fma_half_64x64, 1, 1, 16, false, false, 3)
FMA_PRODUCT(fma_windows_f32_64x64, 1, 1, 16, true, true, 3)
FMA_PRODUCT(fma_windows_f32_128x128, 2, 2, 8, true, true, 1)
FMA_PRODUCT(fma_windows_half_64x64, 1, 1, 16, false, true, 3)
