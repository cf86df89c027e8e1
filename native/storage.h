// The owners of the memory that kernels see as Packed and CacheView.
#pragma once

#include <memory>
#include <span>

#include "buffer.h"
#include "checks.h"

namespace glassformer {

// One block for a model's matrices, end to end. Even small ones then sit in huge pages, and the
// block can be saved to a file and mapped back.
class Arena {
 public:
  explicit Arena(size_t bytes);
  // Over matrices that were packed before, in memory that must not be written.
  Arena(std::shared_ptr<const std::byte> packed, size_t bytes);

  // The block lives as long as any pointer into it.
  std::shared_ptr<std::byte> allocate(size_t bytes);

  bool is_writable() const { return is_writable_; }
  std::span<const std::byte> used() const { return {block_.get(), used_}; }

 private:
  std::shared_ptr<std::byte> block_;
  size_t size_, used_ = 0;
  bool is_writable_ = true;
};

class Matrix {
 public:
  // Without an arena, the matrix has a block of its own.
  Matrix(const Format& format, size_t inputs, size_t outputs, Arena* arena = nullptr);

  const Format& format() const { return *format_; }
  const Packed& packed() const { return packed_; }
  bool is_writable() const { return is_writable_; }
  size_t bytes() const { return packed_.bytes(); }
  static size_t bytes_for(const Format& format, size_t inputs, size_t outputs);

  // The matrix that a pass uses after this one, if any.
  void precede(const Matrix& next) { next_ = next.packed_; }
  const Packed& next() const { return next_; }

  // A matrix of these outputs alone, with their weights unchanged.
  Matrix select(std::span<const size_t> outputs) const;

 private:
  const Format* format_;
  Packed packed_, next_{};
  std::shared_ptr<std::byte> storage_;
  bool is_writable_;
};

// It takes memory as it fills, because most texts end long before their capacity.
class KeyValues {
 public:
  KeyValues(size_t heads, size_t head_width, size_t capacity);

  const CacheView& view() const { return view_; }
  size_t length() const { return length_; }

  // Makes ready for `count` positions from `position`, and forgets any after them. It may move the
  // cache, so views taken before are stale.
  void claim(size_t position, size_t count);
  // Starts again from another's first `length` positions, of which it already has the first `same`.
  void copy(const KeyValues& source, size_t length, size_t same = 0);

 private:
  CacheView view_;
  std::unique_ptr<Buffer> buffer_;
  size_t capacity_, length_ = 0;
};

// Throws std::invalid_argument, which Python sees as ValueError.
void require(bool condition, const char* message);
inline void refuse(Fault fault) { require(!fault, fault); }

}  // namespace glassformer
