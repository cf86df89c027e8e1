// The Python face of the kernels. Every size is checked here, and the GIL is released while they
// run.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "dispatch.h"
#include "storage.h"

using namespace nanobind::literals;

namespace glassformer {
namespace {

using Block = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Stretch = std::tuple<KeyValues*, size_t, size_t>;  // a cache, a position and a row count

const Kernels& kernels_named(const std::string& name) {
  for (const Kernels& kernels : runnable_kernels()) {
    if (kernels.name == name) return kernels;
  }
  throw std::invalid_argument("this processor cannot run that instruction set");
}

// One instruction set's kernels, and the threads to run them on.
class Cpu {
 public:
  Cpu(const std::string& instruction_set, size_t threads)
      : kernels_(kernels_named(instruction_set)), pool_(threads) {
    require(threads >= 1 && threads <= 1024, "threads must be from 1 to 1024");
  }

  const Format& format(const std::string& name) const {
    if (name == "f32") return kernels_.f32;
    if (name == "f16") return kernels_.f16;
    if (name == "bf16") return kernels_.bf16;
    require(name == "int8", "there is no such format");
    return kernels_.int8;
  }

  void pack(const Array& array, bool transposed, const Matrix& matrix, size_t first) {
    const Input source = array.rows();
    const Packed& target = matrix.packed();
    const size_t outputs = transposed ? source.rows : source.columns;
    require((transposed ? source.columns : source.rows) == target.inputs, "the inputs differ");
    require(matrix.is_writable(), "the matrix is read-only");
    require(first % target.panel_width() == 0, "the first output must start a panel");
    require(first <= target.outputs && outputs <= target.outputs - first, "too many outputs");
    nb::gil_scoped_release released;
    matrix.format().pack(pool_, source, transposed, target, first);
  }

  Result linear(const Array& array, const Matrix& matrix, const std::optional<Array>& offsets) {
    const Input x = array.last_axis();
    const Packed& weights = matrix.packed();
    require(x.columns == weights.inputs, "the rows' length is not the matrix's number of inputs");
    const float* bias = offsets ? offsets->vector(weights.outputs) : nullptr;
    return compute_rows(array, weights.outputs, [&](Output out) {
      matrix.format().linear(pool_, x, weights, bias, out);
      const Packed& next = matrix.next();
      if (next.weights) pool_.expect(next.weights, next.panels() * next.panel_bytes());
    });
  }

  // a[i] @ b[i] for each i, or a[i] @ b[i].T. These are attention's products, which are many and
  // small, so where there are enough to go round, each thread takes whole ones.
  Result matmul(const Array& a, const Array& b, bool transposed) {
    require(a.shape().size() == 3 && b.shape().size() == 3, "a stack of matrices has three axes");
    const size_t count = a.shape()[0], rows = a.shape()[1], b_rows = b.shape()[1];
    require(b.shape()[0] == a.shape()[0], "the stacks differ in length");
    const Input left = a.last_axis(), right = b.last_axis();
    const size_t outputs = transposed ? b_rows : right.columns;
    require(left.columns == (transposed ? right.columns : b_rows), "the inputs differ");

    const Format& f32 = kernels_.f32;
    const size_t shares = count < pool_.threads() ? 1 : pool_.threads();
    std::vector<Matrix> matrices;
    while (matrices.size() < shares) matrices.emplace_back(f32, left.columns, outputs);
    Pool alone(1);
    Pool& within = shares == 1 ? pool_ : alone;
    return compute_rows(a, outputs, [&](Output out) {
      pool_.for_each(shares, [&](size_t share) {
        const Packed& packed = matrices[share].packed();
        for (size_t i = share; i < count; i += shares) {
          f32.pack(within, right.row_range(i * b_rows, b_rows), transposed, packed, 0);
          f32.linear(within, left.row_range(i * rows, rows), packed, nullptr,
                     out.row_range(i * rows, rows));
        }
      });
    });
  }

