// The Python face of the kernels. Every size is checked here or in ops.cpp, and the GIL is released
// while they run.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "copies.h"
#include "dispatch.h"
#include "program.h"
#include "training.h"

using namespace nanobind::literals;

namespace glassformer {
namespace {

using Block = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using GivenStep = std::tuple<Op, std::vector<Operand>, std::vector<double>, std::optional<Matrix>>;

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
    if (name == "int16") return kernels_.int16;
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
    const Input x = array.last_axis(), bias = offsets ? offsets->one_row() : Input{};
    return compute_rows(array, matrix.packed().outputs,
                        [&](Output out) { ops_.linear(x, matrix, bias, out); });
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
                    const std::vector<CacheSpan>& cache_spans) {
    const Input keys = key_array.rows(), values = value_array.rows();
    nb::gil_scoped_release released;
    ops_.append_cache(keys, values, cache_spans);
  }

  Result attend(const Array& array, const std::vector<CacheSpan>& cache_spans, float scale,
                size_t window, float soft_cap, bool causal, const std::optional<Array>& bias) {
    const Input queries = array.rows();
    const AttentionRule rule{scale, window, soft_cap, causal, bias ? bias->rows() : Input{}};
    return compute(
        queries.rows, queries.columns,
        [&](Output out) { ops_.attend(queries, cache_spans, rule, out); }, array.shape());
  }

  Result layer_norm(const Array& array, const Array& gains, const Array& offsets, float epsilon) {
    const Input x = array.last_axis(), gain = gains.one_row(), bias = offsets.one_row();
    return compute_rows(array, x.columns,
                        [&](Output out) { ops_.layer_norm(x, gain, bias, epsilon, out); });
  }

  Result rms_norm(const Array& array, const Array& gains, float epsilon) {
    const Input x = array.last_axis(), gain = gains.one_row();
    return compute_rows(array, x.columns,
                        [&](Output out) { ops_.rms_norm(x, gain, epsilon, out); });
  }

  Result rotate(const Array& array, const Array& table) {
    const Input x = array.rows(), cos_sin = table.rows();
    const size_t head_width = array.shape().back();
    return compute(
        x.rows, x.columns, [&](Output out) { ops_.rotate(x, head_width, cos_sin, out); },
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

  Result softmax(const Array& array, bool compensates) {
    const Input x = array.last_axis();
    return compute_rows(array, x.columns,
                        [&](Output out) { kernels_.softmax(pool_, x, compensates, out); });
  }

  template <auto reduction, class... Settings>
  Result reduce(const Array& array, Settings... settings) {
    const Input x = array.last_axis();
    return compute_rows(
        array, 1, [&](Output out) { (kernels_.*reduction)(pool_, x, settings..., out.data); });
  }

  std::vector<size_t> top_indices(const Array& array, size_t count) {
    const Input x = array.one_row();
    require(count <= x.columns, "there are fewer values than that");
    std::vector<size_t> indices(count);
    if (count) kernels_.top_indices(x.data, x.columns, count, indices.data());
    return indices;
  }

  // A slot is given as its width, or as a constant's float32 bytes.
  Program program(const std::vector<std::variant<size_t, nb::bytes>>& given_slots,
                  const std::vector<GivenStep>& given_steps, const std::vector<size_t>& inputs,
                  Operand result) {
    std::vector<Slot> slots;
    for (const auto& slot : given_slots) {
      if (const auto* bytes = std::get_if<nb::bytes>(&slot)) {
        std::vector<float> values(bytes->size() / sizeof(float));
        std::copy_n(bytes->c_str(), values.size() * sizeof(float),
                    reinterpret_cast<char*>(values.data()));
        slots.push_back({values.size(), std::move(values)});
      } else {
        slots.push_back({std::get<size_t>(slot), {}});
      }
    }
    std::vector<Step> steps;
    for (const auto& [op, operands, settings, matrix] : given_steps) {
      steps.push_back({op, operands, settings, matrix});
    }
    return Program(ops_, std::move(slots), std::move(steps), inputs, result);
  }

  Training training() { return {kernels_, pool_}; }

  double read_memory(const Array& array) {
    const Input x = array.one_row();
    nb::gil_scoped_release released;
    return kernels_.read_memory(pool_, x.data, x.columns);
  }

  double multiply_add(size_t repeats) {
    nb::gil_scoped_release released;
    return kernels_.multiply_add(pool_, repeats);
  }

 private:
  const Kernels& kernels_;
  Pool pool_;
  const Ops ops_{kernels_, pool_};
};

std::tuple<Result, std::vector<float>> run(const Program& program, const std::vector<Array>& arrays,
                                           const std::vector<std::vector<KeyValues*>>& caches,
                                           const std::vector<size_t>& positions) {
  std::vector<Input> inputs;
  for (const Array& array : arrays) inputs.push_back(array.rows());
  std::vector<float> normalizers;
  Result logits = compute(positions.size(), program.result_width(), [&](Output out) {
    normalizers = program.run(inputs, caches, positions, out);
  });
  return {std::move(logits), std::move(normalizers)};
}

template <bool keys>
Result read_cache(const KeyValues& cache) {
  const CacheView& view = cache.view();
  const npy_intp shape[] = {npy_intp(cache.length()), npy_intp(view.heads),
                            npy_intp(view.head_width)};
  return compute(
      cache.length(), view.heads * view.head_width,
      [&](Output out) { unpack_cache(view, keys, out); }, shape);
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

  nb::enum_<Op>(module, "Op")
      .value("add", Op::add)
      .value("subtract", Op::subtract)
      .value("multiply", Op::multiply)
      .value("divide", Op::divide)
      .value("linear", Op::linear)
      .value("layer_norm", Op::layer_norm)
      .value("rms_norm", Op::rms_norm)
      .value("rotate", Op::rotate)
      .value("activate", Op::activate)
      .value("soft_cap", Op::soft_cap)
      .value("append_cache", Op::append_cache)
      .value("attend", Op::attend);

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
      .def_prop_ro("outputs", [](const Matrix& self) { return self.packed().outputs; })
      .def("precede", &Matrix::precede)
      .def("select", [](const Matrix& self, const std::vector<size_t>& outputs) {
        return self.select(outputs);
      });
  nb::class_<KeyValues>(module, "KeyValues")
      .def(nb::init<size_t, size_t, size_t>())
      .def("copy", &KeyValues::copy, "source"_a, "length"_a, "same"_a = 0)
      .def("keys", read_cache<true>)
      .def("values", read_cache<false>);

  nb::class_<Program>(module, "Program").def("run", run);
  nb::class_<Reserve>(module, "Reserve");
  nb::class_<Training>(module, "Training")
      .def("product", &Training::product, "a"_a, "a_transposed"_a, "b"_a, "b_transposed"_a,
           "bias"_a.none())
      .def("reserve", [](const Training&, size_t bytes) { return new Reserve(bytes); })
      .def("sum_rows", &Training::sum_rows)
      .def("norm_backward", &Training::norm_backward)
      .def("activate_backward", &Training::activate_backward)
      .def("attend_backward", &Training::attend_backward)
      .def("adamw", &Training::adamw);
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
      .def("program", &Cpu::program, nb::keep_alive<0, 1>())
      .def("training", &Cpu::training, nb::keep_alive<0, 1>())
      .def("read_memory", &Cpu::read_memory)
      .def("multiply_add", &Cpu::multiply_add);
}

}  // namespace glassformer
