// The ways to store weights. Each format owns its layout, how weights are rounded into it, how its
// inputs are rounded, and its step of the product:
//
//   kLayout       the shape of its cells
//   kGroupLines   how many lines are summed from zero before their subtotal joins the output
//   kRunLines     how many of those share the rounding of their inputs
//   write         fills kLanes outputs' cells from a patch of floats
//   round_inputs  for a format with scales: turns a run of inputs into an element for each line
//   start, add, finish   begin a group's sums, add a line to them, and join them to the output
//   join          if a group has several runs: adds one's exact sums to the group's
#pragma once

#include <functional>

#include "math.h"

namespace glassformer {
namespace {

constexpr size_t kPatchInputs = 64;  // the most that are packed at once, or share a scale
using Patch = Vec[kPatchInputs];     // [input][output]

// What goes with a run of rounded inputs.
struct InputGroup {
  float scale;
  int32_t offset;  // which undoes a shift of the weights
};

// Weights that are widened to float32 in the register. Those that are exact in 16 bits therefore
// give the same result in all three of these formats.
template <size_t CellBytes, Vec (*Load)(const void*), void (*Store)(void*, Vec)>
struct Floating {
  using Sums = Vec;
  static constexpr Layout kLayout{.cell_bytes = CellBytes, .cell_inputs = 1, .scale_inputs = 0};
  static constexpr size_t kGroupLines = 256, kRunLines = kGroupLines;

  static void write(Patch& weights, size_t inputs, std::byte* cells, float*) {
    for (size_t i = 0; i < inputs; ++i) Store(cells + i * kLineBytes, weights[i]);
  }
  static Vec start(const InputGroup*) { return Vec{}; }
  static Vec add(Vec sums, const float* x, const std::byte* cells) {
    return fma(splat(*x), Load(cells), sums);
  }
  static Vec finish(Vec total, Vec sums, const float*, const InputGroup*) { return total + sums; }
};

using Float32 = Floating<4, load<Vec>, store<Vec>>;
using Float16 = Floating<2, load_half, store_half>;
using BFloat16 = Floating<2, load_bfloat, store_bfloat>;

// The largest size in each lane, or NaN unless all are finite. Zeros get a tiny one.
template <size_t N>
inline Vec peaks_of(const Vec (&values)[N]) {
  Vec peaks = splat(1e-15f), poison{};
  for (const Vec& value : values) {
    peaks = max(abs(value), peaks);
    poison += value * 0.f;
  }
  return peaks + poison;
}

template <size_t N>
inline float peak_of(const Vec (&values)[N]) {
  const Vec peaks = peaks_of(values);
  return lane_max(peaks) + fold_lanes(peaks * 0.f, std::plus{});
}

// The nearest integers, in the low 16 bits of each lane.
inline Ints rounded(Vec x) { return Ints(x + kRounder); }

// Inputs in 16 bits, with `limit` as 32767. An element of input is a pair of them.
template <size_t N>
inline InputGroup round_to_pairs(const Vec (&x)[N], float limit, float* pairs) {
  for (const Vec& value : x) {
    store(pairs, __builtin_convertvector(rounded(value * (32767 / limit)), Shorts));
    pairs += kLanes / 2;
  }
  return {limit / 32767, 0};
}

// In each lane, the sum of the squares of the values over `unit`.
template <size_t N>
inline Vec squares_of(const Vec (&values)[N], Vec unit) {
  Vec squares{};
  for (const Vec& value : values) squares += (value / unit) * (value / unit);
  return squares;
}

// Weights in 16 bits, times a scale that four runs of inputs share. A run's weights are at most
// 65,500 long as a vector, and its inputs 32,771, so their exact dot product fits 32 bits. Longer
// runs are quicker, and leave GPT-2 further from float32. backends/quantized.py writes this too.
struct Int16 {
  using Sums = Vec;
  static constexpr Layout kLayout{.cell_bytes = 4, .cell_inputs = 2, .scale_inputs = kPatchInputs};
  static constexpr size_t kRunInputs = 16, kRunLines = kRunInputs / kLayout.cell_inputs;
  static constexpr size_t kGroupLines = kLayout.group_lines();
  using Inputs = Vec[kRunInputs / kLanes];

  static void write(Patch& weights, size_t, std::byte* cells, float* scales) {
    const Vec peaks = peaks_of(weights);
    Vec longest{};
    for (size_t first = 0; first < kPatchInputs; first += kRunInputs) {
      Vec run[kRunInputs];
      std::memcpy(run, weights + first, sizeof run);
      longest = max(sqrt(squares_of(run, peaks)), longest);
    }
    const Vec steps = peaks * max(longest / 65400.f, splat(1.f / 32767));
    store(scales, steps);
    const auto bits = [&](size_t i) { return Words(rounded(weights[i] / steps)); };
    for (size_t line = 0; line < kLayout.group_lines(); ++line) {
      store(cells + line * kLineBytes, (bits(2 * line) & 0xffff) | bits(2 * line + 1) << 16);
    }
  }
  static InputGroup round_inputs(Inputs& x, float* pairs) {
    const float peak = peak_of(x), squares = lane_sum(squares_of(x, splat(peak)));
    return round_to_pairs(x, peak * __builtin_sqrtf(squares > 1 ? squares : 1), pairs);
  }
  static Vec start(const InputGroup*) { return Vec{}; }
  static Ints add(Ints exact, const float* x, const std::byte* cells) {
    return add_pairs(exact, load<int32_t>(x), load_wide_pairs(cells));
  }
  static Vec join(Vec sums, Ints exact, float scale) {
    return fma(__builtin_convertvector(exact, Vec), splat(scale), sums);
  }
  static Vec finish(Vec total, Vec sums, const float* scales, const InputGroup*) {
    return fma(sums, load(scales), total);
  }
};

// Weights from -127 to 127, times a scale for each group of inputs. Sums within a group are exact.
template <size_t CellInputs>
struct Scaled {
  using Sums = Ints;
  using Inputs = Vec[kPatchInputs / kLanes];
  static constexpr Layout kLayout{
      .cell_bytes = CellInputs, .cell_inputs = CellInputs, .scale_inputs = kPatchInputs};
  static constexpr size_t kGroupLines = kLayout.group_lines(), kRunLines = kGroupLines;

