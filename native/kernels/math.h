// Elementwise functions on vectors. Tails go through the same code as bodies, so an element's value
// never depends on where in a row it stands.
#pragma once

#include "simd.h"

namespace glassformer {
namespace {

constexpr float kInfinity = __builtin_inff();

// Adding this leaves no bits for a fraction: the sum's low bits are the nearest integer.
constexpr float kRounder = 0x1.8p23f;

inline Vec sqrt(Vec x) {
  for (size_t lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

inline float lane_sum(Vec x) {
  float total = x[0];
  for (size_t lane = 1; lane < kLanes; ++lane) total += x[lane];
  return total;
}

// Swaps each lane with the one that is `Distance` away, a power of two.
template <size_t Distance, class Lanes>
inline Lanes swapped(Lanes x) {
  return [x]<size_t... Lane>(std::index_sequence<Lane...>) {
    return Lanes{x[Lane ^ Distance]...};
  }(std::make_index_sequence<kLanes>{});
}

// Combines all lanes as a tree, which is quick, and right only if their order does not matter.
template <size_t Distance = kLanes / 2, class Lanes, class Combine>
inline auto fold_lanes(Lanes x, const Combine& combine) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return fold_lanes<Distance / 2>(combine(x, swapped<Distance>(x)), combine);
  }
}

inline float lane_max(Vec x) { return fold_lanes(x, max); }

// Coefficients from the highest power down.
template <size_t N>
inline Vec polynomial(Vec x, const float (&coefficients)[N]) {
  Vec sum = splat(coefficients[0]);
  for (size_t i = 1; i < N; ++i) sum = fma(sum, x, splat(coefficients[i]));
  return sum;
}

// e^x for x <= 0, as 2^n e^r with |r| <= ln(2)/2. It is exactly 0 below e^-80, which spares later
// products the slow subnormal numbers.
inline Vec exp_negative(Vec x) {
  constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  constexpr float kTaylor[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
  const Vec shifted = fma(x, splat(kLog2E), splat(kRounder));
  const Vec n = shifted - kRounder;
  const Vec r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  const Vec two_to_n = Vec(((Ints(shifted) + 127) & 0xff) << 23);
  return select(x < -80.f, Vec{}, polynomial(r, kTaylor) * two_to_n);
}

inline Vec sigmoid(Vec x) {
  const Vec small = exp_negative(-abs(x));
  return select(x < 0.f, small, splat(1)) / (1.f + small);
}

// cap * tanh(x / cap)
inline Vec capped(Vec x, float cap) {
  const Vec small = exp_negative(abs(x) * (-2 / cap));
  const Vec size = cap * (1.f - small) / (1.f + small);
  return select(x < 0.f, -size, size);
}

// The standard normal distribution function, by Abramowitz and Stegun's formula 7.1.26.
inline Vec normal_cdf(Vec x) {
  constexpr float kErfc[] = {1.061405429f,  -1.453152027f, 1.421413741f,
                             -0.284496736f, 0.254829592f,  0};
  const Vec z = abs(x) * 0.70710678f;
  const Vec tail = 0.5f * polynomial(1.f / (1.f + 0.3275911f * z), kErfc) * exp_negative(-z * z);
  return select(x < 0.f, tail, 1.f - tail);
}

inline Vec gelu(Vec x) { return x * normal_cdf(x); }
inline Vec silu(Vec x) { return x * sigmoid(x); }
inline Vec relu(Vec x) { return select(x < 0.f, Vec{}, x); }

// (1 + tanh(u)) / 2 is sigmoid(2u).
constexpr float kTwiceRootTwoOverPi = 1.59576912f;
inline Vec gelu_tanh(Vec x) {
  return x * sigmoid(kTwiceRootTwoOverPi * fma(x * x, x * 0.044715f, x));
}

}  // namespace
}  // namespace glassformer
