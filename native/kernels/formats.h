// The three ways to store a weight. A format says how to read and write a vector of weights, and
// how many inputs are summed before their subtotal joins the output.
#pragma once

#include "math.h"

namespace glassformer {
namespace {

struct Float32 {
  static constexpr size_t kBytes = 4, kGroup = 256;
  static constexpr bool kScaled = false;
  static Vec read(const std::byte* at) { return load(at); }
  static void write(std::byte* at, Vec weights) { store(at, weights); }
};

struct Float16 {
  static constexpr size_t kBytes = 2, kGroup = 256;
  static constexpr bool kScaled = false;
  static Vec read(const std::byte* at) { return load_half(at); }
  static void write(std::byte* at, Vec weights) { store_half(at, weights); }
};

// Integers from -127 to 127, times one float for each group. Activations stay in float32.
struct Int8 {
  static constexpr size_t kBytes = 1, kGroup = kInt8Group;
  static constexpr bool kScaled = true;
  static Vec read(const std::byte* at) { return __builtin_convertvector(load_int8(at), Vec); }
  static void write(std::byte* at, Vec weights) {
    store(at, __builtin_convertvector(Ints(weights + kRounder), Bytes));
  }
};

template <class Format>
constexpr size_t kPanelWidth = kLineBytes / Format::kBytes;

// Where the weight from the first input to `output` is. Each further input is a line later.
template <class Format>
inline std::byte* weights_of(const Packed& matrix, size_t output) {
  constexpr size_t width = kPanelWidth<Format>;
  return matrix.weights + output / width * matrix.panel_bytes() + output % width * Format::kBytes;
}

inline float* scales_of(const Packed& matrix, size_t input, size_t output) {
  constexpr size_t width = kPanelWidth<Int8>;
  const size_t group = output / width * ceil_div(matrix.inputs, kInt8Group) + input / kInt8Group;
  return matrix.scales + group * width + output % width;
}

// Calls body(Format{}) for a precision's format.
template <class Body>
void with_format(Precision precision, const Body& body) {
  switch (precision) {
    case Precision::f32:
      return body(Float32{});
    case Precision::f16:
      return body(Float16{});
    case Precision::int8:
      return body(Int8{});
  }
}

}  // namespace
}  // namespace glassformer
