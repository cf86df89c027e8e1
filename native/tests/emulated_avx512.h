// AVX-512's intrinsics on a processor that has only AVX2: SIMDe's, and the three that Debian's
// SIMDe lacks or misdeclares.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps(halves) emulated_cvtph_ps(halves)
static inline __m512 emulated_cvtph_ps(__m256i halves) {
  const __m256 parts[] = {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                          _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
  return __builtin_bit_cast(__m512, parts);
}

#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(floats, rounding) emulated_cvtps_ph<rounding>(floats)
template <int Rounding>
static inline __m256i emulated_cvtps_ph(__m512 floats) {
  __m256 parts[2];
  __builtin_memcpy(parts, &floats, sizeof parts);
  return _mm256_set_m128i(_mm256_cvtps_ph(parts[1], Rounding), _mm256_cvtps_ph(parts[0], Rounding));
}
