// All that differs between instruction sets: the vector's width, the register count, and the few
// operations that the compilers' portable vector types do not express well.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(GLASSFORMER_EMULATE_AVX512)  // lets any machine test the AVX-512 source
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#elif defined(GLASSFORMER_AVX512) || defined(GLASSFORMER_AVX2)
#include <immintrin.h>
#elif defined(GLASSFORMER_NEON)
#include <arm_neon.h>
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
#else
constexpr size_t kLanes = 4, kAccumulators = 12;
#endif

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));
using Bytes = int8_t __attribute__((vector_size(kLanes)));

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

inline Vec splat(float value) { return value - Vec{}; }
inline Vec select(Ints mask, Vec yes, Vec no) { return mask ? yes : no; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec abs(Vec x) { return Vec(Ints(x) & 0x7fffffff); }

#if defined(GLASSFORMER_AVX512)

inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec load_half(const void* at) { return _mm512_cvtph_ps(load<__m256i>(at)); }
inline void store_half(void* at, Vec x) { store(at, _mm512_cvtps_ph(x, 0)); }
inline Ints load_int8(const void* at) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(at))); }

#elif defined(GLASSFORMER_AVX2)

inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec load_half(const void* at) { return _mm256_cvtph_ps(load<__m128i>(at)); }
inline void store_half(void* at, Vec x) { store(at, _mm256_cvtps_ph(x, 0)); }
inline Ints load_int8(const void* at) { return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(at))); }

#elif defined(GLASSFORMER_NEON)

inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
inline Vec load_half(const void* at) { return vcvt_f32_f16(load<float16x4_t>(at)); }
inline void store_half(void* at, Vec x) { store(at, vcvt_f16_f32(x)); }
inline Ints load_int8(const void* at) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(at)))));
}

#else

inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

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

inline Ints load_int8(const void* at) { return __builtin_convertvector(load<Bytes>(at), Ints); }

#endif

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
