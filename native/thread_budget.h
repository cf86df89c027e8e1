// How many of a pool's threads to use, on a machine that has other work to do.
//
// A thread that shares a core loses it for milliseconds at a time, and often while it holds a task
// of microseconds. The job then takes longer than one thread would have taken alone, which is a
// stall. If stalls cost more than a thread gains, the pool does without one. Later it tries that
// thread again, and waits twice as long after each try that fails.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>

namespace glassformer {

class ThreadBudget {
 public:
  using Duration = std::chrono::nanoseconds;

  explicit ThreadBudget(std::size_t most) : most_(most), threads_(most) {}

  std::size_t threads() const { return threads_; }

  // A job `took` that long, and its quickest thread would have taken `alone` for all of it.
  void note(Duration took, Duration alone) {
    const Duration stall = took - alone > kLeastStall ? std::min(took - alone, kMostStall) : kNone;
    const Duration gain = std::min(took, alone) / static_cast<int>(2 * threads_);
    debt_ = std::max(debt_ + stall - gain, kNone);
    calm_ += took;
    if (debt_ > kMostDebt && threads_ > 1) {
      if (is_trying_) patience_ = std::min(2 * patience_, kMostPatience);
      change_to(threads_ - 1);
    } else if (is_trying_ && calm_ > kLeastPatience) {
      is_trying_ = false;
      patience_ = kLeastPatience;
    } else if (threads_ < most_ && calm_ > patience_) {
      change_to(threads_ + 1);
    }
  }

 private:
  using Milliseconds = std::chrono::milliseconds;
  static constexpr Duration kNone{0}, kLeastStall = std::chrono::microseconds(500);
  // One hiccup, however long, is not enough to lose a thread.
  static constexpr Duration kMostStall = Milliseconds(4), kMostDebt = Milliseconds(10);
  static constexpr Duration kLeastPatience = Milliseconds(100), kMostPatience = Milliseconds(1600);

  void change_to(std::size_t threads) {
    is_trying_ = threads > threads_;
    threads_ = threads;
    debt_ = calm_ = kNone;
  }

  std::size_t most_, threads_;
  bool is_trying_ = false;
  Duration debt_{0}, calm_{0};  // stalls less gains, and the time worked, since the last change
  Duration patience_ = kLeastPatience;
};

}  // namespace glassformer
