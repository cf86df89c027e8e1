// Attention over cached keys and values, a tile of queries at a time. It is made of the same
// product and softmax as attention written out in steps, and gives the same bits.
#pragma once

#include "product.h"
#include "rows.h"

namespace glassformer {
namespace {

void append_cache(Pool& pool, Input keys, Input values, const Span* spans, size_t span_count) {
  if (span_count == 0) return;
  const size_t heads = spans[0].cache.heads, width = spans[0].cache.head_width;
  pool.for_each(heads * span_count, [&](size_t task) {
    const size_t head = task % heads;
    const Span& span = spans[task / heads];
    const Packed key_matrix = span.cache.keys(head), value_matrix = span.cache.values(head);
    for (size_t i = 0; i < span.count; ++i) {
      const size_t position = span.position + i;
      const float* key = keys[span.row + i] + head * width;
      const float* value = values[span.row + i] + head * width;
      std::byte* column = key_matrix.cell(0, position);
      if (position % kFloatPanel == 0) std::memset(column, 0, key_matrix.panel_bytes());
      for (size_t d = 0; d < width; ++d) store(column + d * kLineBytes, key[d]);
      for_each_vector(width, [&](size_t d, size_t lanes) {
        store(value_matrix.cell(position, d), load_some(value + d, lanes));
      });
    }
  });
}

// Scales one query's scores, and adds to each the bias of its key's offset. `bias` is one head's.
void add_bias(float* scores, size_t first, size_t end, size_t query, float scale, Input bias) {
  const size_t middle = bias.rows / 2;
  for (size_t key = first; key < end; ++key) {
    const size_t offset = smaller(larger(key + middle, query) - query, 2 * middle);
    scores[key] = scores[key] * scale + bias[offset][0];
  }
}

// Attention for queries that share their keys. The first stands at `position`, and each of the
// others `step` further on.
void attend_tile(Input queries, const Span& span, size_t group, size_t position, size_t step,
                 AttentionRule rule, Output out) {
  const Packed keys = span.cache.keys(group), values = span.cache.values(group);
  const auto end_key = [&](size_t row) {
    if (rule.causal) return position + row * step + 1;
    return rule.window ? smaller(position + row * step + rule.window, span.keys) : span.keys;
  };
  const size_t visible = end_key(queries.rows - 1);
  const auto first_key = [&](size_t row) {
    const size_t past = position + row * step + 1;
    return rule.window && past > rule.window ? past - rule.window : 0;
  };
  // Keys before the window are skipped in whole strips, so that each sum keeps its lanes.
  const size_t skipped = first_key(0) / kStrip * kStrip;
  const size_t stride = round_up(visible, kFloatPanel) | kFloatPanel;  // an odd number of lines
  const Output weights{scratch(queries.rows * stride), queries.rows, visible, stride};
  multiply<Float32>({queries, keys, nullptr, weights}, skipped, visible);
  for (size_t row = 0; row < queries.rows; ++row) {
    const size_t past = end_key(row);
    float* scores = weights[row] + skipped;
    float scale = rule.scale;  // until a step has applied it
    if (rule.soft_cap) {
      row_soft_cap(scores, past - skipped, scale, rule.soft_cap, scores);
      scale = 1;
    }
    if (rule.bias.rows) {
      add_bias(weights[row], skipped, past, position + row * step, scale, rule.bias);
      scale = 1;
    }
    for (size_t key = skipped; key < first_key(row); ++key) weights[row][key] = -kInfinity;
    row_softmax(scores, past - skipped, scale, scores);
    std::memset(weights[row] + past, 0, (visible - past) * sizeof(float));
  }
  multiply<Float32>({weights, values, nullptr, out, {}, skipped}, 0, out.columns);
}

void attend(Pool& pool, Input queries, const Span* spans, size_t span_count, AttentionRule rule,
            Output out) {
  if (span_count == 0) return;
  constexpr size_t kQueriesPerTile = 12;
  const size_t width = spans[0].cache.head_width, heads = queries.columns / width;
  const size_t heads_per_group = heads / spans[0].cache.heads;
  if (heads_per_group > 1 && queries.rows == span_count && !rule.bias.rows) {
    // Each sequence has one new token. A group's heads go together, and read its keys only once.
    return pool.for_each(spans[0].cache.heads * span_count, [&](size_t task) {
      const size_t group = task / span_count, first = group * heads_per_group * width;
      const Span& span = spans[task % span_count];
      attend_tile({queries[span.row] + first, heads_per_group, width, width}, span, group,
                  span.position, 0, rule, {out[span.row] + first, heads_per_group, width, width});
    });
  }
  // With fewer heads than keep the threads busy, each head's tiles are dealt among several tasks.
  const size_t deals = queries.rows > kQueriesPerTile * span_count
                           ? ceil_div(4 * pool.threads(), heads * span_count)
                           : 1;
  pool.for_each(heads * span_count * deals, [&](size_t task) {
    const size_t head = task / deals % heads, shared = head / heads_per_group;
    const Span& span = spans[task / deals / heads];
    AttentionRule own = rule;
    if (rule.bias.rows) own.bias = rule.bias.column_range(head, 1);
    for (size_t i = task % deals * kQueriesPerTile; i < span.count; i += deals * kQueriesPerTile) {
      const size_t row = span.row + i, rows = smaller(kQueriesPerTile, span.count - i);
      attend_tile(queries.row_range(row, rows).column_range(head * width, width), span, shared,
                  span.position + i, 1, own,
                  out.row_range(row, rows).column_range(head * width, width));
    }
  });
}

}  // namespace
}  // namespace glassformer
