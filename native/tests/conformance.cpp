// Checks every runnable build of the kernels against plain double-precision formulas, at awkward
// sizes, in buffers of exactly the right length. It needs no Python, so it also runs under the
// sanitizers and under an emulator of another processor.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

#include "../copies.h"
#include "../dispatch.h"
#include "../storage.h"

namespace glassformer {
namespace {

int passed = 0, failed = 0;

void report(bool ok, const Kernels& kernels, const char* what, size_t a, size_t b, size_t c = 0) {
  ++(ok ? passed : failed);
  if (!ok) std::printf("FAILED %s: %s at %zu, %zu, %zu\n", kernels.name, what, a, b, c);
}

struct Table {
  size_t rows, columns;
  std::vector<float> values;

  Table(size_t rows, size_t columns, float spread = 1)
      : rows(rows), columns(columns), values(rows * columns) {
    static std::mt19937 random(1);
    for (float& value : values) value = std::uniform_real_distribution(-spread, spread)(random);
  }
  Output grid() { return {values.data(), rows, columns, columns}; }
  float* operator[](size_t row) { return grid()[row]; }
};

template <class Formula>
bool matches(Table& table, double tolerance, const Formula& formula) {
  for (size_t row = 0; row < table.rows; ++row) {
    for (size_t column = 0; column < table.columns; ++column) {
      if (!(std::abs(table[row][column] - formula(row, column)) <= tolerance)) return false;
    }
  }
  return true;
}

void check_linear(const Kernels& kernels, Pool& pool, const Format& format, double step,
                  size_t rows, size_t inputs, size_t outputs) {
  const bool transposed = (rows + inputs) % 2;
  Table x(rows, inputs), bias(1, outputs), out(rows, outputs), alone(rows, outputs);
  Table weights = transposed ? Table(outputs, inputs) : Table(inputs, outputs);
  const Matrix matrix(format, inputs, outputs);
  format.pack(pool, weights.grid(), transposed, matrix.packed(), 0);
  format.linear(pool, x.grid(), matrix.packed(), bias[0], out.grid());
  const bool close = matches(out, step * std::sqrt(inputs), [&](size_t row, size_t output) {
    double sum = bias[0][output];
    for (size_t i = 0; i < inputs; ++i) {
      sum += double{x[row][i]} * (transposed ? weights[output][i] : weights[i][output]);
    }
    return sum;
  });
  report(close, kernels, "linear", rows, inputs, outputs);

  Pool single(1);
  for (size_t row = 0; row < rows; ++row) {
    format.linear(single, x.grid().row_range(row, 1), matrix.packed(), bias[0],
                  alone.grid().row_range(row, 1));
  }
  report(alone.values == out.values, kernels, "a row alone", rows, inputs, outputs);

  const size_t last[] = {outputs - 1};
  Table one(rows, 1);
  format.linear(pool, x.grid(), matrix.select(last).packed(), bias[0] + last[0], one.grid());
  report(matches(one, 0, [&](size_t row, size_t) { return out[row][last[0]]; }), kernels,
         "an output alone", rows, inputs, outputs);
}

// Weights that are exact in 16 bits give float32's bits when they are stored in those.
void check_widening(const Kernels& kernels, Pool& pool, size_t rows, size_t inputs,
                    size_t outputs) {
  Table x(rows, inputs), weights(inputs, outputs), wide(rows, outputs), narrow(rows, outputs);
  for (float& weight : weights.values) weight = std::round(weight * 100) / 128;
  const auto multiply = [&](const Format& format, Table& out) {
    const Matrix matrix(format, inputs, outputs);
    format.pack(pool, weights.grid(), false, matrix.packed(), 0);
    format.linear(pool, x.grid(), matrix.packed(), nullptr, out.grid());
  };
  multiply(kernels.f32, wide);
  for (const Format* format : {&kernels.f16, &kernels.bf16}) {
    multiply(*format, narrow);
    report(narrow.values == wide.values, kernels, format->name, rows, inputs, outputs);
  }
}

void check_attention(const Kernels& kernels, Pool& pool, size_t length, size_t width,
                     AttentionRule rule) {
  constexpr size_t kHeads = 4, kShared = 2;
  Table q(length, kHeads * width), k(length, kShared * width), v(length, kShared * width);
  const auto run = [&](KeyValues& cache, size_t position, size_t count, Table& out) {
    cache.claim(position, count);
    const Span span{cache.view(), 0, position, count, cache.length()};
    const auto rows = [&](Table& table) { return table.grid().row_range(position, count); };
    kernels.append_cache(pool, rows(k), rows(v), &span, 1);
    kernels.attend(pool, rows(q), &span, 1, rule, rows(out));
  };
  Table whole(length, q.columns), stepwise(length, q.columns);
  KeyValues cache(kShared, width, length), fork(kShared, width, length + 5);
  run(cache, 0, length, whole);
  std::vector<double> weights;
  const bool close = matches(whole, 1e-5, [&](size_t row, size_t column) {
    const size_t head = column / width * width,
                 shared = column / width / (kHeads / kShared) * width;
    const size_t visible = rule.causal ? row + 1 : length;
    if (column == head) {
      weights.assign(visible, 0);
      for (size_t key = 0; key < visible; ++key) {
        for (size_t d = 0; d < width; ++d) weights[key] += q[row][head + d] * k[key][shared + d];
        double score = weights[key] * rule.scale;
        if (rule.soft_cap) score = rule.soft_cap * std::tanh(score / rule.soft_cap);
        if (const long middle = rule.bias.rows / 2) {
          score +=
              rule.bias[middle + std::clamp(long(key) - long(row), -middle, middle)][head / width];
        }
        const size_t distance = std::max(key, row) - std::min(key, row);
        weights[key] = rule.window && distance >= rule.window ? 0 : std::exp(score);
      }
    }
    double total = 0, mixed = 0;
    for (size_t key = 0; key < visible; ++key) {
      total += weights[key];
      mixed += weights[key] * v[key][shared + column - head];
    }
    return mixed / total;
  });
  report(close, kernels, "attention", length, width);
  if (!rule.causal) return;

  run(cache, 0, length / 2, stepwise);
  fork.copy(cache, length / 2);
  for (size_t position = length / 2; position < length; ++position)
    run(fork, position, 1, stepwise);
  report(stepwise.values == whole.values, kernels, "attention from a cache", length, width);

  Table keys(length, k.columns), values(length, v.columns);
  unpack_cache(fork.view(), true, keys.grid());
  unpack_cache(fork.view(), false, values.grid());
  report(keys.values == k.values && values.values == v.values, kernels, "read_cache", length,
         width);
}

void check_rows(const Kernels& kernels, Pool& pool, size_t rows, size_t n) {
  Table x(rows, n, 12), affine(2, n), out(rows, n), column(rows, 1);
  std::vector<double> means(rows), squares(rows), totals(rows);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < n; ++i) {
      const double value = x[row][i];
      means[row] += value / n;
      squares[row] += value * value / n;
      totals[row] += std::exp(value);
    }
  }
  const auto check = [&](const char* what, Table& result, double tolerance, const auto& formula) {
    report(matches(result, tolerance, formula), kernels, what, rows, n);
  };
  kernels.mean(pool, x.grid(), column[0]);
  check("mean", column, 1e-5, [&](size_t r, size_t) { return means[r]; });
  kernels.root_mean_square(pool, x.grid(), 0.5f, column[0]);
  check("root_mean_square", column, 1e-5,
        [&](size_t r, size_t) { return std::sqrt(squares[r] + 0.5); });
  kernels.log_sum_exp(pool, x.grid(), column[0]);
  check("log_sum_exp", column, 1e-5, [&](size_t r, size_t) { return std::log(totals[r]); });
  kernels.soft_cap(pool, x.grid(), 5, out.grid());
  check("soft_cap", out, 3e-6, [&](size_t r, size_t i) { return 5 * std::tanh(x[r][i] / 5.0); });
  for (const bool compensates : {false, true}) {
    kernels.softmax(pool, x.grid(), compensates, out.grid());
    check("softmax", out, 1e-6,
          [&](size_t r, size_t i) { return std::exp(double{x[r][i]}) / totals[r]; });
  }
  kernels.layer_norm(pool, x.grid(), affine[0], affine[1], 0.5f, out.grid());
  check("layer_norm", out, 1e-5, [&](size_t r, size_t i) {
    const double deviation = std::sqrt(squares[r] - means[r] * means[r] + 0.5);
    return (x[r][i] - means[r]) / deviation * affine[0][i] + affine[1][i];
  });

