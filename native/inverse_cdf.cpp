#include "inverse_cdf.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "storage.h"

namespace glassformer {
namespace {

using Floats = std::span<const float>;

constexpr size_t kBlock = 256;

// In NumPy's order: halves down to 128 numbers, and those in eight lanes.
float pairwise_sum(Floats x) {
  constexpr size_t kLanes = 8;
  if (x.size() > 128) {
    const size_t half = x.size() / 2 / kLanes * kLanes;
    return pairwise_sum(x.first(half)) + pairwise_sum(x.subspan(half));
  }
  float s[kLanes] = {};
  for (; x.size() >= kLanes; x = x.subspan(kLanes)) {
    for (size_t lane = 0; lane < kLanes; ++lane) s[lane] += x[lane];
  }
  const float lanes = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
  return std::accumulate(x.begin(), x.end(), lanes);
}

// The entry that a point in [0, 1) falls on, never a zero one, and where within it.
std::pair<size_t, double> locate(Floats weights, double level) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const double point = std::min(level, 1 - 1e-12) * total;
  require(point >= 0 && point < total, "the weights are not a distribution");
  double start = 0;
  size_t index = 0;
  while (start + weights[index] <= point) start += weights[index++];
  const double end = start + weights[index];
  return {index, (point - start) / (end - start)};
}

}  // namespace

size_t inverse_cdf(Floats probs, double level) {
  const auto block = [&](size_t number) {
    return probs.subspan(number * kBlock, std::min(kBlock, probs.size() - number * kBlock));
  };
  std::vector<float> sums(ceil_div(probs.size(), kBlock));
  for (size_t number = 0; number < sums.size(); ++number) {
    sums[number] = block(number).front() + pairwise_sum(block(number).subspan(1));
  }
  const auto [number, within] = locate(sums, level);
  return number * kBlock + locate(block(number), within).first;
}

}  // namespace glassformer
