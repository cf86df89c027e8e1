// The kernels as C functions on dense arrays, for backends/wasm.py to call through ctypes. It owns
// all the memory.
#include "../kernels.h"

namespace glassformer {
namespace baseline {
extern const Kernels kernels;
}
namespace {

const Kernels& kernels = baseline::kernels;

[[clang::no_destroy]] Pool pool(1);

// These two, and Span, arrive as arrays of 32-bit words.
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
    const Format* formats[] = {&kernels.f32, &kernels.f16, &kernels.bf16, &kernels.int8};
    return *formats[kind];
  }
  Packed packed() const { return {format().layout, inputs, outputs, weights}; }
};

static_assert(sizeof(Rows) == 12 && sizeof(Matrix) == 16 && sizeof(Span) == 32);

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void gf_pack(const Rows& x, int transposed, const Matrix& target, size_t first) {
  target.format().pack(pool, x, transposed, target.packed(), first);
}

void gf_append_cache(const Rows& keys, const Rows& values, const Span* spans, size_t count) {
  kernels.append_cache(pool, keys, values, spans, count);
}

void gf_top_indices(const Rows& x, size_t count, size_t* out) {
  kernels.top_indices(x.data, x.columns, count, out);
}

// The rest take an input and its output first.

void gf_linear(const Rows& x, const Rows& out, const Matrix& matrix, const Rows* bias) {
  matrix.format().linear(pool, x, matrix.packed(), bias ? bias->data : nullptr, out);
}

void gf_attend(const Rows& x, const Rows& out, const Span* spans, size_t count, float scale,
               size_t window, float soft_cap, int causal, const Rows* bias) {
  const AttentionRule rule{scale, window, soft_cap, causal != 0, bias ? Input(*bias) : Input{}};
  kernels.attend(pool, x, spans, count, rule, out);
}

void gf_layer_norm(const Rows& x, const Rows& out, const Rows& gain, const Rows& bias,
                   float epsilon) {
  kernels.layer_norm(pool, x, gain.data, bias.data, epsilon, out);
}

void gf_rms_norm(const Rows& x, const Rows& out, const Rows& gain, float epsilon) {
  kernels.rms_norm(pool, x, gain.data, epsilon, out);
}

void gf_rotate(const Rows& x, const Rows& out, size_t head_width, const Rows& cos_sin) {
  kernels.rotate(pool, x, head_width, cos_sin, out);
}

void gf_activate(const Rows& x, const Rows& out, Activation activation) {
  kernels.activate(pool, x, activation, out);
}

void gf_soft_cap(const Rows& x, const Rows& out, float cap) { kernels.soft_cap(pool, x, cap, out); }

void gf_softmax(const Rows& x, const Rows& out) { kernels.softmax(pool, x, out); }

void gf_mean(const Rows& x, const Rows& out) { kernels.mean(pool, x, out.data); }

void gf_root_mean_square(const Rows& x, const Rows& out, float epsilon) {
  kernels.root_mean_square(pool, x, epsilon, out.data);
}

void gf_log_sum_exp(const Rows& x, const Rows& out) { kernels.log_sum_exp(pool, x, out.data); }
}
#pragma GCC visibility pop

}  // namespace glassformer
