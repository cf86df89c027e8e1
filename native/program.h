// A decoding step as a list of ops, which backends/replay.py records from a family's own Python.
// It runs on any number of rows, one for each token, and on several threads' behalf at once.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ops.h"

namespace glassformer {

enum class Op {
  add,
  subtract,
  multiply,
  divide,
  linear,
  layer_norm,
  rms_norm,
  rotate,
  activate,
  soft_cap,
  append_cache,
  attend,
};

// A slot, a first column, and a number of columns.
using Operand = std::array<size_t, 3>;

// A slot holds `width` numbers for each row, or else one constant row that all rows share.
struct Slot {
  size_t width;
  std::vector<float> constant;
};

// Operands and settings are in the order of the kernel's arguments, with the output first.
struct Step {
  Op op;
  std::vector<Operand> operands;
  std::vector<double> settings;
  std::optional<Matrix> matrix;
};

class Program {
 public:
  // `inputs` are the slots that the caller fills.
  Program(Ops ops, std::vector<Slot> slots, std::vector<Step> steps, std::vector<size_t> inputs,
          Operand result);

  size_t result_width() const { return result_[2]; }

  // `caches` has, for each cache that the steps name, every row's own. Returns the log-sum-exp of
  // each row of the result.
  std::vector<float> run(std::span<const Input> inputs,
                         std::span<const std::vector<KeyValues*>> caches,
                         std::span<const size_t> positions, Output result) const;

 private:
  class Frame;

  bool is_result(size_t slot) const;
  void check(const Operand& operand, bool is_written) const;

  Ops ops_;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<size_t> inputs_;
  Operand result_;
  std::vector<size_t> starts_;  // of each slot, in floats for each row; the last is the total
};

}  // namespace glassformer
