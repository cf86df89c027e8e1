// The Python face of the kernels for training.
#pragma once

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "arrays.h"
#include "checks.h"

namespace glassformer {

class Training {
 public:
  Training(const Kernels& kernels, Pool& pool) : kernels_(kernels), pool_(pool) {}

  Result product(const Array& left, bool left_transposed, const Array& right, bool right_transposed,
                 const std::optional<Array>& offsets) const {
    const Factor a{left.rows(), left_transposed}, b{right.rows(), right_transposed};
    const Input bias = offsets ? offsets->one_row() : Input{};
    refuse(check_product(a, b, bias));
    require(b.columns() > 0, "rows must not be empty");
    return compute(a.rows(), b.columns(),
                   [&](Output out) { kernels_.product(pool_, a, b, bias.data, out); });
  }

  Result sum_rows(const Array& array) const {
    const Input x = array.last_axis();
    return compute(
        1, x.columns, [&](Output out) { kernels_.sum_rows(pool_, x, out.data); },
        array.shape().last(1));
  }

  // The gradient of x, and each row's share of that of the gain.
  std::tuple<Result, Result> norm_backward(const Array& array, const Array& gradient,
                                           const Array& gains, float epsilon, bool centres) const {
    const Input x = array.last_axis(), g = gradient.last_axis(), gain = gains.one_row();
    refuse(check_alike(x, g));
    refuse(check_vector(gain, x.columns));
    const auto [by_gain, rows] = blank(array, x);
    const auto fill = [&, rows = rows](Output out) {
      kernels_.norm_backward(pool_, x, g, gain.data, epsilon, centres, out, rows);
    };
    return {compute_rows(array, x.columns, fill), by_gain};
  }

  Result activate_backward(const Array& array, const Array& gradient, Activation activation) const {
    const Input x = array.last_axis(), g = gradient.last_axis();
    refuse(check_alike(x, g));
    return compute_rows(array, x.columns, [&](Output out) {
      kernels_.activate_backward(pool_, x, g, activation, out);
    });
  }

  std::tuple<Result, Result, Result> attend_backward(const Array& q, const Array& k, const Array& v,
                                                     const Array& gradient,
                                                     const std::vector<size_t>& starts, float scale,
                                                     size_t window, float soft_cap,
                                                     bool causal) const {
    const Heads<const float> x{q.rows(), k.rows(), v.rows()};
    const Input g = gradient.rows();
    const size_t width = q.shape().back();
    const AttentionRule rule{scale, window, soft_cap, causal};
    refuse(check_attend_backward(x, g, starts, width, rule));
    const auto by_q = blank(q, x.queries), by_k = blank(k, x.keys), by_v = blank(v, x.values);
    {
      nb::gil_scoped_release released;
      kernels_.attend_backward(pool_, x, g, starts.data(), starts.size() - 1, width, rule,
                               {by_q.second, by_k.second, by_v.second});
    }
    return {by_q.first, by_k.first, by_v.first};
  }

  // The first three change in place. `step` has the fields of an AdamStep.
  void adamw(nb::handle weights, nb::handle means, nb::handle squares, const Array& gradient,
             std::array<float, 6> step) const {
    const Input g = gradient.one_row();
    float *w = writable(weights, g.columns), *m = writable(means, g.columns),
          *s = writable(squares, g.columns);
    nb::gil_scoped_release released;
    kernels_.adamw(pool_, w, g.data, m, s, g.columns, std::bit_cast<AdamStep>(step));
  }

 private:
  // A new array in the shape of another, and its rows, which are yet to be filled.
  static std::pair<Result, Output> blank(const Array& like, Input rows) {
    Output kept{};
    Result result = compute(rows.rows, rows.columns, [&](Output out) { kept = out; }, like.shape());
    return {result, kept};
  }

  static float* writable(nb::handle object, size_t count) {
    auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
    require(PyArray_Check(object.ptr()) && PyArray_TYPE(array) == NPY_FLOAT32 &&
                PyArray_ISCARRAY(array) && size_t(PyArray_SIZE(array)) == count,
            "weights and moments must be dense float32 arrays of the gradient's size");
    return static_cast<float*>(PyArray_DATA(array));
  }

  const Kernels& kernels_;
  Pool& pool_;
};

}  // namespace glassformer
