// The general product: FMA only, for any type, shape and strides.
//
// A block of 256 threads takes a square tile, and each thread QUADS x QUADS patches of 4x4 sums. X and W pass through
// registers into shared memory as f32 with K outermost, one step ahead of the arithmetic. The FMA units are the limit.
#include "factors.cuh"

template <int QUADS>
struct FmaProduct {
  static constexpr int THREADS = 256, TILE = 64 * QUADS, DEPTH = 4 * THREADS / TILE;
  static constexpr int PITCH = TILE + 4;  // keeps rows aligned, and spreads the transposing stores over the banks
  using Panel = float[DEPTH][PITCH];

  __device__ static void store_along_k(Panel& panel, int k, int row, float4 values) {
    panel[k][row] = values.x, panel[k + 1][row] = values.y, panel[k + 2][row] = values.z, panel[k + 3][row] = values.w;
  }

  // A thread's four values of each step, along whichever axis is adjacent in memory.
  struct Loader {
    const Matrix& matrix;
    const bool along_k;
    const int row, k, rows_left;
    int64_t offset;
    bool is_vector;

    __device__ Loader(const Matrix& matrix, DType type, int batch, int first_row, int row_count, int k_begin)
        : matrix(matrix), along_k(matrix.column_stride <= matrix.row_stride),
          row(along_k ? threadIdx.x / (DEPTH / 4) : threadIdx.x % (TILE / 4) * 4),
          k(along_k ? threadIdx.x % (DEPTH / 4) * 4 : threadIdx.x / (TILE / 4)), rows_left(row_count - first_row - row),
          offset(matrix.offset(batch, first_row + row, k_begin + k)) {
      const Matrix transposed{matrix.base, matrix.batch_stride, matrix.column_stride, matrix.row_stride};
      is_vector = rows_left >= (along_k ? 1 : 4) && (along_k ? matrix : transposed).has_vectors(4, size_bytes(type));
    }

    __device__ float4 next(DType type, int k_left) {
      const int64_t at = offset;
      offset += DEPTH * matrix.column_stride;
      // A step takes only a sector of each row, for which DRAM would open a page each time.
      if (is_vector && k_left >= DEPTH && type == DType::F32) {
        float4 values;
        asm volatile("ld.global.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w) : "l"(matrix.base + 4 * at));
        return values;
      }
      if (is_vector && k_left >= DEPTH) return load_aligned_quad(matrix.base, at, type);
      const int count = along_k ? (rows_left > 0 ? k_left - k : 0) : (k < k_left ? rows_left : 0);
      return load_scattered_quad(matrix.base, at, along_k ? matrix.column_stride : matrix.row_stride, count, type);
    }

    __device__ void store(Panel& panel, float4 values) const {
      if (!along_k) *reinterpret_cast<float4*>(&panel[k][row]) = values;
      else store_along_k(panel, k, row, values);
    }
  };

  // The same for the windows of a convolution: four channels of one tap.
  struct WindowLoader {
    const Factors& f;
    const int row, k, group;
    const Corner corner;
    Tap tap;

    __device__ static bool along_k(const Factors& f) { return f.x.column_stride <= f.x.row_stride; }

    __device__ WindowLoader(const Factors& f, int group, int first_row, int k_begin)
        : f(f), row(along_k(f) ? threadIdx.x / (DEPTH / 4) : threadIdx.x % TILE),
          k((along_k(f) ? threadIdx.x % (DEPTH / 4) : threadIdx.x / TILE) * 4), group(group),
          corner(f.window.corner(min(first_row + row, f.shape.m - 1))), tap(f.window.tap(k_begin + k)) {}

    __device__ float4 next(DType type, int k_left) {
      const int count = k < k_left ? f.window.channels_left(corner, tap) : 0;
      const float4 values = load_scattered_quad(f.x.base, f.window.offset(f.x, group, corner, tap), f.x.column_stride, count, type);
      f.window.advance(tap, DEPTH);
      return values;
    }

    __device__ void store(Panel& panel, float4 values) const { store_along_k(panel, k, row, values); }
  };

