// Kernels that treat each row by itself: norms, rotation, activations and softmax.
#pragma once

#include "math.h"

namespace glassformer {
namespace {

// Calls body(row) for every row, in tasks large enough to be worth handing to another thread.
template <class Body>
void for_each_row(Pool& pool, Input x, const Body& body) {
  constexpr size_t kFloatsPerTask = 8192;
  const size_t step = ceil_div(kFloatsPerTask, larger(x.columns, 1));
  pool.for_each(ceil_div(x.rows, step), [&](size_t task) {
    for (size_t row = task * step; row < smaller((task + 1) * step, x.rows); ++row) body(row);
  });
}

// Calls body(index, lanes) along a row. `lanes` is a constant in all but the last call.
template <class Body>
[[gnu::always_inline]] inline void for_each_vector(size_t count, const Body& body) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

// Sums term(index, lanes) along a row. Zeros at the row's end leave the result's bits as they are.
template <class Term>
[[gnu::always_inline]] inline float sum(size_t count, const Term& term) {
  Vec sums{};
  for_each_vector(count, [&](size_t i, size_t lanes) { sums += term(i, lanes); });
  return lane_sum(sums);
}

// The same, but what each addition rounds away is kept, and added at the end. In a plain sum, most
// of a vocabulary's probabilities would be too small to change the running total.
template <class Term>
[[gnu::always_inline]] inline float compensated_sum(size_t count, const Term& term) {
  Vec sums{}, lost{};
  for_each_vector(count, [&](size_t i, size_t lanes) {
    const Vec next = term(i, lanes), before = sums;
    sums += next;
    lost += next - (sums - before);
  });
  return lane_sum(sums + lost);
}

float row_mean(const float* x, size_t count) {
  return sum(count, [&](size_t i, size_t lanes) { return load_some(x + i, lanes); }) / count;
}

float row_deviation(const float* x, size_t count, float centre, float epsilon) {
  const float squares = sum(count, [&](size_t i, size_t lanes) {
    const Vec offset = load_some(x + i, lanes, centre) - centre;
    return offset * offset;
  });
  return __builtin_sqrtf(squares / count + epsilon);
}

float row_max(const float* x, size_t count) {
  Vec peaks = splat(-kInfinity);
  for_each_vector(count, [&](size_t i, size_t lanes) {
    peaks = max(load_some(x + i, lanes, -kInfinity), peaks);
  });
  return lane_max(peaks);
}

// softmax(x * scale), for a positive scale, or zeros if all are minus infinity. `out` may be `x`.
void row_softmax(const float* x, size_t count, float scale, float* out, bool compensates = false) {
  const float largest = row_max(x, count), peak = largest == -kInfinity ? 0 : largest * scale;
  const auto weigh = [&](size_t i, size_t lanes) {
    const Vec weight = exp_negative(load_some(x + i, lanes, -kInfinity) * scale - peak);
    store_some(out + i, lanes, weight);
    return weight;
  };
  const float total = compensates ? compensated_sum(count, weigh) : sum(count, weigh);
  if (total == 0) return;
  for_each_vector(count, [&](size_t i, size_t lanes) {
    store_some(out + i, lanes, load_some(out + i, lanes) / total);
  });
}

void mean(Pool& pool, Input x, float* out) {
  for_each_row(pool, x, [&](size_t row) { out[row] = row_mean(x[row], x.columns); });
}

void root_mean_square(Pool& pool, Input x, float epsilon, float* out) {
  for_each_row(pool, x,
               [&](size_t row) { out[row] = row_deviation(x[row], x.columns, 0, epsilon); });
}

// Each step is rounded by itself, with no fused multiply-add, so that the same steps taken one at a
// time in Python give the same bits.
void layer_norm(Pool& pool, Input x, const float* gain, const float* bias, float epsilon,
                Output out) {
  for_each_row(pool, x, [&](size_t row) {
    const float *from = x[row], centre = row_mean(from, x.columns);
    const float deviation = row_deviation(from, x.columns, centre, epsilon);
    float* to = out[row];
    for_each_vector(x.columns, [=](size_t i, size_t lanes) {
      const Vec unit = (load_some(from + i, lanes) - centre) / deviation;
      store_some(to + i, lanes, unit * load_some(gain + i, lanes) + load_some(bias + i, lanes));
    });
  });
}

void rms_norm(Pool& pool, Input x, const float* gain, float epsilon, Output out) {
  for_each_row(pool, x, [&](size_t row) {
    const float *from = x[row], size = row_deviation(from, x.columns, 0, epsilon);
    for_each_vector(x.columns, [=, to = out[row]](size_t i, size_t lanes) {
      store_some(to + i, lanes, load_some(from + i, lanes) / size * load_some(gain + i, lanes));
    });
  });
}

void rotate(Pool& pool, Input x, size_t head_width, Input cos_sin, Output out) {
  const size_t pairs = cos_sin.columns / 2;
  for_each_row(pool, x, [&](size_t row) {
    for (size_t head = 0; head < x.columns; head += head_width) {
      const float *from = x[row] + head, *table = cos_sin[row];
      float* to = out[row] + head;
      for_each_vector(pairs, [=](size_t i, size_t lanes) {
        const Vec a = load_some(from + i, lanes), b = load_some(from + pairs + i, lanes);
        const Vec cos = load_some(table + i, lanes), sin = load_some(table + pairs + i, lanes);
        store_some(to + i, lanes, a * cos - b * sin);
        store_some(to + pairs + i, lanes, b * cos + a * sin);
      });
      for (size_t i = 2 * pairs; i < head_width; ++i) to[i] = from[i];
    }
  });
}

template <Vec (*function)(Vec)>
void map(Pool& pool, Input x, Output out) {
  for_each_row(pool, x, [&](size_t row) {
    for_each_vector(x.columns, [from = x[row], to = out[row]](size_t i, size_t lanes) {
      store_some(to + i, lanes, function(load_some(from + i, lanes)));
    });
  });
}

void activate(Pool& pool, Input x, Activation activation, Output out) {
  switch (activation) {
    case Activation::gelu:
      return map<gelu>(pool, x, out);
    case Activation::gelu_tanh:
      return map<gelu_tanh>(pool, x, out);
    case Activation::relu:
      return map<relu>(pool, x, out);
    case Activation::silu:
      return map<silu>(pool, x, out);
  }
}

// The soft cap of x * scale. `out` may be `x`.
void row_soft_cap(const float* x, size_t count, float scale, float cap, float* out) {
  for_each_vector(count, [=](size_t i, size_t lanes) {
    store_some(out + i, lanes, capped(load_some(x + i, lanes) * scale, cap));
  });
}

void soft_cap(Pool& pool, Input x, float cap, Output out) {
  for_each_row(pool, x, [&](size_t row) { row_soft_cap(x[row], x.columns, 1, cap, out[row]); });
}

void softmax(Pool& pool, Input x, bool compensates, Output out) {
  for_each_row(pool, x,
               [&](size_t row) { row_softmax(x[row], x.columns, 1, out[row], compensates); });
}

void log_sum_exp(Pool& pool, Input x, float* out) {
  for_each_row(pool, x, [&](size_t row) {
    const float *from = x[row], peak = row_max(from, x.columns);
    const float total = compensated_sum(x.columns, [&](size_t i, size_t lanes) {
      return exp_negative(load_some(from + i, lanes, -kInfinity) - peak);
    });
    out[row] = peak + __builtin_logf(total);
  });
}

// An insertion sort, for a small count. It skips each stretch that has nothing large enough.
void top_indices(const float* x, size_t size, size_t count, size_t* out) {
  constexpr size_t kStretch = 128;
  for (size_t start = 0, found = 0; start < size; start += kStretch) {
    const size_t stop = smaller(start + kStretch, size);
    if (found == count && !(row_max(x + start, stop - start) > x[out[count - 1]])) continue;
    for (size_t i = start; i < stop; ++i) {
      if (found == count && !(x[i] > x[out[count - 1]])) continue;
      size_t place = found < count ? found++ : count - 1;
      for (; place > 0 && x[i] > x[out[place - 1]]; --place) out[place] = out[place - 1];
      out[place] = i;
    }
  }
}

}  // namespace
}  // namespace glassformer
