#include "ops.h"

#include <vector>

namespace glassformer {
namespace {

const float* vector_of(Input row, size_t length) {
  refuse(check_vector(row, length));
  return row.data;
}

std::vector<Span> spans_of(CacheSpans cache_spans) {
  std::vector<Span> spans;
  size_t row = 0;
  for (const auto& [cache, position, count] : cache_spans) {
    require(cache != nullptr, "a cache is missing");
    spans.push_back({cache->view(), row, position, count, cache->length()});
    row += count;
  }
  return spans;
}

// Neighbours that read one cache, as the beams of a translation do, then read it only once.
std::vector<Span> joined(const std::vector<Span>& spans) {
  std::vector<Span> result;
  for (const Span& span : spans) {
    if (!result.empty() && result.back().cache.data == span.cache.data) {
      result.back().count += span.count;
    } else {
      result.push_back(span);
    }
  }
  return result;
}

}  // namespace

void Ops::linear(Input x, const Matrix& matrix, Input bias, Output out) const {
  const Packed &weights = matrix.packed(), &next = matrix.next();
  refuse(check_linear(x, weights, bias, out));
  matrix.format().linear(pool, x, weights, bias.rows ? bias.data : nullptr, out);
  if (next.weights) pool.expect(next.weights, next.bytes());
}

void Ops::append_cache(Input keys, Input values, CacheSpans cache_spans) const {
  refuse(check_append(keys, values, spans_of(cache_spans)));
  for (const auto& [cache, position, count] : cache_spans) cache->claim(position, count);
  const std::vector<Span> spans = spans_of(cache_spans);  // a cache that has grown has moved
  kernels.append_cache(pool, keys, values, spans.data(), spans.size());
}

void Ops::attend(Input queries, CacheSpans cache_spans, AttentionRule rule, Output out) const {
  std::vector<Span> spans = spans_of(cache_spans);
  refuse(check_attend(queries, spans, rule));
  if (!rule.causal && !rule.window && !rule.bias.rows) spans = joined(spans);
  kernels.attend(pool, queries, spans.data(), spans.size(), rule, out);
}

void Ops::layer_norm(Input x, Input gain, Input bias, float epsilon, Output out) const {
  kernels.layer_norm(pool, x, vector_of(gain, x.columns), vector_of(bias, x.columns), epsilon, out);
}

void Ops::rms_norm(Input x, Input gain, float epsilon, Output out) const {
  kernels.rms_norm(pool, x, vector_of(gain, x.columns), epsilon, out);
}

void Ops::rotate(Input x, size_t head_width, Input cos_sin, Output out) const {
  refuse(check_rotate(x, head_width, cos_sin));
  kernels.rotate(pool, x, head_width, cos_sin, out);
}

}  // namespace glassformer
