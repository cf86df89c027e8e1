// Rearranges a float32 matrix into panels, rounding it to the target's format on the way.
#pragma once

#include "formats.h"

namespace glassformer {
namespace {

// One panel's weights for up to one int8 group of inputs, as floats: [input][output].
template <class Format>
struct Patch {
  static constexpr size_t kWidth = kPanelWidth<Format>, kDepth = kInt8Group;
  alignas(kLineBytes) float values[kDepth][kWidth];

  void read(Input source, bool transposed, size_t input, size_t depth, size_t output) {
    const size_t width = smaller(kWidth, (transposed ? source.rows : source.columns) - output);
    if (width < kWidth || depth < kDepth) std::memset(values, 0, sizeof values);
    if (transposed) {
      for (size_t o = 0; o < width; ++o) {
        for (size_t i = 0; i < depth; ++i) values[i][o] = source[output + o][input + i];
      }
    } else {
      for (size_t i = 0; i < depth; ++i) {
        for (size_t o = 0; o < width; o += kLanes) {
          store(&values[i][o], load_some(source[input + i] + output + o, width - o));
        }
      }
    }
  }

  void write(const Packed& target, size_t input, size_t depth, size_t output) const {
    for (size_t o = 0; o < kWidth; o += kLanes) {
      if constexpr (Format::kInteger) {
        Vec peak = splat(Format::kTiny), poison{};
        for (size_t i = 0; i < depth; ++i) {
          peak = max(abs(load(&values[i][o])), peak);
          poison += load(&values[i][o]) * 0.f;  // NaN unless all are finite
        }
        store(target.scale(input / kDepth, output + o), peak / 127.f + poison);
        const Vec factor = 127.f / peak;
        std::byte* cells = target.cell(input / 2, output + o);
        for (size_t i = 0; i < depth; i += 2, cells += kLineBytes) {
          Format::write(cells, load(&values[i][o]) * factor, load(&values[i + 1][o]) * factor);
        }
      } else {
        std::byte* cells = target.cell(input, output + o);
        for (size_t i = 0; i < depth; ++i, cells += kLineBytes)
          Format::write(cells, load(&values[i][o]));
      }
    }
  }
};

void pack(Pool& pool, Input source, bool transposed, const Packed& target, size_t first) {
  with_format(target.precision, [&]<class Format>(Format) {
    constexpr size_t kOutputsPerTask = 64;
    const size_t outputs = transposed ? source.rows : source.columns;
    pool.for_each(ceil_div(outputs, kOutputsPerTask), [&](size_t task) {
      const size_t begin = task * kOutputsPerTask, end = smaller(begin + kOutputsPerTask, outputs);
      Patch<Format> patch;
      for (size_t input = 0; input < target.inputs; input += patch.kDepth) {
        const size_t depth = smaller(patch.kDepth, target.inputs - input);
        for (size_t output = begin; output < end; output += patch.kWidth) {
          patch.read(source, transposed, input, depth, output);
          patch.write(target, input, depth, first + output);
        }
      }
    });
  });
}

}  // namespace
}  // namespace glassformer
