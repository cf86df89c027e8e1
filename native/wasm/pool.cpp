// The pool where there are no threads: the caller does every task.
#include "../pool.h"

#include <cstdlib>

namespace glassformer {

Pool::Pool(std::size_t threads) : threads_(threads) {}
Pool::~Pool() = default;

void Pool::expect(const void*, std::size_t) {}

void Pool::run(std::size_t count, const void* body, Call call) {
  for (std::size_t task = 0; task < count; ++task) call(body, task);
}

float* scratch(std::size_t floats) {
  static float* block = nullptr;
  static std::size_t lines = 0;
  if (lines * 16 <= floats) {
    std::free(block);
    lines = floats / 8 + 1;
    block = static_cast<float*>(std::aligned_alloc(64, 64 * lines));
    if (!block) __builtin_trap();
  }
  return block;
}

}  // namespace glassformer
