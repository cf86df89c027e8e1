// The pool, its budget and a replayed program, from several threads at once. It is meant to run
// under ThreadSanitizer.
#include <cstdio>
#include <thread>
#include <vector>

#include "../dispatch.h"
#include "../program.h"
#include "../thread_budget.h"

namespace glassformer {
namespace {

using namespace std::chrono_literals;

std::atomic<int> failed = 0;

void expect(bool ok, const char* what) {
  if (!ok) ++failed, std::printf("FAILED: %s\n", what);
}

// Works for a while on a machine where one job in twenty stalls if over `free` threads take part.
// Gives the share of that time that went in stalls.
double work(ThreadBudget& budget, size_t free, ThreadBudget::Duration time) {
  ThreadBudget::Duration total{0}, stalled{0};
  for (int job = 0; total < time; ++job) {
    const auto stall = budget.threads() > free && job % 20 == 0 ? 3ms : 0ms;
    const auto took = 400us / static_cast<int>(budget.threads()) + stall;
    budget.note(took, 400us);
    total += took;
    stalled += stall;
  }
  return double(stalled.count()) / total.count();
}

void check_budget() {
  ThreadBudget budget(8);
  budget.note(5s, 1ms);
  expect(budget.threads() == 8, "one hiccup costs no thread");
  expect(work(budget, 5, 10s) < 0.03, "little time goes in stalls");
  expect(budget.threads() == 5, "it keeps a thread for each free core");
  work(budget, 8, 2500ms);
  expect(budget.threads() == 8, "it takes back the cores that come free");
}

// Some tasks stall, so that the pool sheds threads and takes them back.
void check_each_task_runs_once(Pool& pool) {
  for (size_t job = 0; job < 4000; ++job) {
    std::vector<int> runs(1 + job % 23);
    pool.for_each(runs.size(), [&](size_t task) {
      const bool stalls = job % 2000 < 60 && task == 3;
      if (stalls || task == 0) std::this_thread::sleep_for(stalls ? 8ms : 20us);
      ++runs[task];
    });
    expect(runs == std::vector(runs.size(), 1), "each task runs once");
  }
}

constexpr size_t kHeads = 4, kHeadWidth = 40, kWidth = kHeads * kHeadWidth;

// x + attention(norm(x) W), where the queries, keys and values are all the same.
Program small_block(const Kernels& kernels, Pool& pool) {
  std::vector<float> weights(kWidth * kWidth), gain(kWidth, 0.5f);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = float(i * 7 % 31) / 100 - 0.15f;
  const Matrix matrix(kernels.int8, kWidth, kWidth);
  kernels.int8.pack(pool, {weights.data(), kWidth, kWidth, kWidth}, false, matrix.packed(), 0);
  const Operand x{0, 0, kWidth}, a{1, 0, kWidth}, b{2, 0, kWidth}, gains{3, 0, kWidth};
  return Program({kernels, pool}, {{kWidth, {}}, {kWidth, {}}, {kWidth, {}}, {kWidth, gain}},
                 {{Op::rms_norm, {a, x, gains}, {1e-5}, {}},
                  {Op::linear, {b, a}, {}, matrix},
                  {Op::append_cache, {b, b}, {0}, {}},
                  {Op::attend, {a, b}, {0, 0.1, 0, 0, 1}, {}},
                  {Op::add, {x, x, a}, {}, {}}},
                 {0}, x);
}

std::vector<float> decode(const Program& program) {
  KeyValues first(kHeads, kHeadWidth, 200), second(kHeads, kHeadWidth, 200);
  const std::vector<KeyValues*> caches[] = {{&first, &second}};
  std::vector<float> stream(2 * kWidth);
  for (size_t i = 0; i < stream.size(); ++i) stream[i] = float(i % 11) - 5;
  const Output x{stream.data(), 2, kWidth, kWidth};
  for (size_t position = 0; position < 200; ++position) {
    program.run(std::array<Input, 1>{x}, caches, std::array{position, position}, x);
  }
  return stream;
}

}  // namespace
}  // namespace glassformer

int main() {
  using namespace glassformer;
  check_budget();
  Pool alone(1), pool(4);
  const Kernels& kernels = runnable_kernels().front();
  const std::vector<float> expected = decode(small_block(kernels, alone));
  const Program shared = small_block(kernels, pool);
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; ++i) {
    callers.emplace_back([&] {
      expect(decode(shared) == expected, "a program gives the same bits on any threads");
      check_each_task_runs_once(pool);
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::printf("threading: %d failed\n", failed.load());
  return failed > 0;
}
