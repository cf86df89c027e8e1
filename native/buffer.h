// Memory for weights, caches and results.
#pragma once

#include <cstddef>

namespace glassformer {

// An owned block of memory, aligned to a cache line, with undefined contents.
//
// A forward pass asks for the same few sizes again and again, and fresh memory from the system
// costs a page fault every 4 KB. So a bounded amount of freed memory is kept and handed out again.
class Buffer {
 public:
  explicit Buffer(std::size_t bytes);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

 private:
  void* data_;
  std::size_t bytes_;
};

// While it lives, this much more freed memory is kept. A training step frees all its gradients, and
// the next wants them again.
class Reserve {
 public:
  explicit Reserve(std::size_t bytes);
  ~Reserve();
  Reserve(const Reserve&) = delete;
  Reserve& operator=(const Reserve&) = delete;

 private:
  std::size_t bytes_;
};

}  // namespace glassformer
