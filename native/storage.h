// The owners of the memory that kernels see as Packed and Memory.
#pragma once

#include <memory>
#include <span>

#include "buffer.h"
#include "kernels.h"

namespace glassformer {

// One block for a model's matrices, so that even small ones sit in huge pages.
class Arena {
 public:
  // Fresh pages are slow to come, above all in a virtual machine, so a thread starts asking for
  // them at once, while the caller is still reading the checkpoint.
  explicit Arena(size_t bytes);

  // The block lives as long as any pointer into it. When it is full, others are allocated.
  std::shared_ptr<std::byte> allocate(size_t bytes);

 private:
  std::shared_ptr<Buffer> block_;
  size_t size_, used_ = 0;
};

class Matrix {
 public:
  // Without an arena, the matrix has a block of its own.
  Matrix(Precision precision, size_t inputs, size_t outputs, Arena* arena = nullptr);

  const Packed& packed() const { return packed_; }
  size_t bytes() const { return bytes_for(packed_.precision, packed_.inputs, packed_.outputs); }
  static size_t bytes_for(Precision precision, size_t inputs, size_t outputs);

  // The matrix that a pass uses after this one, if any.
  void precede(const Matrix& next) { next_ = next.packed_; }
  const Packed& next() const { return next_; }

  // A matrix of these outputs alone, with their weights unchanged.
  Matrix select(std::span<const size_t> outputs) const;

 private:
  Packed packed_, next_{Precision::f32, 0, 0, nullptr, nullptr};
  std::shared_ptr<std::byte> storage_;
};

class KeyValues {
 public:
  KeyValues(size_t heads, size_t head_width, size_t capacity);

  const Memory& memory() const { return memory_; }
  size_t length() const { return length_; }

  // Makes ready for `count` positions from `position`, and forgets any after them.
  void claim(size_t position, size_t count);
  // Copies out the first keys, or else values, as [position][head * head_width].
  void recall(Output out, bool keys) const;
  // Starts again from another's first `length` positions.
  void copy(const KeyValues& source, size_t length);

 private:
  Memory memory_;
  Buffer buffer_;
  size_t length_ = 0;
};

// Throws std::invalid_argument, which Python sees as ValueError.
void require(bool condition, const char* message);

}  // namespace glassformer
