// The draw of a token, with the roundings of support/quantiles.py, so that a seed gives one text.
#pragma once

#include <cstddef>
#include <span>

namespace glassformer {

// The first index at which the running sum passes that share of the total, from 0 up to 1.
std::size_t inverse_cdf(std::span<const float> probs, double level);

}  // namespace glassformer
