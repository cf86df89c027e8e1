#include "pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "thread_budget.h"

#ifndef _WIN32
#include <pthread.h>
#endif

namespace glassformer {
namespace {

using std::size_t;
using Clock = std::chrono::steady_clock;

// Long enough to bridge the Python between two ops, short enough that an idle model costs nothing.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(1000);

// How many times this process's ancestors have forked. Threads do not survive a fork.
unsigned fork_count() {
  static std::atomic<unsigned> count{0};
#ifndef _WIN32
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
#endif
  return count;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Spins until `ready()` or the patience runs out, and says which.
template <class Ready>
bool spin_until(const Ready& ready, Clock::duration patience) {
  for (const auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
    for (int attempt = 0; attempt < 32; ++attempt) {
      if (ready()) return true;
      relax();
    }
  }
  return false;
}

// A place where threads wait for a condition on atomics: spinning first, then asleep.
class Gate {
 public:
  template <class Ready>
  void wait(const Ready& ready) {
    if (!spin_until(ready, kSpinBeforeSleep)) sleep(ready);
  }

  template <class Ready>
  void sleep(const Ready& ready) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void wake() {
    if (sleepers_ == 0) return;
    std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_{0};
};

// One thread's tasks. The owner takes from the front, and helpers from the back.
class alignas(64) Share {
 public:
  void assign(uint64_t begin, uint64_t end) { range_ = begin << 32 | end; }

  std::optional<size_t> take(bool as_owner) {
    for (uint64_t range = range_;;) {
      const uint64_t begin = range >> 32, end = range & 0xffffffff;
      if (begin == end) return std::nullopt;
      const uint64_t rest = as_owner ? range + (uint64_t{1} << 32) : range - 1;
      if (range_.compare_exchange_weak(range, rest)) return as_owner ? begin : end - 1;
    }
  }

 private:
  std::atomic<uint64_t> range_{0};
};

// A waiting worker's progress through its share of the memory that the next job will read.
class ReadAhead {
 public:
  void step(uintptr_t data, size_t bytes, size_t share, size_t shares) {
    if (std::exchange(data_, data) != data) done_ = 0;
    const size_t size = bytes / shares, end = std::min({done_ + kBytesPerStep, size, kMostBytes});
    for (; done_ < end; done_ += 64) {
      __builtin_prefetch(reinterpret_cast<void*>(data + share * size + done_), 0, 2);
    }
  }

 private:
  static constexpr size_t kBytesPerStep = 1024;  // small, so that a new job is noticed at once
  static constexpr size_t kMostBytes = 1 << 20;  // about a core's own cache
  uintptr_t data_ = 0;
  size_t done_ = 0;
};

}  // namespace

// The threads of one process, and the job that they are on.
class Pool::Team {
 public:
  const unsigned born_at_fork = fork_count();

  explicit Team(size_t threads) : shares_(threads), budget_(threads), active_(threads) {}

  ~Team() {
    closing_ = true;
    ++jobs_;
    job_posted_.wake();
    needed_.wake();
    for (auto& worker : workers_) worker.join();
  }

  void expect(const void* data, size_t bytes) {
    expected_.data.store(reinterpret_cast<uintptr_t>(data), std::memory_order_relaxed);
    expected_.bytes.store(bytes, std::memory_order_relaxed);
  }

  void run(size_t count, const void* body, Call call) {
    std::lock_guard turn(turn_);
    if (jobs_ == 0) hire();
    body_ = body;
    call_ = call;
    unfinished_ = count;
    quickest_task_ = Clock::duration::max();
    const auto start = Clock::now();
    for (size_t i = 0, n = active_; i < n; ++i) {
      shares_[i].assign(count * i / n, count * (i + 1) / n);
    }
    ++jobs_;
    job_posted_.wake();
    work(0);
    job_done_.wait([this] { return unfinished_ == 0; });
    budget_.note(Clock::now() - start, count * quickest_task_.load());
    if (budget_.threads() != active_) {
      active_ = budget_.threads();
      needed_.wake();
    }
    if (out_of_memory_.exchange(false)) throw std::bad_alloc();
  }

 private:
  void hire() {
    try {
      while (workers_.size() + 1 < shares_.size()) {
        workers_.emplace_back(&Team::serve, this, workers_.size() + 1);
      }
    } catch (const std::system_error&) {
      // The system allows no more threads. Those we have will take the unowned shares.
    }
  }

  void serve(size_t self) {
    ReadAhead ahead;
    for (uint64_t seen = 0;;) {
      if (self >= active_) needed_.sleep([&] { return self < active_ || closing_; });
      job_posted_.wait([&] {
        if (jobs_ != seen) return true;
        ahead.step(expected_.data, expected_.bytes, self, active_);
        return false;
      });
      seen = jobs_;
      if (closing_) return;
      if (self < active_) work(self);
    }
  }

  // A job cannot end while a task is held, so body_ and call_ are stable once one is taken.
  void work(size_t self) {
    size_t done = 0;
    const auto start = Clock::now();
    for (size_t i = 0, n = shares_.size(); i < n; ++i) {
      while (const auto task = shares_[(self + i) % n].take(i == 0)) {
        try {
          call_(body_, *task);
        } catch (const std::bad_alloc&) {
          out_of_memory_ = true;
        }
        ++done;
      }
    }
    if (done == 0) return;
    const Clock::duration each = (Clock::now() - start) / done;
    Clock::duration quickest = quickest_task_;
    while (each < quickest && !quickest_task_.compare_exchange_weak(quickest, each)) continue;
    if ((unfinished_ -= done) == 0) job_done_.wake();
  }

  std::vector<Share> shares_;
  ThreadBudget budget_;
  std::atomic<size_t> active_;  // the first threads, which get shares. The others sleep
  std::vector<std::thread> workers_;
  std::mutex turn_;
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<uint64_t> jobs_{0};
  alignas(64) std::atomic<size_t> unfinished_{0};
  std::atomic<Clock::duration> quickest_task_;  // the least of the threads' mean times
  alignas(64) struct {
    std::atomic<uintptr_t> data{0};
    std::atomic<size_t> bytes{0};
  } expected_;
  std::atomic<bool> closing_{false}, out_of_memory_{false};
  Gate job_posted_, job_done_, needed_;
};

Pool::Pool(size_t threads) : threads_(threads) {}

// A team inherited through fork has no threads to join, and its locks may be held: abandon it.
Pool::~Pool() {
  if (Team* team = team_; team && team->born_at_fork == fork_count()) delete team;
}

Pool::Team& Pool::team() {
  Team* current = team_;
  if (current && current->born_at_fork == fork_count()) return *current;
  auto fresh = std::make_unique<Team>(threads_);
  return team_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
}

void Pool::expect(const void* data, size_t bytes) {
  if (threads_ > 1) team().expect(data, bytes);
}

void Pool::run(size_t count, const void* body, Call call) {
  if (count > 1 && threads_ > 1) return team().run(count, body, call);
  for (size_t task = 0; task < count; ++task) call(body, task);
}

float* scratch(size_t floats) {
  struct alignas(64) Line {
    float values[16];
  };
  thread_local std::vector<Line> lines;
  if (lines.size() * 16 <= floats) lines.resize(floats / 8 + 1);
  return reinterpret_cast<float*>(lines.data());
}

}  // namespace glassformer
