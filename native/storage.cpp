#include "storage.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace glassformer {
namespace {

// Far above any real model, and low enough that no product of sizes overflows.
size_t bounded(size_t size, unsigned bits) {
  require(size >= 1 && size <= size_t{1} << bits, "a dimension is zero or too large");
  return size;
}

std::shared_ptr<std::byte> new_block(size_t bytes) {
  const auto buffer = std::make_shared<Buffer>(bytes);
  return {buffer, buffer->as<std::byte>()};
}

constexpr size_t kFirstRoom = 32;  // positions

// Keys go in whole panels of positions.
void copy_positions(const CacheView& from, const CacheView& to, size_t begin, size_t end) {
  if (begin == end) return;
  const size_t first = begin / kFloatPanel * kFloatPanel;
  for (size_t head = 0; head < from.heads; ++head) {
    const Packed keys = from.keys(head), values = from.values(head);
    std::memcpy(to.keys(head).cell(0, first), keys.cell(0, first),
                ceil_div(end - first, kFloatPanel) * keys.panel_bytes());
    for (size_t d = 0; d < from.head_width; d += kFloatPanel) {
      std::memcpy(to.values(head).cell(begin, d), values.cell(begin, d),
                  (end - begin) * kLineBytes);
    }
  }
}

}  // namespace

void require(bool condition, const char* message) {
#if __cpp_exceptions
  if (!condition) throw std::invalid_argument(message);
#else  // the conformance test, as WebAssembly
  if (!condition) std::fputs(message, stderr), std::abort();
#endif
}

Arena::Arena(size_t bytes) : block_(new_block(bytes)), size_(bytes) {}

Arena::Arena(std::shared_ptr<const std::byte> packed, size_t bytes)
    : block_(std::const_pointer_cast<std::byte>(packed)), size_(bytes), is_writable_(false) {
  require(reinterpret_cast<uintptr_t>(block_.get()) % kLineBytes == 0, "the block is misaligned");
}

std::shared_ptr<std::byte> Arena::allocate(size_t bytes) {
  require(bytes <= size_ - used_, "the arena is full");
  used_ += bytes;
  return {block_, block_.get() + used_ - bytes};
}

Matrix::Matrix(const Format& format, size_t inputs, size_t outputs, Arena* arena)
    : format_(&format),
      packed_{format.layout, bounded(inputs, 24), bounded(outputs, 24), nullptr},
      storage_(arena ? arena->allocate(bytes()) : new_block(bytes())),
      is_writable_(!arena || arena->is_writable()) {
  packed_.weights = storage_.get();
}

size_t Matrix::bytes_for(const Format& format, size_t inputs, size_t outputs) {
  return Packed{format.layout, inputs, outputs, nullptr}.bytes();
}

Matrix Matrix::select(std::span<const size_t> outputs) const {
  Matrix result(*format_, packed_.inputs, outputs.size());
  std::memset(result.storage_.get(), 0, result.bytes());
  for (size_t to = 0; to < outputs.size(); ++to) {
    const size_t from = outputs[to];
    require(from < packed_.outputs, "no such output");
    for (size_t line = 0; line < packed_.lines(); ++line) {
      std::memcpy(result.packed_.cell(line, to), packed_.cell(line, from),
                  packed_.layout.cell_bytes);
    }
    for (size_t group = 0; group < packed_.groups(); ++group) {
      *result.packed_.scale(group, to) = *packed_.scale(group, from);
    }
  }
  return result;
}

KeyValues::KeyValues(size_t heads, size_t head_width, size_t capacity)
    : view_{bounded(heads, 12), bounded(head_width, 16), 0, nullptr},
      capacity_(bounded(capacity, 24)) {}

void KeyValues::claim(size_t position, size_t count) {
  require(position <= length_, "earlier positions are missing from the cache");
  require(count <= capacity_ - position, "the cache is full");
  if (position + count > view_.capacity) {
    CacheView larger = view_;
    larger.capacity = std::min(capacity_, std::bit_ceil(std::max(position + count, kFirstRoom)));
    auto buffer = std::make_unique<Buffer>(larger.heads * larger.head_floats() * sizeof(float));
    larger.data = buffer->as<float>();
    copy_positions(view_, larger, 0, position);
    view_ = larger;
    buffer_ = std::move(buffer);
  }
  length_ = position + count;
}

void KeyValues::read_cache(Output out, bool keys) const {
  for (size_t head = 0; head < view_.heads; ++head) {
    const Packed matrix = keys ? view_.keys(head) : view_.values(head);
    const Output part = out.column_range(head * view_.head_width, view_.head_width);
    for (size_t position = 0; position < part.rows; ++position) {
      for (size_t d = 0; d < part.columns; ++d) {
        const std::byte* cell = keys ? matrix.cell(d, position) : matrix.cell(position, d);
        std::memcpy(&part[position][d], cell, sizeof(float));
      }
    }
  }
}

void KeyValues::copy(const KeyValues& source, size_t length, size_t same) {
  const CacheView& from = source.view_;
  require(&source != this && from.heads == view_.heads && from.head_width == view_.head_width,
          "the source must be another cache of the same shape");
  require(same <= length && length <= source.length_, "the source cache is shorter than that");
  claim(same, length - same);
  copy_positions(from, view_, same, length);
}

}  // namespace glassformer
