// The kernels as C functions on dense arrays, for backends/wasm.py to call through ctypes. It owns
// all the memory. If an op's arguments do not fit together, it returns the fault and does nothing.
#include "../checks.h"
#include "../copies.h"

namespace glassformer {
namespace baseline {
extern const Kernels kernels;
}
namespace {

const Kernels& kernels = baseline::kernels;

[[clang::no_destroy]] Pool pool(1);

// These two, Span and CacheView arrive as arrays of 32-bit words.
struct Rows {
  float* data;
  size_t count, columns;

  operator Output() const { return {data, count, columns, columns}; }
  operator Input() const { return {data, count, columns, columns}; }
};

struct Matrix {
  size_t kind, inputs, outputs;
  std::byte* weights;

  const Format& format() const {
    const Format* formats[] = {&kernels.f32, &kernels.f16, &kernels.bf16, &kernels.int16};
    return *formats[kind];
  }
  Packed packed() const { return {format().layout, inputs, outputs, weights}; }
};

static_assert(sizeof(Rows) == 12 && sizeof(Matrix) == 16 && sizeof(Span) == 32 &&
              sizeof(CacheView) == 16);

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Fault gf_pack(const Rows& x, int transposed, const Matrix& target, size_t first) {
  target.format().pack(pool, x, transposed, target.packed(), first);
  return nullptr;
}

const char* gf_format_name(const Matrix& matrix) { return matrix.format().name; }
size_t gf_matrix_bytes(const Matrix& matrix) { return matrix.packed().bytes(); }
size_t gf_cache_floats(const CacheView& cache) { return cache.heads * cache.head_floats(); }

Fault gf_select(const Matrix& from, const size_t* chosen, const Matrix& to) {
  const std::span outputs(chosen, to.outputs);
  if (const Fault fault = check_outputs(from.packed(), outputs)) return fault;
  select_outputs(from.packed(), outputs, to.packed());
  return nullptr;
}

Fault gf_copy_cache(const CacheView& from, size_t held, const CacheView& to, size_t to_held,
                    size_t length, size_t same) {
  if (const Fault fault = check_copy(from, held, to, length, same)) return fault;
  if (const Fault fault = check_room(same, length - same, to_held, to.capacity)) return fault;
  copy_positions(from, to, same, length);
  return nullptr;
}

Fault gf_unpack_cache(const CacheView& cache, int keys, const Rows& out) {
  unpack_cache(cache, keys, out);
  return nullptr;
}

Fault gf_append_cache(const Rows& keys, const Rows& values, const Span* spans, size_t count) {
  if (const Fault fault = check_append(keys, values, {spans, count})) return fault;
  for (const auto& [cache, row, position, rows, held] : Spans(spans, count)) {
    if (const Fault fault = check_room(position, rows, held, cache.capacity)) return fault;
  }
  kernels.append_cache(pool, keys, values, spans, count);
  return nullptr;
}

Fault gf_top_indices(const Rows& x, size_t count, size_t* out) {
  kernels.top_indices(x.data, x.columns, count, out);
  return nullptr;
}

Fault gf_product(const Rows& left, int left_transposed, const Rows& right, int right_transposed,
                 const Rows* bias, const Rows& out) {
  const Factor a{left, left_transposed != 0}, b{right, right_transposed != 0};
  const Input offsets = bias ? Input(*bias) : Input{};
  if (const Fault fault = check_product(a, b, offsets)) return fault;
  kernels.product(pool, a, b, offsets.data, out);
  return nullptr;
}

Fault gf_sum_rows(const Rows& x, const Rows& out) {
  kernels.sum_rows(pool, x, out.data);
  return nullptr;
}

Fault gf_attend_backward(const Rows& q, const Rows& k, const Rows& v, const Rows& g,
                         const Rows& by_q, const Rows& by_k, const Rows& by_v, const size_t* starts,
                         size_t sequences, size_t width, float scale, size_t window, float soft_cap,
                         int causal) {
  const AttentionRule rule{scale, window, soft_cap, causal != 0};
  if (const Fault fault = check_attend_backward({q, k, v}, g, {starts, sequences + 1}, width, rule))
    return fault;
  kernels.attend_backward(pool, {q, k, v}, g, starts, sequences, width, rule, {by_q, by_k, by_v});
  return nullptr;
}

Fault gf_adamw(const Rows& weights, const Rows& means, const Rows& squares, const Rows& g,
               const AdamStep& step) {
  for (const Rows& each : {weights, means, squares}) {
    if (const Fault fault = check_alike(each, g)) return fault;
  }
  kernels.adamw(pool, weights.data, g.data, means.data, squares.data, g.count * g.columns, step);
  return nullptr;
}

// The rest take an input and its output first.

Fault gf_linear(const Rows& x, const Rows& out, const Matrix& matrix, const Rows* bias) {
  const Input offsets = bias ? Input(*bias) : Input{};
  if (const Fault fault = check_linear(x, matrix.packed(), offsets, out)) return fault;
  matrix.format().linear(pool, x, matrix.packed(), offsets.data, out);
  return nullptr;
}

Fault gf_attend(const Rows& x, const Rows& out, const Span* spans, size_t count, float scale,
                size_t window, float soft_cap, int causal, const Rows* bias) {
  const AttentionRule rule{scale, window, soft_cap, causal != 0, bias ? Input(*bias) : Input{}};
  if (const Fault fault = check_attend(x, {spans, count}, rule)) return fault;
  kernels.attend(pool, x, spans, count, rule, out);
  return nullptr;
}

Fault gf_layer_norm(const Rows& x, const Rows& out, const Rows& gain, const Rows& bias,
                    float epsilon) {
  if (const Fault fault = check_vector(gain, x.columns)) return fault;
  if (const Fault fault = check_vector(bias, x.columns)) return fault;
  kernels.layer_norm(pool, x, gain.data, bias.data, epsilon, out);
  return nullptr;
}

Fault gf_rms_norm(const Rows& x, const Rows& out, const Rows& gain, float epsilon) {
  if (const Fault fault = check_vector(gain, x.columns)) return fault;
  kernels.rms_norm(pool, x, gain.data, epsilon, out);
  return nullptr;
}

Fault gf_rotate(const Rows& x, const Rows& out, size_t head_width, const Rows& cos_sin) {
  if (const Fault fault = check_rotate(x, head_width, cos_sin)) return fault;
  kernels.rotate(pool, x, head_width, cos_sin, out);
  return nullptr;
}

Fault gf_activate(const Rows& x, const Rows& out, Activation activation) {
  kernels.activate(pool, x, activation, out);
  return nullptr;
}

Fault gf_norm_backward(const Rows& x, const Rows& out, const Rows& by_gain, const Rows& g,
                       const Rows& gain, float epsilon, int centres) {
  if (const Fault fault = check_alike(x, g)) return fault;
  if (const Fault fault = check_vector(gain, x.columns)) return fault;
  kernels.norm_backward(pool, x, g, gain.data, epsilon, centres, out, by_gain);
  return nullptr;
}

Fault gf_activate_backward(const Rows& x, const Rows& out, const Rows& g, Activation activation) {
  if (const Fault fault = check_alike(x, g)) return fault;
  kernels.activate_backward(pool, x, g, activation, out);
  return nullptr;
}

Fault gf_soft_cap(const Rows& x, const Rows& out, float cap) {
  kernels.soft_cap(pool, x, cap, out);
  return nullptr;
}

Fault gf_softmax(const Rows& x, const Rows& out, bool compensates) {
  kernels.softmax(pool, x, compensates, out);
  return nullptr;
}

Fault gf_mean(const Rows& x, const Rows& out) {
  kernels.mean(pool, x, out.data);
  return nullptr;
}

Fault gf_root_mean_square(const Rows& x, const Rows& out, float epsilon) {
  kernels.root_mean_square(pool, x, epsilon, out.data);
  return nullptr;
}

Fault gf_log_sum_exp(const Rows& x, const Rows& out) {
  kernels.log_sum_exp(pool, x, out.data);
  return nullptr;
}
}
#pragma GCC visibility pop

}  // namespace glassformer
