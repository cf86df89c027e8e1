// A small fork-join thread pool for jobs that last from microseconds to seconds.
#pragma once

#include <atomic>
#include <cstddef>

namespace glassformer {

class Pool {
 public:
  // `threads` counts the caller, who works too. Workers start with the first job.
  explicit Pool(std::size_t threads);
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  std::size_t threads() const { return threads_; }

  // Calls body(task) for every task in [0, count) and returns when all are done. Each thread takes
  // a contiguous share in order, then helps the others, so a slow core delays little. On a busy
  // machine fewer threads take part; see ThreadBudget. Callers on different threads take turns.
  template <class Body>
  void for_each(std::size_t count, const Body& body) {
    run(count, &body,
        [](const void* erased, std::size_t task) { (*static_cast<const Body*>(erased))(task); });
  }

  // Names memory that the next job will probably read, split among the threads as tasks are.
  // Workers start fetching their shares while they wait for it. The range is never dereferenced.
  void expect(const void* data, std::size_t bytes);

 private:
  using Call = void (*)(const void* body, std::size_t task);
  class Team;

  void run(std::size_t count, const void* body, Call call);
  Team& team();

  const std::size_t threads_;
  std::atomic<Team*> team_{nullptr};
};

// At least `floats` of this thread's own memory, valid until its next call. Contents are undefined.
float* scratch(std::size_t floats);

}  // namespace glassformer
