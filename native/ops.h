// The kernels of a decoding step, with every size checked. The bindings call them one at a time,
// and a Program replays a list of them.
#pragma once

#include <span>
#include <tuple>

#include "storage.h"

namespace glassformer {

using CacheSpan = std::tuple<KeyValues*, size_t, size_t>;  // a cache, a position and a row count
using CacheSpans = std::span<const CacheSpan>;             // laid end to end over a batch's rows

// A gain or a bias is one row. A bias with no rows is none.
struct Ops {
  const Kernels& kernels;
  Pool& pool;

  void linear(Input x, const Matrix& matrix, Input bias, Output out) const;
  void append_cache(Input keys, Input values, CacheSpans cache_spans) const;
  void attend(Input queries, CacheSpans cache_spans, AttentionRule rule, Output out) const;
  void layer_norm(Input x, Input gain, Input bias, float epsilon, Output out) const;
  void rms_norm(Input x, Input gain, float epsilon, Output out) const;
  void rotate(Input x, size_t head_width, Input cos_sin, Output out) const;
};

}  // namespace glassformer
