#include "storage.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "copies.h"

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

constexpr size_t kFirstRoom = 32;      // positions
constexpr size_t kFewPositions = 160;  // which are taken at once, as growing would cost more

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
  refuse(check_outputs(packed_, outputs));
  Matrix result(*format_, packed_.inputs, outputs.size());
  select_outputs(packed_, outputs, result.packed_);
  return result;
}

KeyValues::KeyValues(size_t heads, size_t head_width, size_t capacity)
    : view_{bounded(heads, 12), bounded(head_width, 16), 0, nullptr},
      capacity_(bounded(capacity, 24)) {}

void KeyValues::claim(size_t position, size_t count) {
  refuse(check_room(position, count, length_, capacity_));
  if (position + count > view_.capacity) {
    CacheView larger = view_;
    const size_t room = std::bit_ceil(std::max(position + count, kFirstRoom));
    larger.capacity = capacity_ < kFewPositions || capacity_ < room + room / 2 ? capacity_ : room;
    auto buffer = std::make_unique<Buffer>(larger.heads * larger.head_floats() * sizeof(float));
    larger.data = buffer->as<float>();
    copy_positions(view_, larger, 0, position);
    view_ = larger;
    buffer_ = std::move(buffer);
  }
  length_ = position + count;
}

void KeyValues::copy(const KeyValues& source, size_t length, size_t same) {
  require(&source != this, "the source must be another cache");
  refuse(check_copy(source.view_, source.length_, view_, length, same));
  claim(same, length - same);
  copy_positions(source.view_, view_, same, length);
}

}  // namespace glassformer