  kernels.rms_norm(pool, x.grid(), affine[0], 0.5f, out.grid());
  check("rms_norm", out, 1e-5,
        [&](size_t r, size_t i) { return x[r][i] / std::sqrt(squares[r] + 0.5) * affine[0][i]; });

  // Any numbers serve as cosines and sines, so the start of each row is its own turns.
  const size_t width = x.grid().columns, pairs = width / 3;
  kernels.rotate(pool, x.grid(), width, Input(x.grid()).column_range(0, 2 * pairs), out.grid());
  check("rotate", out, 1e-4, [&](size_t r, size_t i) -> double {
    if (i >= 2 * pairs) return x[r][i];
    const double a = x[r][i % pairs], b = x[r][i % pairs + pairs];
    return i < pairs ? a * a - b * b : 2 * a * b;
  });

  const auto check_activation = [&](const char* what, Activation activation, const auto& formula) {
    kernels.activate(pool, x.grid(), activation, out.grid());
    check(what, out, 3e-6, [&](size_t r, size_t i) { return formula(double{x[r][i]}); });
  };
  check_activation("relu", Activation::relu, [](double a) { return std::max(a, 0.0); });
  check_activation("silu", Activation::silu, [](double a) { return a / (1 + std::exp(-a)); });
  check_activation("gelu", Activation::gelu,
                   [](double a) { return a / 2 * (1 + std::erf(a * M_SQRT1_2)); });
  check_activation("gelu_tanh", Activation::gelu_tanh, [](double a) {
    return a / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (a + 0.044715 * a * a * a)));
  });
}

