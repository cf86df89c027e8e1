// The backward steps of attention, the norms and the activations, and AdamW. In each, g is the
// gradient of the step's output.
#pragma once

#include "dense.h"

namespace glassformer {
namespace {

void sum_rows(Pool& pool, Input x, float* out) {
  constexpr size_t kColumns = 8 * kLanes;
  pool.for_each(ceil_div(x.columns, kColumns), [&](size_t task) {
    const size_t first = task * kColumns, count = smaller(kColumns, x.columns - first);
    float sums[kColumns] = {};
    for (size_t row = 0; row < x.rows; ++row) {
      for_each_vector(count, [&, from = x[row] + first](size_t i, size_t lanes) {
        store(sums + i, load(sums + i) + load_some(from + i, lanes));
      });
    }
    std::memcpy(out + first, sums, count * sizeof(float));
  });
}

// With u the normalized row and h = g * gain, the gradient is h less its parts along u and, if the
// norm centres, along the ones, over the deviation. `by_gain` gets g * u.
void norm_backward(Pool& pool, Input x, Input g, const float* gain, float epsilon, bool centres,
                   Output by_x, Output by_gain) {
  const size_t count = x.columns;
  for_each_row(pool, x, [&](size_t row) {
    const float *from = x[row], *grad = g[row], centre = centres ? row_mean(from, count) : 0;
    const float inverse = 1 / row_deviation(from, count, centre, epsilon);
    const auto unit = [=](size_t i, size_t n) {
      return (load_some(from + i, n) - centre) * inverse;
    };
    const auto h = [=](size_t i, size_t n) {
      return load_some(grad + i, n) * load_some(gain + i, n);
    };
    const float along =
        sum(count, [=](size_t i, size_t n) { return h(i, n) * unit(i, n); }) / count;
    const float level = centres ? sum(count, h) / count : 0;
    for_each_vector(count, [=, to = by_x[row], gains = by_gain[row]](size_t i, size_t n) {
      store_some(to + i, n, (h(i, n) - level - unit(i, n) * along) * inverse);
      store_some(gains + i, n, load_some(grad + i, n) * unit(i, n));
    });
  });
}

inline Vec gelu_slope(Vec x) {
  return normal_cdf(x) + x * exp_negative(-0.5f * x * x) * 0.39894228f;
}
inline Vec relu_slope(Vec x) { return select(x > 0.f, splat(1), Vec{}); }

inline Vec silu_slope(Vec x) {
  const Vec gate = sigmoid(x);
  return gate + x * gate * (1.f - gate);
}

inline Vec gelu_tanh_slope(Vec x) {
  const Vec gate = sigmoid(kTwiceRootTwoOverPi * fma(x * x, x * 0.044715f, x));
  return gate +
         x * gate * (1.f - gate) * kTwiceRootTwoOverPi * fma(x * x, splat(3 * 0.044715f), splat(1));
}

template <Vec (*slope)(Vec)>
void times_slope(Pool& pool, Input x, Input g, Output out) {
  for_each_row(pool, x, [&](size_t row) {
    for_each_vector(x.columns, [from = x[row], grad = g[row], to = out[row]](size_t i, size_t n) {
      store_some(to + i, n, load_some(grad + i, n) * slope(load_some(from + i, n)));
    });
  });
}

void activate_backward(Pool& pool, Input x, Input g, Activation activation, Output out) {
  switch (activation) {
    case Activation::gelu:
      return times_slope<gelu_slope>(pool, x, g, out);
    case Activation::gelu_tanh:
      return times_slope<gelu_tanh_slope>(pool, x, g, out);
    case Activation::relu:
      return times_slope<relu_slope>(pool, x, g, out);
    case Activation::silu:
      return times_slope<silu_slope>(pool, x, g, out);
  }
}

// One query's dot products become its weights, and the gradients of those weights become those of
// the dot products. It sees the keys from `begin` to `end`. `slopes` is room for a row.
void score_backward(float* weights, float* grads, float* slopes, size_t count, size_t begin,
                    size_t end, AttentionRule rule) {
  const float cap = rule.soft_cap;
  if (cap) {
    row_soft_cap(weights, count, rule.scale, cap, weights);
    for (size_t i = 0; i < count; ++i) slopes[i] = 1 - (weights[i] / cap) * (weights[i] / cap);
  }
  for (size_t key = 0; key < begin; ++key) weights[key] = -kInfinity;
  for (size_t key = end; key < count; ++key) weights[key] = -kInfinity;
  row_softmax(weights, count, cap ? 1 : rule.scale, weights);
  const float expected = sum(count, [=](size_t i, size_t n) {
    return load_some(weights + i, n) * load_some(grads + i, n);
  });
  for_each_vector(count, [=](size_t i, size_t n) {
    const Vec by_score = load_some(weights + i, n) * (load_some(grads + i, n) - expected);
    store_some(grads + i, n, by_score * rule.scale * (cap ? load_some(slopes + i, n) : splat(1)));
  });
}

// A task is one sequence's group of heads, so it owns the gradients of their keys and values. The
// weights are computed again, a few queries at a time.
void attend_backward(Pool& pool, Heads<const float> x, Input g, const size_t* starts,
                     size_t sequences, size_t width, AttentionRule rule, Heads<float> by) {
  constexpr size_t kQueries = 4 * kDenseRows;
  const size_t groups = x.keys.columns / width, sharers = x.queries.columns / x.keys.columns;
  pool.for_each(sequences * groups, [&](size_t task) {
    const size_t first = starts[task / groups], length = starts[task / groups + 1] - first;
    const size_t group = task % groups, padded = round_up(length, kLanes);
    const auto head_of = [&](auto all, size_t head) {
      return all.row_range(first, length).column_range(head * width, width);
    };
    const size_t stride = round_up(length, kFloatPanel) | kFloatPanel;  // an odd number of lines
    const Output room{scratch((2 * width + 2 * kQueries + 1) * stride), 0, padded, stride};
    const Output keys = room.row_range(0, width), values = room.row_range(width, width);
    std::memset(room.data, 0, 2 * width * stride * sizeof(float));
    transpose(head_of(x.keys, group), keys);
    transpose(head_of(x.values, group), values);
    const Output by_keys = head_of(by.keys, group), by_values = head_of(by.values, group);
    for (size_t row = 0; row < length; ++row) {
      std::memset(by_keys[row], 0, width * sizeof(float));
      std::memset(by_values[row], 0, width * sizeof(float));
    }

    for (size_t head = group * sharers; head < (group + 1) * sharers; ++head) {
      for (size_t query = 0; query < length; query += kQueries) {
        const size_t rows = smaller(kQueries, length - query),
                     seen = rule.causal ? query + rows : length;
        const size_t columns = round_up(seen, kLanes);
        const Input q = head_of(x.queries, head).row_range(query, rows);
        const Input grad = head_of(g, head).row_range(query, rows);
        const Output weights = room.row_range(2 * width, rows).column_range(0, columns);
        const Output grads = room.row_range(2 * width + kQueries, rows).column_range(0, columns);
        dense(Strided::of(q), keys, {}, weights);
        dense(Strided::of(grad), values, {}, grads);
        for (size_t row = 0; row < rows; ++row) {
          const size_t end = rule.causal ? query + row + 1 : length;
          const size_t begin = rule.window && end > rule.window ? end - rule.window : 0;
          score_backward(weights[row], grads[row], room[2 * width + 2 * kQueries], columns, begin,
                         end, rule);
        }
        const Output own_keys = by_keys.row_range(0, seen),
                     own_values = by_values.row_range(0, seen);
        dense(Strided::of(grads), head_of(x.keys, group).row_range(0, seen), {},
              head_of(by.queries, head).row_range(query, rows));
        dense(Strided::transpose_of(grads), q, own_keys, own_keys);
        dense(Strided::transpose_of(weights), grad, own_values, own_values);
      }
    }
  });
}

void adamw(Pool& pool, float* weights, const float* grads, float* means, float* squares,
           size_t count, AdamStep step) {
  constexpr size_t kFloatsPerTask = 8192;
  // A moment that gets no gradient decays into the subnormal numbers, which are slow.
  const auto flushed = [](Vec x) { return select(abs(x) < 1e-30f, Vec{}, x); };
  pool.for_each(ceil_div(count, kFloatsPerTask), [&](size_t task) {
    const size_t first = task * kFloatsPerTask;
    for_each_vector(smaller(kFloatsPerTask, count - first), [=](size_t offset, size_t n) {
      const size_t i = first + offset;
      const Vec g = load_some(grads + i, n) * step.scale;
      const Vec mean = step.beta1 * load_some(means + i, n) + (1 - step.beta1) * g;
      const Vec square = step.beta2 * load_some(squares + i, n) + (1 - step.beta2) * g * g;
      store_some(means + i, n, flushed(mean));
      store_some(squares + i, n, flushed(square));
      const Vec change = step.rate * mean / (sqrt(square) + step.epsilon);
      store_some(weights + i, n, load_some(weights + i, n) * step.kept - change);
    });
  });
}

}  // namespace
}  // namespace glassformer
