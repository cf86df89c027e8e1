#include "ops.h"

#include <vector>

namespace glassformer {
namespace {

const float* vector_of(Input row, size_t length) {
  require(row.rows > 0 && row.columns == length, "a vector has the wrong length");
  return row.data;
}

std::vector<Span> spans_of(Stretches stretches, size_t rows) {
  require(!stretches.empty(), "there are no sequences");
  std::vector<Span> spans;
  size_t row = 0;
  for (const auto& [cache, position, count] : stretches) {
    require(cache != nullptr, "a cache is missing");
    require(count > 0, "a sequence has no rows");
    require(count <= rows - row, "the sequences have more rows than the array");
    spans.push_back({cache->view(), row, position, count, cache->length()});
    const CacheView &first = spans.front().cache, &last = spans.back().cache;
    require(first.heads == last.heads && first.head_width == last.head_width,
            "the caches differ in shape");
    row += count;
  }
  require(row == rows, "the sequences have fewer rows than the array");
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
  require(x.columns == weights.inputs, "the rows' length is not the matrix's number of inputs");
  require(out.columns == weights.outputs, "the result does not fit");
  const float* offsets = bias.rows ? vector_of(bias, weights.outputs) : nullptr;
  matrix.format().linear(pool, x, weights, offsets, out);
  if (next.weights) pool.expect(next.weights, next.bytes());
}

void Ops::append_cache(Input keys, Input values, Stretches stretches) const {
  require(keys.rows == values.rows && keys.columns == values.columns, "keys and values differ");
  std::vector<Span> spans = spans_of(stretches, keys.rows);
  const CacheView& shape = spans.front().cache;
  require(keys.columns == shape.heads * shape.head_width, "the keys do not fit the cache");
  for (const auto& [cache, position, count] : stretches) cache->claim(position, count);
  spans = spans_of(stretches, keys.rows);  // a cache that has grown has moved
  kernels.append_cache(pool, keys, values, spans.data(), spans.size());
}

void Ops::attend(Input queries, Stretches stretches, AttentionRule rule, Output out) const {
  std::vector<Span> spans = spans_of(stretches, queries.rows);
  const Input& bias = rule.bias;
  if (!rule.causal && !bias.rows) spans = joined(spans);
  const CacheView& shape = spans.front().cache;
  require(queries.columns % (shape.heads * shape.head_width) == 0,
          "the queries do not fit the cache");
  require(rule.scale > 0 && rule.soft_cap >= 0, "the scale and the cap must be positive");
  require(rule.causal || rule.window == 0, "only causal attention has a window");
  require(!bias.columns || (bias.rows % 2 && bias.columns * shape.head_width == queries.columns),
          "the bias needs an odd number of offsets for each head");
  for (const auto& [cache, position, count] : stretches) {
    const size_t length = cache->length();
    require(rule.causal ? position <= length && count <= length - position : length > 0,
            "the cache does not hold those positions");
  }
  kernels.attend(pool, queries, spans.data(), spans.size(), rule, out);
}

void Ops::layer_norm(Input x, Input gain, Input bias, float epsilon, Output out) const {
  kernels.layer_norm(pool, x, vector_of(gain, x.columns), vector_of(bias, x.columns), epsilon, out);
}

void Ops::rms_norm(Input x, Input gain, float epsilon, Output out) const {
  kernels.rms_norm(pool, x, vector_of(gain, x.columns), epsilon, out);
}

void Ops::rotate(Input x, size_t head_width, Input cos_sin, Output out) const {
  require(head_width > 0 && x.columns % head_width == 0, "the heads do not fill the rows");
  require(cos_sin.rows == x.rows && cos_sin.columns % 2 == 0 && cos_sin.columns <= head_width,
          "the cosines and sines do not fit the heads");
  kernels.rotate(pool, x, head_width, cos_sin, out);
}

}  // namespace glassformer