void check_product(const Kernels& kernels, Pool& pool, size_t rows, size_t shared, size_t columns) {
  for (const int layout : {0, 1, 2, 3}) {
    const bool flips_a = layout & 1, flips_b = layout & 2;
    Table a = flips_a ? Table(shared, rows) : Table(rows, shared);
    Table b = flips_b ? Table(columns, shared) : Table(shared, columns);
    Table bias(1, columns), out(rows, columns), alone(rows, columns), sums(1, columns);
    const float* offsets = flips_a ? nullptr : bias[0];
    kernels.product(pool, {a.grid(), flips_a}, {b.grid(), flips_b}, offsets, out.grid());
    const bool close = matches(out, 4e-6 * shared, [&](size_t row, size_t column) {
      double sum = offsets ? offsets[column] : 0;
      for (size_t k = 0; k < shared; ++k) {
        sum += double{flips_a ? a[k][row] : a[row][k]} * (flips_b ? b[column][k] : b[k][column]);
      }
      return sum;
    });
    report(close, kernels, "product", rows, shared, columns);
    Pool single(1);
    kernels.product(single, {a.grid(), flips_a}, {b.grid(), flips_b}, offsets, alone.grid());
    report(alone.values == out.values, kernels, "product on one thread", rows, shared, columns);

    kernels.sum_rows(pool, out.grid(), sums[0]);
    const bool adds = matches(sums, 2e-5 * rows, [&](size_t, size_t column) {
      double sum = 0;
      for (size_t row = 0; row < rows; ++row) sum += out[row][column];
      return sum;
    });
    report(adds, kernels, "sum_rows", rows, columns);
  }
}

