// What the kernels offer: plain views of memory, and one table of functions per instruction set.
// Nothing here checks a size; checks.h does that.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pool.h"

namespace glassformer {

using std::size_t;

constexpr size_t kLineBytes = 64;   // a cache line
constexpr size_t kFloatPanel = 16;  // float32 weights in a cache line

constexpr size_t ceil_div(size_t count, size_t step) { return (count + step - 1) / step; }
constexpr size_t round_up(size_t count, size_t step) { return ceil_div(count, step) * step; }

// A 2-D array whose rows are contiguous.
template <class T>
struct Grid {
  T* data;
  size_t rows, columns, stride;

  T* operator[](size_t row) const { return data + row * stride; }
  Grid row_range(size_t first, size_t count) const {
    return {data + first * stride, count, columns, stride};
  }
  Grid column_range(size_t first, size_t count) const {
    return {data + first, rows, count, stride};
  }
  operator Grid<const T>() const { return {data, rows, columns, stride}; }
};
using Input = Grid<const float>;
using Output = Grid<float>;

// The shape of a format's cells. A cell is one output's weights for a few consecutive inputs.
struct Layout {
  size_t cell_bytes, cell_inputs;
  size_t scale_inputs;  // how many inputs share a scale; 0 in a format that has none

  constexpr size_t group_lines() const { return scale_inputs / cell_inputs; }
  constexpr size_t scale_lines() const { return scale_inputs ? sizeof(float) / cell_bytes : 0; }
};

// A weight matrix cut into panels of outputs, laid out [panel][line][output]. Each line is a cache
// line with a cell for each of the panel's outputs, and each group of lines is followed by its
// scales. So a kernel that walks along the inputs reads memory in order. Weights past the last
// output, or the last input of a group, are zero.
struct Packed {
  Layout layout;
  size_t inputs, outputs;
  std::byte* weights;

  size_t groups() const { return layout.scale_inputs ? ceil_div(inputs, layout.scale_inputs) : 0; }
  size_t lines() const { return layout.scale_inputs ? groups() * layout.group_lines() : inputs; }
  size_t panel_width() const { return kLineBytes / layout.cell_bytes; }
  size_t panels() const { return ceil_div(outputs, panel_width()); }
  size_t panel_bytes() const { return bytes_before(lines()); }
  size_t bytes() const { return panels() * panel_bytes(); }

  // Within a panel.
  size_t bytes_before(size_t line) const {
    const size_t groups_before = layout.scale_inputs ? line / layout.group_lines() : 0;
    return (line + groups_before * layout.scale_lines()) * kLineBytes;
  }
  std::byte* panel_of(size_t output) const {
    return weights + output / panel_width() * panel_bytes();
  }
  std::byte* cell(size_t line, size_t output) const {
    return panel_of(output) + bytes_before(line) + output % panel_width() * layout.cell_bytes;
  }
  float* scale(size_t group, size_t output) const {
    std::byte* end = panel_of(output) + bytes_before((group + 1) * layout.group_lines());
    return reinterpret_cast<float*>(end) - panel_width() + output % panel_width();
  }
  // The same matrix, with its layout as a constant that the compiler can fold.
  Packed known_as(Layout constant) const { return {constant, inputs, outputs, weights}; }
};

// One way to store weights, with the two kernels that know it. Formats of one name are packed
// alike.
struct Format {
  const char* name;
  Layout layout;
  // Fills outputs from `first` on. `source` is [input][output], or [output][input] if transposed.
  void (*pack)(Pool&, Input source, bool transposed, const Packed& target, size_t first);
  // out = x weights + bias. The bias may be null.
  void (*linear)(Pool&, Input x, const Packed& weights, const float* bias, Output out);
};

// One layer's keys and values for one sequence. Both are packed float32 matrices, so attention's
// two products run on the same tiles as every other.
struct CacheView {
  size_t heads, head_width, capacity;
  float* data;

  size_t key_floats() const { return head_width * round_up(capacity, kFloatPanel); }
  size_t head_floats() const { return key_floats() + capacity * round_up(head_width, kFloatPanel); }
  Packed keys(size_t head) const {
    return packed(data + head * head_floats(), head_width, capacity);
  }
  Packed values(size_t head) const {
    return packed(data + head * head_floats() + key_floats(), capacity, head_width);
  }

