// NumPy arrays in and out, on NumPy's own C interface. A token of a small model takes hundreds of
// calls, and going through DLPack costs it a tenth of its time.
#pragma once

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <nanobind/nanobind.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <memory>
#include <span>

#include "buffer.h"
#include "storage.h"

namespace glassformer {

namespace nb = nanobind;

using Shape = std::span<const npy_intp>;

// A new float32 array, named as one in the generated stubs.
struct Result : nb::object {
  static constexpr auto Name = nb::detail::const_name("numpy.typing.NDArray[numpy.float32]");
  using nb::object::object;
  Result(nb::object array) : nb::object(std::move(array)) {}
  static bool check_(nb::handle object) { return PyArray_Check(object.ptr()); }
};

inline nb::object checked(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

// A float32 array, as one row for each index of its first axis. The kernels take any distance
// between rows but none within one, so an array that is laid out otherwise is copied. So is a
// float64 array, which NumPy readily makes of arithmetic in an edited model.
class Array {
 public:
  Array() = default;
  explicit Array(nb::handle array) : array_(nb::borrow(array)) {
    if (PyArray_TYPE(get()) != NPY_FLOAT32) array_ = checked(PyArray_Cast(get(), NPY_FLOAT32));
    if (!has_dense_rows()) array_ = checked(PyArray_NewCopy(get(), NPY_CORDER));
  }

  static bool accepts(nb::handle object) {
    auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
    return PyArray_Check(object.ptr()) &&
           (PyArray_TYPE(array) == NPY_FLOAT32 || PyArray_TYPE(array) == NPY_FLOAT64) &&
           PyArray_ISNOTSWAPPED(array) && PyArray_NDIM(array) > 0;
  }

  Shape shape() const { return {PyArray_DIMS(get()), static_cast<size_t>(PyArray_NDIM(get()))}; }

  Input rows() const {
    require(shape().size() > 1, "an array of rows needs at least two axes");
    size_t columns = 1;
    for (const npy_intp size : shape().subspan(1)) columns *= size;
    require(columns > 0, "rows must not be empty");
    return {data(), static_cast<size_t>(shape()[0]), columns,
            PyArray_STRIDE(get(), 0) / sizeof(float)};
  }

  // The same numbers as a row for each index of all axes but the last.
  Input last_axis() const {
    const size_t columns = shape().back();
    require(columns > 0, "rows must not be empty");
    if (shape().size() == 2) return rows();
    if (!PyArray_IS_C_CONTIGUOUS(get())) array_ = checked(PyArray_NewCopy(get(), NPY_CORDER));
    return {data(), PyArray_SIZE(get()) / columns, columns, columns};
  }

  Input one_row() const {
    require(shape().size() == 1, "a vector has one axis");
    return {data(), 1, static_cast<size_t>(shape()[0]), 0};
  }

 private:
  PyArrayObject* get() const { return reinterpret_cast<PyArrayObject*>(array_.ptr()); }
  const float* data() const { return static_cast<const float*>(PyArray_DATA(get())); }

  bool has_dense_rows() const {
    npy_intp dense = sizeof(float);
    for (size_t axis = shape().size(); axis-- > (shape().size() > 1);) {
      if (shape()[axis] > 1 && PyArray_STRIDE(get(), axis) != dense) return false;
      dense *= shape()[axis];
    }
    return PyArray_ISALIGNED(get()) && PyArray_STRIDE(get(), 0) >= 0;
  }

  mutable nb::object array_;  // may be replaced by a denser copy
};

// A new array of `rows` rows, filled by fill(Output) without the GIL. It may be given more axes.
template <class Fill>
Result compute(size_t rows, size_t columns, const Fill& fill, Shape shape = {}) {
  require(rows <= (size_t{1} << 40) / columns, "the result would be too large");
  const npy_intp flat[] = {static_cast<npy_intp>(rows), static_cast<npy_intp>(columns)};
  if (shape.empty()) shape = flat;

  // NumPy recycles small blocks well, and Buffer large ones.
  constexpr size_t kSmall = 1 << 12;
  auto buffer =
      rows * columns > kSmall ? std::make_unique<Buffer>(rows * columns * sizeof(float)) : nullptr;
  nb::object result = checked(PyArray_New(&PyArray_Type, shape.size(), shape.data(), NPY_FLOAT32,
                                          nullptr, buffer ? buffer->as<float>() : nullptr, 0,
                                          buffer ? NPY_ARRAY_CARRAY : 0, nullptr));
  auto* array = reinterpret_cast<PyArrayObject*>(result.ptr());
  if (buffer) {
    nb::capsule owner(buffer.get(), [](void* held) noexcept { delete static_cast<Buffer*>(held); });
    buffer.release();
    if (PyArray_SetBaseObject(array, owner.release().ptr()) < 0) throw nb::python_error();
  }
  {
    nb::gil_scoped_release released;
    fill(Output{static_cast<float*>(PyArray_DATA(array)), rows, columns, columns});
  }
  return result;
}

// A new array like `like`, but with `columns` along its last axis, and a row for each of its own.
template <class Fill>
Result compute_rows(const Array& like, size_t columns, const Fill& fill) {
  npy_intp shape[NPY_MAXDIMS];
  const size_t axes = like.shape().size();
  std::ranges::copy(like.shape(), shape);
  shape[axes - 1] = columns;
  return compute(like.last_axis().rows, columns, fill, {shape, axes});
}

}  // namespace glassformer

template <>
struct nanobind::detail::type_caster<glassformer::Array> {
  NB_TYPE_CASTER(glassformer::Array, const_name("numpy.typing.NDArray[numpy.float32]"))

  bool from_python(handle source, uint8_t, cleanup_list*) noexcept {
    try {
      if (!glassformer::Array::accepts(source)) return false;
      value = glassformer::Array(source);
      return true;
    } catch (const python_error&) {  // no memory for the copy
      return false;
    }
  }
};