  template <bool IS_F32, bool WINDOWS>
  __device__ static void run(const Factors& f) {
    __shared__ __align__(16) Panel xs[2], ws[2];
    const DType type = IS_F32 ? DType::F32 : f.type == DType::F16 ? DType::F16 : DType::BF16;
    const Item item(f.shape, f.order, blockIdx.x);
    const int first_row = item.tile_m * TILE, first_column = item.tile_n * TILE;
    auto x = [&] {
      if constexpr (WINDOWS) return WindowLoader(f, item.batch, first_row, item.k_begin);
      else return Loader(f.x, type, item.batch, first_row, f.shape.m, item.k_begin);
    }();
    Loader w(f.w, type, item.batch, first_column, f.shape.n, item.k_begin);
    // A warp is 4 x 8 threads, and neighbouring lanes read the same values of W, which shared memory serves at once.
    const int lane = lane_index(), warp = threadIdx.x / 32;
    const int row = (warp / 2 * 4 + lane / 16 * 2 + lane % 2) * 4, column = (warp % 2 * 8 + lane / 2 % 8) * 4;
    wait_for_previous_kernel();

    float sums[4 * QUADS][4 * QUADS] = {};
    int k_left = item.k_end - item.k_begin;
    float4 next_x = x.next(type, k_left), next_w = w.next(type, k_left);
    for (int buffer = 0; k_left > 0; buffer ^= 1) {
      x.store(xs[buffer], next_x), w.store(ws[buffer], next_w);
      __syncthreads();  // this buffer is full, and all warps have left the other one
      if ((k_left -= DEPTH) > 0) next_x = x.next(type, k_left), next_w = w.next(type, k_left);
#pragma unroll
      for (int k = 0; k < DEPTH; k++) {
        float x_values[4 * QUADS], w_values[4 * QUADS];
#pragma unroll
        for (int quad = 0; quad < QUADS; quad++) {
          reinterpret_cast<float4*>(x_values)[quad] = *reinterpret_cast<float4*>(&xs[buffer][k][64 * quad + row]);
          reinterpret_cast<float4*>(w_values)[quad] = *reinterpret_cast<float4*>(&ws[buffer][k][64 * quad + column]);
        }
#pragma unroll
        for (int i = 0; i < 4 * QUADS; i++)
#pragma unroll
          for (int j = 0; j < 4 * QUADS; j++) sums[i][j] = fmaf(x_values[i], w_values[j], sums[i][j]);
      }
    }

#pragma unroll
    for (int i = 0; i < 4 * QUADS; i++) {
#pragma unroll
      for (int j = 0; j < QUADS; j++) {
        const Quad quad(f.shape, item.output_batch, first_row + i / 4 * 64 + row + i % 4, first_column + 64 * j + column);
        const float* const four = sums[i] + 4 * j;
        write_quad(f.to, quad, {four[0], four[1], four[2], four[3]}, load_residual(f.to, quad));
      }
    }
  }
};

#define FMA_PRODUCT(name, quads, is_f32, windows, blocks)                                              \
  extern "C" __global__ void __launch_bounds__(256, blocks) name(const __grid_constant__ Factors f) { \
    FmaProduct<quads>::run<is_f32, windows>(f);                                                        \
  }

// The large tile just fits 128 registers on Hopper, and would spill elsewhere.
#if __CUDA_ARCH__ >= 900
constexpr int LARGE_BLOCKS = 2;
#else
constexpr int LARGE_BLOCKS = 1;
#endif

FMA_PRODUCT(fma_f32_64x64, 1, true, false, 3)
FMA_PRODUCT(fma_f32_128x128, 2, true, false, LARGE_BLOCKS)
FMA_PRODUCT(fma_half_64x64, 1, false, false, 3)
FMA_PRODUCT(fma_windows_f32_64x64, 1, true, true, 3)
FMA_PRODUCT(fma_windows_f32_128x128, 2, true, true, 1)
FMA_PRODUCT(fma_windows_half_64x64, 1, false, true, 3)