 private:
  static Packed packed(float* at, size_t inputs, size_t outputs) {
    return {{sizeof(float), 1, 0}, inputs, outputs, reinterpret_cast<std::byte*>(at)};
  }
};

// `count` rows of a batch, from `row`, that continue one sequence from `position`.
struct Span {
  CacheView cache;
  size_t row, position, count;
  size_t keys = 0;  // how many the cache holds, which matters only to attention that is not causal
};

// How a query's dot product with a key becomes a score. Zero means no window, or no cap.
struct AttentionRule {
  float scale;
  size_t window;  // a query sees only keys that are fewer than this many away
  float soft_cap;
  bool causal = true;  // if not, a query sees both ways
  // Added to the scores: [offset][head], for a key's offset from its query. The middle row is for
  // 0, and the first and last hold for any further off.
  Input bias = {};
};

enum class Activation { gelu, gelu_tanh, relu, silu };

// One side of a product: an array, or its transpose.
struct Factor {
  Input array;
  bool is_transposed;

  size_t rows() const { return is_transposed ? array.columns : array.rows; }
  size_t columns() const { return is_transposed ? array.rows : array.columns; }
  // The part of the array that holds these rows and columns.
  Input block(size_t row, size_t rows, size_t column, size_t columns) const {
    return is_transposed ? array.row_range(column, columns).column_range(row, rows)
                         : array.row_range(row, rows).column_range(column, columns);
  }
};

// Each is [row][head * head_width].
template <class T>
struct Heads {
  Grid<T> queries, keys, values;
};

// weight = kept * weight - rate * mean / (sqrt(square) + epsilon), where the two are moving
// averages of scale * gradient and of its square.
struct AdamStep {
  float scale, beta1, beta2, rate, epsilon, kept;
};

// For one table, every output is a fixed function of its own row of input: neither the other rows
// nor the number of threads can change a bit of it.
struct Kernels {
  const char* name;
  Format f32, f16, bf16, int16, int8;

  // Copies the spans' keys and values, each [row][head * head_width], into their caches.
  void (*append_cache)(Pool&, Input keys, Input values, const Span* spans, size_t span_count);
  // Attention of each span's queries over its cache.
  void (*attend)(Pool&, Input queries, const Span* spans, size_t span_count, AttentionRule, Output);

  void (*layer_norm)(Pool&, Input x, const float* gain, const float* bias, float epsilon, Output);
  void (*rms_norm)(Pool&, Input x, const float* gain, float epsilon, Output);
  // A row of `cos_sin` is n cosines and n sines. They turn the pairs (i, i + n) of each head.
  void (*rotate)(Pool&, Input x, size_t head_width, Input cos_sin, Output);
  void (*activate)(Pool&, Input x, Activation, Output);
  void (*soft_cap)(Pool&, Input x, float cap, Output);        // cap * tanh(x / cap)
  void (*softmax)(Pool&, Input x, bool compensates, Output);  // attention's sums do not

  // Reductions: one number for each row.
  void (*mean)(Pool&, Input x, float* out);
  void (*root_mean_square)(Pool&, Input x, float epsilon, float* out);
  void (*log_sum_exp)(Pool&, Input x, float* out);

  // Where the `count` largest of `size` values are: largest first, and the lower index among
  // equals.
  void (*top_indices)(const float* x, size_t size, size_t count, size_t* out);

  // For training. Here too the number of threads changes no bit. g is the gradient of an output.
  void (*product)(Pool&, Factor a, Factor b, const float* bias, Output);
  void (*sum_rows)(Pool&, Input x, float* out);
  void (*norm_backward)(Pool&, Input x, Input g, const float* gain, float epsilon, bool centres,
                        Output by_x, Output by_gain);
  void (*activate_backward)(Pool&, Input x, Input g, Activation, Output);
  // For whole sequences, each from one of `starts` to the next. The rule has no bias.
  void (*attend_backward)(Pool&, Heads<const float>, Input g, const size_t* starts,
                          size_t sequences, size_t head_width, AttentionRule,
                          Heads<float> gradients);
  void (*adamw)(Pool&, float* weights, const float* gradients, float* means, float* squares,
                size_t count, AdamStep);

  // The hardware's limits. Each keeps every thread busy and returns the work done, for the caller
  // to time: bytes read, and floating-point operations.
  double (*read_memory)(Pool&, const float* data, size_t count);
  double (*multiply_add)(Pool&, size_t repeats);
};

}  // namespace glassformer