  static Vec finish(Vec total, Ints sums, const float* scales, const InputGroup* x) {
    return fma(__builtin_convertvector(sums, Vec), load(scales) * x->scale, total);
  }

 protected:
  // Calls store(line, cells), with a cell's bytes at the low end of each lane.
  template <class Store>
  static void round_weights(const Patch& weights, float* scales, const Store& store_line) {
    const Vec peaks = peaks_of(weights), factors = 127.f / peaks;
    store(scales, peaks / 127.f);
    for (size_t line = 0; line < kGroupLines; ++line) {
      Words cells{};
      for (size_t i = 0; i < CellInputs; ++i) {
        cells |= Words(rounded(weights[line * CellInputs + i] * factors) & 0xff) << 8 * i;
      }
      store_line(line, cells);
    }
  }
};

#if !defined(GLASSFORMER_BYTE_DOT)

// 8-bit weights for processors with no dot product of bytes. Inputs in 16 bits cost no accuracy to
// speak of.
struct Int8 : Scaled<2> {
  static constexpr char kName[] = "int8-pairs";

  static void write(Patch& weights, size_t, std::byte* cells, float* scales) {
    round_weights(weights, scales, [=](size_t line, Words pairs) {
      store(cells + line * kLineBytes, __builtin_convertvector(pairs, Halves));
    });
  }
  static InputGroup round_inputs(Inputs& x, float* pairs) {
    return round_to_pairs(x, peak_of(x), pairs);
  }
  static Ints start(const InputGroup*) { return Ints{}; }
  static Ints add(Ints sums, const float* x, const std::byte* cells) {
    return add_pairs(sums, load<int32_t>(x), load_pairs(cells));
  }
};

#else

// The Walsh-Hadamard transform across an array of vectors, lane by lane.
template <size_t N>
inline void hadamard(Vec (&x)[N]) {
  for (size_t half = 1; half < N; half *= 2) {
    for (size_t i = 0; i < N; ++i) {
      if (i & half) continue;
      const Vec a = x[i], b = x[i + half];
      x[i] = a + b;
      x[i + half] = a - b;
    }
  }
}

// The same across one vector's lanes.
template <size_t Half = 1>
inline Vec hadamard_of_lanes(Vec x) {
  if constexpr (Half == kLanes) {
    return x;
  } else {
    return [x]<size_t... Lane>(std::index_sequence<Lane...>) {
      const Vec signs{(Lane & Half ? -1.f : 1.f)...};
      return hadamard_of_lanes<2 * Half>(fma(x, signs, swapped<Half>(x)));
    }(std::make_index_sequence<kLanes>{});
  }
}

// 8-bit weights and 8-bit inputs, four to a lane. A few inputs are far larger than the rest, and
// would leave those no bits. So each group of inputs is first multiplied by a Hadamard matrix H,
// which spreads them evenly, and so are the weights: (H x) . (H w) = 64 x . w
struct Int8 : Scaled<4> {
  static constexpr const char* kName = kUnsignedWeights ? "int8-quads-unsigned" : "int8-quads";

  static void write(Patch& weights, size_t, std::byte* cells, float* scales) {
    hadamard(weights);
    round_weights(weights, scales, [=](size_t line, Words quads) {
      store(cells + line * kLineBytes, kUnsignedWeights ? quads ^ 0x80808080 : quads);
    });
  }
  static InputGroup round_inputs(Inputs& x, float* quads) {
    for (Vec& value : x) value = hadamard_of_lanes(value * (1.f / kPatchInputs));
    hadamard(x);
    const float peak = peak_of(x);
    Ints totals{};
    for (const Vec& value : x) {
      const Ints bytes = rounded(value * (127 / peak)) << 24 >> 24;
      store_bytes(quads, bytes);
      totals += bytes;
      quads += kLanes / 4;
    }
    return {peak / 127, -128 * fold_lanes(totals, std::plus{})};
  }
  static Ints start(const InputGroup* x) { return Ints{} + (kUnsignedWeights ? x->offset : 0); }
  static Ints add(Ints sums, const float* x, const std::byte* cells) {
    return add_quads(sums, load<int32_t>(x), load<Ints>(cells));
  }
};

#endif

}  // namespace
}  // namespace glassformer
