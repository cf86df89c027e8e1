// Loops that do nothing but read memory, or nothing but arithmetic: what no kernel can beat.
#pragma once

#include "simd.h"

namespace glassformer {
namespace {

// Stops the compiler from dropping a computation whose result nobody needs.
inline void keep(Vec value) { [[maybe_unused]] volatile Vec sink = value; }

double read_memory(Pool& pool, const float* data, size_t count) {
  constexpr size_t kStreams = 4, kRun = 1 << 14;  // several streams keep more requests in flight
  const size_t tasks = count / (kStreams * kRun);
  pool.for_each(tasks, [&](size_t task) {
    const float* from = data + task * kStreams * kRun;
    Vec sums[kStreams] = {};
    for (size_t i = 0; i < kRun; i += kLanes) {
      for (size_t s = 0; s < kStreams; ++s) sums[s] += load(from + s * kRun + i);
    }
    for (const Vec& total : sums) keep(total);
  });
  return static_cast<double>(tasks * kStreams * kRun * sizeof(float));
}

double multiply_add(Pool& pool, size_t repeats) {
  const size_t tasks = pool.threads() * 16;
  pool.for_each(tasks, [&](size_t task) {
    const Vec factor = splat(1.f / (task + 2));
    Vec sums[kAccumulators];
    for (size_t a = 0; a < kAccumulators; ++a) sums[a] = splat(a);
    for (size_t i = 0; i < repeats; ++i) {
#pragma GCC unroll 24
      for (Vec& total : sums) total = fma(total, factor, factor);
    }
#pragma GCC unroll 24
    for (const Vec& total : sums) keep(total);
  });
  return 2.0 * kLanes * kAccumulators * repeats * tasks;
}

}  // namespace
}  // namespace glassformer