  void append_cache(const Array& key_array, const Array& value_array,
                    const std::vector<Stretch>& stretches) {
    const Input keys = key_array.rows(), values = value_array.rows();
    require(keys.rows == values.rows && keys.columns == values.columns, "keys and values differ");
    std::vector<Span> spans = spans_of(stretches, keys.rows);
    const CacheView& shape = spans.front().cache;
    require(keys.columns == shape.heads * shape.head_width, "the keys do not fit the cache");
    for (const auto& [cache, position, count] : stretches) cache->claim(position, count);
    spans = spans_of(stretches, keys.rows);  // a cache that has grown has moved
    nb::gil_scoped_release released;
    kernels_.append_cache(pool_, keys, values, spans.data(), spans.size());
  }

  Result attend(const Array& array, const std::vector<Stretch>& stretches, float scale,
                size_t window, float soft_cap, bool causal, const std::optional<Array>& bias) {
    const Input queries = array.rows();
    const AttentionRule rule{scale, window, soft_cap, causal, bias ? bias->rows() : Input{}};
    std::vector<Span> spans = spans_of(stretches, queries.rows);
    if (!causal && !bias) spans = joined(spans);
    const CacheView& shape = spans.front().cache;
    require(queries.columns % (shape.heads * shape.head_width) == 0,
            "the queries do not fit the cache");
    require(scale > 0 && soft_cap >= 0, "the scale and the cap must be positive");
    require(causal || window == 0, "only causal attention has a window");
    require(
        !bias || (rule.bias.rows % 2 && rule.bias.columns * shape.head_width == queries.columns),
        "the bias needs an odd number of offsets for each head");
    for (const auto& [cache, position, count] : stretches) {
      const size_t length = cache->length();
      require(causal ? position <= length && count <= length - position : length > 0,
              "the cache does not hold those positions");
    }
    return compute(
        queries.rows, queries.columns,
        [&](Output out) { kernels_.attend(pool_, queries, spans.data(), spans.size(), rule, out); },
        array.shape());
  }

  Result layer_norm(const Array& array, const Array& gains, const Array& offsets, float epsilon) {
    const Input x = array.last_axis();
    const float *gain = gains.vector(x.columns), *bias = offsets.vector(x.columns);
    return compute_rows(array, x.columns, [&](Output out) {
      kernels_.layer_norm(pool_, x, gain, bias, epsilon, out);
    });
  }

  Result rms_norm(const Array& array, const Array& gains, float epsilon) {
    const Input x = array.last_axis();
    const float* gain = gains.vector(x.columns);
    return compute_rows(array, x.columns,
                        [&](Output out) { kernels_.rms_norm(pool_, x, gain, epsilon, out); });
  }

  Result rotate(const Array& array, const Array& table) {
    const Input x = array.rows(), cos_sin = table.rows();
    const size_t head_width = array.shape().back();
    require(cos_sin.rows == x.rows && cos_sin.columns % 2 == 0 && cos_sin.columns <= head_width,
            "the cosines and sines do not fit the heads");
    return compute(
        x.rows, x.columns, [&](Output out) { kernels_.rotate(pool_, x, head_width, cos_sin, out); },
        array.shape());
  }

  Result activate(const Array& array, Activation activation) {
    const Input x = array.last_axis();
    return compute_rows(array, x.columns,
                        [&](Output out) { kernels_.activate(pool_, x, activation, out); });
  }

  Result soft_cap(const Array& array, float cap) {
    const Input x = array.last_axis();
    return compute_rows(array, x.columns,
                        [&](Output out) { kernels_.soft_cap(pool_, x, cap, out); });
  }

  Result softmax(const Array& array) {
    const Input x = array.last_axis();
    return compute_rows(array, x.columns, [&](Output out) { kernels_.softmax(pool_, x, out); });
  }

  template <auto reduction, class... Settings>
  Result reduce(const Array& array, Settings... settings) {
    const Input x = array.last_axis();
    return compute_rows(
        array, 1, [&](Output out) { (kernels_.*reduction)(pool_, x, settings..., out.data); });
  }

  std::vector<size_t> top_indices(const Array& array, size_t count) {
    const size_t size = array.shape()[0];
    require(count <= size, "there are fewer values than that");
    std::vector<size_t> indices(count);
    if (count) kernels_.top_indices(array.vector(size), size, count, indices.data());
    return indices;
  }