// Whether `gradient` is the slope, along each entry of x, of the sum of g * forward().
template <class Forward>
bool is_slope(Table& gradient, Table& x, Table& g, const Forward& forward) {
  constexpr float kStep = 1.f / 64;
  const size_t stride = x.values.size() / 12 | 1;
  for (size_t i = 0; i < x.values.size(); i += stride) {
    const float kept = x.values[i];
    double slope = 0;
    for (const float side : {1, -1}) {
      x.values[i] = kept + side * kStep;
      const Table y = forward();
      for (size_t j = 0; j < y.values.size(); ++j)
        slope += side * double{y.values[j]} * g.values[j];
    }
    x.values[i] = kept;
    if (!(std::abs(slope / (2 * kStep) - gradient.values[i]) < 3e-3)) return false;
  }
  return true;
}

void check_rows_backward(const Kernels& kernels, Pool& pool, size_t rows, size_t n) {
  Table x(rows, n, 3), g(rows, n), gain(1, n), bias(1, n), by_x(rows, n), shares(rows, n);
  Table out(rows, n), by_gain(1, n);
  for (const bool centres : {true, false}) {
    const auto norm = [&] {
      centres ? kernels.layer_norm(pool, x.grid(), gain[0], bias[0], 0.1f, out.grid())
              : kernels.rms_norm(pool, x.grid(), gain[0], 0.1f, out.grid());
      return out;
    };
    kernels.norm_backward(pool, x.grid(), g.grid(), gain[0], 0.1f, centres, by_x.grid(),
                          shares.grid());
    kernels.sum_rows(pool, shares.grid(), by_gain[0]);
    report(is_slope(by_x, x, g, norm) && is_slope(by_gain, gain, g, norm), kernels, "norm_backward",
           rows, n);
  }
  for (float& value : x.values) value += value < 0 ? -0.1f : 0.1f;  // away from ReLU's corner
  for (const Activation kind :
       {Activation::gelu, Activation::gelu_tanh, Activation::relu, Activation::silu}) {
    kernels.activate_backward(pool, x.grid(), g.grid(), kind, by_x.grid());
    const auto activate = [&] { return kernels.activate(pool, x.grid(), kind, out.grid()), out; };
    report(is_slope(by_x, x, g, activate), kernels, "activate_backward", rows, n);
  }

  Table weights = x, means(rows, n), squares(rows, n);
  for (float& value : squares.values) value *= value;
  Table old_means = means, old_squares = squares;
  kernels.adamw(pool, weights[0], g[0], means[0], squares[0], rows * n,
                {0.5f, 0.9f, 0.8f, 0.1f, 0.01f, 0.7f});
  const bool steps = matches(weights, 1e-5, [&](size_t r, size_t i) {
    const double grad = 0.5 * g[r][i], mean = 0.9 * old_means[r][i] + 0.1 * grad;
    const double square = 0.8 * old_squares[r][i] + 0.2 * grad * grad;
    const bool keeps = std::abs(means[r][i] - mean) + std::abs(squares[r][i] - square) < 1e-6;
    return keeps ? 0.7 * x[r][i] - 0.1 * mean / (std::sqrt(square) + 0.01) : NAN;
  });
  report(steps, kernels, "adamw", rows, n);
}

