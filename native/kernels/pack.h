// Rearranges a float32 matrix into panels, for the target's format to round on the way.
#pragma once

#include "formats.h"

namespace glassformer {
namespace {

// kLanes outputs' weights for `inputs` inputs, of `room` in all, and zeros past the matrix's edges.
inline void read_patch(Input source, bool transposed, size_t input, size_t inputs, size_t room,
                       size_t output, Patch& patch) {
  const size_t outputs = transposed ? source.rows : source.columns;
  const size_t lanes = smaller(kLanes, larger(outputs, output) - output);
  if (lanes < kLanes || inputs < room) std::memset(patch, 0, sizeof patch);
  if (transposed) {
    for (size_t lane = 0; lane < lanes; ++lane) {
      for (size_t i = 0; i < inputs; ++i) patch[i][lane] = source[output + lane][input + i];
    }
  } else if (lanes > 0) {
    for (size_t i = 0; i < inputs; ++i) patch[i] = load_some(source[input + i] + output, lanes);
  }
}

template <class Format>
void pack(Pool& pool, Input source, bool transposed, const Packed& given, size_t first) {
  constexpr size_t kOutputsPerTask = 64;
  constexpr size_t kInputs =
      Format::kLayout.scale_inputs ? Format::kLayout.scale_inputs : kPatchInputs;
  const Packed target = given.known_as(Format::kLayout);
  const size_t outputs = round_up(transposed ? source.rows : source.columns, target.panel_width());
  pool.for_each(ceil_div(outputs, kOutputsPerTask), [&](size_t task) {
    const size_t begin = task * kOutputsPerTask, end = smaller(begin + kOutputsPerTask, outputs);
    Patch patch;
    for (size_t input = 0; input < target.inputs; input += kInputs) {
      const size_t inputs = smaller(kInputs, target.inputs - input);
      for (size_t output = begin; output < end; output += kLanes) {
        read_patch(source, transposed, input, inputs, kInputs, output, patch);
        float* scales = target.groups() ? target.scale(input / kInputs, first + output) : nullptr;
        Format::write(patch, inputs,
                      target.cell(input / Format::kLayout.cell_inputs, first + output), scales);
      }
    }
  });
}

}  // namespace
}  // namespace glassformer