  double read_memory(const Array& x) {
    const size_t count = x.shape()[0];
    const float* data = x.vector(count);
    nb::gil_scoped_release released;
    return kernels_.read_memory(pool_, data, count);
  }

  double multiply_add(size_t repeats) {
    nb::gil_scoped_release released;
    return kernels_.multiply_add(pool_, repeats);
  }

 private:
  // Lays the stretches end to end over `rows` rows.
  static std::vector<Span> spans_of(const std::vector<Stretch>& stretches, size_t rows) {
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
  static std::vector<Span> joined(const std::vector<Span>& spans) {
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

  const Kernels& kernels_;
  Pool pool_;
};

template <bool keys>
Result read_cache(const KeyValues& cache) {
  const CacheView& view = cache.view();
  const npy_intp shape[] = {npy_intp(cache.length()), npy_intp(view.heads),
                            npy_intp(view.head_width)};
  return compute(
      cache.length(), view.heads * view.head_width,
      [&](Output out) { cache.read_cache(out, keys); }, shape);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels& kernels : runnable_kernels()) names.emplace_back(kernels.name);
  return names;
}

}  // namespace

NB_MODULE(_kernels, module) {
  nb::set_leak_warnings(false);  // a model may rightly be alive when the interpreter exits
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  module.def("instruction_sets", instruction_sets);

  nb::class_<Format>(module, "Format")
      .def_ro("name", &Format::name)
      .def("bytes_for", &Matrix::bytes_for);
  nb::enum_<Activation>(module, "Activation")
      .value("gelu", Activation::gelu)
      .value("gelu_tanh", Activation::gelu_tanh)
      .value("relu", Activation::relu)
      .value("silu", Activation::silu);

  nb::class_<Arena>(module, "Arena")
      .def(nb::init<size_t>())
      .def_static("over",
                  [](const Block& packed) {
                    const auto owner = std::make_shared<Block>(packed);
                    return Arena({owner, reinterpret_cast<const std::byte*>(packed.data())},
                                 packed.size());
                  })
      .def(
          "used",
          [](const Arena& self) {
            return nb::ndarray<nb::numpy, const uint8_t>(self.used().data(), {self.used().size()});
          },
          nb::rv_policy::reference_internal);
  nb::class_<Matrix>(module, "Matrix")
      .def(nb::init<const Format&, size_t, size_t, Arena*>(), "format"_a, "inputs"_a, "outputs"_a,
           "arena"_a = nb::none())
      .def("precede", &Matrix::precede)
      .def("select", [](const Matrix& self, const std::vector<size_t>& outputs) {
        return self.select(outputs);
      });
  nb::class_<KeyValues>(module, "KeyValues")
      .def(nb::init<size_t, size_t, size_t>())
      .def("copy", &KeyValues::copy, "source"_a, "length"_a, "same"_a = 0)
      .def("keys", read_cache<true>)
      .def("values", read_cache<false>);

  nb::class_<Cpu>(module, "Cpu")
      .def(nb::init<const std::string&, size_t>())
      .def("format", &Cpu::format, nb::rv_policy::reference)
      .def("pack", &Cpu::pack)
      .def("linear", &Cpu::linear, "x"_a, "matrix"_a, "bias"_a.none())
      .def("matmul", &Cpu::matmul)
      .def("append_cache", &Cpu::append_cache)
      .def("attend", &Cpu::attend, "queries"_a, "spans"_a, "scale"_a, "window"_a, "soft_cap"_a,
           "causal"_a = true, "bias"_a = nb::none())
      .def("layer_norm", &Cpu::layer_norm)
      .def("rms_norm", &Cpu::rms_norm)
      .def("rotate", &Cpu::rotate)
      .def("activate", &Cpu::activate)
      .def("soft_cap", &Cpu::soft_cap)
      .def("softmax", &Cpu::softmax)
      .def("mean", &Cpu::reduce<&Kernels::mean>)
      .def("root_mean_square", &Cpu::reduce<&Kernels::root_mean_square, float>)
      .def("log_sum_exp", &Cpu::reduce<&Kernels::log_sum_exp>)
      .def("top_indices", &Cpu::top_indices)
      .def("read_memory", &Cpu::read_memory)
      .def("multiply_add", &Cpu::multiply_add);
}

}  // namespace glassformer
