#include "program.h"

#include <algorithm>
#include <functional>

namespace glassformer {
namespace {

void copy_rows(Input from, Output to) {
  require(from.rows == to.rows && from.columns == to.columns, "an array does not fit its slot");
  for (size_t row = 0; row < to.rows; ++row) std::copy_n(from[row], to.columns, to[row]);
}

// Each number is rounded once, as NumPy rounds it. A `b` of one column stands for all.
template <class Function>
void combine(Input a, Input b, Function function, Output out) {
  require(b.columns == 1 || b.columns == a.columns, "the operands differ in width");
  for (size_t row = 0; row < out.rows; ++row) {
    const float *first = a[row], *last = first + a.columns;
    if (b.columns == 1) {
      std::transform(first, last, out[row], [=, y = *b[row]](float x) { return function(x, y); });
    } else {
      std::transform(first, last, b[row], out[row], function);
    }
  }
}

}  // namespace

// One run's memory and caches.
class Program::Frame {
 public:
  Frame(const Program& program, std::span<const std::vector<KeyValues*>> caches,
        std::span<const size_t> positions, Output result)
      : program_(program),
        result_(result),
        memory_(program.starts_.back() * positions.size() * sizeof(float)),
        caches_(caches),
        positions_(positions) {}

  Output written(const Operand& operand) {
    const auto [slot, first, columns] = operand;
    if (program_.is_result(slot)) return result_.column_range(first, columns);
    const size_t rows = positions_.size(), start = program_.starts_[slot];
    const size_t stride = program_.starts_[slot + 1] - start;
    return {memory_.as<float>() + start * rows + first, rows, columns, stride};
  }

  Input read(const Operand& operand) {
    const auto [slot, first, columns] = operand;
    const std::vector<float>& constant = program_.slots_[slot].constant;
    if (constant.empty()) return written(operand);
    return {constant.data() + first, positions_.size(), columns, 0};
  }

  void take(const Step& step) {
    const Ops& ops = program_.ops_;
    const auto setting = [&](size_t i) { return step.settings.at(i); };
    const auto input = [&](size_t i) {
      return i < step.operands.size() ? read(step.operands[i]) : Input{};
    };
    const Output out = written(step.operands[0]);
    const Input x = input(1);
    require(step.op == Op::linear || x.columns == out.columns, "the result does not fit");

    switch (step.op) {
      case Op::add:
        return combine(x, input(2), std::plus{}, out);
      case Op::subtract:
        return combine(x, input(2), std::minus{}, out);
      case Op::multiply:
        return combine(x, input(2), std::multiplies{}, out);
      case Op::divide:
        return combine(x, input(2), std::divides{}, out);
      case Op::linear:
        return ops.linear(x, step.matrix.value(), input(2), out);
      case Op::layer_norm:
        return ops.layer_norm(x, input(2), input(3), setting(0), out);
      case Op::rms_norm:
        return ops.rms_norm(x, input(2), setting(0), out);
      case Op::rotate:
        return ops.rotate(x, setting(0), input(2), out);
      case Op::activate:
        return ops.kernels.activate(ops.pool, x, Activation(int(setting(0))), out);
      case Op::soft_cap:
        return ops.kernels.soft_cap(ops.pool, x, setting(0), out);
      case Op::append_cache:  // it has no output, and the keys stand in that place
        return ops.append_cache(out, x, cache_spans(setting(0)));
      case Op::attend: {
        AttentionRule rule{float(setting(1)), size_t(setting(2)), float(setting(3)),
                           setting(4) != 0};
        if (const Input bias = input(2); bias.columns) {
          const size_t heads = std::max(setting(5), 1.0);
          rule.bias = {bias.data, bias.columns / heads, heads, heads};
        }
        return ops.attend(x, cache_spans(setting(0)), rule, out);
      }
    }
  }

 private:
  CacheSpans cache_spans(size_t cache) {
    require(cache < caches_.size() && caches_[cache].size() == positions_.size(),
            "a cache is missing");
    stretches_.clear();
    for (size_t row = 0; row < positions_.size(); ++row) {
      // Rows that continue one sequence are one stretch, so that one thread writes their keys.
      const std::vector<KeyValues*>& own = caches_[cache];
      if (row > 0 && own[row] == own[row - 1] && positions_[row] == positions_[row - 1] + 1) {
        ++std::get<2>(stretches_.back());
      } else {
        stretches_.emplace_back(own[row], positions_[row], 1);
      }
    }
    return stretches_;
  }

  const Program& program_;
  Output result_;
  Buffer memory_;
  std::span<const std::vector<KeyValues*>> caches_;
  std::span<const size_t> positions_;
  std::vector<CacheSpan> stretches_;
};

Program::Program(Ops ops, std::vector<Slot> slots, std::vector<Step> steps,
                 std::vector<size_t> inputs, Operand result)
    : ops_(ops),
      slots_(std::move(slots)),
      steps_(std::move(steps)),
      inputs_(std::move(inputs)),
      result_(result),
      starts_{0} {
  for (const Slot& slot : slots_) {
    require(slot.width <= 1 << 24, "a slot is too wide");
    require(slot.constant.empty() || slot.constant.size() == slot.width, "a constant does not fit");
    const size_t floats = slot.constant.empty() ? round_up(slot.width, kFloatPanel) : 0;
    starts_.push_back(starts_.back() + floats);
  }
  for (const size_t slot : inputs_) check({slot, 0, 1}, true);
  for (const Step& step : steps_) {
    check(step.operands.at(0), true);
    for (const Operand& operand : step.operands) check(operand, false);
  }
  check(result_, false);
}

// A slot that is all result lies in the caller's memory, which saves a copy of the logits.
bool Program::is_result(size_t slot) const {
  return result_ == Operand{slot, 0, slots_[slot].width} && slots_[slot].constant.empty();
}

void Program::check(const Operand& operand, bool is_written) const {
  const auto [number, first, columns] = operand;
  const Slot& slot = slots_.at(number);
  require(columns > 0 && first < slot.width && columns <= slot.width - first,
          "an operand is outside its slot");
  require(!is_written || slot.constant.empty(), "a constant cannot be written");
}

std::vector<float> Program::run(std::span<const Input> inputs,
                                std::span<const std::vector<KeyValues*>> caches,
                                std::span<const size_t> positions, Output result) const {
  require(inputs.size() == inputs_.size(), "an input is missing");
  require(result.rows == positions.size() && result.columns == result_width(),
          "the result does not fit");
  Frame frame(*this, caches, positions, result);
  for (size_t i = 0; i < inputs.size(); ++i) {
    copy_rows(inputs[i], frame.written({inputs_[i], 0, slots_[inputs_[i]].width}));
  }
  for (const Step& step : steps_) frame.take(step);
  if (!is_result(result_[0])) copy_rows(frame.read(result_), result);
  std::vector<float> normalizers(result.rows);
  ops_.kernels.log_sum_exp(ops_.pool, result, normalizers.data());
  return normalizers;
}

}  // namespace glassformer
