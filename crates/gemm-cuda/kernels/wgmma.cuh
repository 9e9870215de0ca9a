// Hopper's warpgroup matrix instructions. Each multiplies 64 rows of A by N columns of B over 32 bytes of K.
//
// Warp w of the group holds rows 16w to 16w + 15, as N / 8 blocks in the layout of `mma.cuh`.
#pragma once

#include "mma.cuh"

// With K outermost, a 16-bit tile is boxes of 64 values of K by 128 bytes.
constexpr int BOX_BYTES = 64 * PANEL_ROW_BYTES;

// A tile of W that is not whole boxes has boxes of half the width.
template <int COLUMNS>
constexpr int W_BOX_ROW_BYTES = COLUMNS % 64 == 0 ? PANEL_ROW_BYTES : PANEL_ROW_BYTES / 2;

// How an instruction is told of a panel, or a row of boxes, that is aligned to 1024 bytes. It counts 16 bytes.
__device__ __forceinline__ uint32_t tile_position(uint32_t address) { return BOX_BYTES / 16 << 16 | (address & 0x3FFFF) / 16; }

template <int ROW_BYTES = PANEL_ROW_BYTES>
__device__ __forceinline__ uint64_t describe_tile(uint32_t position) {
  constexpr uint64_t swizzle = uint64_t(128 / ROW_BYTES) << 62, eight_rows = 8 * ROW_BYTES / 16;
  constexpr uint32_t smaller_boxes = (BOX_BYTES - 64 * ROW_BYTES) / 16 << 16;
  return swizzle | eight_rows << 32 | (position - smaller_boxes);
}

// What to add to a position to move on by one instruction's K.
template <bool K_OUTERMOST, int ROW_BYTES = PANEL_ROW_BYTES>
constexpr int TILE_STEP = (K_OUTERMOST ? 16 * ROW_BYTES : 32) / 16;

__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving work on registers across a fence or a wait, which would serialise the instructions.
template <int N>
__device__ __forceinline__ void pin(float (&values)[N]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}

template <int N>
__device__ __forceinline__ void pin(uint32_t (&values)[N]) {
#pragma unroll
  for (uint32_t& value : values) asm volatile("" : "+r"(value)::"memory");
}

// Inline PTX must name each register, so these spell out the sums of each width.
#define SUMS_AT(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_32 SUMS_AT(0), SUMS_AT(8)
#define SUMS_48 SUMS_32, SUMS_AT(16)
#define SUMS_64 SUMS_48, SUMS_AT(24)
#define SUMS_80 SUMS_64, SUMS_AT(32)
#define SUMS_96 SUMS_80, SUMS_AT(40)
#define SUMS_112 SUMS_96, SUMS_AT(48)
#define SUMS_128 SUMS_112, SUMS_AT(56)
#define SUMS_144 SUMS_128, SUMS_AT(64)
#define SUMS_160 SUMS_144, SUMS_AT(72)
#define SUMS_176 SUMS_160, SUMS_AT(80)
#define SUMS_192 SUMS_176, SUMS_AT(88)
#define SUMS_208 SUMS_192, SUMS_AT(96)
#define SUMS_224 SUMS_208, SUMS_AT(104)
#define SUMS_240 SUMS_224, SUMS_AT(112)
#define SUMS_256 SUMS_240, SUMS_AT(120)
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_48 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_80 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_208 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_224 NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_240 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_256 NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

// Each width, and the numbers of the operands that follow its sums.
#define WIDTHS(EACH) \
  EACH(32, 16, 17, 18, 19, 20, 21) \
  EACH(64, 32, 33, 34, 35, 36, 37) \
  EACH(80, 40, 41, 42, 43, 44, 45) \
  EACH(96, 48, 49, 50, 51, 52, 53) \
  EACH(128, 64, 65, 66, 67, 68, 69) \
  EACH(160, 80, 81, 82, 83, 84, 85) \
  EACH(192, 96, 97, 98, 99, 100, 101) \
  EACH(256, 128, 129, 130, 131, 132, 133)

// d += A B, with both in shared memory. Only 16-bit types can have K outermost.
template <class T, bool A_K_OUTERMOST, bool B_K_OUTERMOST, int SUMS>
__device__ __forceinline__ void wgmma(float (&d)[SUMS], uint32_t a_position, uint32_t b_position) {
  const uint64_t a = describe_tile(a_position), b = describe_tile<B_K_OUTERMOST ? W_BOX_ROW_BYTES<2 * SUMS> : PANEL_ROW_BYTES>(b_position);
#define ISSUE(n, k_and_types, descriptions, transposes)                                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n k_and_types " {" NAMES_##n "}, " descriptions ", 1, 1, 1" \
               transposes ";" : SUMS_##n : "l"(a), "l"(b), "n"(int(A_K_OUTERMOST)), "n"(int(B_K_OUTERMOST)))
#define EACH(n, i0, i1, i2, i3, ...)                                                                                \
  if constexpr (2 * SUMS == n) {                                                                                    \
    if constexpr (std::is_same_v<T, f16>) ISSUE(n, "k16.f32.f16.f16", "%" #i0 ", %" #i1, ", %" #i2 ", %" #i3);      \
    if constexpr (std::is_same_v<T, bf16>) ISSUE(n, "k16.f32.bf16.bf16", "%" #i0 ", %" #i1, ", %" #i2 ", %" #i3);   \
    if constexpr (std::is_same_v<T, tf32>) ISSUE(n, "k8.f32.tf32.tf32", "%" #i0 ", %" #i1, "");                     \
  } else
  WIDTHS(EACH) static_assert(SUMS < 0, "this width is not spelled out");
#undef EACH
#undef ISSUE
}

// d = A B, or d += A B if KEEP, in f16 or tf32 with A in registers.
template <class T, bool KEEP, int SUMS>
__device__ __forceinline__ void wgmma(float (&d)[SUMS], const uint32_t (&a)[4], uint32_t b_position) {
  const uint64_t b = describe_tile(b_position);
#define ISSUE(n, k_and_types, operands)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n k_and_types " {" NAMES_##n "}, " operands ";" \
               : SUMS_##n : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(KEEP)))
#define OPERANDS(i0, i1, i2, i3, i4, i5) "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", %" #i5 ", 1, 1"
#define EACH(n, ...)                                                                               \
  if constexpr (2 * SUMS == n) {                                                                   \
    if constexpr (std::is_same_v<T, tf32>) ISSUE(n, "k8.f32.tf32.tf32", OPERANDS(__VA_ARGS__));    \
    else ISSUE(n, "k16.f32.f16.f16", OPERANDS(__VA_ARGS__) ", 0");                                 \
  } else
  WIDTHS(EACH) static_assert(SUMS < 0, "this width is not spelled out");
#undef EACH
#undef OPERANDS
#undef ISSUE
}
