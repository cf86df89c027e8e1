// The three ways to store weights. A format says how a vector of cells is written, how it is
// multiplied by one element of input, and how many lines are summed before their subtotal joins the
// output.
#pragma once

#include "math.h"

namespace glassformer {
namespace {

struct Float32 {
  using Sums = Vec;
  static constexpr size_t kCellBytes = 4, kGroupLines = 256;
  static constexpr bool kInteger = false;
  static void write(std::byte* cells, Vec weights) { store(cells, weights); }
  static Vec add(Vec sums, const float* x, const std::byte* cells) {
    return fma(splat(*x), load(cells), sums);
  }
};

struct Float16 {
  using Sums = Vec;
  static constexpr size_t kCellBytes = 2, kGroupLines = 256;
  static constexpr bool kInteger = false;
  static void write(std::byte* cells, Vec weights) { store_half(cells, weights); }
  static Vec add(Vec sums, const float* x, const std::byte* cells) {
    return fma(splat(*x), load_half(cells), sums);
  }
};

// Weights are integers from -127 to 127, times a scale for each group. The inputs are rounded to 16
// bits for the product, which is 256 times finer and so costs no accuracy to speak of. An element
// of input is then a pair of them, and the sums within a group are exact.
struct Int8 {
  using Sums = Ints;
  static constexpr size_t kCellBytes = 2, kGroupLines = kInt8Group / 2;
  static constexpr bool kInteger = true;
  static void write(std::byte* cells, Vec first, Vec second) {
    const Ints pairs = (Ints(first + kRounder) & 0xff) | (Ints(second + kRounder) & 0xff) << 8;
    store(cells, __builtin_convertvector(pairs, Halves));
  }
  static Ints add(Ints sums, const float* x, const std::byte* cells) {
    return add_pairs(sums, load<int32_t>(x), load_pairs(cells));
  }

  // Rounds a row of input: two 16-bit integers in the place of each float, and a scale per group.
  static void round_inputs(const float* x, size_t count, float* pairs, float* scales) {
    for (size_t group = 0; group < count; group += kInt8Group) {
      Vec values[kInt8Group / kLanes], peaks = splat(kTiny), poison{};
      for (size_t v = 0, at = group; v < kInt8Group / kLanes; ++v, at += kLanes) {
        values[v] = at < count ? load_some(x + at, count - at) : Vec{};
        peaks = max(abs(values[v]), peaks);
        poison += values[v] * 0.f;  // NaN unless all are finite
      }
      const float peak = lane_max(peaks) + lane_sum(poison);
      *scales++ = peak / 32767;
      for (const Vec& value : values) {
        store(pairs, __builtin_convertvector(Ints(value * (32767 / peak) + kRounder), Shorts));
        pairs += kLanes / 2;
      }
    }
  }

  static constexpr float kTiny = 1e-15f;  // stands in for the peak of a group of zeros
};

template <class Format>
constexpr size_t kPanelWidth = kLineBytes / Format::kCellBytes;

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
