#include "buffer.h"

#include <atomic>
#include <bit>
#include <deque>
#include <mutex>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace glassformer {
namespace {

using std::size_t;

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLarge = size_t{128} << 10;  // malloc recycles smaller blocks well by itself
constexpr size_t kMostKept = size_t{64} << 20;
constexpr std::align_val_t kLine{64};

// On Linux, large blocks ask for huge pages: streaming weights through 4 KB pages spends a
// noticeable part of its time translating addresses.
void* acquire(size_t bytes) {
#ifdef __linux__
  if (bytes >= kLarge) {
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) throw std::bad_alloc();
    madvise(block, bytes, MADV_HUGEPAGE);
    return block;
  }
#endif
  return ::operator new(bytes, kLine);
}

void release(void* block, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  if (bytes >= kLarge) return static_cast<void>(munmap(block, bytes));
#endif
  ::operator delete(block, kLine);
}

// Sizes come in eight steps for each doubling, so that a batch with a few more rows or a few less
// finds a freed block. What is never touched takes no memory.
size_t in_steps(size_t bytes) {
  if (bytes < kLarge || bytes > kMostKept) return bytes;
  const size_t step = std::bit_floor(bytes) / 8;
  return (bytes + step - 1) / step * step;
}

// Freed blocks, the newest first. A thread that finds the shelf busy goes to the system instead of
// waiting, which also makes a lock inherited through fork harmless.
class Shelf {
 public:
  void* take(size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      if (block->bytes != bytes) continue;
      void* data = block->data;
      kept_ -= bytes;
      blocks_.erase(block);
      return data;
    }
    if (bytes > kMostKept) trim(kMostKept);  // a new kind of job, which will want none of them
    return nullptr;
  }

  bool put(void* data, size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const size_t limit = kMostKept + reserved;
    if (!lock || bytes > limit) return false;
    blocks_.push_front({data, bytes});
    kept_ += bytes;
    trim(limit);
    return true;
  }

  void give_up(size_t bytes) {
    reserved -= bytes;
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) trim(kMostKept + reserved);
  }

  std::atomic<size_t> reserved = 0;

 private:
  void trim(size_t limit) {
    for (; kept_ > limit; blocks_.pop_back()) {
      kept_ -= blocks_.back().bytes;
      release(blocks_.back().data, blocks_.back().bytes);
    }
  }

  struct Block {
    void* data;
    size_t bytes;
  };
  std::mutex mutex_;
  std::deque<Block> blocks_;
  size_t kept_ = 0;
};

// Never destroyed: arrays may be freed during the interpreter's own shutdown.
Shelf& shelf() {
  static Shelf* const instance = new Shelf;
  return *instance;
}

}  // namespace

Buffer::Buffer(size_t bytes) : data_(nullptr), bytes_(in_steps(bytes)) {
  if (bytes_ >= kLarge) data_ = shelf().take(bytes_);
  if (!data_) data_ = acquire(bytes_);
}

Reserve::Reserve(size_t bytes) : bytes_(bytes) { shelf().reserved += bytes; }
Reserve::~Reserve() { shelf().give_up(bytes_); }

Buffer::~Buffer() {
  if (bytes_ < kLarge || !shelf().put(data_, bytes_)) release(data_, bytes_);
}

}  // namespace glassformer
