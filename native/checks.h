// Whether a kernel's arguments fit together. Each check gives the fault, or null if there is none,
// because WebAssembly has no exceptions here.
#pragma once

#include <span>

#include "kernels.h"

namespace glassformer {

using Fault = const char*;
using Spans = std::span<const Span>;

inline Fault check_vector(Input row, size_t length) {
  return row.rows > 0 && row.columns == length ? nullptr : "a vector has the wrong length";
}

// A bias with no rows is none.
inline Fault check_linear(Input x, const Packed& weights, Input bias, Output out) {
  if (x.columns != weights.inputs) return "the rows' length is not the matrix's number of inputs";
  if (out.columns != weights.outputs) return "the result does not fit";
  return bias.rows ? check_vector(bias, weights.outputs) : nullptr;
}

inline Fault check_rotate(Input x, size_t head_width, Input cos_sin) {
  if (head_width == 0 || x.columns % head_width) return "the heads do not fill the rows";
  if (cos_sin.rows != x.rows || cos_sin.columns % 2 || cos_sin.columns > head_width) {
    return "the cosines and sines do not fit the heads";
  }
  return nullptr;
}

inline Fault check_spans(Spans spans, size_t rows) {
  if (spans.empty()) return "there are no sequences";
  for (const Span& span : spans) {
    if (span.count == 0) return "a sequence has no rows";
    if (span.count > rows) return "the sequences have more rows than the array";
    const CacheView &first = spans.front().cache, &own = span.cache;
    if (first.heads != own.heads || first.head_width != own.head_width) {
      return "the caches differ in shape";
    }
    rows -= span.count;
  }
  return rows ? "the sequences have fewer rows than the array" : nullptr;
}

// For writing `count` positions from `position`, in a cache that holds `length`.
inline Fault check_room(size_t position, size_t count, size_t length, size_t capacity) {
  if (position > length) return "earlier positions are missing from the cache";
  return count > capacity - position ? "the cache is full" : nullptr;
}

inline Fault check_append(Input keys, Input values, Spans spans) {
  if (keys.rows != values.rows || keys.columns != values.columns) return "keys and values differ";
  if (const Fault fault = check_spans(spans, keys.rows)) return fault;
  const CacheView& shape = spans.front().cache;
  return keys.columns == shape.heads * shape.head_width ? nullptr : "the keys do not fit the cache";
}

inline Fault check_attend(Input queries, Spans spans, const AttentionRule& rule) {
  if (const Fault fault = check_spans(spans, queries.rows)) return fault;
  const CacheView& shape = spans.front().cache;
  const Input& bias = rule.bias;
  if (queries.columns % (shape.heads * shape.head_width)) return "the queries do not fit the cache";
  if (!(rule.scale > 0 && rule.soft_cap >= 0)) return "the scale and the cap must be positive";
  if (bias.columns && (bias.rows % 2 == 0 || bias.columns * shape.head_width != queries.columns)) {
    return "the bias needs an odd number of offsets for each head";
  }
  for (const Span& span : spans) {
    const bool is_held = span.position <= span.keys && span.count <= span.keys - span.position;
    if (rule.causal || rule.window ? !is_held : span.keys == 0)
      return "the cache does not hold those positions";
  }
  return nullptr;
}

inline Fault check_copy(const CacheView& from, size_t held, const CacheView& to, size_t length,
                        size_t same) {
  if (from.heads != to.heads || from.head_width != to.head_width) {
    return "the source must be another cache of the same shape";
  }
  return same <= length && length <= held ? nullptr : "the source cache is shorter than that";
}

inline Fault check_alike(Input a, Input b) {
  return a.rows == b.rows && a.columns == b.columns ? nullptr : "the arrays differ in shape";
}

inline Fault check_product(Factor a, Factor b, Input bias) {
  if (a.columns() != b.rows() || b.rows() == 0) return "the factors do not fit together";
  return bias.rows ? check_vector(bias, b.columns()) : nullptr;
}

inline Fault check_attend_backward(Heads<const float> x, Input g, std::span<const size_t> starts,
                                   size_t width, const AttentionRule& rule) {
  if (const Fault fault = check_alike(x.queries, g)) return fault;
  if (const Fault fault = check_alike(x.keys, x.values)) return fault;
  if (!width || !x.keys.columns || x.keys.columns % width || g.columns % x.keys.columns) {
    return "the heads do not fill the rows";
  }
  if (!(rule.scale > 0 && rule.soft_cap >= 0)) return "the scale and the cap must be positive";
  if (!rule.causal && rule.window) return "only causal attention has a window here";
  const bool fills = !starts.empty() && starts.front() == 0 && starts.back() == g.rows;
  if (!fills || x.keys.rows != g.rows) return "the sequences do not fill the arrays";
  for (size_t i = 1; i < starts.size(); ++i) {
    if (starts[i] <= starts[i - 1]) return "a sequence has no rows";
  }
  return nullptr;
}

inline Fault check_outputs(const Packed& weights, std::span<const size_t> outputs) {
  for (const size_t output : outputs) {
    if (output >= weights.outputs) return "no such output";
  }
  return nullptr;
}

}  // namespace glassformer
