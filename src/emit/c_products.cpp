#include "emit/c_products.h"

#include "emit/format.h"

namespace tw {

const char* const kFlushingFma = R"(static inline f32 tw_flush(f32 x) {
  return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x;
}
static inline f32 tw_flushing_fma(bf16 a, bf16 b, f32 sum) {
  const tw_word x = {(u32)a << 16}, y = {(u32)b << 16};
  return tw_flush(__builtin_fmaf(tw_flush(x.value), tw_flush(y.value), tw_flush(sum)));
})";

std::string dot_of_words(DType elements, int lanes) {
  const bool is_int8 = elements == DType::I8;
  return fmt::format(
      R"(#ifdef TW_DOTS
  __asm__("{instruction} %2, %1, %0" : "+v"(*(V*)sums) : "v"(words{raise}), "v"(*(const u32*)word + (u32x{lanes}){{0}}));
#else
  for (int lane = 0; lane < {lanes}; ++lane) {{
    for (int i = {group}; i-- > 0;) sums[lane] = {sum};
  }}
#endif
)",
      "instruction"_a = is_int8 ? "vpdpbusd" : "vdpbf16ps", "lanes"_a = lanes,
      "raise"_a = is_int8 ? " ^ 0x80808080" : "", "group"_a = 4 / bytes(elements),
      "sum"_a = is_int8 ? "(u32)sums[lane] + word[i] * ((i8)(words[lane] >> 8 * i) + 128)"
                        : "tw_flushing_fma(word[i], words[lane] >> 16 * i, sums[lane])");
}

std::string dot_of_lanes(int lanes) {
  return fmt::format(R"(#ifdef TW_DOTS
  __asm__("vpdpbusd %1, %2, %0" : "+v"(*(V*)sums) : "v"(x), "v"(y ^ -128));
#else
  for (int i = 0; i < {}; ++i) sums[i / 4] = (u32)sums[i / 4] + x[i] * (y[i] + 128);
#endif
)",
                     4 * lanes);
}

/// Doubling drops the sign, and subtracting one makes zero the greatest.
const char* const kLeastExponent =
    R"(static inline i32 tw_least_exponent(const void* first, i32 rows, i64 pitch, i32 length) {
  typedef u16 V __attribute__((vector_size(64), aligned(2)));
  V least = (V){0} - 1;
  u16 result = 0xFFFF;
  for (i32 row = 0; row < rows; ++row) {
    const u16* const x = (const u16*)first + row * pitch;
    i32 i = 0;
#ifdef __AVX512BW__
#pragma GCC unroll 4
    for (i = 0; i < length / 32 * 32; i += 32)
      __asm__("vpminuw %1, %0, %0" : "+v"(least) : "v"(*(const V*)(x + i) * 2 - 1));
#endif
    for (; i < length; ++i) result = (u16)(x[i] * 2 - 1) < result ? x[i] * 2 - 1 : result;
  }
  for (i32 lane = 0; lane < 32; ++lane) result = least[lane] < result ? least[lane] : result;
  return result < 0xFF ? -256 : (result + 1) >> 8;
})";

const char* const kTileInstructions = R"c(#ifdef TW_TILES
static const struct { u8 palette[16]; u16 row_bytes[16]; u8 rows[16]; } tw_tile_shapes = {
    {1}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
#define tw_configure_tiles() __asm__ volatile("ldtilecfg %0" : : "m"(tw_tile_shapes))
#define tw_release_tiles() __asm__ volatile("tilerelease")
#define tw_zero_tile(t) __asm__ volatile("tilezero %tmm" #t)
#define tw_move_tile(text, p, pitch) __asm__ volatile(text : : "r"(p), "r"((i64)(pitch)) : "memory")
#define tw_load_tile(t, p, pitch) tw_move_tile("tileloadd (%0,%1), %%tmm" #t, p, pitch)
#define tw_stream_tile(t, p, pitch) tw_move_tile("tileloaddt1 (%0,%1), %%tmm" #t, p, pitch)
#define tw_store_tile(t, p, pitch) tw_move_tile("tilestored %%tmm" #t ", (%0,%1)", p, pitch)
#define tw_multiply_bfloat16_tiles(c, a, b) __asm__ volatile("tdpbf16ps %tmm" #b ", %tmm" #a ", %tmm" #c)
#define tw_multiply_int8_tiles(c, a, b) __asm__ volatile("tdpbssd %tmm" #b ", %tmm" #a ", %tmm" #c)
#else
static __thread union { i8 bytes[64]; bf16 halves[32]; u32 words[16]; f32 reals[16]; } tw_tiles[8][16];
#define tw_configure_tiles()
#define tw_release_tiles()
#define tw_zero_tile(t) __builtin_memset(tw_tiles[t], 0, sizeof tw_tiles[t])
#define tw_stream_tile tw_load_tile
static inline void tw_load_tile(int t, const void* p, i64 pitch) {
  for (int i = 0; i < 16; ++i) __builtin_memcpy(&tw_tiles[t][i], (const char*)p + i * pitch, 64);
}
static inline void tw_store_tile(int t, void* p, i64 pitch) {
  for (int i = 0; i < 16; ++i) __builtin_memcpy((char*)p + i * pitch, &tw_tiles[t][i], 64);
}
static inline void tw_multiply_bfloat16_tiles(int c, int a, int b) {
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      f32 sums[2] = {0, 0};
      for (int k = 0; k < 32; ++k)
        sums[k % 2] = tw_flushing_fma(tw_tiles[a][i].halves[k], tw_tiles[b][k / 2].halves[2 * j + k % 2], sums[k % 2]);
      tw_tiles[c][i].reals[j] = tw_flush(tw_flush(tw_tiles[c][i].reals[j]) + tw_flush(sums[0] + sums[1]));
    }
  }
}
static inline void tw_multiply_int8_tiles(int c, int a, int b) {
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      for (int k = 0; k < 64; ++k)
        tw_tiles[c][i].words[j] += tw_tiles[a][i].bytes[k] * tw_tiles[b][k / 4].bytes[4 * j + k % 4];
    }
  }
}
#endif)c";

}  // namespace tw