void check_attention_backward(const Kernels& kernels, Pool& pool, size_t length, size_t width,
                              AttentionRule rule) {
  constexpr size_t kHeads = 4, kShared = 2;
  const size_t starts[] = {0, length, length + 3}, rows = starts[2];
  Table q(rows, kHeads * width), k(rows, kShared * width), v(rows, kShared * width);
  Table g(rows, kHeads * width), out = q, by_q = q, by_k = k, by_v = v;
  const auto attend = [&] {
    KeyValues caches[] = {KeyValues(kShared, width, length), KeyValues(kShared, width, 3)};
    caches[0].claim(0, length);
    caches[1].claim(0, 3);
    const Span spans[] = {{caches[0].view(), 0, 0, length, length},
                          {caches[1].view(), length, 0, 3, 3}};
    kernels.append_cache(pool, k.grid(), v.grid(), spans, 2);
    kernels.attend(pool, q.grid(), spans, 2, rule, out.grid());
    return out;
  };
  kernels.attend_backward(pool, {q.grid(), k.grid(), v.grid()}, g.grid(), starts, 2, width, rule,
                          {by_q.grid(), by_k.grid(), by_v.grid()});
  report(
      is_slope(by_q, q, g, attend) && is_slope(by_k, k, g, attend) && is_slope(by_v, v, g, attend),
      kernels, "attend_backward", length, width, rule.window);
}

void check_training(const Kernels& kernels, Pool& pool) {
  for (const size_t rows : {1, 5, 7, 33}) {
    for (const size_t columns : {1, 17, 113})
      check_product(kernels, pool, rows, rows + 14, columns);
  }
  check_product(kernels, pool, 271, 300, 150);
  for (const size_t n : {3, 16, 17, 100}) check_rows_backward(kernels, pool, 5, n);
  for (const size_t length : {1, 17, 50}) {
    for (const size_t width : {5, 16}) {
      check_attention_backward(kernels, pool, length, width, {0.4f, 0, 0});
      check_attention_backward(kernels, pool, length, width, {0.4f, 7, 0.7f});
      check_attention_backward(kernels, pool, length, width, {0.4f, 0, 0, false});
    }
  }
}

}  // namespace
}  // namespace glassformer

int main() {
  using namespace glassformer;
  Pool pool(3);
  for (const Kernels& kernels : runnable_kernels()) {
    std::printf("checking %s\n", kernels.name);
    // Bounds on the error over sqrt(inputs). With 8-bit inputs its standard deviation is 0.003.
    const std::pair<const Format&, double> formats[] = {{kernels.f32, 4e-6},
                                                        {kernels.f16, 5e-4},
                                                        {kernels.bf16, 8e-3},
                                                        {kernels.int16, 2.5e-4},
                                                        {kernels.int8, 1.7e-2}};
    for (const auto& [format, step] : formats) {
      for (const size_t rows : {1, 2, 3, 4, 5, 6, 7, 16}) {
        for (const size_t inputs : {1, 63, 64, 257}) {
          for (const size_t outputs : {1, 17, 64, 113}) {
            check_linear(kernels, pool, format, step, rows, inputs, outputs);
          }
        }
      }
      check_linear(kernels, pool, format, step, 101, 1601, 81);
    }
    for (const size_t rows : {1, 5, 20}) check_widening(kernels, pool, rows, 900, 113);
    for (const size_t length : {1, 2, 13, 16, 17, 70, 270}) {
      for (const size_t width : {1, 5, 16, 64, 72}) {
        check_attention(kernels, pool, length, width, {0.4f, 0, 0});
      }
      for (const size_t window : {1, 7, 65}) {
        check_attention(kernels, pool, length, 16, {0.4f, window, window % 5 ? 0.7f : 0});
        check_attention(kernels, pool, length, 16, {0.4f, window, 0, false});
      }
    }
    check_attention(kernels, pool, 900, 5, {0.4f, 100, 0});
    Table bias(9, 4);
    for (const bool causal : {true, false}) {
      for (const size_t length : {1, 13, 40}) {
        check_attention(kernels, pool, length, 16, {0.4f, 0, 0, causal});
        check_attention(kernels, pool, length, 5, {0.4f, 0, 0, causal, bias.grid()});
      }
    }
    for (const size_t n : {1, 3, 8, 15, 16, 17, 100, 1601}) {
      for (const size_t rows : {1, 13}) check_rows(kernels, pool, rows, n);
    }
    check_training(kernels, pool);
  }
  std::printf("kernels: %d passed, %d failed\n", passed, failed);
  return failed > 0;
}
