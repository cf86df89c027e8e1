// All that differs between instruction sets: the vector's width, the register count, and the few
// operations that the compilers' portable vector types do not express well.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#if defined(GLASSFORMER_EMULATE_X86) && defined(GLASSFORMER_AVX512)  // for tests on any machine
#include "../tests/emulated_avx512.h"
#elif defined(GLASSFORMER_AVX512) || defined(GLASSFORMER_AVX2)
#include <immintrin.h>
#elif defined(GLASSFORMER_NEON)
#include <arm_neon.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif

#if defined(GLASSFORMER_EMULATE_X86)
#include "../tests/emulated_vnni.h"
#endif

#include "../kernels.h"

namespace glassformer {
namespace {  // Each instruction set's build keeps its own copy of everything.

#if defined(GLASSFORMER_AVX512)
constexpr size_t kLanes = 16, kAccumulators = 24;
#elif defined(GLASSFORMER_AVX2)
constexpr size_t kLanes = 8, kAccumulators = 12;
#elif defined(GLASSFORMER_NEON)
constexpr size_t kLanes = 4, kAccumulators = 24;
#elif defined(__wasm_simd128__)  // a browser on x86 has 15 registers, and spills with more sums
constexpr size_t kLanes = 4, kAccumulators = 8;
#else
constexpr size_t kLanes = 4, kAccumulators = 12;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Words = uint32_t __attribute__((vector_size(kLanes * 4)));
using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));
using Shorts = int16_t __attribute__((vector_size(kLanes * 2)));

template <class T = Vec>
inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
inline void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// A browser's compiler keeps the order that it is given, and folds no address arithmetic out of a
// loop. So short loops are unrolled for it, and each sum is pinned where it is written: Clang would
// otherwise finish one sum at a time, and hold all of their operands at once.
#if defined(__wasm_simd128__)
constexpr int kUnrolled = 8;
template <class T>
inline T pinned(T sums) {
  asm volatile("" : "+r"(sums));
  return sums;
}
#else
constexpr int kUnrolled = 1;
template <class T>
inline T pinned(T sums) {
  return sums;
}
#endif

