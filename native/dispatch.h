// Finds out which builds of the kernels this processor can run.
#pragma once

#include <vector>

#include "kernels.h"

namespace glassformer {

// The fastest comes first, and the portable baseline last.
const std::vector<Kernels>& runnable_kernels();

}  // namespace glassformer
