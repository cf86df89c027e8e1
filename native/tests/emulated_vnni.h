// VNNI's dot product of unsigned and signed bytes, by Intel's definition, on any processor.
#pragma once

#include <cstdint>

template <class Vector>
static inline Vector emulated_dpbusd(Vector sums, Vector unsigned_bytes, Vector signed_bytes) {
  int32_t lanes[sizeof(Vector) / 4];
  uint8_t a[sizeof(Vector)];
  int8_t b[sizeof(Vector)];
  __builtin_memcpy(lanes, &sums, sizeof lanes);
  __builtin_memcpy(a, &unsigned_bytes, sizeof a);
  __builtin_memcpy(b, &signed_bytes, sizeof b);
  for (unsigned i = 0; i < sizeof a; ++i) lanes[i / 4] += a[i] * b[i];
  return __builtin_bit_cast(Vector, lanes);
}

#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#undef _mm512_dpbusd_epi32
#define _mm512_dpbusd_epi32 emulated_dpbusd