inline Vec splat(float value) { return value - Vec{}; }
inline Vec select(Ints mask, Vec yes, Vec no) { return mask ? yes : no; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec abs(Vec x) { return Vec(Ints(x) & 0x7fffffff); }

// Besides fused multiply-add and conversion of halves, each set supplies two operations for int8:
//   load_pairs  widens a pair of bytes for each lane to a pair of 16-bit integers
//   add_pairs   adds to each lane the dot product of its pair with the pair in `x`
#if defined(GLASSFORMER_AVX512)

inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec load_half(const void* at) { return _mm512_cvtph_ps(load<__m256i>(at)); }
inline void store_half(void* at, Vec x) { store(at, _mm512_cvtps_ph(x, 0)); }
inline Ints load_pairs(const void* at) { return Ints(_mm512_cvtepi8_epi16(load<__m256i>(at))); }
inline Ints add_pairs(Ints sums, int32_t x, Ints pairs) {
  return sums + Ints(_mm512_madd_epi16(_mm512_set1_epi32(x), __m512i(pairs)));
}

#elif defined(GLASSFORMER_AVX2)

inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec load_half(const void* at) { return _mm256_cvtph_ps(load<__m128i>(at)); }
inline void store_half(void* at, Vec x) { store(at, _mm256_cvtps_ph(x, 0)); }
inline Ints load_pairs(const void* at) { return Ints(_mm256_cvtepi8_epi16(load<__m128i>(at))); }
inline Ints add_pairs(Ints sums, int32_t x, Ints pairs) {
  return sums + Ints(_mm256_madd_epi16(_mm256_set1_epi32(x), __m256i(pairs)));
}

#elif defined(GLASSFORMER_NEON)

inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
inline Vec load_half(const void* at) { return vcvt_f32_f16(load<float16x4_t>(at)); }
inline void store_half(void* at, Vec x) { store(at, vcvt_f16_f32(x)); }
// Here the pairs' first members fill the low half of a vector, and their second members the high.
inline Ints load_pairs(const void* at) {
  const int8x8_t order = {0, 2, 4, 6, 1, 3, 5, 7};
  return vreinterpretq_s32_s16(vmovl_s8(vtbl1_s8(load<int8x8_t>(at), order)));
}
inline Ints add_pairs(Ints sums, int32_t x, Ints pairs) {
  const int16x8_t weights = vreinterpretq_s16_s32(pairs);
  const int16x4_t factors = vreinterpret_s16_s32(vdup_n_s32(x));
  sums = vmlal_lane_s16(sums, vget_low_s16(weights), factors, 0);
  return vmlal_high_lane_s16(sums, weights, factors, 1);
}

#else

#if defined(__wasm_relaxed_simd__)
inline Vec fma(Vec a, Vec b, Vec c) {
  return Vec(wasm_f32x4_relaxed_madd(v128_t(a), v128_t(b), v128_t(c)));
}
#else
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
#endif

// A half's exponent and mantissa, moved to where a float keeps them, are its value over 2^112.
inline Vec load_half(const void* at) {
  const Ints bits = __builtin_convertvector(load<Halves>(at), Ints);
  const Ints magnitude = (bits & 0x7fff) << 13;
  const Ints not_finite = (magnitude >= 0x0f800000) & 0x7f800000;
  return Vec(Ints(Vec(magnitude) * 0x1p112f) | not_finite | (bits & 0x8000) << 16);
}

inline void store_half(void* at, Vec x) {
  const Vec size = abs(x);
  const Ints bits = Ints(select(size < 0x1p16f, size, splat(0x1p16f)));       // too large: infinity
  const Ints normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;  // ties go to even
  const Ints subnormal = Ints(size + 0.5f) - Ints(splat(0.5f));  // the addition does the rounding
  const Ints half = (size < 0x1p-14f ? subnormal : normal) | (Ints(x) >> 16 & 0x8000);
  store(at, __builtin_convertvector(half, Halves));
}

inline Ints load_pairs(const void* at) {
  using Bytes = int8_t __attribute__((vector_size(kLanes * 2)));
  using Wide = int16_t __attribute__((vector_size(kLanes * 4)));
  return Ints(__builtin_convertvector(load<Bytes>(at), Wide));
}

inline Ints add_pairs(Ints sums, int32_t x, Ints pairs) {
#if defined(__SSE2__)
  return sums + Ints(_mm_madd_epi16(_mm_set1_epi32(x), __m128i(pairs)));
#elif defined(__wasm_simd128__)
  return sums + Ints(wasm_i32x4_dot_i16x8(wasm_i32x4_splat(x), v128_t(pairs)));
#else
  return sums + (pairs << 16 >> 16) * static_cast<int16_t>(x) + (pairs >> 16) * (x >> 16);
#endif
}

#endif

// Pairs that are stored in 16 bits, in the order that add_pairs takes them.
inline Ints load_wide_pairs(const void* at) {
#if defined(GLASSFORMER_NEON)
  const int16x4x2_t members = vld2_s16(static_cast<const int16_t*>(at));
  return vreinterpretq_s32_s16(vcombine_s16(members.val[0], members.val[1]));
#else
  return load<Ints>(at);
#endif
}

// A bfloat16 is the upper half of a float32. Only weights that are exact in it are stored so.
inline void store_bfloat(void* at, Vec x) {
  store(at, __builtin_convertvector(Words(x) >> 16, Halves));
}

inline Vec load_bfloat(const void* at) {
#if defined(GLASSFORMER_AVX512) && !defined(GLASSFORMER_EMULATE_X86)
  return Vec(Words(_mm512_cvtepu16_epi32(load<__m256i>(at))) << 16);
#elif defined(GLASSFORMER_AVX2)
  return Vec(Words(_mm256_cvtepu16_epi32(load<__m128i>(at))) << 16);
#elif defined(GLASSFORMER_NEON)
  return vreinterpretq_f32_u32(vshll_n_u16(load<uint16x4_t>(at), 16));
#else
  return Vec(__builtin_convertvector(load<Halves>(at), Words) << 16);
#endif
}

// add_quads adds to each lane the dot product of its four weights with the four bytes in `x`. VNNI
// wants one side unsigned, so there the weights are stored with 128 added.
#if defined(GLASSFORMER_AVX512_VNNI)

constexpr bool kUnsignedWeights = true;
inline Ints add_quads(Ints sums, int32_t x, Ints quads) {
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(quads), _mm512_set1_epi32(x)));
}

#elif defined(GLASSFORMER_AVX_VNNI)

constexpr bool kUnsignedWeights = true;
inline Ints add_quads(Ints sums, int32_t x, Ints quads) {
  return Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(quads), _mm256_set1_epi32(x)));
}

#elif defined(GLASSFORMER_NEON_DOT)

constexpr bool kUnsignedWeights = false;
inline Ints add_quads(Ints sums, int32_t x, Ints quads) {
  return vdotq_s32(sums, vreinterpretq_s8_s32(quads), vreinterpretq_s8_s32(vdupq_n_s32(x)));
}

#elif defined(GLASSFORMER_AVX2_BYTES)

// The same sums in four instructions. It is never the default, and lets any x86 machine measure
// this format's fidelity.
constexpr bool kUnsignedWeights = false;
inline Ints add_quads(Ints sums, int32_t x, Ints quads) {
  const __m256i signed_x = _mm256_sign_epi8(_mm256_set1_epi32(x), __m256i(quads));
  const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(__m256i(quads)), signed_x);
  return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
}

#endif

// Each lane's integer, from -128 to 127, as a byte.
inline void store_bytes(void* at, Ints x) {
#if defined(GLASSFORMER_AVX2)  // which has no narrowing move for the compiler to use
  const __m128i shorts =
      _mm_packs_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
  store(at, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
#else
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  store(at, __builtin_convertvector(x, Bytes));
#endif
}

// The first `count` lanes from memory, and `fill` in the rest.
inline Vec load_some(const float* from, size_t count, float fill = 0) {
  if (count >= kLanes) return load(from);
  Vec value = splat(fill);
  for (size_t lane = 0; lane < count; ++lane) value[lane] = from[lane];
  return value;
}

inline void store_some(float* to, size_t count, Vec value) {
  if (count >= kLanes) return store(to, value);
  for (size_t lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

constexpr size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
constexpr size_t larger(size_t a, size_t b) { return a > b ? a : b; }

}  // namespace
}  // namespace glassformer
